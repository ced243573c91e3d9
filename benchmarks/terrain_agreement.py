"""Each terrain layer's correlation with SAGA's, on Ebergötzen's 25 m DEM. It needs `saga_cmd`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import rasterio
from scipy.stats import pearsonr, spearmanr
from upath import UPath

from benchmarks.inputs import REFERENCE_DATA
from dsm_platform.arrays import FloatArray
from dsm_platform.covariates.layers import describe_raster
from dsm_platform.covariates.terrain.derive import write_terrain_layers
from dsm_platform.covariates.terrain.names import FLOW_LAYERS, LOCAL_LAYERS
from dsm_platform.region.inputs import Terrain

DEM_PATH = REFERENCE_DATA / "ebergoetzen" / "covariates" / "DEMTOPx.tif"
EDGE_PX = 6
# Each SAGA command, with its output option for each of the platform's layers.
SAGA_TOOLS = {
    "ta_morphometry 0 -METHOD 6 -ELEVATION": {
        "slope": "SLOPE",
        "aspect": "ASPECT",
        "profile_curvature": "C_PROF",
        "plan_curvature": "C_PLAN",
    },
    "ta_lighting 0 -EXAGGERATION 2 -ELEVATION": {"hillshade": "SHADE"},
    "ta_morphometry 1 -NEIGHBOURS 1 -ELEVATION": {"convergence": "RESULT"},
    "ta_morphometry 16 -MODE 0 -DEM": {"ruggedness": "TRI"},
    "statistics_grid 1 -KERNEL_TYPE 0 -KERNEL_RADIUS 5 -GRID": {
        "undulation": "RANGE",
        "tpi": "DIFF",
    },
    "ta_compound 0 -ELEVATION": {
        "catchment_area": "FLOW",
        "twi": "WETNESS",
        "ls_factor": "LSFACTOR",
        "channel_base_level": "CHNL_BASE",
        "channel_distance": "CHNL_DIST",
        "valley_depth": "VALL_DEPTH",
        "relative_slope_position": "RSP",
    },
}


def run_saga(dem_path: Path, output_directory: str) -> None:
    """Write SAGA's version of each layer to `output_directory`, as `<layer>.sdat`."""
    for tool, output_options in SAGA_TOOLS.items():
        command = ["saga_cmd", *tool.split(), str(dem_path)]
        for layer, option in output_options.items():
            command += [f"-{option}", f"{layer}.sdat"]
        subprocess.run(command, cwd=output_directory, check=True, capture_output=True)


def run_study() -> pl.DataFrame:
    """Return each layer's Pearson and Spearman correlations with SAGA's."""
    (dem,) = describe_raster(UPath(DEM_PATH))
    layers = [layer for output_options in SAGA_TOOLS.values() for layer in output_options]
    with tempfile.TemporaryDirectory() as directory:
        for names in (LOCAL_LAYERS, FLOW_LAYERS):
            write_terrain_layers(dem.band, dem.grid, Terrain(dem="dem"), names, Path(directory))
        run_saga(DEM_PATH, directory)
        return pl.DataFrame([_correlate_layer(directory, layer) for layer in layers])


def _correlate_layer(directory: str, layer: str) -> dict[str, str | float]:
    pair = np.array([_read_interior(f"{directory}/{layer}.{suffix}") for suffix in ("tif", "sdat")])
    pair = pair[:, np.isfinite(pair).all(axis=0)]
    if layer == "aspect":  # north is both 0 and 2π
        pair = np.unwrap(pair, axis=0)
    return {"layer": layer, "pearson": pearsonr(*pair)[0], "spearman": spearmanr(*pair)[0]}


def _read_interior(path: str) -> FloatArray:
    """Return the flattened values without `EDGE_PX` cells on each side, with NaN for nodata."""
    with rasterio.open(path) as raster:
        values = raster.read(1, masked=True).astype(float).filled(np.nan)
    return values[EDGE_PX:-EDGE_PX, EDGE_PX:-EDGE_PX].ravel()
