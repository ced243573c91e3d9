"""Search each family, and propose a blend of their choices."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from dsm_platform.catalog.files import PROPOSAL_FILE
from dsm_platform.catalog.fold_plans import read_virtual_samples
from dsm_platform.catalog.summaries import FOLD_PLAN, SearchSummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.models.interface import Problem
from dsm_platform.stages.tuned_configs.config import SearchConfig
from dsm_platform.stages.tuned_configs.costs import time_mapping
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.tasks.fits import Fitter
from dsm_platform.tasks.problems import describe_problem
from dsm_platform.tuning.blending import cross_fit_blend, fit_blend_weights
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.effort import resolve_effort
from dsm_platform.tuning.proposals import expand_family_sets
from dsm_platform.tuning.search import Search
from dsm_platform.tuning.selection import (
    Trial,
    compute_noise_floor,
    compute_paired_standard_errors,
    select_by_one_se_rule,
)
from dsm_platform.validation.metrics import compute_jackknife_error


def run_search(
    context: BuildContext, config: SearchConfig, writer: ArtifactWriter
) -> SearchSummary:
    """Write the `tuned_configs` artifact, and return its summary."""
    fitter = Fitter(context)
    plan = fitter.labelled.plan
    observed, response = fitter.validated.observed, fitter.validated.response
    metric = str(config.model.metric)
    effort = resolve_effort(config.model)
    problem = describe_problem(context, plan, fitter.labelled.target)
    problem = _add_virtual_rows(problem, context.require(FOLD_PLAN), plan.folds)

    search = Search(fitter.fit, fitter.validated, metric, effort)
    finalists = search.run(
        expand_family_sets(config.model.families, problem), problem, fitter.job.seed
    )
    baseline_fitter = Fitter(context, unweighted=True)
    (baseline,) = Search(baseline_fitter.fit, baseline_fitter.validated, metric, effort).evaluate(
        [Config.make_baseline(response.task)], plan.folds, 1, "Baseline"
    )

    chosen = [select_by_one_se_rule(ranked) for ranked in finalists.values()]
    predictions = np.array([trial.predicted for trial in chosen])
    weights = fit_blend_weights(predictions, observed)
    weight_by_config = {trial.config: float(w) for trial, w in zip(chosen, weights, strict=True)}
    members = [
        member.to_dict() | {"weight": weight}
        for member, weight in weight_by_config.items()
        if weight > 0
    ]
    writer.write_json(PROPOSAL_FILE, members)
    blended = cross_fit_blend(predictions[weights > 0], observed, fitter.validated.groups)

    paired_errors = {
        trial.config: float(error)
        for ranked in finalists.values()
        for trial, error in zip(ranked, compute_paired_standard_errors(ranked), strict=True)
    }
    trials = sorted(search.trials.values(), key=lambda t: (-t.seed_count, -t.budget, t.loss))
    leaderboard = [
        _describe_trial(trial, weight_by_config.get(trial.config))
        | {"paired_standard_error": paired_errors.get(trial.config)}
        for trial in trials
    ]
    pl.DataFrame(leaderboard, infer_schema_length=None).write_parquet(
        writer.prepare_path("trials.parquet")
    )

    blocks = plan.sites.block[fitter.validated.rows]
    seconds_per_cell = time_mapping(context, config, fitter, [trial.config for trial in chosen])
    families = [
        _describe_trial(trial, weight_by_config[trial.config])
        | response.compute_scores(observed, trial.predicted)
        | {
            "less_baseline": response.compare_predictions(
                observed, trial.predicted, baseline.predicted, blocks
            ),
            "map_s_per_million_cells": None if seconds is None else 1e6 * seconds,
        }
        for trial, seconds in zip(chosen, seconds_per_cell, strict=True)
    ]
    writer.compute["device"] = context.device
    return {
        "metric": metric,
        "noise_floor": compute_noise_floor(trials),
        "cv": response.compute_scores(observed, blended),
        "baseline_cv": response.compute_scores(observed, baseline.predicted),
        "families": families,
        "leaderboard": leaderboard,
        "failed": [
            {"family": failed.family_name, "params": failed.values_json, "cause": cause}
            for failed, cause in search.failures.items()
        ],
    }


def _add_virtual_rows(problem: Problem, fold_plan: Artifact, folds: range) -> Problem:
    """Count virtual samples as rows, since a network's epochs follow from all that it trains on."""
    tables = (read_virtual_samples(fold_plan, fold) for fold in folds)
    virtual_count = min(0 if table is None else len(table) for table in tables)
    return replace(problem, rows=problem.rows + virtual_count)


def _describe_trial(trial: Trial, weight: float | None) -> dict[str, Any]:
    return {
        "family": trial.config.family_name,
        "score": trial.score,
        "standard_error": float(compute_jackknife_error(trial.jackknife_scores)),
        "seed_noise": compute_noise_floor([trial]),
        "size": trial.size,
        "weight": weight,
        "budget": round(trial.budget, 2),
        "folds": trial.fold_count,
        "seeds": trial.seed_count,
        "params": trial.config.values_json,
    }
