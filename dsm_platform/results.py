"""A workspace's results as data frames and arrays, for notebooks."""

import polars as pl

from dsm_platform.catalog.files import OUT_OF_FOLD_FILE
from dsm_platform.catalog.ledger_view import read_ledger, select_release
from dsm_platform.catalog.release_maps import Map
from dsm_platform.catalog.summaries import FINAL_ENSEMBLE
from dsm_platform.engine.sources import Sources
from dsm_platform.errors import InputError
from dsm_platform.region.workspace import Workspace
from dsm_platform.store.artifacts import Store
from dsm_platform.workflows.status import get_partition_status, get_status

__all__ = ["Map", "load_release", "out_of_fold", "scores"]


def scores(name: str, workspace: Workspace | None = None) -> pl.DataFrame:
    """Return one row for each partition and each of `cv`, `test` and their baselines.

    Args:
        name: A region, a target (`<region>__<target>`) or a partition key.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
    """
    rows = [
        {"partition": key, "scored": scored} | metrics
        for key, status in get_status(workspace or Workspace.open(), name).items()
        for scored, metrics in status["scores"].items()
    ]
    if not rows:
        raise InputError(f"{name} has no scores yet. Run it first.")
    return pl.DataFrame(rows, infer_schema_length=None)


def out_of_fold(name: str, workspace: Workspace | None = None) -> pl.DataFrame:
    """Return each cross-validated sample with its `observed`, `prediction` and `baseline` values.

    Args:
        name: A partition key, or a region or target that has only one partition.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
    """
    workspace = workspace or Workspace.open()
    region, partition = workspace.select_partition(name)
    store = Store(workspace.store_url)
    ensemble = get_partition_status(Sources(store, region), partition)["assets"][FINAL_ENSEMBLE]
    if "key" not in ensemble:
        raise InputError(f"{name} has no fitted models: {ensemble['why']}. Run it first.")
    return pl.read_parquet(store.get_artifact(ensemble["key"]).read_bytes(OUT_OF_FOLD_FILE))


def load_release(name: str, number: int | None = None, workspace: Workspace | None = None) -> Map:
    """Return the bands of a release, after verifying its files against their hashes.

    Args:
        name: A partition key, or a region or target that has only one partition.
        number: The release's number. Default: the current release.
        workspace: Default: `DSM_WORKSPACE`, or else `./data`.
    """
    workspace = workspace or Workspace.open()
    region, partition = workspace.select_partition(name)
    store = Store(workspace.store_url)
    releases = read_ledger(store, region.name).list_releases(partition.key)
    release = select_release(releases, partition.key, number)
    return Map(release.number, store.verify_artifact(release.key))
