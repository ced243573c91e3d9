"""Layer descriptions: the origin of each layer's values, built without reading them."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from upath import UPath

from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.rasters import Band, get_dataset_grid, open_raster
from dsm_platform.region.inputs import PolygonLayer, Terrain

# Suffixes of raster sidecars, which a glob pattern may match but which are not layers.
RASTER_SIDECAR_SUFFIXES = (
    *(".ovr", ".msk", ".aux", ".rrd", ".xml", ".qml", ".stx", "-wal", "-shm"),
    *(".tfw", ".tifw", ".wld", ".pgw", ".jgw", ".j2w", ".prj"),
    *(".dbf", ".cpg", ".hdr", ".sgrd", ".mgrd"),
)
MAX_STRIP_WIDTH_PX = 2048


@dataclass(frozen=True)
class TerrainOrigin:
    """The origin of a layer that is derived from a DEM."""

    dem: Band
    settings: Terrain
    layer_name: str
    """The name of the terrain layer, such as `slope`."""


@dataclass(frozen=True)
class IndexOrigin:
    """The origin of a normalised difference: (first - second) / (first + second)."""

    first: Band
    second: Band


@dataclass(frozen=True)
class PolygonOrigin:
    """The origin of a layer that is rasterised from a polygon attribute."""

    path: UPath
    settings: PolygonLayer


@dataclass(frozen=True)
class SourceLayer:
    """A covariate layer on its source grid, before alignment."""

    name: str
    origin: Band | TerrainOrigin | IndexOrigin | PolygonOrigin
    categorical: bool
    grid: Grid
    files: tuple[UPath, ...]
    """The datasets that the layer is read from. `DatasetScanner` lists the files of each."""
    header: dict[str, Any]
    """The metadata and settings that, with `files`, determine the values."""
    has_wide_strips: bool = False

    @property
    def band(self) -> Band:
        """The raster band of a layer that is not derived."""
        assert isinstance(self.origin, Band)
        return self.origin

    def is_readable_in_place(self, grid: Grid) -> bool:
        """Return whether tiles of `grid` can be read from the source file without a copy.

        A file with wide strips is copied, because square tiles would decode each strip repeatedly.
        """
        return (
            isinstance(self.origin, Band)
            and self.grid.has_same_cells(grid)
            and not self.has_wide_strips
        )

    def with_fill(self, fill: float) -> SourceLayer:
        """Return a copy that also treats `fill` as missing."""
        header = self.header | {"fill": repr(fill)}
        return replace(self, origin=replace(self.band, fill=fill), header=header)


def describe_raster(path: UPath, subdataset: str | None = None) -> list[SourceLayer]:
    """Return a layer for each band of a file, or each variable of a container such as NetCDF."""
    with open_raster(path, subdataset) as dataset:
        if not dataset.count and dataset.subdatasets:
            return [layer for name in dataset.subdatasets for layer in describe_raster(path, name)]
        grid = get_dataset_grid(dataset, path)
        stem = subdataset.rpartition(":")[2].strip("/") if subdataset else path.stem
        layers = []
        for i, band_index in enumerate(dataset.indexes):
            name = stem
            if dataset.count > 1:
                name = dataset.descriptions[i] or f"{stem}_{band_index}"
            header = {
                "band": [stem if subdataset else None, band_index],
                "grid": asdict(grid),
                "missing": repr(dataset.nodatavals[i]),
                "scaling": [dataset.scales[i], dataset.offsets[i]],
            }
            band = Band(path, band_index, None, subdataset)
            has_wide_strips = dataset.block_shapes[i][1] > MAX_STRIP_WIDTH_PX
            layers.append(SourceLayer(name, band, False, grid, (path,), header, has_wide_strips))
    return layers
