"""Read a `covariate_stack` artifact."""

from collections.abc import Mapping
from dataclasses import replace

from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.files import ALIGNED_LAYER_FILE, VALID_MASK_FILE
from dsm_platform.catalog.summaries import COVARIATE_STACK
from dsm_platform.covariates.catalogue import Catalogue
from dsm_platform.covariates.rasters import Band
from dsm_platform.covariates.stack import Layer, Stack
from dsm_platform.store.artifacts import Artifact, Store


def assemble_stack(catalogue: Catalogue, aligned: Mapping[str, Artifact]) -> Stack:
    """Return the layers of `catalogue`, each read from its `aligned` copy if it has one."""
    layers = []
    for layer in catalogue.layers:
        copy = aligned.get(layer.name)
        band = Band(copy.directory / ALIGNED_LAYER_FILE) if copy else layer.band
        layers.append(Layer(layer.name, band, layer.categorical))
    return Stack(catalogue.grid, tuple(layers))


def open_stack(store: Store, covariate_stack: Artifact, catalogue: Catalogue) -> Stack:
    """Return the layers as models read them: on the map's grid, with percentages clamped."""
    rows = COVARIATE_STACK.get_summary(covariate_stack)["layers"]
    percent_layers = {row["layer"] for row in rows if row["kind"] == "percent"}
    aligned = {
        name: store.get_artifact(key)
        for name, key in covariate_stack.manifest.recipe.inputs.items()
    }
    stack = assemble_stack(catalogue, aligned)
    layers = (replace(layer, percent=layer.name in percent_layers) for layer in stack.layers)
    return Stack(stack.grid, tuple(layers))


def read_valid_mask_thumbnail(covariate_stack: Artifact) -> FloatArray | None:
    """Return a small image of the valid cells, or None for a region without rasters."""
    from dsm_platform.report.maps import read_thumbnail

    if VALID_MASK_FILE not in covariate_stack.manifest.files:
        return None
    return read_thumbnail(covariate_stack.directory / VALID_MASK_FILE)
