"""Each non-blocking check passes and fails, on made-up summaries."""

import pytest

from dsm_platform.stages.registry import GRAPH


def make_scores(metric, score, baseline):
    return {"judged_by": metric, "cv": {metric: score}, "baseline_cv": {metric: baseline}}


@pytest.mark.parametrize(
    ("asset", "passing", "failing", "message"),
    [
        (
            "qc_points",
            {"kept": 90, "rejected": {"outside_grid": 500, "not_a_number": 10}},
            {"kept": 89, "rejected": {"outside_grid": 500, "not_a_number": 11}},
            "89 of 100 measured samples on the grid are kept (11 not_a_number).",
        ),
        (
            "final_ensemble",
            make_scores("rmse", 2.0, 2.0),
            make_scores("rmse", 2.5, 2.0),
            "RMSE is 2.5 in cross-validation, and the baseline's 2.",
        ),
        (
            "final_ensemble",
            make_scores("accuracy", 0.6, 0.5),
            make_scores("accuracy", 0.4, 0.5),
            "Accuracy is 0.4 in cross-validation, and the baseline's 0.5.",
        ),
        (
            "test_scores",
            {"interval": "cv", "test": {"coverage90": 0.82, "n": 100}},
            {"interval": "cv", "test": {"coverage90": 0.80, "n": 100}},
            "The 90% interval covers 80.0% of 100 test samples.",
        ),
        (
            "map_tiles",
            {"share_inside_aoa": 0.8},
            {"share_inside_aoa": 0.79},
            "79.0% of the map is in the area of applicability.",
        ),
    ],
)
def test_a_quality_check_warns_only_beyond_its_limit(asset, passing, failing, message):
    assert GRAPH.list_failed_quality_checks({asset: passing}) == []
    assert GRAPH.list_failed_quality_checks({asset: failing}) == [message]


def test_a_stage_that_does_not_apply_passes_its_quality_checks():
    assert GRAPH.list_failed_quality_checks({"test_scores": {"not_applicable": "No test."}}) == []
