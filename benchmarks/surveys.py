"""Region settings for the real surveys."""

from pathlib import Path
from typing import Any

from benchmarks.inputs import REFERENCE_DATA

HORIZON_COLUMNS = {"id": "SOURCEID", "top": "UHDICM", "bottom": "LHDICM"}
SURVEYS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "ebergoetzen": (
        {"id": "ID", "x": "X", "y": "Y", "crs": "EPSG:31467"},
        {"exclude": "HBTSOLx", "categorical": ["PRMGEO6", "LNCCOR6"]},
    ),
    "edgeroi": (
        {"x": "LONGDA94", "y": "LATGDA94", "crs": "EPSG:4283", **HORIZON_COLUMNS},
        {"categorical": ["PMTGEO5", "LNUABS6"], "grid": "MVBSRT6"},
    ),
    "carson": ({"x": "X", "y": "Y", "crs": "EPSG:27705"}, {}),
    "cookfarm": (
        {"x": "Easting", "y": "Northing", "crs": "EPSG:26911", **HORIZON_COLUMNS},
        {"categorical": ["MUSYM", "X2011", "X2012"]},
    ),
}
"""The `points` and `covariates` settings of each survey, without their paths."""
PERCENT_BOUNDS = {"bounds": [0, 100]}
PH_BOUNDS = {"bounds": [0, 14]}
TARGETS: dict[str, dict[str, Any]] = {
    "ebergoetzen sand": {"column": "SNDMHT_A", **PERCENT_BOUNDS},
    "ebergoetzen clay": {"column": "CLYMHT_A", **PERCENT_BOUNDS},
    "ebergoetzen types": {"column": "TAXGRSC", "kind": "classes"},
    "edgeroi carbon 0-30": {
        "column": "ORCDRC",
        "transform": "log1p",
        "bounds": [0, 1000],
        "depths": [0, 30],
    },
    "edgeroi pH 0-5": {"column": "PHIHO5", "depths": [0, 5], **PH_BOUNDS},
    "edgeroi pH 30-60": {"column": "PHIHO5", "depths": [30, 60], **PH_BOUNDS},
    "edgeroi groups": {"column": "TAXGAUC", "kind": "classes"},
    "carson families": {"column": "pscs", "kind": "classes"},
    "cookfarm series": {"column": "TAXSUSDA", "kind": "classes"},
    "carson clay": {"column": "CLYPPT", "error_sd": "CLYPPT.sd", **PERCENT_BOUNDS},
    "cookfarm pH 0-30": {"column": "PHIHOX", "depths": [0, 30], **PH_BOUNDS},
}


def make_survey_settings(target: str, data_directory: Path = REFERENCE_DATA) -> dict[str, Any]:
    """Return the region settings for `target`, a key of `TARGETS`."""
    survey = target.split()[0]
    points, covariates = SURVEYS[survey]
    return {
        "points": {"path": f"{data_directory / survey}/points.csv", **points},
        "covariates": {"paths": f"{data_directory / survey}/covariates/*.tif", **covariates},
        "targets": {"soil": TARGETS[target]},
    }
