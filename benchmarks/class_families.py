"""The contribution of untuned `tabm` and `random_forest` to the blend, on real class targets."""

from typing import Any

import numpy as np
import polars as pl

from benchmarks.running import open_run
from benchmarks.surveys import TARGETS, make_survey_settings
from dsm_platform.catalog.summaries import FOLD_PLAN, TUNED_CONFIGS
from dsm_platform.models.registry import DEFAULT_FAMILIES
from dsm_platform.tasks.fits import Fitter
from dsm_platform.tasks.problems import describe_problem
from dsm_platform.tuning.blending import cross_fit_blend
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.effort import EFFORTS
from dsm_platform.tuning.proposals import make_initial_config
from dsm_platform.tuning.search import Search

CLASS_TARGETS = tuple(name for name, target in TARGETS.items() if target.get("kind") == "classes")
DEFAULT_BLEND = DEFAULT_FAMILIES["classes"]
BLENDS = {
    "default": DEFAULT_BLEND,
    "without tabm": tuple(name for name in DEFAULT_BLEND if name != "tabm"),
    "with random_forest": (*DEFAULT_BLEND, "random_forest"),
}


def run_study(targets: tuple[str, ...] = CLASS_TARGETS) -> pl.DataFrame:
    """Return the cross-validated scores of the baseline and of each blend, for each target."""
    return pl.DataFrame([row for target in targets for row in _score_blends(target)])


def _score_blends(target: str) -> list[dict[str, Any]]:
    with open_run(make_survey_settings(target)) as run:
        run.materialize_through(FOLD_PLAN)
        context = run.get_context(TUNED_CONFIGS)
        fitter = Fitter(context)
        validated = fitter.validated
        plan = fitter.labelled.plan
        problem = describe_problem(context, plan, fitter.labelled.target)
        configs = [make_initial_config(name, {}, problem) for name in BLENDS["with random_forest"]]
        search = Search(fitter.fit, validated, "log_loss", EFFORTS["quick"])
        *trials, baseline = search.evaluate(
            [*configs, Config.make_baseline("classes")], plan.folds, 1, target
        )
    family_predictions = {trial.config.family_name: trial.predicted for trial in trials}
    predictions = {"baseline": baseline.predicted}
    for blend, families in BLENDS.items():
        members = np.array([family_predictions[family] for family in families])
        predictions[blend] = cross_fit_blend(members, validated.observed, validated.groups)
    return [
        {"target": target, "model": model}
        | validated.response.compute_scores(validated.observed, predicted)
        for model, predicted in predictions.items()
    ]
