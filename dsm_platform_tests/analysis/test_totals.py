"""Means and totals over areas."""

import shutil

import numpy as np
import polars as pl
import pyogrio
import pytest
import rasterio
import shapely
from pyproj import CRS
from scipy.spatial.distance import cdist

from dsm_platform import api
from dsm_platform.analysis import area_sums
from dsm_platform.analysis.error_field import ErrorField
from dsm_platform.analysis.units import parse_per_area_unit
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.lonlat_shapes import measure_areas_m2
from dsm_platform.covariates.polygons import project_polygons
from dsm_platform.covariates.vectors import Features, write_features
from dsm_platform.errors import InputError
from dsm_platform.stages.summary import zonal_sums
from dsm_platform_tests.surveys import KEY, Survey, write_raster

UPPER, LOWER = "hills__soc_0-30cm", "hills__soc_30-60cm"
CELL_HA = 0.09 / 0.9996**2
"""A cell of 30 m near its zone's meridian is slightly larger on the ground."""


def make_cell_box(left, top, right, bottom):
    return shapely.box(
        540_000 + 30 * left, 5_710_000 - 30 * bottom, 540_000 + 30 * right, 5_710_000 - 30 * top
    )


BOWTIE = shapely.Polygon(np.array(make_cell_box(0, 40, 10, 50).exterior.coords)[[0, 2, 1, 3]])
AREAS = {
    "field": (make_cell_box(10, 10, 20, 20), "overlaps another"),
    "=neighbour": (make_cell_box(15, 10, 25, 20), "overlaps another"),
    "two parts": (make_cell_box(30, 0, 35, 5) | make_cell_box(30, 70, 35, 75), "mapped"),
    "bow": (BOWTIE, "repaired"),
    "garden": (make_cell_box(5.25, 5.25, 5.75, 5.75), "mapped"),
    "border": (make_cell_box(-10, 60, 10, 70), "partly mapped"),
    "abroad": (make_cell_box(200, 0, 210, 10), "off the map"),
    "nothing": (None, "without an area"),
    "rock": (make_cell_box(70, 30, 75, 35), "mapped"),
}


def write_areas(path):
    shapes = np.array([shape for shape, _ in AREAS.values()])
    write_features(
        path,
        Features(pl.DataFrame(), shapes, "EPSG:32632"),
        pl.DataFrame({"farm": list(AREAS)}),
        "",
    )
    return path


@pytest.fixture(scope="module")
def stocks(tmp_path_factory):
    """Bedrock is at 45 cm from column 50, and at 20 cm from column 65."""
    survey = Survey.simulate(tmp_path_factory.mktemp("stocks") / "workspace").use_forest_only()
    upper = survey.samples.with_columns(top=0, bottom=30, density=1.2)
    noise = np.random.default_rng(0).normal(0, 1, len(upper))
    lower = upper.with_columns(top=30, bottom=60, clay=(pl.col("clay") / 2 + noise).clip(0))
    survey.write_samples(pl.concat([upper, lower]))
    write_raster(
        survey.root / "depth.tif", np.repeat([[200.0] * 50 + [45] * 15 + [20] * 15], 80, 0)
    )
    stock = {"concentration_unit": "g/kg", "bulk_density": "density"}
    survey.update_settings(
        points={"top": "top", "bottom": "bottom"},
        targets={
            "clay": None,
            "soc": {"column": "clay", "stock": stock, "depths": [[30, 60], [0, 30]]},
        },
        map={"soil_depth": "../depth.tif"},
        summary={"polygons": str(write_areas(survey.root / "farms.gpkg"))},
    )
    api.run("hills", survey.workspace)
    return survey


def read_summary_rows(survey, key, quantity):
    return pl.read_csv(survey.get_status(key)["summary"]["path"] + "/summary.csv").filter(
        of=quantity
    )


def test_each_polygon_has_its_state_and_the_total_of_its_cells(stocks):
    table = read_summary_rows(stocks, UPPER, "soc 0–30 cm")
    band = stocks.read_bands(UPPER)["prediction"]
    assert list(table["state"]) == ["mapped", *(state for _, state in AREAS.values())]
    rows = {row["name"]: row for row in table.to_dicts()}
    for name, cell_sum in {
        "whole map": band.sum(),
        "field": band[10:20, 10:20].sum(),
        "'=neighbour": band[10:20, 15:25].sum(),
        "two parts": band[:5, 30:35].sum() + band[70:75, 30:35].sum(),
        "garden": band[5, 5] / 4,
        "border": band[60:70, :10].sum(),
    }.items():
        assert rows[name]["total"] == pytest.approx(cell_sum * CELL_HA, rel=1e-4)
        assert rows[name]["total_lower90"] < rows[name]["total"] < rows[name]["total_upper90"]
    assert rows["bow"]["hectares"] == pytest.approx(50 * CELL_HA, rel=1e-4)
    assert (rows["border"]["share_unmapped"], rows["abroad"]["total"]) == (0.5, None)
    outside = 1 - stocks.read_bands(UPPER)["aoa"].mean()
    assert rows["whole map"]["share_outside_aoa"] == pytest.approx(outside, abs=1e-4)


def test_nothing_is_mapped_or_counted_below_bedrock(stocks, tmp_path):
    without_bedrock = Survey(shutil.copytree(stocks.root, tmp_path / "copy"), key=LOWER)
    without_bedrock.update_settings(map={"soil_depth": None}).materialize("map_release")
    expected = without_bedrock.read_bands()["upper90"] * ([1] * 50 + [0.5] * 15 + [np.nan] * 15)
    np.testing.assert_allclose(stocks.read_bands(LOWER)["upper90"], expected, rtol=1e-5)
    rock = read_summary_rows(stocks, LOWER, "soc 30–60 cm").filter(name="rock")
    assert rock.select("total", "share_unmapped").row(0) == (0, 0)
    write_raster(without_bedrock.root / "depth.tif", np.full((80, 80), 1.5))
    with pytest.raises(InputError, match="in metres"):
        without_bedrock.update_settings(map={"soil_depth": "../depth.tif"}).materialize("map_tiles")


def test_depth_totals_are_additive_with_partly_correlated_errors(stocks):
    tables = [
        read_summary_rows(stocks, key, f"soc {depths} cm")[:2]
        for key, depths in ((UPPER, "0–30"), (LOWER, "30–60"), (LOWER, "0–60"))
    ]
    np.testing.assert_allclose(tables[0]["total"] + tables[1]["total"], tables[2]["total"])
    first, second, both = ((table["total_upper90"] - table["total"]).to_numpy() for table in tables)
    assert (1.1 * np.hypot(first, second) < both).all()
    assert (both < first + second).all()
    summary_directory = stocks.get_status(LOWER)["summary"]["path"]
    with rasterio.open(f"{summary_directory}/summed.tif") as summed:
        assert summed.read(1).sum() * CELL_HA == pytest.approx(tables[2]["total"][0], rel=1e-4)
    assert len(pyogrio.list_layers(f"{summary_directory}/summary.gpkg")) == 2
    assert {asset["state"] for asset in stocks.get_status(UPPER)["assets"].values()} == {"current"}


def test_totals_do_not_depend_on_the_window_size(stocks, tmp_path, monkeypatch):
    copy = Survey(shutil.copytree(stocks.root, tmp_path / "copy"))
    monkeypatch.setattr(zonal_sums, "WINDOW_PX", 17)
    actual = api.summarize(UPPER, copy.root / "farms.gpkg", copy.workspace, label="FARM")[UPPER]
    expected = read_summary_rows(stocks, UPPER, "soc 0–30 cm")["total"]
    np.testing.assert_allclose(pl.DataFrame(actual["rows"])["total"], expected, rtol=1e-6)


def test_a_concentration_has_a_mean_and_its_total_is_refused(released):
    areas = str(write_areas(released.root / "farms.gpkg"))
    (map_row, *_) = api.summarize(KEY, areas, released.workspace)[KEY]["rows"]
    assert map_row["mean"] == pytest.approx(released.read_bands()["prediction"].mean(), rel=1e-5)
    assert "total" not in map_row
    assert "no amount per area" in released.run_dsm("summarize", "hills", "--by", areas).stdout
    refused = released.run_dsm("summarize", "hills", "--by", areas, "--total")
    assert (refused.returncode, "no amount per area" in refused.stderr) == (2, True)


def test_totals_agree_between_a_lonlat_and_an_equal_area_grid(tmp_path):
    shapes = np.array([shapely.Point(10, 60).buffer(radius) for radius in (0.02, 3)])
    totals = []
    for crs, transform in (
        (4326, (0.02, 0, 6, 0, -0.02, 64)),
        (3035, (2e3, 0, 3.92e6, 0, -2e3, 4.5e6)),
    ):
        grid = Grid(CRS(crs).to_wkt(), transform, 400, 400)
        rows, cols = np.indices((400, 400)).reshape(2, -1)
        values = 50 + 10 * (grid.get_lonlat(rows, cols)[1] - 60)
        projected = project_polygons(
            Features(pl.DataFrame(), shapes, "EPSG:4326"), tmp_path, grid
        ).tree.geometries
        cell_m2 = grid.compute_cell_areas_m2(rows, cols)
        coverages = list(area_sums.iter_coverage(dict(enumerate(projected)), grid.full_window))
        totals.append([(values * cell_m2)[cells] @ coverage for _, cells, coverage in coverages])
        for area_m2, (_, cells, coverage) in zip(
            measure_areas_m2(shapes, "EPSG:4326"), coverages, strict=True
        ):
            assert area_m2 == pytest.approx(cell_m2[cells] @ coverage, rel=1e-3)
    np.testing.assert_allclose(*totals, rtol=0.001)


def test_sum_variance_matches_that_of_the_simulated_field():
    rng = np.random.default_rng(0)
    ecef_coordinates = np.column_stack([rng.uniform(0, 3000, (1200, 2)), np.zeros(1200)])

    def compute_covariance(points):
        return 0.6 * np.exp(-cdist(points, points) / 100) + 0.4 * np.eye(len(points))

    def fit_simulated_field():
        """Fit to residuals that are independent between the two folds, as those of two maps."""
        residuals = np.empty(1200)
        folds = np.arange(1200) % 2
        for in_fold in (folds == 0, folds == 1):
            residuals[in_fold] = np.linalg.cholesky(
                compute_covariance(ecef_coordinates[in_fold])
            ) @ rng.normal(size=600)
        return ErrorField.fit(ecef_coordinates, residuals, folds, 30)

    fields = [fit_simulated_field() for _ in range(4)]
    for side in (1, 4, 14):
        cells = 30.0 * np.indices((side, side, 1)).reshape(3, -1).T
        actual = np.mean(
            [field.compute_sum_variance(len(cells), len(cells), cells) for field in fields]
        )
        assert actual == pytest.approx(compute_covariance(cells).sum(), rel=0.3)


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("t/ha", ("t", 1e4)),
        ("kg C/m²", ("kg C", 1)),
        ("Mg C ha-1", ("Mg C", 1e4)),
        ("kg m⁻²", ("kg", 1)),
        ("g/kg", None),
        ("kg/m3", None),
        ("%", None),
        ("mS/m", None),
        ("g/cm³", None),
        ("", None),
    ],
)
def test_only_units_per_area_are_parsed(unit, expected):
    parsed = parse_per_area_unit(unit)
    actual = (parsed.amount, parsed.area_m2) if parsed else None
    assert actual == expected
