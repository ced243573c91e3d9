"""The `calibration` asset: intervals or sets, and the area of applicability."""

from dsm_platform.catalog.summaries import CALIBRATION, FINAL_ENSEMBLE, CalibrationSummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.mapping.band_list import DROPOUT_BAND
from dsm_platform.region.schema import ApplicabilitySettings
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.tasks.configs import BandRequest


def _get_config(resolver: Resolver) -> KeyedConfig[ApplicabilitySettings]:
    settings = resolver.settings.applicability
    return KeyedConfig(settings, dump_settings(settings))


def _validate(run: Run) -> None:
    from dsm_platform.tasks.bands import select_bands
    from dsm_platform.tasks.fold_planning import preview_plan

    plan, target = preview_plan(run)
    select_bands(BandRequest.from_resolver(run.resolver), target, plan)


def _require_dropout_member(run: Run) -> None:
    """Refuse an impossible dropout band while the test set is sealed and a new search is free."""
    if DROPOUT_BAND in run.region.settings.map.bands and run.partition.is_continuous:
        from dsm_platform.catalog.ensembles import read_predictor
        from dsm_platform.mapping.dropout import select_dropout_member

        select_dropout_member(read_predictor(run.require(FINAL_ENSEMBLE), with_folds=False).final)


def _build(
    context: BuildContext, settings: ApplicabilitySettings, writer: ArtifactWriter
) -> CalibrationSummary:
    from dsm_platform.stages.calibration.build import calibrate

    return calibrate(context, settings, writer)


STAGE = Stage(
    name=CALIBRATION,
    description="Conformal intervals or sets, and the area of applicability with its index.",
    version=2,
    deps=(FINAL_ENSEMBLE,),
    get_config=_get_config,
    validate=_validate,
    prepare=_require_dropout_member,
    build=_build,
)
