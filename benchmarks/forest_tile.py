"""Time a forest of 200 trees over a tile, against scikit-learn. Both use every core."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from loky import cpu_count
from sklearn.ensemble import RandomForestRegressor

from benchmarks.inputs import MirroredStack
from benchmarks.timing import Comparison, measure_min_durations
from dsm_platform.arrays import FloatArray
from dsm_platform.kernels.forests import ForestPredictor
from dsm_platform.kernels.trees import Trees
from dsm_platform.models.registry import BASELINE_PARAMS

LAYER_COUNT = 21
SAMPLE_COUNT = 2800
SIDE_PX = 512


def compare_timings() -> Iterator[Comparison]:
    """Yield the comparison, after checking that both give the same predictions."""
    stack = MirroredStack(LAYER_COUNT, 10_000)
    samples = stack.draw_samples(SAMPLE_COUNT)
    forest = RandomForestRegressor(**BASELINE_PARAMS["regression"], n_jobs=-1, random_state=0)
    forest.fit(samples.features, samples.target)
    trees = [Trees.from_sklearn(estimator.tree_) for estimator in forest.estimators_]
    predictor = ForestPredictor([Trees.concatenate(trees)])
    features = stack.read_tile_features(SIDE_PX)
    table = np.ascontiguousarray(features.T)

    def predict_baseline() -> FloatArray:
        return forest.predict(table)

    def predict_platform() -> FloatArray:
        batches = np.array_split(features, 16, axis=1)
        with ThreadPoolExecutor(cpu_count()) as pool:
            return np.hstack(list(pool.map(predictor.predict, batches)))

    np.testing.assert_allclose(predict_platform().ravel(), predict_baseline())
    baseline_s, platform_s = measure_min_durations(predict_baseline, predict_platform)
    note = f"{SIDE_PX**2 / platform_s:,.0f} px/s; {stack.source}"
    yield Comparison("Forest over a tile", baseline_s, platform_s, 3, note)
