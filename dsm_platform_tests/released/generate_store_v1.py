"""Generate `store_v1.tar.xz`, a workspace of simulated data in store format version 1.

It must run against a checkout of the release that wrote that format, commit b7ab8ef:

    PYTHONPATH=CHECKOUT python generate_store_v1.py WORKSPACE_DIRECTORY store_v1.tar.xz

The archive is never regenerated with later code, since it must hold what that release wrote.
"""

import hashlib
import json
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from dsm_platform import api, manage
from dsm_platform.errors import HeldError
from dsm_platform.report import canvas
from dsm_platform.scaffold.islands import Islands, region_settings
from dsm_platform.scaffold.landscapes import hills
from dsm_platform.scaffold.soil_types import with_soil_types, with_type_names, write_old_map

CLAY = {"column": "clay", "unit": "%"}
SOIL_TYPE = {"column": "soil_type", "kind": "classes"}
SMALL_FOREST = {"extra_trees": {"n_estimators": 10}}
# A blend drops weak members, so each default family is also the only family of one target.
QUANTITY_FAMILIES = {
    "gradient_boosting": {"n_estimators": 20},
    "svr": {},
    "kriging": {},
    "patch_cnn": {"epochs": 4, "widths": [8]},
}
CLASS_FAMILIES = {"gaussian_process": {}, "tabm": {"epochs": 4, "width": 8, "members": 2}}
MAPPED_PARTITIONS = ("hills__clay", "hills__soil_type", "hills__texture", "islands__soc")


def write_hills(root):
    rng = np.random.default_rng(1)
    landscape = with_soil_types(hills(40, rng), rng)
    landscape.write(root / "hills")
    write_old_map(landscape, root / "hills", rng)
    samples = with_type_names(landscape.survey(130, rng))
    samples = samples.with_columns(sand=((100 - pl.col("clay")) * rng.beta(8, 8, 130)).round(1))
    samples = samples.with_columns(silt=(100 - pl.col("sand") - pl.col("clay")).round(1))
    samples = samples.with_columns(fines="clay")
    legacy = {"path": "../hills/old_map.tif", "legend": "../hills/old_legend.csv", "samples": 40}
    parts = {"sand": "sand", "silt": "silt", "clay": "fines"}
    targets = {
        "clay": CLAY,
        "soil_type": SOIL_TYPE | {"legacy": legacy},
        "texture": {"kind": "composition", "columns": parts},
    }
    for target, families in ((CLAY, QUANTITY_FAMILIES), (SOIL_TYPE, CLASS_FAMILIES)):
        for family, params in families.items():
            targets[family] = target | {"model": {"families": {family: params}}}
    points = {"path": "../hills/samples.csv", "id": "profile", "x": "x", "y": "y"}
    settings = {
        "points": points | {"crs": "EPSG:32632"},
        "covariates": {
            "paths": ["../hills/covariates/*.tif"],
            "categorical": ["geology"],
            "windows": [3],
        },
        "targets": targets,
        "validation": {"folds": 2},
        "model": {"effort": "quick", "trials": 1, "seeds": 1, "families": SMALL_FOREST},
        "explain": {"methods": []},
        # In a survey this small, ten more samples change the scores beyond the default limits.
        "remap": {"gates": {"skill_loss": 0.4, "coverage_loss": 0.4, "applicability_loss": 0.4}},
    }
    (root / "regions" / "hills.yaml").write_text(json.dumps(settings, indent=1))
    return samples


def write_islands(root):
    rng = np.random.default_rng(1)
    islands = Islands.simulate(20, rng)
    islands.write(root / "islands", rng)
    islands.survey(90, rng, revisited=10).write_csv(root / "islands" / "samples.csv")
    settings = region_settings("../islands")
    settings["series"]["months"] = 12
    families = {"temporal_transformer": {"epochs": 4, "width": 16}}
    settings["model"] = {"effort": "quick", "trials": 1, "seeds": 1, "families": families}
    settings["validation"] = {"folds": 2}
    settings["map"] = {"dates": [2023, 2024]}
    settings["explain"] = {"methods": []}
    (root / "regions" / "islands.yaml").write_text(json.dumps(settings, indent=1))


def build_releases(workspace, samples):
    """Leave clay with a superseded, a current, a held and a withdrawn release, in that order."""
    samples_path = workspace.root / "hills" / "samples.csv"
    samples.head(110).write_csv(samples_path)
    api.run("hills", workspace, until="frozen_selection")
    api.run("hills__clay", workspace, until="map_release")

    samples.head(120).write_csv(samples_path)
    for partition in MAPPED_PARTITIONS:
        api.run(partition, workspace)

    samples.head(120).with_columns(pl.col("clay").shuffle(0)).write_csv(samples_path)
    samples_path.copy(samples_path.with_name("held_samples.csv"))
    with suppress(HeldError):
        api.remap("hills__clay", workspace)

    samples.write_csv(samples_path)
    samples_path.copy(samples_path.with_name("withdrawn_samples.csv"))
    api.run("hills__clay", workspace, until="map_release")
    manage.rollback("hills__clay", 2, "simulated laboratory error", workspace)
    samples.head(120).write_csv(samples_path)


def describe_workspace(workspace):
    """Return what the release itself reports, for later releases to be compared with."""
    statuses = api.status(None, workspace)
    return {
        "releases": [
            {key: row[key] for key in ("partition", "release", "state", "key", "samples", "scores")}
            for row in manage.releases(None, workspace)
        ],
        "selections": {key: status["selection"] for key, status in statuses.items()},
        "band_hashes": {
            key: {
                band: hashlib.sha256(Path(path).read_bytes()).hexdigest()
                for band, path in statuses[key]["bands"].items()
            }
            for key in MAPPED_PARTITIONS
        },
    }


def main(root, archive_path):
    canvas.DPI = 30  # figures would be most of the archive
    (root / "regions").mkdir(parents=True)
    workspace = api.Workspace.open(root)
    write_islands(root)
    build_releases(workspace, write_hills(root))
    (root / "expected.json").write_text(json.dumps(describe_workspace(workspace), indent=1))
    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        for name in ("expected.json", "regions", "hills", "islands", "store"):
            archive.add(root / name, name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
