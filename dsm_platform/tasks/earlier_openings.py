"""Find openings of the same test labels under another region or column name."""

from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from dsm_platform.catalog.events import OPENING, EarlierOpening
from dsm_platform.catalog.files import PLAN_FILE
from dsm_platform.catalog.ledger_view import (
    get_opened_plan_key,
    list_regions,
    read_ledger,
    share_labels,
)
from dsm_platform.catalog.summaries import QC_POINTS
from dsm_platform.errors import CorruptionError
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.store.ledger import Entry
from dsm_platform.tasks.selection import SealConfig
from dsm_platform.validation.roles import TEST

MIN_EQUAL_LABEL_SHARE = 0.95
"""Two plans hold the same labels although a few values were corrected between them."""


def find_earlier_openings(
    store: Store, config: SealConfig, fold_plan: Artifact, frozen_at: str
) -> list[EarlierOpening]:
    """Return each other partition's first opening of the labels of `fold_plan` before `frozen_at`.

    Openings of the same column in the same region are left out: the seal refuses a search after
    those, or records a reopening.
    """
    first_times: dict[str, str] = {}
    for region, entry in _list_openings(store):
        opening = OPENING.get_payload(entry)
        is_same_column = share_labels(opening["subject"], config.scope)
        is_sealed_here = is_same_column and region == config.region
        if is_sealed_here or entry.time >= frozen_at or opening["partition"] in first_times:
            continue
        with suppress(CorruptionError):  # the audit reports another region's damage
            opened_plan = store.find_artifact(get_opened_plan_key(store, entry))
            if opened_plan and _have_same_labels(store, opened_plan, fold_plan, is_same_column):
                first_times[opening["partition"]] = entry.time
    return [{"partition": partition, "time": time} for partition, time in first_times.items()]


def _list_openings(store: Store) -> Iterator[tuple[str, Entry]]:
    for region in list_regions(store):
        with suppress(CorruptionError):
            for opening in read_ledger(store, region).list_entries(OPENING):
                yield region, opening


def _have_same_labels(store: Store, opened: Artifact, plan: Artifact, is_same_column: bool) -> bool:
    """Return whether `plan` holds test samples of `opened`, judged without reading a test label.

    A column's name is no proof, since a later campaign can revisit the same sites. The plans must
    read that column from the same file, or have equal labels at the sites that both train on.
    """
    shared = _read_labels(opened).join(_read_labels(plan), on=["x", "y"])
    if TEST not in shared["role"]:
        return False
    if is_same_column and _get_survey_hashes(store, opened) & _get_survey_hashes(store, plan):
        return True
    known = shared.drop_nulls(["label", "label_right"])
    if known.is_empty() or known["label"].dtype != known["label_right"].dtype:
        return False
    # Several samples can share a location, so one equal pair is enough for that location.
    is_equal = (pl.col("label") == pl.col("label_right")).any()
    by_location = known.group_by("x", "y").agg(is_equal)["label"]
    return bool(by_location.sum() >= MIN_EQUAL_LABEL_SHARE * len(by_location))


def _read_labels(plan: Artifact) -> pl.DataFrame:
    table = pl.read_parquet(plan.read_bytes(PLAN_FILE))
    return table.select("x", "y", "role", label="label" if "label" in table else "value")


def _get_survey_hashes(store: Store, plan: Artifact) -> set[str]:
    points = store.find_manifest(plan.manifest.recipe.inputs[QC_POINTS])
    return set(points.recipe.sources.values()) if points else set()
