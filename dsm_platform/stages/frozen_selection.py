"""The `frozen_selection` asset: the search's proposal, recorded before any test label is read."""

from dsm_platform.catalog.events import FREEZE, SelectedMember
from dsm_platform.catalog.files import PROPOSAL_FILE
from dsm_platform.catalog.ledger_view import LedgerView
from dsm_platform.catalog.summaries import FROZEN_SELECTION, TUNED_CONFIGS, SelectionSummary
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.resolver import Resolver, UnresolvedKeyError
from dsm_platform.engine.run import Run, Stage
from dsm_platform.engine.stage import KeyedConfig
from dsm_platform.store.artifacts import ArtifactWriter
from dsm_platform.store.ledger import Event
from dsm_platform.tasks.selection import (
    LEDGER_ARTIFACT_VERSION,
    authorize_search,
    find_active_freeze,
    get_label_identity,
    get_search_settings,
    get_selection_key,
    hash_test_set,
)


def _get_config(resolver: Resolver) -> KeyedConfig[list[SelectedMember]]:
    if not (freeze := find_active_freeze(resolver)):
        raise UnresolvedKeyError("no selection is frozen for these model settings")
    return KeyedConfig(freeze["members"], {"members": freeze["members"]})


def _record_freeze(run: Run) -> None:
    def decide_next_entry(view: LedgerView) -> Event | None:
        if find_active_freeze(run.resolver):
            return None
        # The test set may have been opened between an exploratory search and this freeze.
        return authorize_search(run.resolver, view) or _make_freeze_event(run)

    while not find_active_freeze(run.resolver):
        run.record(decide_next_entry)


def _make_freeze_event(run: Run) -> Event:
    search = run.require(TUNED_CONFIGS)
    members = search.read_json(PROPOSAL_FILE)
    settings = get_search_settings(run.resolver)
    return FREEZE.make_event(
        {
            "partition": run.partition.key,
            "subject": get_label_identity(run.partition),
            "test_set": hash_test_set(run.resolver),
            "variant": run.options.variant,
            "settings": settings.settings,
            "overrides": settings.overrides,
            "search": search.key,
            "selection": get_selection_key(members),
            "members": members,
        }
    )


def _build(
    context: BuildContext, members: list[SelectedMember], writer: ArtifactWriter
) -> SelectionSummary:
    summary: SelectionSummary = {"members": members}
    writer.write_json("selection.json", summary)
    return summary


STAGE = Stage(
    name=FROZEN_SELECTION,
    description="The families, hyperparameters and weights that apply until a new search.",
    version=LEDGER_ARTIFACT_VERSION,
    after=(TUNED_CONFIGS,),
    get_config=_get_config,
    prepare=_record_freeze,
    build=_build,
)
