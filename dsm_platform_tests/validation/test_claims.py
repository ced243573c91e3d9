"""The accuracy claims of the report, command line and status, on small simulated surveys."""

import numpy as np
import polars as pl
import pytest
import rasterio

from dsm_platform.catalog.events import FREEZE, REOPENING, SCHEME
from dsm_platform.cli.output.status import print_status, print_test_reuse
from dsm_platform.errors import InputError
from dsm_platform.stages.registry import GRAPH
from dsm_platform.tasks.warnings import list_warnings
from dsm_platform_tests.surveys import KEY, Survey

ACCURACY = "How accurate is it?"
BASELINE = "Is it better than the usual method?"


def read_output(capsys):
    return " ".join(capsys.readouterr().out.split())


def assign_test_rows(survey, is_test):
    role = pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
    survey.write_samples(survey.samples.with_columns(role=role))
    return survey.use_forest_only().update_settings(validation={"role": "role"})


def get_corner_extent(survey):
    """Return the bounds of the grid's 20 by 30 south-western cells."""
    with rasterio.open(survey.root / "covariates" / "geology.tif") as raster:
        west, south, cell_m = raster.bounds.left, raster.bounds.bottom, raster.res[0]
    return [west, south, west + 30 * cell_m, south + 20 * cell_m]


def write_mask(survey, rows, cols):
    with rasterio.open(survey.root / "covariates" / "geology.tif") as raster:
        profile = raster.profile
        values = np.zeros_like(raster.read(1))
    values[rows, cols] = 1
    with rasterio.open(survey.root / "mask.tif", "w", **profile) as mask:
        mask.write(values, 1)
    return "../mask.tif"


def read_domain_bounds(survey):
    """Return the first and last row and column of the domain's cells."""
    survey.materialize("fold_plan")
    points = survey.read_table("domain", "places.parquet")
    grid = survey.start_run().sources.catalogue.grid
    cells = np.indices((grid.height, grid.width)).reshape(2, -1)
    centres = grid.get_ecef_coordinates(*cells)
    in_domain = np.isin(centres[:, 0].round(4), points["earth_x"].to_numpy().round(4))
    in_domain &= np.isin(centres[:, 1].round(4), points["earth_y"].to_numpy().round(4))
    return np.c_[cells[:, in_domain].min(axis=1), cells[:, in_domain].max(axis=1)].tolist()


@pytest.mark.parametrize(("classes", "test_count"), [(False, 1), (False, 4), (True, 1)])
def test_report_gives_no_verdict_on_few_test_samples(tmp_path, classes, test_count):
    survey = (Survey.simulate_types if classes else Survey.simulate)(tmp_path / "workspace")
    is_test = pl.int_range(pl.len()) < test_count
    report = assign_test_rows(survey, is_test).materialize("report").summary
    assert report[ACCURACY].startswith(f"At {test_count} test samples")
    assert report[BASELINE].startswith("The samples lie in too few spatial blocks to tell.")
    assert ("too few spatial blocks or errors" in report[ACCURACY]) == classes


def test_transect_has_no_matching_estimate(tmp_path, capsys):
    survey = Survey.simulate(tmp_path / "workspace", samples=1500).use_forest_only()
    survey.write_samples(survey.samples.filter(pl.col("x") <= pl.col("x").quantile(0.08)))
    report = survey.update_settings(validation={"design": "knndm"}).materialize("report").summary
    assert report[ACCURACY].startswith("No estimate matches the distances")
    assert "probably larger than in cross-validation" in report[ACCURACY]
    assert "coverage do not describe the map" in report[ACCURACY]
    assert report[BASELINE].startswith("That is unknown")

    status = survey.get_status()
    headline = status["headline"]
    assert (headline["estimate"], headline["matches_map"]) == ("cv", False)
    assert headline["value"] == status["scores"]["cv"]["rmse"]
    print_status(KEY, status)
    assert f"from cross-validation {headline['note']}" in read_output(capsys)

    # The released scores keep the headline of their fold plan while a later plan is current.
    survey.update_settings(validation={"design": "random"}).materialize("fold_plan")
    assert survey.get_status()["headline"] == headline


def test_domain_is_the_mapped_area(survey):
    survey.update_settings(map={"extent": get_corner_extent(survey)})
    assert read_domain_bounds(survey) == [[60, 79], [0, 29]]
    survey.update_settings(map={"mask": write_mask(survey, slice(30, 70), slice(10, 60))})
    assert read_domain_bounds(survey) == [[60, 69], [10, 29]]


def test_explicit_domain_overrides_the_mapped_area(survey):
    domain = write_mask(survey, slice(30, 70), slice(10, 60))
    survey.update_settings(map={"extent": get_corner_extent(survey)}, validation={"domain": domain})
    assert read_domain_bounds(survey) == [[30, 69], [10, 59]]


def test_empty_mapped_area_names_its_settings(survey):
    mask = write_mask(survey, slice(0, 10), slice(0, 10))
    survey.update_settings(map={"extent": get_corner_extent(survey), "mask": mask})
    with pytest.raises(InputError, match=r"lies within map\.extent and map\.mask"):
        survey.materialize("fold_plan")


def test_adding_a_mask_keeps_roles_and_selection(survey):
    survey.use_forest_only().update_settings(validation={"design": "knndm"}).materialize(
        "test_scores"
    )
    roles = survey.read_table("fold_plan", "plan.parquet")["role"]
    searches = survey.list_built("tuned_configs")
    survey.update_settings(map={"mask": write_mask(survey, slice(30, 70), slice(10, 60))})
    survey.materialize("test_scores")
    assert read_domain_bounds(survey) == [[30, 69], [10, 59]]
    assert survey.read_table("fold_plan", "plan.parquet")["role"].equals(roles)
    assert survey.list_built("tuned_configs") == searches
    entry_counts = [
        len(survey.ledger_view.list_entries(kind)) for kind in (SCHEME, FREEZE, REOPENING)
    ]
    assert entry_counts == [1, 1, 0]


def test_seal_names_earlier_openings(capsys):
    print_test_reuse({"reopened_because": []})
    assert not read_output(capsys)
    opening = {"partition": "farm__clay", "time": "2026-03-01T10:00:00Z"}
    print_test_reuse({"reopened_because": [], "earlier_openings": [opening]})
    assert read_output(capsys) == (
        "The test is not independent: the same labels were already scored as farm__clay on "
        "2026-03-01."
    )


def test_only_a_family_without_finalists_is_a_warning():
    failed = [{"family": family, "cause": "out of memory"} for family in ("svr", "tabm", "tabm")]
    summaries = {"tuned_configs": {"families": [{"family": "svr"}], "failed": failed}}
    assert list_warnings(GRAPH, summaries) == [
        "The family tabm failed in the search and was left out: out of memory."
    ]
