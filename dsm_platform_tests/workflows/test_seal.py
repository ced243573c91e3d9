"""An opening belongs to the labels that were read, whatever they are called."""

import json
from pathlib import Path

import polars as pl
import pytest

from dsm_platform import api, manage
from dsm_platform.catalog.events import FREEZE, OPENING
from dsm_platform.catalog.ledger_view import share_labels
from dsm_platform.errors import GuardError
from dsm_platform_tests.surveys import FOREST, KEY


@pytest.fixture
def horizons(survey):
    """Return a survey whose profiles have two horizons, with bulk densities."""
    upper = survey.samples.with_columns(top=0, bottom=30, density=1.3)
    lower = upper.with_columns(pl.col("clay") * 1.2, top=30, bottom=60)
    survey.write_samples(pl.concat([upper, lower]))
    survey.use_forest_only().update_settings(points={"top": "top", "bottom": "bottom"})
    return survey.update_target(depths=[[0, 30]])


@pytest.mark.parametrize("points", [{}, {"top": 0, "bottom": 60}])
def test_naming_a_depth_for_a_survey_without_horizons_is_refused(released, points):
    released.update_settings(points=points).update_target(depths=[[0, 30]])
    with pytest.raises(GuardError, match="--reopen-test"):
        released.materialize("tuned_configs", key=f"{KEY}_0-30cm")


def test_another_depth_of_a_survey_without_horizons_is_refused(survey):
    survey.use_forest_only().update_target(depths=[[0, 30]])
    survey.materialize("test_scores", key=f"{KEY}_0-30cm")
    with pytest.raises(GuardError, match="--reopen-test"):
        survey.update_target(depths=[[30, 60]]).materialize("tuned_configs", key=f"{KEY}_30-60cm")


def test_an_overlapping_depth_or_a_stock_is_refused_and_a_deeper_interval_is_not(horizons):
    horizons.materialize("test_scores", key=f"{KEY}_0-30cm")
    horizons.update_target(depths=[[0, 29], [30, 60]])
    with pytest.raises(GuardError, match=f"as {KEY}_0-30cm"):
        horizons.materialize("tuned_configs", key=f"{KEY}_0-29cm")
    assert horizons.materialize("frozen_selection", key=f"{KEY}_30-60cm").summary["members"]
    stock = {"concentration_unit": "%", "bulk_density": "density"}
    horizons.update_target(depths=[[0, 30]], stock=stock, bounds=None)
    with pytest.raises(GuardError, match="--reopen-test"):
        horizons.materialize("tuned_configs", key=f"{KEY}_0-30cm")


def test_overlapping_depths_that_run_together_are_all_frozen_before_any_is_scored(horizons):
    horizons.update_target(depths=[[0, 30], [0, 60]])
    api.run("hills", horizons.workspace, until="test_scores")
    kinds = [entry.kind for entry in horizons.ledger_view.entries]
    assert kinds[1:] == [FREEZE, FREEZE, OPENING, OPENING]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [([0, 30], [29, 60], True), ([0, 30], [30, 60], False), (None, [100, 200], True)],
)
def test_depths_share_labels_where_they_overlap(first, second, expected):
    label_identities = (
        {"column": "clay", "depth": depth, "stock": False} for depth in (first, second)
    )
    assert share_labels(*label_identities) is expected


def copy_region(survey, samples=None, column="clay"):
    settings = json.loads((survey.root / "regions" / "hills.yaml").read_text())
    settings["model"]["families"] = {"random_forest": FOREST}
    settings["targets"]["clay"]["column"] = column
    if samples is not None:
        samples.write_csv(survey.root / "copy.csv")
        settings["points"]["path"] = "../copy.csv"
    (survey.root / "regions" / "copy.yaml").write_text(json.dumps(settings))


def test_a_copied_region_names_the_earlier_opening_in_scores_report_and_audit(released):
    copy_region(released)
    released.materialize("report", key="copy__clay")
    status = released.get_status("copy__clay")
    first_time = released.get_status()["test_set"]["opened_at"]
    assert status["test_set"]["earlier_openings"] == [{"partition": KEY, "time": first_time}]
    assert KEY in Path(status["report"]).read_text()
    openings = manage.audit(released.workspace)["test_openings"]
    reasons = {row["partition"]: row["why"] for row in openings}
    assert KEY in reasons["copy__clay"]
    assert reasons[KEY] == "test_scores"


def test_an_identical_copy_records_a_separate_opening_and_leaves_the_original_independent(released):
    (released.root / "regions" / "hills.yaml").copy(released.root / "regions" / "copy.yaml")
    copied = released.materialize("test_scores", key="copy__clay").summary["seal"]
    assert [row["partition"] for row in copied["earlier_openings"]] == [KEY]
    released.add_samples()
    assert released.materialize("test_scores").summary["seal"]["earlier_openings"] == []


@pytest.mark.parametrize(("shift", "expected"), [(0, [KEY]), (1.5, [])])
def test_labels_are_recognised_by_value_in_another_file_and_column(released, shift, expected):
    """With shifted values, the file is a later campaign at the same sites."""
    column = "clay" if shift else "fines"
    copy_region(released, released.samples.with_columns(**{column: pl.col("clay") + shift}), column)
    seal = released.materialize("test_scores", key="copy__clay").summary["seal"]
    assert [row["partition"] for row in seal["earlier_openings"]] == expected
