"""The bounds that a continuous target gets from its unit and training values."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from dsm_platform.points.horizons import compute_interval_mean
from dsm_platform.points.measurements import is_out_of_bounds
from dsm_platform.region.schema import Target
from dsm_platform.stages.summary.estimates import estimate_area
from dsm_platform.targets.registry import create_target

STOCK = {"stock": {"concentration_unit": "%", "bulk_density": "bd"}, "depths": [[0, 30]]}


def get_response(values, **settings):
    training_values = pl.Series(values, dtype=pl.Float64)
    return create_target(Target(column="value", **settings), training_values).response


@pytest.mark.parametrize(
    ("settings", "values", "expected"),
    [
        ({}, [0, 19], (0, None)),
        ({"bounds": None}, [0, 19], (0, None)),
        ({}, [-0.1, 19], (None, None)),
        ({"unit": "%"}, [1, 100], (0, 100)),
        ({"unit": "wt%"}, [1, 60], (0, 100)),
        ({"unit": "% (v/v)"}, [1, 60], (0, 100)),
        ({"unit": "%/yr"}, [1, 60], (0, None)),
        ({"unit": "%"}, [1, 104], (0, None)),
        ({"unit": "%", **STOCK}, [1, 60], (0, None)),
        ({"unit": "%", "bounds": [None, None]}, [1, 60], (None, None)),
        ({"unit": "%", "bounds": [1, None]}, [1, 60], (1, None)),
        ({"bounds": [None, 80]}, [1, 60], (None, 80)),
    ],
)
def test_bounds_follow_settings_and_training_values(settings, values, expected):
    assert get_response(values, **settings).bounds == expected


def test_log1p_prediction_is_not_negative():
    observed = np.array([0.0, 0, 0, 1, 19])
    response = get_response(observed, transform="log1p")
    correction = response.fit_correction(observed, np.log1p(observed)[:, None])
    assert response.inverse_transform(correction, np.array([[-0.5]])) == 0


def test_default_bounds_reject_no_sample():
    rows = pl.DataFrame({"value": [-1.0, 50, 140]})
    assert rows.filter(is_out_of_bounds(Target(column="value", unit="%"))).is_empty()


@pytest.mark.parametrize(("floor", "expected"), [(0, 0), (None, 1 - 2 * 1.644854)])
def test_mean_of_an_amount_is_floored_only_if_the_target_is(floor, expected):
    quantity = SimpleNamespace(
        bands=SimpleNamespace(unit="t/ha"),
        bounds=(floor, None),
        field=SimpleNamespace(compute_sum_variance=lambda *_: 4.0),
    )
    sums = SimpleNamespace(totals=[1.0, 1, 0, 1, 1, 1], sampled_cells=np.zeros((1, 3)))
    grid = SimpleNamespace(get_ecef_coordinates=lambda *_: None)
    result = estimate_area([quantity], [sums], np.ones((1, 1)), None, grid)
    assert result["mean_lower90"] == pytest.approx(expected, abs=1e-5)


def test_a_spline_mean_of_a_percentage_does_not_exceed_100():
    tops, bottoms, sand = np.array([[0, 10, 20], [10, 20, 30], [99, 99, 20]], float)
    unitless, percentage = (Target(column="sand", unit=unit) for unit in ("", "%"))
    assert compute_interval_mean(tops, bottoms, sand, unitless, (5, 15)) > 100
    assert compute_interval_mean(tops, bottoms, sand, percentage, (5, 15)) == 99
