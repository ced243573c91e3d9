"""After the freeze, score every configuration of the search on the test set."""

import json
from functools import partial
from typing import Any

import polars as pl

from dsm_platform.catalog.ensembles import read_member_outputs
from dsm_platform.catalog.files import TEST_PREDICTIONS_FILE
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.summaries import (
    FINAL_ENSEMBLE,
    FOLD_PLAN,
    NO_TEST_SET,
    TEST_SCORES,
    TUNED_CONFIGS,
)
from dsm_platform.engine.run import Run
from dsm_platform.errors import GuardError, InputError, format_suggestion
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.store.manifest import ArtifactSpec
from dsm_platform.tasks.fits import Fitter
from dsm_platform.tasks.members import FittedMember, MemberSpec, fit_members
from dsm_platform.tasks.seal import open_test_labels
from dsm_platform.tasks.selection import find_active_freeze, find_active_scheme, get_seal_config
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.ensemble import Ensemble
from dsm_platform.validation.roles import TEST
from dsm_platform.workflows.status import get_summary_with_path


def score_grid(run: Run, against: str) -> dict[str, Any]:
    """Return each model's scores, and its paired difference from the model named `against`."""
    if not (find_active_scheme(run.resolver) and find_active_freeze(run.resolver)):
        raise GuardError(
            f"{run.partition.key}: no selection is frozen, so the test set stays sealed. Run "
            f"`dsm run {run.partition.key}` first."
        )
    if "not_applicable" in run.materialize(TEST_SCORES).summary:
        raise InputError(NO_TEST_SET)
    inputs = {str(name): run.require(name).key for name in (TUNED_CONFIGS, TEST_SCORES)}
    grid = run.store.build_artifact(
        ArtifactSpec("grid_scores", 1, inputs), partial(_write_grid_scores, run)
    )
    names = [row["model"] for row in grid.summary["models"]]
    if against not in names:
        raise InputError(f"There is no model '{against}'. {format_suggestion(against, names)}")
    table = pl.read_parquet(grid.read_bytes(TEST_PREDICTIONS_FILE))
    observed, reference, blocks = (
        table[name].to_numpy() for name in ("observed", against, "block")
    )
    response = read_plan(run.require(FOLD_PLAN)).target.response
    rows = []
    for row in grid.summary["models"]:
        predicted = table[row["model"]].to_numpy()
        difference = response.compare_predictions(observed, predicted, reference, blocks)
        rows.append(row | {"difference": difference})
    return get_summary_with_path(grid) | {"models": rows, "against": against}


def _write_grid_scores(run: Run, writer: ArtifactWriter) -> None:
    context = run.get_context(TEST_SCORES)
    fitter = Fitter(context)
    specs = [
        MemberSpec(Config.from_stored(row["family"], json.loads(row["params"])))
        for row in TUNED_CONFIGS.get_summary(run.require(TUNED_CONFIGS))["leaderboard"]
    ]
    outcomes = fit_members(fitter, specs, "Fitting every configuration")
    cells = fitter.labelled.cells[fitter.labelled.plan.role == TEST]
    observed, seal = open_test_labels(context, get_seal_config(run.resolver), "grid_scores")

    scored = pl.read_parquet(run.require(TEST_SCORES).read_bytes(TEST_PREDICTIONS_FILE))
    table = scored.select("survey", "row", "block", "observed", "baseline", selection="prediction")
    response = fitter.labelled.target.response
    metric = response.headline_metrics[0]
    ensemble_summary = context.get_summary(FINAL_ENSEMBLE)
    cv_scores_and_params = {
        "selection": (ensemble_summary["cv"][metric], ""),
        "baseline": (ensemble_summary["baseline_cv"][metric], ""),
    }
    for number, outcome in enumerate(outcomes, start=1):
        if isinstance(outcome, FittedMember):
            name = f"{outcome.config.family_name}_{number}"
            ensemble = Ensemble((outcome.to_member(),), response)
            predicted = ensemble.predict(read_member_outputs(run.store, ensemble.members, cells))
            table = table.with_columns(pl.Series(name, predicted))
            cv_score = fitter.validated.compute_score(metric, outcome.out_of_fold)
            cv_scores_and_params[name] = (cv_score, outcome.config.values_json)
    table.write_parquet(writer.prepare_path(TEST_PREDICTIONS_FILE))
    rows = [
        {
            "model": name,
            f"cv_{metric}": cv_score,
            "params": params,
            f"test_{metric}": response.compute_score(
                metric, observed.values, table[name].to_numpy()
            ),
        }
        for name, (cv_score, params) in cv_scores_and_params.items()
    ]
    failed_count = sum(not isinstance(outcome, FittedMember) for outcome in outcomes)
    writer.summary = {"metric": metric, "models": rows, "failed": failed_count, "seal": seal}
