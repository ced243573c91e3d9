"""The names of exported files."""

import re

from dsm_platform.catalog.ledger_view import Release
from dsm_platform.uncertainty.kinds import BAND_NAME

AREA_TABLE_FILE = "areas.csv"
BAND_TABLE_FILE = "bands.csv"
SAMPLE_TABLE_FILE = "samples.csv"
MAP_FIGURE_FILE = "map.png"


def get_file_prefix(release: Release) -> str:
    """Return the prefix of the file names of `release`, such as `soc_0-30cm_`."""
    return release.partition.partition("__")[2] + "_"


def get_band_file_name(band: str, is_categorical: bool) -> str:
    """Return the file name after the prefix. `lower90` is the quantile Q0.05, as in SoilGrids."""
    if match := re.search(f"(^|_){BAND_NAME.pattern}$", band):
        tail = (1 - float(match["level"]) / 100) / 2
        if probability := {"lower": tail, "upper": 1 - tail}.get(match["side"]):
            band = f"{band[: match.start('side')]}Q{probability:.6g}{band[match.end('level') :]}"
    elif band.startswith("prediction"):
        band = band.replace("prediction", "class" if is_categorical else "mean", 1)
    return f"{band}.tif"
