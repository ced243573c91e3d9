"""Fit the frozen selection on the current samples, and cross-validate it beside the baseline."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dsm_platform.catalog.files import ENSEMBLES_FILE, OUT_OF_FOLD_FILE
from dsm_platform.catalog.summaries import FROZEN_SELECTION, EnsembleSummary, extend_summary
from dsm_platform.engine.context import BuildContext
from dsm_platform.errors import DsmError
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.tasks.fits import Fitter
from dsm_platform.tasks.members import FittedMember, MemberSpec, fit_members
from dsm_platform.tasks.scoring import score_predictions
from dsm_platform.tuning.blending import blend_out_of_fold
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.ensemble import Ensemble
from dsm_platform.tuning.fits import FailedFit
from dsm_platform.validation.plan import NO_FOLD


def fit_ensemble(
    context: BuildContext, fold_seed_count: int, final_seed_count: int, writer: ArtifactWriter
) -> EnsembleSummary:
    """Write the `final_ensemble` artifact, and return its summary."""
    fitter = Fitter(context)
    labelled, validated = fitter.labelled, fitter.validated
    response = labelled.target.response
    weights = {
        Config.from_stored(member["family"], member["params"]): member["weight"]
        for member in context.get_summary(FROZEN_SELECTION)["members"]
    }
    specs = [MemberSpec(config, fold_seed_count, final_seed_count) for config in weights]
    members = _fit_all(fitter, specs, "Fitting the selection")
    baseline_spec = MemberSpec(Config.make_baseline(response.task))
    (baseline,) = _fit_all(Fitter(context, unweighted=True), [baseline_spec], "Baseline")

    def dump_ensemble(fold: int) -> dict[str, Any]:
        fold_members = (member.to_member(weights[member.config], fold) for member in members)
        return Ensemble(tuple(fold_members), response).to_dict()

    ensembles = {
        "final": dump_ensemble(NO_FOLD),
        "folds": [dump_ensemble(fold) for fold in labelled.plan.folds],
        "baseline": Ensemble((baseline.to_member(),), response).to_dict(),
    }
    writer.write_json(ENSEMBLES_FILE, ensembles)
    key_groups = (keys for member in (*members, baseline) for keys in member.fit_keys.values())
    writer.parts = sorted({key for keys in key_groups for key in keys})
    writer.compute["device"] = context.device

    by_family = {member.config.family_name: member.out_of_fold for member in members}
    blended = blend_out_of_fold(
        np.array(list(weights.values())),
        np.array(list(by_family.values())),
        validated.observed,
        validated.groups,
    )
    scored = score_predictions(
        context,
        labelled.table[validated.rows],
        labelled.target.get_observed(labelled.values[validated.rows]),
        {"prediction": blended, "baseline": baseline.out_of_fold, **by_family},
        "cv",
        writer,
    )
    scored.table.write_parquet(writer.prepare_path(OUT_OF_FOLD_FILE))

    def describe_member(member: FittedMember) -> dict[str, Any]:
        blocks = scored.table["block"].to_numpy()
        paired = response.compare_predictions(
            validated.observed, member.out_of_fold, baseline.out_of_fold, blocks
        )
        row: dict[str, Any] = {
            "family": member.config.family_name,
            "weight": weights[member.config],
        }
        row |= response.compute_scores(validated.observed, member.out_of_fold)
        for name, difference in paired.items():
            if name.startswith(response.primary_metric):
                row[f"{name}_less_baseline"] = difference
        return row

    summary: EnsembleSummary = {
        "cv": scored.scores,
        "baseline_cv": scored.baseline_scores,
        "members": [describe_member(member) for member in members],
    }
    summary = extend_summary(summary, scored.assessment)
    if scored.legacy_scores:
        summary["legacy_cv"] = scored.legacy_scores
    return summary


def _fit_all(fitter: Fitter, specs: Sequence[MemberSpec], label: str) -> list[FittedMember]:
    """Return the fitted members, and raise if any fit fails."""
    members = []
    for outcome in fit_members(fitter, specs, label):
        if isinstance(outcome, FailedFit):
            raise DsmError(
                f"The selection cannot be fitted to these samples: {outcome.cause}. Search again "
                "with --retune."
            )
        members.append(outcome)
    return members
