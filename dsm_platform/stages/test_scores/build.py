"""Score the ensemble that is mapped, and every kind of interval, on the sealed test set."""

import numpy as np

from dsm_platform.catalog.ensembles import load_band_maker, read_baseline, read_member_outputs
from dsm_platform.catalog.files import TEST_PREDICTIONS_FILE
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.samples import read_samples
from dsm_platform.catalog.summaries import (
    CALIBRATION,
    FINAL_ENSEMBLE,
    FOLD_PLAN,
    NO_TEST_SET,
    PATCH_STORE,
    HeldOutSummary,
    extend_summary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.report.plots import draw_coverage_figure
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.tasks.bands import select_bands
from dsm_platform.tasks.configs import BandRequest
from dsm_platform.tasks.scoring import score_predictions
from dsm_platform.tasks.seal import open_test_labels
from dsm_platform.tasks.selection import SealConfig
from dsm_platform.validation.roles import TEST


def score_test_set(
    context: BuildContext, request: BandRequest, seal_config: SealConfig, writer: ArtifactWriter
) -> HeldOutSummary:
    """Write the `test_scores` artifact, and return its summary."""
    labelled = read_plan(context.require(FOLD_PLAN))
    target = labelled.target
    is_test = labelled.plan.role == TEST
    if not is_test.any():
        return {"not_applicable": NO_TEST_SET}
    cells = labelled.cells[is_test]
    ensemble = context.require(FINAL_ENSEMBLE)
    maker = load_band_maker(target, ensemble, context.require(CALIBRATION), with_folds=True)
    band_list = target.list_test_bands(select_bands(request, target, labelled.plan), maker)
    samples = read_samples(context.require(PATCH_STORE))[cells]
    outputs = read_member_outputs(context.store, maker.predictor.members, cells)
    bands = maker.compute_bands(band_list, samples, outputs)
    if output_bands := band_list.parts or band_list.probability_bands:
        bands["prediction"] = np.transpose([bands[name] for name in output_bands])
    predictions = {name: bands[name] for name in (*band_list.bounds, "prediction", "di", "aoa")}
    baseline = read_baseline(ensemble)
    baseline_outputs = read_member_outputs(context.store, baseline.members, cells)
    predictions["baseline"] = baseline.predict(baseline_outputs)

    observed, seal = open_test_labels(context, seal_config, "test_scores")
    rows = labelled.table.filter(is_test).drop("fold")
    scored = score_predictions(context, rows, observed, predictions, "test", writer)
    scored.table.write_parquet(writer.prepare_path(TEST_PREDICTIONS_FILE))
    overall, coverage = target.score_coverage(maker, band_list, scored.table, scored.assessment)
    figure = draw_coverage_figure(coverage["coverage"], coverage["coverage_by_block"])
    writer.write_bytes("figures/coverage.png", figure)
    summary: HeldOutSummary = {
        "test": scored.scores | overall,
        "baseline_test": scored.baseline_scores,
        "seal": seal,
    }
    summary = extend_summary(summary, scored.assessment, coverage)
    if scored.legacy_scores:
        summary["legacy_test"] = scored.legacy_scores
    return summary
