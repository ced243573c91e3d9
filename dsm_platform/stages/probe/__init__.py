"""The `probe` asset: proof, model by model, that the tile path predicts what training did."""

from dsm_platform.catalog.summaries import (
    CALIBRATION,
    COVARIATE_STACK,
    FINAL_ENSEMBLE,
    NO_MAP,
    PROBE,
    ProbeSummary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import BlockingCheck, KeyedConfig
from dsm_platform.errors import GuardError
from dsm_platform.mapping.band_list import BandList
from dsm_platform.stages.probe.config import ProbeConfig
from dsm_platform.store.artifacts import ArtifactWriter


def _get_config(resolver: Resolver) -> KeyedConfig[ProbeConfig]:
    settings = resolver.settings
    maps_with_folds = BandList.from_settings(settings).needs_fold_models or bool(
        settings.change.polygons
    )
    with_folds = maps_with_folds and not resolver.partition.is_classification
    return KeyedConfig(
        ProbeConfig(resolver.sources.catalogue, resolver.sources.archive, with_folds),
        {"fold_models": with_folds},
        skip_reason=None if settings.is_mapped else NO_MAP,
    )


def _quarantine_failed_probe(run: Run) -> None:
    """Make a failed probe run again, since its cause may have been fixed."""
    earlier = run.store.find_reusable_artifact(run.resolver.get_key(PROBE))
    if earlier and earlier.summary.get("agrees") is False:
        run.store.quarantine_artifact(earlier.key)


def _build(context: BuildContext, config: ProbeConfig, writer: ArtifactWriter) -> ProbeSummary:
    from dsm_platform.stages.probe.build import run_probe

    writer.compute["device"] = context.device
    return run_probe(context, config)


def _require_agreement(run: Run) -> None:
    probe = PROBE.get_summary(run.require(PROBE))
    if not probe["agrees"]:
        worst = max(probe["members"], key=lambda member: member["error_sd"])
        raise GuardError(
            "The map would not be the model that was validated: at the sampled cells, "
            f"{worst['family']} differs from its training predictions by {worst['error_sd']:.2g} "
            f"standard deviations, and {probe['tolerance_sd']:g} are allowed. Layers or their "
            "scaling differ between training and mapping."
        )


STAGE = Stage(
    name=PROBE,
    description="The sampled cells, mapped through the tile path and compared with training.",
    version=1,
    deps=(COVARIATE_STACK, FINAL_ENSEMBLE),
    after=(CALIBRATION,),
    get_config=_get_config,
    prepare=_quarantine_failed_probe,
    build=_build,
    checks=(
        BlockingCheck(
            "probe_agrees",
            "Tiles reproduce what each model predicted in training.",
            _require_agreement,
        ),
    ),
    uses_device=True,
)
