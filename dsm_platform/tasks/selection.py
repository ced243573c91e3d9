"""Find the role scheme and the frozen selection that apply to a partition's current settings."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from dsm_platform.catalog.events import (
    FREEZE,
    OPENING,
    REOPENING,
    SCHEME,
    FreezePayload,
    LabelIdentity,
    SchemePayload,
    SelectedMember,
)
from dsm_platform.catalog.ledger_view import LedgerView
from dsm_platform.catalog.recorded_settings import RecordedSettings
from dsm_platform.catalog.summaries import FROZEN_SELECTION, ROLE_SCHEME, TUNED_CONFIGS
from dsm_platform.engine.resolver import Resolver, dump_settings
from dsm_platform.errors import GuardError
from dsm_platform.region.loading import Partition, normalize_name
from dsm_platform.region.schema import METRICS_BY_KIND, TARGET_KEYS_BY_KIND
from dsm_platform.store.hashing import hash_json
from dsm_platform.store.ledger import Entry, Event
from dsm_platform.store.manifest import ArtifactSpec

BLOCK_SETTINGS = {"seed", "block_m", "role"}
SCHEME_SETTINGS = {"test", "calibration", *BLOCK_SETTINGS}
LEDGER_ARTIFACT_VERSION = 1
"""Of role schemes and selections. Ledger entries hold their keys, so it must never be raised."""


@dataclass(frozen=True)
class SealConfig:
    """What identifies a partition's test labels in its region's ledger."""

    region: str
    labels: LabelIdentity
    scope: LabelIdentity
    """`labels`, without the depth where every depth reads the same rows."""
    test_set: str
    has_test: bool


def get_scheme_key(values: dict[str, Any]) -> str:
    """Return the key of the role scheme with these field `values`."""
    return ArtifactSpec(str(ROLE_SCHEME), LEDGER_ARTIFACT_VERSION, settings=values).key


def get_selection_key(members: list[SelectedMember]) -> str:
    """Return the key of a selection. It hashes only `members`, so no new sample changes it."""
    return ArtifactSpec(
        str(FROZEN_SELECTION), LEDGER_ARTIFACT_VERSION, settings={"members": members}
    ).key


def get_label_identity(partition: Partition) -> LabelIdentity:
    """Return what `partition` measures, which is the same under any target name."""
    return {
        "column": normalize_name(partition.target.source_label),
        "depth": list(partition.depth) if partition.depth else None,
        "stock": bool(partition.target.stock),
    }


def get_label_scope(resolver: Resolver) -> LabelIdentity:
    """Return the label identity, without its depth where every depth reads the same rows."""
    labels = get_label_identity(resolver.partition)
    extents = {(survey.top, survey.bottom) for survey in resolver.settings.points}
    has_horizons = len(extents) > 1 or any(isinstance(top, str) for top, _ in extents)
    if not has_horizons:
        labels["depth"] = None
    return labels


def hash_test_set(resolver: Resolver) -> str:
    """Return the hash of what decides the test rows. The calibration set has no part in it."""
    values = resolver.get_spec(ROLE_SCHEME).settings
    return hash_json(values["column"] or values | {"calibration_from": None})[:32]


def get_seal_config(resolver: Resolver) -> SealConfig:
    """Return the identity of the partition's test labels."""
    return SealConfig(
        resolver.sources.region.name,
        get_label_identity(resolver.partition),
        get_label_scope(resolver),
        hash_test_set(resolver),
        resolver.settings.validation.has_test,
    )


def get_scheme_settings(resolver: Resolver) -> RecordedSettings:
    """Return the settings that decide the roles."""
    dump = partial(dump_settings, resolver.settings.validation, include=SCHEME_SETTINGS)
    return RecordedSettings(dump(), dump(exclude_defaults=True))


def get_search_settings(resolver: Resolver) -> RecordedSettings:
    """Return the choices that a user could tune against the test set. A change needs a search."""
    overrides = _dump_search_settings(resolver, exclude_defaults=True)
    if overrides.get("metric") == METRICS_BY_KIND[resolver.partition.target.kind][0]:
        del overrides["metric"]
    if resolver.partition.is_classification:  # so that no selection for a continuous target matches
        overrides.setdefault("rare", {})
    return RecordedSettings(_dump_search_settings(resolver, exclude_defaults=False), overrides)


def dump_class_settings(partition: Partition, exclude_defaults: bool = False) -> dict[str, Any]:
    """Return the settings that only classes have, without paths: files count by their content."""
    if not partition.is_classification:
        return {}
    return dump_settings(
        partition.target,
        include=TARGET_KEYS_BY_KIND["classes"],
        exclude={"legacy": {"path", "legend"}},
        exclude_defaults=exclude_defaults,
    )


def find_active_scheme(resolver: Resolver) -> SchemePayload | None:
    """Return the newest role scheme that was drawn under the current settings."""
    entry = _find_last_match(resolver.ledger_view, SCHEME, get_scheme_settings(resolver))
    return SCHEME.get_payload(entry) if entry else None


def find_scheme_with_same_blocks(resolver: Resolver) -> SchemePayload | None:
    """Return the scheme to extend when only a share changed, preferring the same test share."""
    settings = get_scheme_settings(resolver).settings
    candidates = [
        scheme
        for scheme in resolver.ledger_view.list_payloads(SCHEME)
        if all(scheme["settings"][name] == settings[name] for name in BLOCK_SETTINGS)
    ]
    return max(
        candidates, key=lambda scheme: scheme["settings"]["test"] == settings["test"], default=None
    )


def find_active_freeze(resolver: Resolver) -> FreezePayload | None:
    """Return the selection that applies to the current settings, or None if a search is needed."""
    view, variant = resolver.ledger_view, resolver.options.variant
    settings = get_search_settings(resolver)
    fields: dict[str, Any] = {"subject": get_label_identity(resolver.partition)}
    if resolver.settings.validation.has_test:  # with no test set to protect, any freeze applies
        fields["test_set"] = hash_test_set(resolver)
    entry = _find_last_match(view, FREEZE, settings, **fields, variant=variant)
    if not entry and variant and _find_opening(resolver, view):
        # The design under comparison can no longer search, so it takes the region's selection.
        entry = _find_last_match(view, FREEZE, settings, **fields, variant=None)
    if not entry:
        return None
    freeze = FREEZE.get_payload(entry)
    if resolver.options.retune and freeze["search"] != resolver.get_spec(TUNED_CONFIGS).key:
        return None
    return freeze


def authorize_search(resolver: Resolver, view: LedgerView) -> Event | None:
    """Raise if no new selection may be made, and return the reopening that one needs, if any."""
    partition = resolver.partition
    if resolver.options.remap:
        raise GuardError(
            f"{partition.key}: no selection is frozen for these settings, and a remap never "
            f"searches. Run `dsm run {partition.key}` first."
        )
    opening = _find_opening(resolver, view)
    if not opening or not resolver.settings.validation.has_test:
        return None
    if not (reason := (resolver.options.reopen_test or "").strip()):
        raise GuardError(
            f"{partition.key}: the test set of {partition.target.source_label} was scored on "
            f"{opening.time[:10]} as {OPENING.get_payload(opening)['partition']}, so a model "
            "chosen now would not be tested independently. To refit the frozen selection, restore "
            "the model, transform, windows, depths and test settings and leave out --retune. To "
            'search anyway, pass --reopen-test "reason" (reopen_test in the UI\'s run config); the '
            "scores will say so."
        )
    return REOPENING.make_event(
        {"subject": get_label_identity(partition), "partition": partition.key, "reason": reason}
    )


def _find_opening(resolver: Resolver, view: LedgerView) -> Entry | None:
    labels = get_label_identity(resolver.partition)
    return view.find_first_test_access(labels, get_label_scope(resolver))


def _find_last_match(
    view: LedgerView, kind: str, settings: RecordedSettings, **fields: Any
) -> Entry | None:
    for entry in reversed(view.list_entries(kind, **fields)):
        if RecordedSettings.from_entry(entry).matches(settings):
            return entry
    return None


def _dump_search_settings(resolver: Resolver, exclude_defaults: bool) -> dict[str, Any]:
    dump = partial(dump_settings, exclude_defaults=exclude_defaults)
    settings = dump(resolver.partition.model, exclude={"seeds"})
    settings |= dump(resolver.partition.target, include={"transform"})
    settings |= dump(resolver.settings.covariates, include={"windows"})
    settings |= dump_class_settings(resolver.partition, exclude_defaults)
    if series := resolver.settings.series:
        settings["series"] = dump(series, exclude={"rasters", "table"})
    return settings
