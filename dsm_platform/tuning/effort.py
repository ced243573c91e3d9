"""The search budget of each `model.effort`. Budgets count fits, so no result depends on timing."""

from dataclasses import dataclass, replace

from dsm_platform.region.schema import ModelSettings


@dataclass(frozen=True)
class Effort:
    """The numbers of configurations and seeds that tuning and the final ensemble use."""

    trial_count: int
    """The number of configurations evaluated in each family."""
    finalist_count: int
    """The number of each family's best configurations that are cross-validated with every seed."""
    fold_seed_count: int
    final_seed_count: int


EFFORTS = {
    "quick": Effort(trial_count=6, finalist_count=1, fold_seed_count=2, final_seed_count=3),
    "standard": Effort(trial_count=18, finalist_count=2, fold_seed_count=3, final_seed_count=5),
    "thorough": Effort(trial_count=72, finalist_count=5, fold_seed_count=3, final_seed_count=10),
}


def resolve_effort(settings: ModelSettings) -> Effort:
    """Return the preset `settings.effort`, overridden by `settings.trials` and `settings.seeds`."""
    effort = EFFORTS[settings.effort]
    return replace(
        effort,
        trial_count=settings.trials or effort.trial_count,
        final_seed_count=settings.seeds or effort.final_seed_count,
    )
