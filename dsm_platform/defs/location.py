"""The code location that `dsm ui` and `dagster dev` load."""

from dsm_platform.defs.definitions import build_definitions
from dsm_platform.region.workspace import Workspace

defs = build_definitions(Workspace.open())
