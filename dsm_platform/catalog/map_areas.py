"""Read a `map_area` artifact: the cells to map, and the tiles that hold any."""

from rasterio.windows import Window

from dsm_platform.arrays import BoolArray
from dsm_platform.catalog.files import AREA_MASK_FILE, AREA_TILES_FILE
from dsm_platform.catalog.summaries import MAP_AREA, WindowBounds
from dsm_platform.covariates.grid import get_relative_window
from dsm_platform.covariates.rasters import open_raster
from dsm_platform.store.artifacts import Artifact


def get_area_window(map_area: Artifact) -> Window:
    """Return the window of the grid that is mapped."""
    return Window(*MAP_AREA.get_summary(map_area)["window"])


def read_tile_cell_counts(map_area: Artifact) -> dict[WindowBounds, int]:
    """Return the number of cells to map in each tile, in row order."""
    return {tuple(tile["window"]): tile["cells"] for tile in map_area.read_json(AREA_TILES_FILE)}


def read_area_mask(map_area: Artifact, window: Window) -> BoolArray:
    """Return which cells are mapped in `window` of the whole grid."""
    with open_raster(map_area.directory / AREA_MASK_FILE) as raster:
        return raster.read(1, window=get_relative_window(window, get_area_window(map_area))) > 0
