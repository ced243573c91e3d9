"""Depth functions, and the aggregation of horizons over a depth interval."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsm_platform.errors import InputError
from dsm_platform.points.depth_functions import DepthFunction

HORIZONS = st.lists(
    st.tuples(st.sampled_from([0, 0, 5, 50]), st.floats(1, 80), st.floats(0, 500)),
    min_size=1,
    max_size=9,
)


def stack_horizons(horizons):
    """Return tops, bottoms and values for (gap above, thickness, value) triples."""
    gaps, thickness, values = np.array(horizons, float).T
    bottoms = np.cumsum(gaps + thickness)
    return bottoms - thickness, bottoms, values


@given(HORIZONS)
def test_spline_preserves_horizon_means_as_smoothing_tends_to_zero(horizons):
    tops, bottoms, values = stack_horizons(horizons)

    def compute_error(smoothing):
        spline = DepthFunction.fit_spline(tops, bottoms, values, smoothing)
        means = [spline.compute_mean(*bounds)[0] for bounds in zip(tops, bottoms, strict=True)]
        return np.linalg.norm(means - values)

    errors = [compute_error(smoothing) for smoothing in (1, 1e-2, 1e-4, 1e-8, 0)]
    assert (np.diff(errors) <= 1e-7).all()
    assert errors[-2] < 1e-3
    assert errors[-1] < 1e-7


def test_spline_matches_a_finite_difference_solution():
    tops, bottoms, values = np.array([[0.0, 10, 30, 45], [10, 22, 45, 80], [40, 22, 9, 4]])
    depth = np.arange(800) / 10 + 0.05
    is_in_horizon = (depth > tops[:, None]) & (depth < bottoms[:, None])
    averaging = is_in_horizon / (10 * (bottoms - tops))[:, None]
    derivative = np.diff(np.eye(800), axis=0) * 10
    curve = np.linalg.solve(
        averaging.T @ averaging / 4 + 0.1 * derivative.T @ derivative / 10, averaging.T @ values / 4
    )
    spline = DepthFunction.fit_spline(tops, bottoms, values, 0.1)
    for top, bottom in ((0, 5), (5, 15), (15, 30), (23, 28), (30, 60)):
        expected = (curve[10 * top : 10 * bottom].mean(), 1)
        assert spline.compute_mean(top, bottom) == pytest.approx(expected, rel=1e-3)


def harmonise_profile(survey, rows, header="top,bottom,oc", **target):
    """Return the value or rejection reason of the profile whose horizons are `rows`.

    A second, valid profile is added, so that the survey always has a usable row.
    """
    stock_entries = ",1.5,20" if "bd" in header else ""
    lines = [row if row.startswith("a,") else f"a,540015,5709985,{row}" for row in rows]
    text = "\n".join([f"profile,x,y,{header}", *lines, f"z,541015,5709085,0,200,5{stock_entries}"])
    (survey.root / "samples.csv").write_text(text)
    target = {"column": "oc", "depths": [[0, 20]], "harmonise": "weighted_mean"} | target
    survey.update_settings(
        points={"top": "top", "bottom": "bottom"}, targets={"clay": None, "oc": target}
    )
    points = pl.read_parquet(
        survey.materialize("qc_points", key="hills__oc").read_bytes("points.parquet")
    )
    assert len(points) == 2
    return points["reason"][0] or points["value"][0]


@pytest.mark.parametrize(
    ("rows", "target", "expected"),
    [
        (["0,5,40", "5,30,8"], {}, 16),
        (["5,30,8", "0,5,40"], {"factor": 1.724}, 16 * 1.724),
        (["0,5,40", "a,,,5,30,8"], {}, 16),
        (["0,5,40", "15,30,8"], {}, (200 + 240 + 40) / 20),
        (["0,5,40", "50,60,8"], {}, "depth_not_covered"),
        (["0,15,40", "5,20,20"], {}, (200 + 300 + 100) / 20),
        (["0,20,40", "0,20,20"], {}, 30),
        (["0,20,10", "20,5,99", "10,10,99", "NA,5,99"], {}, 10),
        (["20,0,10"], {}, "inverted_horizon"),
        (["-5,0,400", "0,20,10"], {}, 10),
        (["0,19,10"], {}, 10),
        (["0,15,10"], {}, "depth_not_covered"),
        (["0,15,10"], {"extend_short_cores": True}, (15 * 10 + 5 * 8.5) / 20),
        (["0,10,10"], {"extend_short_cores": True}, "depth_not_covered"),
        (["0,10,500", "10,12,1", "12,60,1"], {"harmonise": "spline", "depths": [[15, 30]]}, 1),
    ],
)
def test_profile_gets_the_expected_value_or_rejection_reason(survey, rows, target, expected):
    assert harmonise_profile(survey, rows, **target) == pytest.approx(expected)


def test_stock_sums_carbon_in_the_fine_earth(survey):
    stock = {"concentration_unit": "g/kg", "bulk_density": "bd", "coarse_fragments": "stones"}
    header = "top,bottom,oc,bd,stones"
    rows = ["0,10,20,1.2,0", "10,40,10,1.5,25"]
    # A hectare of 10 cm is 1,000 m³: 1,200 t at 2%, then 1,125 t of fine earth at 1%.
    assert harmonise_profile(survey, rows, header, stock=stock) == pytest.approx(24 + 11.25)
    assert (
        harmonise_profile(survey, ["0,30,20,NA,0"], header, stock=stock) == "missing_bulk_density"
    )


def test_depths_in_metres_are_diagnosed(survey):
    survey.write_samples(survey.samples.with_columns(a=0, b=0.4))
    survey.update_settings(
        points={"top": "a", "bottom": "b"}, targets={"clay": {"column": "clay", "depths": [0, 30]}}
    )
    with pytest.raises(InputError, match=r"ends at 0\.4 cm: check points\.depth_unit"):
        survey.materialize("qc_points")
    assert (
        survey.update_settings(points={"depth_unit": "m"}).materialize("qc_points").summary["kept"]
        == 300
    )


def test_globalsoilmap_gives_six_partitions(survey):
    survey.update_settings(
        points={"top": "a", "bottom": "b"},
        targets={"clay": {"column": "c", "depths": "GlobalSoilMap"}},
    )
    keys = [partition.key for partition in survey.workspace.select_partitions("hills__clay")[1]]
    assert keys == [
        f"hills__clay_{depth}cm" for depth in ("0-5", "5-15", "15-30", "30-60", "60-100", "100-200")
    ]
