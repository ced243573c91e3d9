"""The options that a run is launched with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunOptions:
    """What a command or a run config asks for, besides the region file."""

    retune: bool = False
    """Search again, although a selection is frozen."""
    reopen_test: str | None = None
    """Why a search may run although the test set has been scored."""
    remap: bool = False
    """Refit the frozen selection, and refuse to search."""
    variant: str | None = None
    """The validation design under comparison, if it differs from the region's."""


DEFAULT_OPTIONS = RunOptions()
