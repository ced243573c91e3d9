"""Compare a new release with the current one. Each gate compares only like with like."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from scipy.stats import wasserstein_distance

from dsm_platform.catalog.events import GateResult
from dsm_platform.catalog.recorded_settings import is_subset
from dsm_platform.catalog.samples import read_cells, read_samples
from dsm_platform.catalog.summaries import (
    CALIBRATION,
    COVARIATE_STACK,
    FINAL_ENSEMBLE,
    FOLD_PLAN,
    FROZEN_SELECTION,
    MAP_TILES,
    PATCH_STORE,
    REGION_INPUTS,
    TEST_SCORES,
)
from dsm_platform.region.remap import Gates
from dsm_platform.store.artifacts import Artifact
from dsm_platform.store.manifest import Manifest

type Manifests = Mapping[str, Manifest]
"""The manifest of each asset of a release, by name."""
RECODED_SHARE_PER_SD = 0.25
"""A new class at this share of the sampled cells counts as one standard deviation of drift."""


def evaluate_gates(
    current: Manifests,
    candidate: Manifests,
    limits: Gates,
    get_drifts: Callable[[], Mapping[str, float]],
) -> list[GateResult]:
    """Return the result of each gate that applies. `get_drifts` is called only on one grid."""
    limit_by_gate = dict(limits)
    return [
        {
            "gate": gate,
            "what": quantity,
            "found": float(loss),
            "limit": limit_by_gate[gate],
            "passed": bool(loss <= limit_by_gate[gate]),
        }
        for gate, quantity, loss in _measure_losses(current, candidate, get_drifts)
    ]


def has_same_inputs(earlier: Manifests, candidate: Manifests) -> bool:
    """Return whether `candidate` has the source files, settings and selection of `earlier`.

    It may have more files and settings, since an upgrade can add both.
    """
    earlier_hashes, candidate_hashes = (
        {source["sha256"] for source in REGION_INPUTS.get_summary(assets[REGION_INPUTS])["sources"]}
        for assets in (earlier, candidate)
    )
    return (
        earlier[FROZEN_SELECTION].key == candidate[FROZEN_SELECTION].key
        and earlier_hashes <= candidate_hashes
        and is_subset(
            earlier[REGION_INPUTS].recipe.settings, candidate[REGION_INPUTS].recipe.settings
        )
    )


def measure_drifts(before: Artifact, after: Artifact) -> dict[str, float]:
    """Return each layer's drift between two patch stores, in standard deviations.

    Only the cells in both are compared, so new samples are no drift.
    """
    cells_before, cells_after = (read_cells(store).with_row_index() for store in (before, after))
    columns = [
        name
        for name in ("cell_row", "cell_col", "step")
        if name in cells_before and name in cells_after
    ]
    shared = cells_before.join(cells_after, on=columns)
    if len(shared) < 2:
        return {}
    samples_before, samples_after = read_samples(before), read_samples(after)
    values_before = samples_before.centre[:, shared["index"].to_numpy()].astype(float)
    values_after = samples_after.centre[:, shared["index_right"].to_numpy()].astype(float)
    layers_after = dict(zip(samples_after.layers, values_after, strict=True))
    categorical = PATCH_STORE.get_summary(before)["categorical"]
    drifts = {}
    for name, values in zip(samples_before.layers, values_before, strict=True):
        if name not in layers_after or not np.ptp(values):
            continue
        if name in categorical:
            drifts[name] = float(np.mean(values != layers_after[name]) / RECODED_SHARE_PER_SD)
        else:
            drifts[name] = float(wasserstein_distance(values, layers_after[name]) / values.std())
    return drifts


def _measure_losses(
    current: Manifests, candidate: Manifests, get_drifts: Callable[[], Mapping[str, float]]
) -> Iterator[tuple[str, str, float]]:
    """Yield each applicable gate, the quantity that it measures, and the loss."""

    def has_same_settings(asset: str, *keys: str) -> bool:
        before, after = (assets[asset].recipe.settings for assets in (current, candidate))
        # A setting that only one side has came with an upgrade, and must not switch a gate off.
        return all(
            before.get(key) == after.get(key) for key in keys or before.keys() & after.keys()
        )

    def has_same_map(*keys: str) -> bool:
        before, after = (a[REGION_INPUTS].recipe.settings["map"] for a in (current, candidate))
        return all(before.get(key) == after.get(key) for key in keys)

    # The folds follow the mapped area.
    has_same_folds = has_same_settings(FOLD_PLAN) and has_same_map("extent", "mask")
    if has_same_folds and current[FROZEN_SELECTION].key == candidate[FROZEN_SELECTION].key:
        cv_before = FINAL_ENSEMBLE.get_summary(current[FINAL_ENSEMBLE])["cv"]
        cv_after = FINAL_ENSEMBLE.get_summary(candidate[FINAL_ENSEMBLE])["cv"]
        metric = "r2" if "r2" in cv_after else "accuracy"
        if metric in cv_before:
            loss = (cv_before[metric] or 0) - (cv_after[metric] or 0)
            yield "skill_loss", f"cross-validated {metric}", loss
        test_before = TEST_SCORES.get_summary(current[TEST_SCORES]).get("test")
        test_after = TEST_SCORES.get_summary(candidate[TEST_SCORES]).get("test")
        if test_before and test_after and has_same_settings(TEST_SCORES):
            loss = min(0.9, test_before["coverage90"]) - test_after["coverage90"]
            yield "coverage_loss", "test coverage", loss
    if has_same_map("extent", "mask", "dates", "soil_depth"):
        before = MAP_TILES.get_summary(current[MAP_TILES])
        after = MAP_TILES.get_summary(candidate[MAP_TILES])
        if has_same_settings(REGION_INPUTS, "covariates"):
            yield "cells_loss", "mapped cells", 1 - after["cells"] / before["cells"]
        if has_same_settings(CALIBRATION) and has_same_settings(FOLD_PLAN):
            loss = before["share_inside_aoa"] - after["share_inside_aoa"]
            yield "applicability_loss", "share inside the area of applicability", loss
    if has_same_settings(COVARIATE_STACK, "grid") and (drifts := get_drifts()):
        layer = max(drifts, key=drifts.__getitem__)
        yield "drift", f"layer {layer}", drifts[layer]
