import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS, Geod
from ruamel.yaml import YAML

from dsm_platform.covariates.grid import Grid
from dsm_platform.errors import InputError
from dsm_platform.region.schema import Validation
from dsm_platform.validation.planning import SampleLayout, plan_validation

GRIDS = {
    "projected": Grid(CRS(32632).to_wkt(), (30, 0, 5e5, 0, -30, 57e5), 200, 200),
    "equator": Grid(CRS(4326).to_wkt(), (0.001, 0, 30, 0, -0.001, 0.1), 200, 200),
    "arctic": Grid(CRS(4326).to_wkt(), (0.005, 0, 15, 0, -0.001, 81), 200, 200),
    "antimeridian": Grid(CRS(4326).to_wkt(), (0.001, 0, 179.9, 0, -0.001, -16), 200, 200),
    "around the pole": Grid(CRS(4326).to_wkt(), (1.8, 0, -180, 0, -0.02, 84), 200, 200),
}
DESIGNS = ("knndm", "blocks", "random", "holdout", "groups")


def make_layout(grid, seed=0, count=260):
    """Return clustered samples, of which some share a cell and some share a site across cells."""
    rng = np.random.default_rng(seed)
    cells = (
        rng.uniform(0, 200, (40, 2))[rng.integers(40, size=count)] + rng.normal(0, 6, (count, 2))
    ) % 200
    cells[::9] = cells[1::9][: len(cells[::9])]
    rows, cols = cells.astype(int).T
    site = np.unique(rows * 200 + cols, return_inverse=True)[1]
    site[site % 11 == 1] -= 1
    group = (rows // 50).astype(str)
    role = np.full(count, "train")
    domain = grid.get_ecef_coordinates(*rng.integers(200, size=(2, 300)))
    x, y = grid.get_coordinates(*cells.T)
    usable = rng.random(count) > 0.05
    return SampleLayout(grid, 5, x, y, rows, cols, site, usable, group, role, domain)


def generate_splits(plan):
    """Yield the (training, held-out) masks of the final fit, the calibration and each fold."""
    held_out = np.isin(plan.role, ["test", "calibration"])
    yield plan.role == "train", held_out
    yield plan.role == "calibration", plan.role == "test"
    yield from ((training, held_out | validation) for validation, training in plan.splits)


@pytest.mark.parametrize("name", GRIDS)
@given(seed=st.integers(0, 10**6), design=st.sampled_from(DESIGNS), buffer_px=st.floats(1, 4))
def test_training_rows_share_no_site_or_buffer_with_held_out_rows(name, seed, design, buffer_px):
    grid = GRIDS[name]
    buffer_m = buffer_px * grid.cell_m
    settings = Validation(design=design, group="g", seed=seed, calibration=0.2, buffer_m=buffer_m)
    plan = plan_validation(make_layout(grid, seed), settings).plan
    lon, lat = grid.get_lonlat(plan.sites.rows, plan.sites.cols)
    pairs = np.broadcast_arrays(lon[:, None], lat[:, None], lon, lat)
    distances_m = Geod(ellps="WGS84").inv(*pairs)[2]
    for training, held_out in generate_splits(plan):
        assert not set(plan.sites.site[training]) & set(plan.sites.site[held_out])
        assert distances_m[np.ix_(training, held_out)].min() > 0.999 * buffer_m


@pytest.mark.parametrize("name", GRIDS)
@given(seed=st.integers(0, 10**6))
def test_default_block_buffer_prevents_patch_overlap(name, seed):
    plan = plan_validation(
        make_layout(GRIDS[name], seed), Validation(design="blocks", seed=seed)
    ).plan
    row_offsets = np.abs(plan.sites.rows[:, None] - plan.sites.rows)
    col_offsets = np.abs(plan.sites.cols[:, None] - plan.sites.cols)
    if name == "around the pole":
        col_offsets = np.minimum(col_offsets, 200 - col_offsets)
    for training, held_out in generate_splits(plan):
        assert (np.maximum(row_offsets, col_offsets)[np.ix_(training, held_out)] >= 5).all()


@given(seed=st.integers(0, 10**6), name=st.sampled_from(list(GRIDS)))
def test_roles_are_stable_when_samples_are_added(seed, name):
    layout = make_layout(GRIDS[name], seed, 400)
    settings = Validation(seed=seed, calibration=0.2)
    layout = replace(layout, is_usable=np.ones(400, bool), site=layout.rows * 200 + layout.cols)
    arrays = {
        field: values[:250] for field, values in vars(layout).items() if np.shape(values) == (400,)
    }
    before = plan_validation(replace(layout, **arrays), settings)
    after = plan_validation(layout, settings, before.scheme).plan
    np.testing.assert_array_equal(after.role[:250], before.plan.role)
    assert 0.07 < np.mean(before.plan.role == "test") < 0.25
    assert "test" in after.role[250:]


def test_group_below_min_size_only_trains():
    layout = make_layout(GRIDS["projected"])
    group = np.where(np.arange(260) < 4, "islet", np.where(layout.cols < 100, "west", "east"))
    layout = replace(layout, group=group, is_usable=np.ones(260, bool), site=np.arange(260))
    plan = plan_validation(layout, Validation(design="groups", group="g", test=0)).plan
    assert [set(group[validation]) for validation, _ in plan.splits] == [{"east"}, {"west"}]
    assert plan.training_masks[:, :4].all()


@pytest.mark.parametrize(
    ("settings", "message", "remedy"),
    [
        (
            {"design": "blocks", "block_m": 4000, "folds": 10},
            r"lie in \d blocks, too few for 10",
            "folds",
        ),
        ({"design": "blocks", "block_m": 90_000, "test": 0}, r"blocks, too few", "folds|block_m"),
        (
            {"design": "groups", "group": "g", "min_group_size": 90},
            r"Of 4 groups in g, \d have 90",
            "min_",
        ),
        ({"calibration": 0.02}, r"holds \d+ of 2\d\d usable samples.*needs 20", "calibration"),
        ({"design": "blocks", "buffer_m": 3000}, r"buffer of 3,000 m, trains on \d+", "buffer_m"),
        ({"design": "holdout", "holdout": 0.02}, r"\d are validated", "holdout"),
    ],
)
def test_infeasible_design_error_suggests_feasible_settings(settings, message, remedy):
    layout = make_layout(GRIDS["projected"])
    with pytest.raises(InputError, match=message) as raised:
        plan_validation(layout, Validation(**settings))
    advice = re.search(r"this would work: (.*)\.$", str(raised.value))[1]
    assert re.match(remedy, advice)
    advised = Validation(**settings | YAML(typ="safe").load(f"{{{advice}}}"))
    assert plan_validation(layout, advised).plan.is_validated.sum() >= 20
