"""The audit identifies each kind of corruption in a store."""

import json

import pytest

from dsm_platform import manage
from dsm_platform.catalog.events import OPENING
from dsm_platform.catalog.ledger_view import open_ledger
from dsm_platform.errors import InputError
from dsm_platform.store.hashing import hash_json


def read_audit_errors(survey):
    return "\n".join(manage.audit(survey.workspace)["damage"])


def list_ledger_files(survey):
    return sorted((survey.root / "store/ledger/hills").glob("*.json"))


def test_audit_of_intact_store_lists_openings_and_changed_sources(released):
    released.add_samples()
    process = released.run_dsm("audit", "--json")
    result = json.loads(process.stdout)
    assert process.returncode == 0
    assert result["damage"] == []
    assert len(result["test_openings"]) == 1
    assert [row["file"] for row in result["changed_sources"]] == ["../samples.csv"]


def test_flipped_bit_is_detected_in_every_kind_of_artifact(released):
    store = released.store
    corrupted_artifacts = {
        artifact.manifest.recipe.kind: artifact
        for artifact in map(store.get_artifact, store.list_keys())
        if artifact.manifest.files
    }
    for artifact in corrupted_artifacts.values():
        path = artifact.directory / max(artifact.manifest.files)
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    process = released.run_dsm("audit")
    assert process.returncode == 1
    assert process.stderr.count("has changed") == len(corrupted_artifacts) > 14
    assert all(artifact.key in process.stderr for artifact in corrupted_artifacts.values())


@pytest.mark.parametrize("asset", ["fold_plan", "map_release"])
def test_deleted_file_or_manifest_is_detected(released, asset):
    artifact = released.start_run().require(asset)
    file_name = max(artifact.manifest.files)
    (artifact.directory / file_name).unlink()
    assert read_audit_errors(released) == f"{artifact.key}: {file_name} is missing."
    (artifact.directory.parent / "manifest.json").unlink()
    assert f"{artifact.key}: its manifest is missing" in read_audit_errors(released)


@pytest.mark.parametrize(
    ("changes", "is_rehashed", "message"),
    [
        ({"user": "another"}, False, "its manifest has changed"),
        ({"summary": {}}, True, "its manifest is not the one that release 1"),
    ],
)
def test_edited_manifest_is_detected(released, changes, is_rehashed, message):
    artifact = released.start_run().require("test_scores")
    path = artifact.directory.parent / "manifest.json"
    edited = json.loads(path.read_bytes()) | changes
    if is_rehashed:
        edited["sha256"] = hash_json(edited | {"sha256": None})
    path.write_text(json.dumps(edited))
    assert f"{artifact.key}: {message}" in read_audit_errors(released)


def test_edited_ledger_entry_is_detected(released):
    path = list_ledger_files(released)[1]
    path.write_text(path.read_text().replace('"trials": 1', '"trials": 2'))
    assert f"{path.name} breaks the ledger's hash chain" in read_audit_errors(released)


def test_deleted_ledger_entry_is_detected_through_references_to_it(released):
    test_scores_key = released.start_run().require("test_scores").key
    _, _, opening_path, *later_paths = list_ledger_files(released)
    opening_path.unlink()
    assert "entry 3 is missing" in read_audit_errors(released)
    for path in later_paths:
        path.unlink()
    assert f"{test_scores_key}: entry 3 of the ledger of hills" in read_audit_errors(released)


def test_opening_without_preceding_freeze_is_detected(released):
    opening = released.ledger_view.find_last_payload(OPENING)
    event = OPENING.make_event(opening | {"selection": "frozen_selection/other"})
    open_ledger(released.store, "hills").append(lambda _: event)
    assert "tests it before any freeze" in read_audit_errors(released)


def test_ledger_of_newer_format_is_rejected(released):
    path = list_ledger_files(released)[0]
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format_version": 2, "facts": 0}))
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        released.get_status()
