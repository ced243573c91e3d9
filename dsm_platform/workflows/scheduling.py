"""The order in which a region's partitions are materialized."""

from collections.abc import Callable
from itertools import batched

from dsm_platform.catalog.ledger_view import share_labels
from dsm_platform.catalog.summaries import COVARIATE_STACK, FROZEN_SELECTION, MAP_TILES, PROBE
from dsm_platform.engine.run import Run
from dsm_platform.errors import ReleaseHeldError, format_truncated_list
from dsm_platform.execution.progress import track_operation
from dsm_platform.mapping.area import SMALL_MAP_CELLS
from dsm_platform.tasks.selection import get_label_scope

MAX_MAPS_PER_BATCH = 6
"""The standard depths of one property. A larger batch would delay the first release too long."""

type Launcher = Callable[[Run, str], None]
"""Materializes one partition through the named asset."""


def launch_in_order(runs: list[Run], until: str, launch: Launcher) -> None:
    """Materialize every run through `until`. A held release does not stop the other partitions."""
    held_messages: dict[str, str] = {}

    def launch_and_record_hold(run: Run, last_asset: str) -> None:
        try:
            with track_operation(run.partition.key):
                launch(run, last_asset)
        except ReleaseHeldError as error:
            held_messages[run.partition.key] = str(error)

    graph = runs[0].graph
    if FROZEN_SELECTION in graph.list_upstream_assets(until):
        _freeze_runs_with_shared_labels(runs, launch_and_record_hold)
    for batch in batched(runs, MAX_MAPS_PER_BATCH, strict=False):
        if MAP_TILES in graph.list_assets_through(until):
            unmapped = [run for run in batch if not run.is_built(MAP_TILES)]
            _map_with_shared_reads(unmapped, launch_and_record_hold)
        for run in batch:
            launch_and_record_hold(run, until)

    if held_messages:
        message = "\n".join(held_messages.values())
        if others := [run.partition.key for run in runs if run.partition.key not in held_messages]:
            message += f" The other maps were not held: {format_truncated_list(others)}."
        raise ReleaseHeldError(message)


def _freeze_runs_with_shared_labels(runs: list[Run], launch: Launcher) -> None:
    """Freeze every run that shares test labels with another, before any of them is scored."""
    scopes = [get_label_scope(run.resolver) for run in runs]
    for run, scope in zip(runs, scopes, strict=True):
        if sum(share_labels(scope, other) for other in scopes) > 1:
            launch(run, FROZEN_SELECTION)


def _map_with_shared_reads(runs: list[Run], launch: Launcher) -> None:
    """Store the tiles of all `runs` from one read of the layers, where that is faster."""
    if len(runs) < 2 or runs[0].region.settings.series:  # dated tiles are mapped run by run
        return
    stack = COVARIATE_STACK.get_summary(runs[0].require(COVARIATE_STACK))
    if stack["valid_cells"] <= SMALL_MAP_CELLS:  # rereading is faster than another launch
        return
    from dsm_platform.stages.map_tiles.batches import map_tiles_together

    for run in runs:
        launch(run, PROBE)
        run.resolver.refresh()
    map_tiles_together(runs)
