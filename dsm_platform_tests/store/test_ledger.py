import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from upath import UPath

from dsm_platform.errors import CorruptionError
from dsm_platform.store.artifacts import Store
from dsm_platform.store.leases import hold_lease, list_dead_runs
from dsm_platform.store.ledger import Event, Ledger


@pytest.fixture
def ledger_directory(tmp_path):
    for number in range(3):
        Ledger(UPath(tmp_path)).append(lambda _, number=number: Event("note", {"n": number}))
    return UPath(tmp_path)


def test_append_condition_holds_with_concurrent_writers(tmp_path):
    def make_event(entries):
        return Event("note", {}) if len(entries) < 5 else None

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: Ledger(UPath(tmp_path)).append(make_event), range(24)))
    assert [entry.number for entry in Ledger(UPath(tmp_path)).read_entries()] == [1, 2, 3, 4, 5]


def test_modified_entry_breaks_the_hash_chain(ledger_directory):
    path = ledger_directory / "00000002.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"facts": {"n": 7}}))
    with pytest.raises(CorruptionError, match="hash chain"):
        Ledger(ledger_directory).read_entries()


def test_deleted_entry_is_detected(ledger_directory):
    (ledger_directory / "00000002.json").unlink()
    with pytest.raises(CorruptionError, match="entry 2 is missing"):
        Ledger(ledger_directory).read_entries()


def test_only_the_run_with_an_expired_lease_is_dead(tmp_path):
    store = Store(str(tmp_path))
    with hold_lease(store, "live"):
        lease = json.loads((tmp_path / "leases" / "live.json").read_text())
        (tmp_path / "leases" / "expired.json").write_text(json.dumps(lease | {"expires": 0}))
        assert list_dead_runs(store) == ["expired"]
