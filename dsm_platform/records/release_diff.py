"""Compare the inputs, scores and maps of two releases of a partition."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dsm_platform.arrays import FloatArray
from dsm_platform.catalog.ledger_view import Release, select_release
from dsm_platform.catalog.summaries import FROZEN_SELECTION, MAP_RELEASE, QC_POINTS, REGION_INPUTS
from dsm_platform.covariates.grid import iter_tiles
from dsm_platform.covariates.masks import READ_WINDOW_PX
from dsm_platform.covariates.rasters import get_dataset_grid, open_raster
from dsm_platform.errors import InputError
from dsm_platform.records.releases import get_manifest, read_asset_summary, read_release_scores
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.store.manifest import Manifest

CELL_COUNT_NAMES = ("cells_in_both", "cells_gained", "cells_lost", "cells_changed")


def diff_releases(
    store: Store, releases: list[Release], partition: str, numbers: Sequence[int]
) -> dict[str, Any]:
    """Return the differences between the two of `releases` that have `numbers`.

    The second number defaults to the newest release. The first defaults to the current release,
    or to its predecessor if the current release is the newest.
    """
    pair = _select_pair(releases, partition, numbers)
    inputs = [get_manifest(store, release.assets[REGION_INPUTS]) for release in pair]
    scores = [read_release_scores(store, release) for release in pair]
    old_map, new_map = (store.find_artifact(release.key) for release in pair)
    return {
        "releases": [release.label for release in pair],
        "sources": _diff_sources(*inputs),
        "settings": _diff_values(*(_flatten(manifest.recipe.settings) for manifest in inputs)),
        "same_selection": len({release.assets[FROZEN_SELECTION] for release in pair}) == 1,
        "samples": [read_asset_summary(store, release, QC_POINTS)["kept"] for release in pair],
        "scores": _diff_values(*map(_flatten, scores)),
        "map": _diff_maps(old_map, new_map) if old_map and new_map else "Its files were freed.",
    }


def _select_pair(releases: list[Release], partition: str, numbers: Sequence[int]) -> list[Release]:
    current = select_release(releases, partition)
    if len(numbers) > 2:
        raise InputError(f"A diff takes at most two release numbers, got {len(numbers)}.")
    if len(releases) < 2 and not numbers:
        raise InputError(f"A diff needs two releases, and {partition} has {len(releases)}.")
    newest_number = len(releases)
    default_numbers = (min(current.number, newest_number - 1), newest_number)
    pair_numbers = (*numbers, *default_numbers[len(numbers) :])
    return [select_release(releases, partition, number) for number in pair_numbers]


def _flatten(content: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of the nested dictionary `content`, keyed by their dotted paths."""
    leaves: dict[str, Any] = {}
    for key, value in content.items():
        if isinstance(value, dict):
            leaves |= _flatten(value, f"{prefix}{key}.")
        else:
            leaves[prefix + key] = value
    return leaves


def _diff_values(old: dict[str, Any], new: dict[str, Any]) -> dict[str, list[Any]]:
    """Return the old and the new value of each key that differs. An absent value is None."""
    return {key: [old.get(key), new.get(key)] for key in old | new if old.get(key) != new.get(key)}


def _diff_sources(old_inputs: Manifest, new_inputs: Manifest) -> dict[str, str]:
    """Return `added`, `removed` or `changed` for each source file that differs."""
    old_hashes, new_hashes = (
        {row["file"]: row["sha256"] for row in REGION_INPUTS.get_summary(manifest)["sources"]}
        for manifest in (old_inputs, new_inputs)
    )
    changes = {}
    for name in _diff_values(old_hashes, new_hashes):
        if name not in old_hashes:
            changes[name] = "added"
        elif name not in new_hashes:
            changes[name] = "removed"
        else:
            changes[name] = "changed"
    return changes


def _diff_maps(old: Artifact, new: Artifact) -> dict[str, Any] | str:
    """Return statistics of the change in the first band, or why it cannot be compared."""
    old_path, new_path = (
        artifact.directory / MAP_RELEASE.get_summary(artifact)["bands"][0]["file"]
        for artifact in (old, new)
    )
    old_codes = _get_class_codes(old)
    new_codes = _get_class_codes(new)
    is_categorical = bool(old_codes and new_codes)
    cell_counts = np.zeros(len(CELL_COUNT_NAMES), int)
    change_sum = squared_change_sum = max_change = 0.0
    with open_raster(old_path) as old_raster, open_raster(new_path) as new_raster:
        grid = get_dataset_grid(old_raster, old_path)
        if not grid.has_same_cells(get_dataset_grid(new_raster, new_path)):
            return "The grids differ."
        for window in iter_tiles(grid.full_window, READ_WINDOW_PX):
            old_tile = old_raster.read(1, window=window, masked=True)
            new_tile = new_raster.read(1, window=window, masked=True)
            was_mapped = ~np.ma.getmaskarray(old_tile)
            is_mapped = ~np.ma.getmaskarray(new_tile)
            old_values = old_tile.data[was_mapped & is_mapped].astype(float)
            new_values = new_tile.data[was_mapped & is_mapped].astype(float)
            if is_categorical:
                change = (new_values != _recode(old_values, old_codes, new_codes)).astype(float)
            else:
                change = new_values - old_values
            cell_counts += [
                len(change),
                np.count_nonzero(is_mapped & ~was_mapped),
                np.count_nonzero(was_mapped & ~is_mapped),
                np.count_nonzero(change),
            ]
            change_sum += float(change.sum())
            squared_change_sum += float((change**2).sum())
            max_change = max(max_change, float(np.abs(change).max(initial=0)))
    statistics: dict[str, Any] = dict(zip(CELL_COUNT_NAMES, cell_counts.tolist(), strict=True))
    shared_count = statistics["cells_in_both"]
    if shared_count and not is_categorical:
        statistics["mean_change"] = change_sum / shared_count
        statistics["rms_change"] = (squared_change_sum / shared_count) ** 0.5
        statistics["largest_change"] = max_change
    return statistics


def _get_class_codes(artifact: Artifact) -> dict[str, int]:
    areas = MAP_RELEASE.get_summary(artifact).get("areas", [])
    return {area["class"]: area["code"] for area in areas}


def _recode(
    values: FloatArray, old_codes: Mapping[str, int], new_codes: Mapping[str, int]
) -> FloatArray:
    """Convert `values` from `old_codes` to `new_codes`, with infinity for a removed class.

    Classes are matched by name, because releases in store format 1 can disagree on codes.
    """
    new_by_old = {code: new_codes.get(name, np.inf) for name, code in old_codes.items()}
    distinct_codes, indices = np.unique(values, return_inverse=True)
    return np.array([new_by_old[code] for code in distinct_codes])[indices]
