"""The one function that reads test labels. It requires a freeze, and records the opening first."""

from typing import Any

import polars as pl

from dsm_platform.catalog.events import FREEZE, OPENING, REOPENING, Seal
from dsm_platform.catalog.files import SEALED_LABELS_FILE
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.ledger_view import LedgerView
from dsm_platform.catalog.summaries import FINAL_ENSEMBLE, FOLD_PLAN, FROZEN_SELECTION
from dsm_platform.engine.context import BuildContext
from dsm_platform.errors import GuardError
from dsm_platform.store.artifacts import Artifact
from dsm_platform.store.ledger import Entry, Event
from dsm_platform.targets.base import Observed
from dsm_platform.tasks.earlier_openings import find_earlier_openings
from dsm_platform.tasks.selection import SealConfig


def require_freeze(
    view: LedgerView, config: SealConfig, final_ensemble: Artifact, partition_key: str
) -> Entry:
    """Return the freeze that `final_ensemble` descends from, and raise if there is none."""
    fields: dict[str, Any] = {
        "subject": config.labels,
        "selection": final_ensemble.manifest.recipe.inputs[FROZEN_SELECTION],
    }
    if config.has_test:
        fields["test_set"] = config.test_set
    if not (freezes := view.list_entries(FREEZE, **fields)):
        raise GuardError(
            f"{partition_key}: the ensemble does not descend from a selection that was frozen "
            "under this test set. Materialize frozen_selection first."
        )
    return freezes[0]


def open_test_labels(
    context: BuildContext, config: SealConfig, purpose: str
) -> tuple[Observed, Seal]:
    """Return the labels of the fold plan's test rows, and the record of their opening."""
    fold_plan = context.require(FOLD_PLAN)
    ensemble = context.require(FINAL_ENSEMBLE)
    selection = ensemble.manifest.recipe.inputs[FROZEN_SELECTION]
    same_selection: dict[str, Any] = {
        "subject": config.labels,
        "test_set": config.test_set,
        "selection": selection,
        "purpose": purpose,
    }

    def decide_opening(view: LedgerView) -> Event | None:
        freeze = require_freeze(view, config, ensemble, context.partition_key)
        if view.find_last_entry(OPENING, **same_selection, ensemble=ensemble.key):
            return None
        earlier_openings = find_earlier_openings(context.store, config, fold_plan, freeze.time)
        return OPENING.make_event(
            {
                "subject": config.labels,
                "test_set": config.test_set,
                "selection": selection,
                "ensemble": ensemble.key,
                "purpose": purpose,
                "partition": context.partition_key,
                "monitoring": view.find_last_entry(OPENING, **same_selection) is not None,
                "earlier_openings": earlier_openings,
            }
        )

    view = context.record(decide_opening)
    entry = view.list_entries(OPENING, **same_selection, ensemble=ensemble.key)[0]
    opening = OPENING.get_payload(entry)
    reopenings = view.list_payloads(REOPENING, subject=config.labels)
    seal: Seal = {
        "frozen_at": require_freeze(view, config, ensemble, context.partition_key).time,
        "opened_at": entry.time,
        "monitoring": opening["monitoring"],
        "earlier_openings": opening.get("earlier_openings", []),
        "reopened_because": [reopening["reason"] for reopening in reopenings],
    }
    labels = pl.read_parquet(fold_plan.read_bytes(SEALED_LABELS_FILE))["value"]
    return read_plan(fold_plan).target.decode_labels(labels), seal
