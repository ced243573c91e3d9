"""Replace one partition's exported files in a directory with its staged files."""

import filecmp
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dsm_platform.catalog.files import CUBE_FILE
from dsm_platform.catalog.ledger_view import Release
from dsm_platform.errors import InputError
from dsm_platform.records.export_inventory import Inventory, read_inventory
from dsm_platform.records.export_names import (
    BAND_TABLE_FILE,
    MAP_FIGURE_FILE,
    SAMPLE_TABLE_FILE,
    get_band_file_name,
    get_file_prefix,
)
from dsm_platform.records.lineage import get_file_hashes
from dsm_platform.records.redaction import PRIVATE_BAND
from dsm_platform.records.release_tags import ZARR_ATTRIBUTES
from dsm_platform.records.releases import list_all_releases
from dsm_platform.store.artifacts import GIS_SIDECAR_SUFFIX, Store
from dsm_platform.store.hashing import hash_file

SIDECAR_SUFFIXES = (GIS_SIDECAR_SUFFIX, ".ovr", f".ovr{GIS_SIDECAR_SUFFIX}")
"""GDAL applies these to whichever raster has the name before the suffix."""


@dataclass(frozen=True)
class Update:
    """The changes that export one partition. Names are relative to the two directories."""

    staging_directory: Path
    output_directory: Path
    exported_names: list[str]
    removed_names: list[str]
    installed_names: list[str]


def plan_update(
    store: Store, release: Release, staging_directory: Path, output_directory: Path, overwrite: bool
) -> Update:
    """Return the changes after which `output_directory` holds only `release` of its partition.

    Raise InputError if they would affect another partition's file or a file that no export wrote,
    or any exported file unless `overwrite` is true.
    """
    prefix = get_file_prefix(release)
    inventory = read_inventory(output_directory, prefix)
    previous_releases = _find_previous_releases(store, release, inventory, output_directory)
    staged = sorted(
        path.relative_to(staging_directory).as_posix()
        for path in staging_directory.rglob("*")
        if path.is_file()
    )
    unchanged = {
        name
        for name in staged
        if (output_directory / name).is_file()
        and filecmp.cmp(staging_directory / name, output_directory / name, shallow=False)
    }
    # The names that an export of this partition may have written, whether or not they exist.
    candidates = {*staged, *inventory.files, *inventory.listed_rasters}
    candidates |= {prefix + get_band_file_name(PRIVATE_BAND, False), prefix + SAMPLE_TABLE_FILE}
    outdated = []
    for name in sorted(candidates):
        path = output_directory / name
        is_foreign = path.exists() and name not in inventory.files and name not in unchanged
        if name.endswith((".tif", MAP_FIGURE_FILE)) and not is_foreign:
            current_sidecars, stale_sidecars = _split_sidecars(path, name in unchanged, overwrite)
            unchanged.update(current_sidecars)
            outdated += [sidecar for sidecar in stale_sidecars if sidecar not in unchanged]
    outdated += [name for name in inventory.files if name not in unchanged]
    installed = [name for name in staged if name not in unchanged]

    _require_available(output_directory, set(installed).difference(outdated))
    if outdated and not overwrite:
        raise InputError(
            f"{output_directory / outdated[-1]} is from a different export of {release.partition}. "
            "Choose another directory, or pass --overwrite."
        )
    obsolete = set(inventory.files).difference(staged)
    _require_unedited(store, previous_releases, output_directory, obsolete)

    # These two identify other files, so they are replaced first and are never absent.
    index_names = {prefix + BAND_TABLE_FILE, f"{prefix}{CUBE_FILE}/{ZARR_ATTRIBUTES}"} & set(staged)
    removed = [*_find_partial_files(output_directory, candidates)]
    removed += [name for name in outdated if name not in index_names]
    installed.sort(key=lambda name: (name not in index_names, name.endswith(GIS_SIDECAR_SUFFIX)))
    return Update(staging_directory, output_directory, staged, removed, installed)


def require_distinct_names(updates: Sequence[Update]) -> None:
    """Raise InputError if two partitions in `updates` export a file under one name."""
    counts = Counter(name for update in updates for name in update.exported_names)
    for name, count in counts.items():
        if count > 1:
            raise InputError(
                f"{count} partitions would be exported as {name}. "
                "Export each to a separate directory."
            )


def apply_update(update: Update) -> None:
    """Remove the old files before installing any, so that no interruption mixes two releases."""
    for name in update.removed_names:
        (update.output_directory / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):  # the directory is not empty
                (update.output_directory / parent).rmdir()
    for name in update.installed_names:
        (update.output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (update.staging_directory / name).replace(update.output_directory / name)


def _find_previous_releases(
    store: Store, release: Release, inventory: Inventory, output_directory: Path
) -> list[Release]:
    """Return the partition's releases, or none if `inventory` has files from another store.

    Raise InputError if `inventory` belongs to another partition.
    """
    releases = list_all_releases(store)
    history = [other for other in releases if other.partition == release.partition]
    history_keys = {other.key for other in history}
    partition_by_key = {other.key: other.partition for other in releases}
    unknown = {
        name: key for name, key in inventory.files.items() if key and key not in history_keys
    }
    owners = {
        name: partition_by_key[key] for name, key in unknown.items() if key in partition_by_key
    }
    if inventory.region not in (None, release.region):
        owners[f"{get_file_prefix(release)}*"] = f"the region {inventory.region}"
    elif unknown and not owners and inventory.region is None:
        owners = dict.fromkeys(unknown, f"a release that is not in {store.url}")
    for name, owner in owners.items():
        raise InputError(
            f"{output_directory / name} was exported from {owner}, and {release.partition} has "
            "the same file names. Choose another directory, or move those files."
        )
    return [] if unknown else history


def _split_sidecars(
    raster: Path, is_unchanged: bool, overwrite: bool
) -> tuple[list[str], list[str]]:
    """Return the names of `raster`'s current sidecars, and of its stale ones."""
    current: list[str] = []
    stale: list[str] = []
    for suffix in SIDECAR_SUFFIXES:
        if (sidecar := raster.with_name(raster.name + suffix)).is_file():
            # A sidecar that is older than its raster was made for the raster's predecessor.
            is_current = is_unchanged and not (
                overwrite and sidecar.stat().st_mtime < raster.stat().st_mtime
            )
            (current if is_current else stale).append(sidecar.name)
    return current, stale


def _find_partial_files(output_directory: Path, names: set[str]) -> Iterator[str]:
    """Yield the temporary files of `names` from an interrupted export that staged them in place."""
    for path in output_directory.glob(".*.partial"):
        if path.name[1:].removesuffix(".partial") in names:
            yield path.name


def _require_available(output_directory: Path, names: set[str]) -> None:
    """Raise InputError if a file occupies one of `names` or one of their parent directories."""
    parents = {output_directory / parent for name in names for parent in Path(name).parents[:-1]}
    conflicts = [path for path in parents if path.is_symlink() or path.is_file()]
    conflicts += [output_directory / name for name in names if (output_directory / name).exists()]
    if conflicts:
        raise InputError(
            f"{min(conflicts)} exists, and is not an exported file of this partition, so it is "
            "never replaced. Move it, or choose another directory."
        )


def _require_unedited(
    store: Store, releases: Sequence[Release], output_directory: Path, names: set[str]
) -> None:
    """Raise InputError if a raster or table in `names` has the bytes of none of `releases`."""
    checked = sorted(name for name in names if name.endswith((".tif", ".csv")))
    if not (checked and releases):
        return
    with_samples = any(name.endswith(SAMPLE_TABLE_FILE) for name in checked)
    hashes = {sha for release in releases for sha in get_file_hashes(store, release, with_samples)}
    for name in checked:
        if hash_file(output_directory / name) not in hashes:
            raise InputError(
                f"{output_directory / name} was edited after an earlier export, and this export "
                "would remove it. Move or delete it, or choose another directory."
            )
