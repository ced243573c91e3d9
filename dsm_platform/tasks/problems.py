"""Describe the learning problem that a fold plan poses to the model families."""

from dsm_platform.catalog.summaries import COVARIATE_STACK, PATCH_STORE
from dsm_platform.engine.context import BuildContext
from dsm_platform.models.interface import Problem
from dsm_platform.targets.base import TargetKind
from dsm_platform.validation.plan import FoldPlan


def describe_problem(context: BuildContext, plan: FoldPlan, target: TargetKind) -> Problem:
    """Return the sizes and windows from which families derive their search spaces."""
    stack = context.get_summary(COVARIATE_STACK)
    patches = context.get_summary(PATCH_STORE)
    continuous_count = sum(row["kind"] != "categorical" for row in stack["layers"])
    return Problem(
        int(plan.training_masks.sum(axis=1).min()),
        len(stack["classes"]) + continuous_count,
        tuple(patches["windows"]),
        tuple(patches["means"]),
        target.response.task,
        patches.get("months", 0),
        tuple(patches["positions"]),
    )
