"""The config of `covariate_stack`, and the specs of the layers that it stores."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from dsm_platform.covariates.catalogue import Catalogue
from dsm_platform.store.manifest import ArtifactSpec


@dataclass(frozen=True)
class StackConfig:
    """The source layers and their grid."""

    catalogue: Catalogue
    layer_hashes: dict[str, str]
    percent_layers: tuple[str, ...]
    has_grid: bool

    def get_alignment_specs(self) -> dict[str, ArtifactSpec]:
        """Return the spec of each layer that must be resampled, derived or rasterised."""
        grid = self.catalogue.grid
        settings = {"grid": asdict(grid)}
        return {
            layer.name: ArtifactSpec(
                "aligned_layer", 2, {}, {"layer": self.layer_hashes[layer.name]}, settings
            )
            for layer in self.catalogue.layers
            if not layer.is_readable_in_place(grid)
        }

    def get_terrain_spec(self, layer_names: Iterable[str]) -> ArtifactSpec:
        """Return the spec of terrain layers that are derived together, on their DEM's grid."""
        return ArtifactSpec(
            "terrain", 2, sources={name: self.layer_hashes[name] for name in layer_names}
        )
