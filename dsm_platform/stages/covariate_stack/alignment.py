"""Store each resampled, derived or rasterised layer. Other layers are read from their sources."""

from dataclasses import dataclass
from functools import partial

from dsm_platform.catalog.files import ALIGNED_LAYER_FILE
from dsm_platform.covariates.alignment import align_band, write_normalised_difference
from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.layers import IndexOrigin, PolygonOrigin, SourceLayer, TerrainOrigin
from dsm_platform.covariates.rasters import Band
from dsm_platform.covariates.terrain.names import FLOW_LAYERS
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.sources import SourceSnapshot
from dsm_platform.stages.covariate_stack.config import StackConfig
from dsm_platform.store.artifacts import Artifact, ArtifactWriter, Store
from dsm_platform.store.manifest import ArtifactSpec


@dataclass(frozen=True)
class _AlignmentJob:
    store: Store
    snapshot: SourceSnapshot
    grid: Grid


def align_layers(context: BuildContext, config: StackConfig) -> dict[str, Artifact]:
    """Return the `aligned_layer` artifact of each layer that needs one, by name."""
    job = _AlignmentJob(context.store, context.get_snapshot(), config.catalogue.grid)
    specs = config.get_alignment_specs()
    layers = [layer for layer in config.catalogue.layers if layer.name in specs]

    # Terrain layers share intermediate results, so flow layers and local ones are derived together.
    terrain_groups: dict[bool, list[SourceLayer]] = {}
    for layer in layers:
        origin = layer.origin
        if isinstance(origin, TerrainOrigin) and not context.store.find_reusable_artifact(
            specs[layer.name].key
        ):
            terrain_groups.setdefault(origin.layer_name in FLOW_LAYERS, []).append(layer)
    terrain_tasks = [
        (config.get_terrain_spec(layer.name for layer in group), group)
        for group in terrain_groups.values()
    ]
    derived: dict[str, Band] = {}
    derive_group = partial(_derive_terrain, job)
    for bands in context.executor.map(derive_group, terrain_tasks, "Deriving terrain"):
        derived |= bands

    tasks = [(specs[layer.name], layer, derived.get(layer.name)) for layer in layers]
    aligned = context.executor.map(partial(_align_layer, job), tasks, "Aligning layers")
    return dict(zip(specs, aligned, strict=True))


def _derive_terrain(
    job: _AlignmentJob, task: tuple[ArtifactSpec, list[SourceLayer]]
) -> dict[str, Band]:
    from dsm_platform.covariates.terrain.derive import write_terrain_layers

    spec, layers = task
    origins = {
        layer.name: layer.origin for layer in layers if isinstance(layer.origin, TerrainOrigin)
    }

    def write_terrain(writer: ArtifactWriter) -> None:
        first = origins[layers[0].name]
        names = [origin.layer_name for origin in origins.values()]
        write_terrain_layers(first.dem, layers[0].grid, first.settings, names, writer.directory)
        job.snapshot.require_unchanged()

    directory = job.store.build_artifact(spec, write_terrain).directory
    return {name: Band(directory / f"{origin.layer_name}.tif") for name, origin in origins.items()}


def _align_layer(
    job: _AlignmentJob, task: tuple[ArtifactSpec, SourceLayer, Band | None]
) -> Artifact:
    spec, layer, derived = task

    def write_layer(writer: ArtifactWriter) -> None:
        origin = layer.origin
        path = writer.prepare_path(ALIGNED_LAYER_FILE)
        if isinstance(origin, PolygonOrigin):
            from dsm_platform.covariates.polygons import write_polygons

            labels = write_polygons(origin, job.grid, path)
            writer.summary = {"resampling": "rasterised", "labels": labels}
        elif isinstance(origin, IndexOrigin):
            writer.summary["resampling"] = write_normalised_difference(origin, job.grid, path)
        else:
            # The mean of two bearings on either side of north would be south.
            is_bearing = isinstance(origin, TerrainOrigin) and origin.layer_name == "aspect"
            is_discrete = layer.categorical or is_bearing
            writer.summary["resampling"] = align_band(
                derived or layer.band, job.grid, path, is_discrete
            )
        job.snapshot.require_unchanged()

    return job.store.build_artifact(spec, write_layer)
