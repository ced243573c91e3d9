"""Time fitting the default boosted trees on one thread, against scikit-learn and XGBoost."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor
from xgboost import XGBRegressor

from benchmarks.inputs import MirroredStack
from benchmarks.timing import Comparison, measure_min_durations
from dsm_platform.models.tabular.boosting import BoostingParams, GradientBoosting
from dsm_platform.models.tabular.family import Table
from dsm_platform.validation.metrics import compute_rmse

LAYER_COUNT = 120
TEST_ROW_COUNT = 5000


def compare_timings() -> Iterator[Comparison]:
    """Yield one comparison for each peer library and training set size."""
    for row_count in (2600, 26_000):
        yield from _compare_with_peers(row_count)


def _compare_with_peers(row_count: int) -> Iterator[Comparison]:
    stack = MirroredStack(LAYER_COUNT, 10_000)
    samples = stack.draw_samples(row_count + TEST_ROW_COUNT)
    target = (samples.target - samples.target.mean()) / samples.target.std()
    train_features, test_features = np.split(samples.features, [row_count])
    train_target, test_target = np.split(target, [row_count])
    params = BoostingParams()
    shared_params: dict[str, Any] = {
        "n_estimators": params.n_estimators,
        "learning_rate": params.learning_rate,
        "subsample": params.subsample,
    }
    peers: dict[str, Any] = {
        "scikit-learn": GradientBoostingRegressor(
            **shared_params, **params.tree_kwargs, random_state=0
        ),
        "XGBoost": XGBRegressor(
            **shared_params,
            max_depth=params.max_depth,
            min_child_weight=params.min_samples_leaf,
            colsample_bynode=params.max_features,
            reg_lambda=0,
            n_jobs=1,
        ),
    }

    def fit_platform() -> Any:
        table = Table(train_features, train_target, None)
        return GradientBoosting().learn(table, params, 0, 1, None)

    platform_rmse = compute_rmse(test_target, fit_platform().predict(test_features.T)[:, 0])
    peer_fits = [partial(peer.fit, train_features, train_target) for peer in peers.values()]
    platform_s, *peer_durations_s = measure_min_durations(fit_platform, *peer_fits, repeat_count=2)
    for (name, peer), peer_s in zip(peers.items(), peer_durations_s, strict=True):
        peer_rmse = compute_rmse(test_target, peer.predict(test_features))
        np.testing.assert_allclose(platform_rmse, peer_rmse, rtol=0.03)
        workload = f"Boosting {row_count:,} rows, against {name}"
        yield Comparison(workload, peer_s, platform_s, 2, stack.source)
