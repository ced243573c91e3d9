"""A selection and its roles remain active after new settings fields and new defaults."""

import pytest
from pydantic import create_model

from dsm_platform.catalog.recorded_settings import RecordedSettings
from dsm_platform.region import loading
from dsm_platform.region.schema import ModelSettings, RegionFile, Validation
from dsm_platform.store.ledger import Entry
from dsm_platform.tasks.selection import find_active_freeze, find_active_scheme, get_scheme_settings


def resolve_under_schema(survey, monkeypatch, **sections):
    """Return the resolver of a later release whose schema has these sections."""
    fields = {name: (section, section()) for name, section in sections.items()}
    monkeypatch.setattr(loading, "RegionFile", create_model("Later", __base__=RegionFile, **fields))
    return survey.start_run().resolver


@pytest.mark.parametrize(
    "fields", [{"early_stopping": (bool, True)}, {"trials": (int, 7)}, {"metric": (str, "mae")}]
)
def test_a_new_model_field_or_default_keeps_the_selection(released, monkeypatch, fields):
    freeze = find_active_freeze(released.start_run().resolver)
    assert freeze
    later = create_model("LaterModel", __base__=ModelSettings, **fields)
    assert find_active_freeze(resolve_under_schema(released, monkeypatch, model=later)) == freeze


def test_a_new_default_test_share_keeps_the_roles_and_the_selection(released, monkeypatch):
    before = released.start_run().resolver
    later = create_model("LaterValidation", __base__=Validation, test=(float, 0.2))
    after = resolve_under_schema(released, monkeypatch, validation=later)
    assert get_scheme_settings(after).settings["test"] == 0.2
    assert find_active_scheme(after) == find_active_scheme(before) is not None
    assert find_active_freeze(after) == find_active_freeze(before) is not None


@pytest.mark.parametrize(
    "change",
    [
        {"model": {"effort": None}},
        {"model": {"metric": "mae"}},
        {"model": {"families": None}},
        {"covariates": {"windows": None}},
        {"targets": {"clay": {"column": "clay", "kind": "classes"}}},
    ],
)
def test_setting_or_removing_an_override_drops_the_selection(released, change):
    assert find_active_freeze(released.update_settings(**change).start_run().resolver) is None


def make_version_1_entry(**changes):
    settings = {"effort": "standard", "families": {}, "metric": "rmse", "trials": None}
    settings |= {"transform": "none", "windows": [3, 9]}
    return Entry.model_construct(facts={"settings": settings | changes})


def test_overrides_of_a_version_1_entry_are_what_differs_from_the_defaults_of_that_version():
    assert RecordedSettings.from_entry(make_version_1_entry()).overrides == {}
    rare = {"rule": "keep", "below": 8, "into": "other"}
    entry = make_version_1_entry(effort="quick", metric="log_loss", rare=rare, legacy=None)
    assert RecordedSettings.from_entry(entry).overrides == {"effort": "quick", "rare": {"below": 8}}


def test_a_version_1_entry_matches_later_defaults_and_no_later_override():
    stored = RecordedSettings.from_entry(make_version_1_entry())
    later = stored.settings | {"effort": "portfolio", "early_stopping": True}
    assert stored.matches(RecordedSettings(later, {}))
    assert not stored.matches(RecordedSettings(later, {"early_stopping": True}))
