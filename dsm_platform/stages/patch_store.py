"""The `patch_store` asset: the neighbourhood of each sampled cell."""

from dsm_platform.catalog.files import HISTORY_FILE
from dsm_platform.catalog.summaries import (
    COVARIATE_STACK,
    LOCATIONS,
    PATCH_STORE,
    QC_POINTS,
    PatchStoreSummary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import BlockingCheck, KeyedConfig
from dsm_platform.errors import CorruptionError
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.store.manifest import REBUILD_HINT
from dsm_platform.tasks.configs import PatchConfig


def _get_config(resolver: Resolver) -> KeyedConfig[PatchConfig]:
    config = PatchConfig.from_resolver(resolver)
    return KeyedConfig(config, {"windows": list(config.windows)})


def _build(context: BuildContext, config: PatchConfig, writer: ArtifactWriter) -> PatchStoreSummary:
    from safetensors.numpy import load, save

    from dsm_platform.catalog.samples import list_cell_columns, read_points
    from dsm_platform.models.history import list_summary_names
    from dsm_platform.points.locations import IS_KEPT
    from dsm_platform.tasks.patches import write_patches

    locations = context.require(LOCATIONS)
    points = read_points(locations).filter(IS_KEPT)
    columns = list_cell_columns(points)
    cells = points.select(columns).unique().sort(columns)
    cells, summary = write_patches(context, config, cells, writer)
    if series := LOCATIONS.get_summary(locations):
        visits = cells["visit"].to_numpy()
        histories = load(locations.read_bytes(HISTORY_FILE))
        in_cell_order = {name: array.take(visits, axis=2) for name, array in histories.items()}
        writer.write_bytes(HISTORY_FILE, save(in_cell_order))
        summary["variables"] = series["variables"]
        summary["months"] = series["months"]
        summary["layers"] += list_summary_names(series["variables"])
    return summary


def _require_complete_store(run: Run) -> None:
    import zarr

    from dsm_platform.catalog.samples import (
        list_cell_columns,
        open_patch_arrays,
        read_cells,
        read_points,
    )
    from dsm_platform.points.locations import IS_KEPT

    patch_store = run.store.verify_artifact(run.require(PATCH_STORE).key)
    cells = read_cells(patch_store)
    kept = read_points(run.require(QC_POINTS)).filter(IS_KEPT)
    if missing_count := len(kept.join(cells, on=list_cell_columns(cells), how="anti")):
        raise CorruptionError(
            f"{patch_store.key}: {missing_count:,} samples have no patch. {REBUILD_HINT}"
        )
    for name, array in open_patch_arrays(patch_store).members():
        assert isinstance(array, zarr.Array)
        if array.shape[1] != len(cells) or array.nchunks_initialized != array.nchunks:
            raise CorruptionError(
                f"{patch_store.key}: the array {name} is incomplete. {REBUILD_HINT}"
            )


STAGE = Stage(
    name=PATCH_STORE,
    description="The unscaled covariates around each sampled cell. A region's targets share it.",
    version=3,
    deps=(COVARIATE_STACK, LOCATIONS),
    after=(QC_POINTS,),
    get_config=_get_config,
    build=_build,
    checks=(
        BlockingCheck(
            "store_complete",
            "Every sampled cell has its patch, unchanged.",
            _require_complete_store,
        ),
    ),
)
