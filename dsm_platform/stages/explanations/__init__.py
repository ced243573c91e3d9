"""The `explanations` asset: one artifact for each method, and the agreement of their rankings."""

from collections.abc import Mapping, Sequence
from typing import cast

from dsm_platform.catalog.summaries import (
    CALIBRATION,
    EXPLANATIONS,
    FINAL_ENSEMBLE,
    MAP_AREA,
    ExplanationsSummary,
    ExplanationSummary,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.errors import InputError
from dsm_platform.region.explain import Explain
from dsm_platform.stages.explanations.config import (
    NO_HELD_OUT_ROWS,
    UNSCORED_METHODS,
    MethodConfig,
    get_method_config,
)
from dsm_platform.store.artifacts import Artifact, ArtifactWriter


def require_explainable(run: Run, settings: Explain) -> None:
    """Raise if `settings` name an unknown layer, or a method that the region cannot support."""
    from dsm_platform.tasks.explaining.batches import resolve_theme_masks

    resolve_theme_masks(run.get_context(EXPLANATIONS), settings.themes)
    region = run.region.settings
    is_scored = not UNSCORED_METHODS.issuperset(settings.methods)
    if settings.models == "final" and is_scored and not region.validation.has_test:
        raise InputError(NO_HELD_OUT_ROWS)
    if "within_groups" in settings.methods and not region.validation.group:
        raise InputError("explain.methods: within_groups needs validation.group.")
    if "context" in settings.methods and not region.covariates.paths:
        raise InputError("explain.methods: context needs the neighbourhoods in covariates.paths.")


def explain_with(run: Run, settings: Explain, method: str) -> Artifact:
    """Build or reuse the `explanation` artifact of `method` under `settings`."""
    config = get_method_config(run.resolver, settings, method)
    return _build_explanation(run.get_context(EXPLANATIONS), config)


def write_rankings(parts: Mapping[str, Artifact], writer: ArtifactWriter) -> None:
    """Copy the files of the `explanation` artifacts `parts`, prefixed with their names.

    It also sets the writer's parts, and its summary to an `ExplanationsSummary`.
    """
    from dsm_platform.explain.ranking import correlate_rankings

    for name, part in parts.items():
        for path in part.manifest.files:
            directory, separator, file_name = path.rpartition("/")
            if not file_name.startswith(name):
                file_name = f"{name}_{file_name}"
            writer.write_bytes(directory + separator + file_name, part.read_bytes(path))
    methods = {name: cast(ExplanationSummary, part.summary) for name, part in parts.items()}
    rankings = {name: method["ranking"] for name, method in methods.items()}
    summary: ExplanationsSummary = {"methods": methods, "agreement": correlate_rankings(rankings)}
    writer.parts = [part.key for part in parts.values()]
    writer.summary = dict(summary)


def _build_explanation(context: BuildContext, config: MethodConfig) -> Artifact:
    def write_explanation(writer: ArtifactWriter) -> None:
        from dsm_platform.stages.explanations.build import run_method

        writer.compute["device"] = context.device
        writer.summary = dict(run_method(context, config, writer))
        context.get_snapshot().require_unchanged()

    if config.has_maps:
        context.require(MAP_AREA)  # an input needs a manifest, even if the explanation is reused
    return context.store.build_artifact(config.spec, write_explanation)


def _get_config(resolver: Resolver) -> KeyedConfig[Sequence[MethodConfig]]:
    """Return each method's config. `map_area` is hashed only through the key of SHAP."""
    settings = resolver.settings.explain
    configs = [get_method_config(resolver, settings, method) for method in settings.methods]
    return KeyedConfig(
        configs,
        extra_inputs={config.method: config.spec.key for config in configs},
        omitted_deps=frozenset({MAP_AREA}),
    )


def _validate(run: Run) -> None:
    require_explainable(run, run.region.settings.explain)


def _build(
    context: BuildContext, configs: Sequence[MethodConfig], writer: ArtifactWriter
) -> ExplanationsSummary:
    parts = {config.method: _build_explanation(context, config) for config in configs}
    write_rankings(parts, writer)
    return cast(ExplanationsSummary, writer.summary)


STAGE = Stage(
    name=EXPLANATIONS,
    description="The importance of each covariate to the models, by each requested method.",
    version=1,
    deps=(FINAL_ENSEMBLE, MAP_AREA),
    after=(CALIBRATION,),
    get_config=_get_config,
    validate=_validate,
    build=_build,
    uses_device=True,
    is_low_priority=True,
)
