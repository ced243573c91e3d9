"""Read fitted models, ensembles and their calibration."""

from collections.abc import Iterable, Sequence

import numpy as np
from safetensors.numpy import load

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.catalog.files import ENCODER_FILE, ENSEMBLES_FILE, FIT_PREDICTIONS_FILE
from dsm_platform.mapping.bands import Predictor
from dsm_platform.mapping.tiles import TilePredictor
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.interface import Compute, Model
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.targets.base import AnyBandMaker, TargetKind
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.ensemble import Ensemble, Member
from dsm_platform.uncertainty.applicability import Applicability


def read_predictions(fit: Artifact) -> FloatArray:
    """Return the (cells, outputs) that a model predicted for the patch store when it was fitted."""
    return load(fit.read_bytes(FIT_PREDICTIONS_FILE))["cells"]


def read_model(fit: Artifact) -> Model:
    """Return the model of a `fit` artifact."""
    config = Config.from_stored(**fit.manifest.recipe.settings["config"])
    files = {name: fit.read_bytes(name) for name in fit.manifest.files}
    return config.family.load(files, config.params, Encoder.from_json(files[ENCODER_FILE]))


def read_baseline(final_ensemble: Artifact) -> Ensemble:
    """Return the baseline forest that was fitted beside the ensemble."""
    return Ensemble.from_dict(final_ensemble.read_json(ENSEMBLES_FILE)["baseline"])


def read_predictor(final_ensemble: Artifact, with_folds: bool) -> Predictor:
    """Return the final ensemble and, if `with_folds`, each fold's ensemble."""
    content = final_ensemble.read_json(ENSEMBLES_FILE)
    folds = tuple(map(Ensemble.from_dict, content["folds"])) if with_folds else ()
    return Predictor(Ensemble.from_dict(content["final"]), folds)


def read_member_outputs(
    store: Store, members: Iterable[Member], cells: IntArray
) -> list[FloatArray]:
    """Return each member's stored (seeds, cells, outputs) at the patch store indices `cells`."""
    return [
        np.stack([read_predictions(store.get_artifact(key))[cells] for key in member.fits])
        for member in members
    ]


def load_tile_path(store: Store, members: Sequence[Member], compute: Compute) -> TilePredictor:
    """Return the tile path that evaluates every model of `members`."""
    models = [
        (member.config, [read_model(store.get_artifact(key)) for key in member.fits])
        for member in members
    ]
    return TilePredictor(models, compute)


def load_band_maker(
    target: TargetKind, final_ensemble: Artifact, calibration: Artifact, with_folds: bool
) -> AnyBandMaker:
    """Return the object that turns model outputs into bands. CV+ bands need `with_folds`."""
    predictor = read_predictor(final_ensemble, with_folds and target.has_intervals)
    return target.load_band_maker(
        predictor, Applicability.load(calibration.read_bytes), calibration.read_bytes
    )
