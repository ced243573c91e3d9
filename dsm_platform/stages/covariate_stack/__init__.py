"""The `covariate_stack` asset: each layer on the grid, and the cells where all have a value."""

from dataclasses import asdict

from dsm_platform.catalog.summaries import COVARIATE_STACK, REGION_INPUTS, StackSummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver
from dsm_platform.engine.run import Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.stages.covariate_stack.config import StackConfig
from dsm_platform.store.artifacts import ArtifactWriter


def _get_config(resolver: Resolver) -> KeyedConfig[StackConfig]:
    catalogue = resolver.sources.catalogue
    layer_hashes = {layer.name: resolver.sources.hash_layer(layer) for layer in catalogue.layers}
    percent_layers = resolver.settings.covariates.percent
    config = StackConfig(catalogue, layer_hashes, percent_layers, resolver.settings.has_grid)
    settings = {
        "grid": asdict(catalogue.grid),
        "percent": percent_layers,
        "legends": {name: sorted(legend.items()) for name, legend in catalogue.legends.items()},
    }
    return KeyedConfig(
        config,
        settings,
        sources={f"layer {name}": sha256 for name, sha256 in layer_hashes.items()},
        extra_inputs={name: spec.key for name, spec in config.get_alignment_specs().items()},
    )


def _build(context: BuildContext, config: StackConfig, writer: ArtifactWriter) -> StackSummary:
    from dsm_platform.stages.covariate_stack.build import build_stack

    return build_stack(context, config, writer)


STAGE = Stage(
    name=COVARIATE_STACK,
    description="Every layer on the map's grid, and the cells where all of them have a value.",
    version=2,
    after=(REGION_INPUTS,),
    get_config=_get_config,
    build=_build,
)
