import json

import numpy as np
import polars as pl
import pytest

from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Samples
from dsm_platform.uncertainty.applicability import Applicability
from dsm_platform_tests.surveys import read_band


def make_samples(names, values):
    values = np.asarray(values, np.float32)
    return Samples(tuple(names), values, {}, values.T, None, np.arange(values.shape[1]))


@pytest.mark.parametrize("case", ["aoa_unweighted_no_folds", "aoa_weighted_5_folds"])
def test_threshold_and_di_equal_cast_reference(reference_data, case):
    directory = reference_data / "cast_reference"
    published = json.loads((directory / "expected.json").read_text())
    names = published["variables"]
    expected = published[case]
    points = pl.read_csv(directory / "points.csv")
    is_weighted = "5_folds" in case
    weights = dict(pl.read_csv(directory / "weights.csv").rows())
    fold = points["fold"].to_numpy() if is_weighted else np.arange(30)
    samples = make_samples(names, points[names].to_numpy().T)
    applicability, _ = Applicability.fit(
        samples,
        Encoder.fit(samples, []),
        [(fold == index, fold != index) for index in np.unique(fold)],
        np.array([weights[name] for name in names]) if is_weighted else None,
    )
    stack = np.array([read_band(directory / "covariates" / f"{name}.tif") for name in names])
    grid = make_samples(names, stack[:, np.isfinite(stack).all(axis=0)])
    di = applicability.compute_di(grid)
    assert applicability.threshold == pytest.approx(expected["threshold"], abs=5e-6)
    assert applicability.is_inside(grid, di).sum() == expected["cells_inside"]
    assert di.max() == pytest.approx(expected["di_summary"]["max"], abs=5e-5)


def test_categories_are_equidistant_and_an_unseen_one_is_outside_the_aoa():
    names = ["height", "rock"]
    samples = make_samples(names, [[0, 0, 0, 100, 100, 100, 50, 50, 50], [1, 2, 90] * 3])
    splits = [(np.arange(9) == row, np.arange(9) != row) for row in range(9)]
    applicability, di = Applicability.fit(samples, Encoder.fit(samples, ["rock"]), splits)
    np.testing.assert_allclose(di, di[0])
    cells = make_samples(names, [[50, 50], [2, 3]])
    assert applicability.is_inside(cells, np.zeros(2)).tolist() == [True, False]
