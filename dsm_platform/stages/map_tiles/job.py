"""What all the tiles of one map share, and the models that a worker holds for it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache

from rasterio.windows import Window

from dsm_platform.catalog.ensembles import load_band_maker, load_tile_path, read_model
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.map_areas import read_area_mask, read_tile_cell_counts
from dsm_platform.catalog.stacks import open_stack
from dsm_platform.catalog.summaries import (
    CALIBRATION,
    COVARIATE_STACK,
    FINAL_ENSEMBLE,
    FOLD_PLAN,
    MAP_AREA,
    PROBE,
)
from dsm_platform.covariates.stack import Stack
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.sources import SourceSnapshot
from dsm_platform.mapping.band_list import DROPOUT_BAND, SOIL_BAND, BandList
from dsm_platform.mapping.bands import BandCalculator
from dsm_platform.mapping.bedrock import Bedrock, require_centimetres
from dsm_platform.mapping.dropout import make_dropout_sd_function, select_dropout_member
from dsm_platform.mapping.tiles import TilePredictor
from dsm_platform.models.inputs import Block, order_cells_by_locality
from dsm_platform.models.interface import Compute
from dsm_platform.stages.map_tiles.config import TilesConfig
from dsm_platform.store.artifacts import Store
from dsm_platform.store.manifest import ArtifactSpec
from dsm_platform.targets.base import AnyBandMaker
from dsm_platform.tasks.bands import select_bands

DROPOUT_SAMPLE_SIZE = 20_000
"""The number of cells at which the dropout band is related to the layers."""


@dataclass(frozen=True)
class MapModels:
    """The loaded models of a map, and what turns their outputs into bands."""

    path: TilePredictor
    band_maker: AnyBandMaker


@dataclass(frozen=True)
class MapJob:
    """One map. It names artifacts by key, so that it is small to send to a worker."""

    store: Store
    stack: Stack
    snapshot: SourceSnapshot
    area_key: str
    fold_plan_key: str
    ensemble_key: str
    calibration_key: str
    bands: BandList
    compute: Compute
    dropout_sample_share: float
    bedrock: Bedrock | None = None
    batch_keys: tuple[str, ...] = ()
    """The calibrations of the maps that are made together, whose models a worker holds at once."""

    @property
    def stored_bands(self) -> tuple[str, ...]:
        """The names of the bands in each tile."""
        return (*self.bands.names, SOIL_BAND) if self.bedrock else self.bands.names

    def get_tile_spec(self, window: Window) -> ArtifactSpec:
        """Return the spec of the `tile` artifact at `window`."""
        inputs = {"map_area": self.area_key, "calibration": self.calibration_key}
        settings = {
            "window": window.flatten(),
            "bands": asdict(self.bands),
            "precision": self.compute.precision,
        }
        sources = {}
        if self.bedrock:
            sources["soil_depth"] = self.bedrock.sha256
            settings |= {"depth": self.bedrock.depth, "scaled": self.bedrock.is_per_area}
        return ArtifactSpec("tile", 2, inputs, sources, settings)

    def list_windows(self) -> list[Window]:
        """Return the window of each tile that has a cell to map."""
        return [
            Window(*bounds)
            for bounds in read_tile_cell_counts(self.store.get_artifact(self.area_key))
        ]

    def read_block(self, window: Window) -> Block:
        """Return the layers around the cells to map in `window`."""
        mask = read_area_mask(self.store.get_artifact(self.area_key), window)
        with self.stack.open() as reader:
            return self.load_models().path.read_block(
                reader, window, *order_cells_by_locality(mask)
            )

    def load_models(self) -> MapModels:
        """Return the map's models, which a worker loads once for all its tiles."""
        return _get_model_loader(self.batch_keys or self)(self)


def create_job(context: BuildContext, config: TilesConfig) -> MapJob:
    """Return the job that maps the inputs of `context`."""
    area = context.require(MAP_AREA)
    fold_plan = context.require(FOLD_PLAN)
    labelled = read_plan(fold_plan)
    compute = Compute(context.device, context.get_summary(PROBE)["precision"])
    if config.requires_float32:
        compute = Compute(context.device, "float32")
    bedrock = None
    if soil_depth := config.soil_depth:
        require_centimetres(soil_depth.path)
        bedrock = Bedrock(soil_depth.path, soil_depth.sha256, soil_depth.depth, soil_depth.is_stock)
    return MapJob(
        context.store,
        open_stack(context.store, context.require(COVARIATE_STACK), config.catalogue),
        context.get_snapshot(),
        area.key,
        fold_plan.key,
        context.require(FINAL_ENSEMBLE).key,
        context.require(CALIBRATION).key,
        select_bands(config.bands, labelled.target, labelled.plan),
        compute,
        DROPOUT_SAMPLE_SIZE / sum(read_tile_cell_counts(area).values()),
        bedrock,
    )


@lru_cache(maxsize=1)
def _get_model_loader(batch: object) -> Callable[[MapJob], MapModels]:
    """Return a model loader that is cached for `batch`. A new batch evicts the previous one."""
    return cache(_load_models)


def _load_models(job: MapJob) -> MapModels:
    store, device = job.store, job.compute.device
    maker = load_band_maker(
        read_plan(store.get_artifact(job.fold_plan_key)).target,
        store.get_artifact(job.ensemble_key),
        store.get_artifact(job.calibration_key),
        job.bands.needs_fold_models,
    )
    maker = replace(maker, applicability=replace(maker.applicability, device=device))
    if DROPOUT_BAND in job.bands.names:
        assert isinstance(maker, BandCalculator)
        member = select_dropout_member(maker.predictor.final)
        model = read_model(store.get_artifact(member.fits[0]))
        maker = replace(
            maker, dropout_spread=make_dropout_sd_function(member, model, Compute(device))
        )
    return MapModels(load_tile_path(store, maker.predictor.members, job.compute), maker)
