"""Maximum input sizes. Each limit is checked before the work whose cost it bounds."""

from dsm_platform.errors import InputError

MAX_ROWS = 5_000_000
MAX_TABLE_BYTES = 2_000_000_000
MAX_LAYERS = 2_000
MAX_SERIES_VARIABLES = 100
MAX_SCENES = 200_000
MAX_WINDOW_PX = 63
MAX_LAYER_CLASSES = 1_000
MAX_TARGET_CLASSES = 250
MAX_VIRTUAL_SAMPLES = 200_000
MAX_GRID_CELLS = 200_000_000_000
"""A global grid has 15 billion cells at 250 m, and about 100 billion at 90 m."""
MAX_FLOW_CELLS = 200_000_000
"""Flow routing holds the entire DEM in memory."""
MAX_PATCH_BYTES = 64_000_000_000


def require_within_limit(limit: int, count: int, description: str, remedy: str) -> None:
    """Raise `InputError` if `count` exceeds `limit`.

    `description` states what was counted. Its last `{}` is replaced with `count`.
    """
    if count > limit:
        prefix, _, suffix = description.rpartition("{}")
        raise InputError(f"{prefix}{count:,}{suffix}, and the limit is {limit:,}. {remedy}")


def validate_variable_count(count: int) -> None:
    """Raise `InputError` if `count` exceeds `MAX_SERIES_VARIABLES`."""
    remedy = "List the variables to read under `variables`."
    require_within_limit(MAX_SERIES_VARIABLES, count, "The series have {} variables", remedy)
