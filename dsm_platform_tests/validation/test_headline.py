import numpy as np
import pytest

from dsm_platform.region.schema import Validation
from dsm_platform.report.caveats import describe_distance_match
from dsm_platform.validation.headline import compare_distances, select_headline
from dsm_platform.validation.plan_distances import measure_distances, summarize_distances
from dsm_platform.validation.planning import SampleLayout, plan_validation
from dsm_platform_tests.validation.test_planning import GRIDS

GRID = GRIDS["projected"]
RELEASED_KEYS = ("from", "median_m", "mismatch_with_map_m")
LAYOUTS = {
    "even": lambda rng: rng.uniform(0, 200, (150, 2)),
    "small": lambda rng: rng.uniform(0, 200, (40, 2)),
    "grid": lambda rng: np.indices((10, 10)).reshape(2, -1).T * 20.0 + 10,
    "clusters": lambda rng: rng.uniform(9, 191, (8, 2)).repeat(15, 0) + rng.normal(0, 2, (120, 2)),
    "transect": lambda rng: np.c_[rng.uniform(0, 3, 80), rng.uniform(0, 200, 80)],
}


def summarize_plan(layout_name, seed):
    rng = np.random.default_rng(seed)
    cells = LAYOUTS[layout_name](rng)
    rows, cols = cells.astype(int).T
    site = np.unique(rows * 200 + cols, return_inverse=True)[1]
    usable = np.ones(len(cells), bool)
    labels = np.full(len(cells), "train")
    domain = GRID.get_ecef_coordinates(*rng.integers(200, size=(2, 400)))
    x, y = GRID.get_coordinates(*cells.T)
    layout = SampleLayout(GRID, 3, x, y, rows, cols, site, usable, labels, labels, domain)
    plan = plan_validation(layout, Validation(seed=seed)).plan
    return summarize_distances(measure_distances(layout, plan), plan, GRID.cell_m)


@pytest.mark.parametrize(
    ("layout_name", "expected"),
    [
        ("even", ("test", True)),
        ("small", ("test", True)),
        ("grid", ("test", True)),
        ("clusters", ("cv", True)),
        ("transect", ("cv", False)),
    ],
)
def test_headline_follows_the_layout_in_current_and_released_plans(layout_name, expected):
    for seed in range(3):
        rows = summarize_plan(layout_name, seed)
        released_rows = [{key: row[key] for key in RELEASED_KEYS} for row in rows]
        for distances in (rows, released_rows):
            headline = select_headline({key: {"distances": distances} for key in ("cv", "test")})
            assert (headline["estimate"], headline["matches_map"]) == expected
            assert bool(describe_distance_match(headline)) == (expected[0] == "cv")


@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("factor", [0.25, 4])
def test_distance_ratio_is_the_scale_factor(scale, factor):
    distances_m = scale * np.random.default_rng(0).rayleigh(size=500)
    comparison = compare_distances(factor * distances_m, distances_m, 20, 0)
    assert comparison["distance_ratio"] == pytest.approx(4)
    assert comparison["is_nearer_than_map"] == (factor < 1)


@pytest.mark.parametrize("sample_size", [4, 30])
def test_noise_ratio_is_exceeded_by_five_percent_of_matching_samples(sample_size):
    rng = np.random.default_rng(0)
    distances_m = rng.rayleigh(size=500)
    samples = rng.choice(distances_m, (200, sample_size))
    comparisons = [compare_distances(sample, distances_m, sample_size, 0) for sample in samples]
    rate = np.mean([row["distance_ratio"] > row["noise_ratio"] for row in comparisons])
    assert rate == pytest.approx(0.05, abs=0.04)


def test_without_a_map_the_test_set_is_the_headline():
    plan = {"distances": [{"from": "test", "median_m": 5.0, "mismatch_with_map_m": None}]}
    headline = select_headline({"cv": plan, "test": plan})
    assert (headline["estimate"], headline["matches_map"]) == ("test", None)
