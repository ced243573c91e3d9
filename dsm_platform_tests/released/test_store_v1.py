"""A workspace that the first release wrote must load completely, and remap without a search."""

import hashlib
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from dsm_platform import api, manage, results
from dsm_platform.catalog.events import FREEZE, REOPENING, SCHEME
from dsm_platform.catalog.ledger_view import read_ledger
from dsm_platform.errors import GuardError, ReleaseHeldError
from dsm_platform_tests.surveys import Survey, read_band

ARCHIVE_PATH = Path(__file__).with_name("store_v1.tar.xz")
MAPPED_PARTITIONS = ["hills__clay", "hills__soil_type", "hills__texture", "islands__soc"]
SINGLE_FAMILY_TARGETS = [
    "gradient_boosting",
    "svr",
    "kriging",
    "patch_cnn",
    "gaussian_process",
    "tabm",
]


@pytest.fixture
def survey_v1(tmp_path):
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path / "workspace")
    return Survey(tmp_path / "workspace")


@pytest.fixture
def expected(survey_v1):
    return json.loads((survey_v1.root / "expected.json").read_text())


def hash_file(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def count_decisions(survey):
    """Count the searches, and the ledger entries of kind `scheme`, `freeze` or `reopening`."""
    ledgers = [read_ledger(survey.store, region) for region in ("hills", "islands")]
    counts = [
        len(ledger.list_entries(kind)) for ledger in ledgers for kind in (SCHEME, FREEZE, REOPENING)
    ]
    return [len(survey.list_built("tuned_configs")), *counts]


def test_releases_keep_their_numbers_states_and_scores(survey_v1, expected):
    releases = manage.releases(None, survey_v1.workspace)
    keys = expected["releases"][0].keys()
    assert [{key: row[key] for key in keys} for row in releases] == expected["releases"]
    states = [row["state"] for row in releases if row["partition"] == "hills__clay"]
    assert states == ["superseded", "current", "held", "withdrawn"]


def test_status_shows_every_selection_and_the_unchanged_bands(survey_v1, expected):
    statuses = api.status(None, survey_v1.workspace)
    assert {key: row["selection"] for key, row in statuses.items()} == expected["selections"]
    for key, hashes in expected["band_hashes"].items():
        assert {band: hash_file(path) for band, path in statuses[key]["bands"].items()} == hashes
        assert statuses[key]["scores"]["test"]["n"] > 0
        assert Path(statuses[key]["report"]).exists()
    for command in ("status", "releases"):
        assert survey_v1.run_dsm(command).returncode == 0


@pytest.mark.parametrize("partition", MAPPED_PARTITIONS)
def test_export_writes_the_unchanged_bands_and_lineage_traces_them(
    survey_v1, expected, partition, tmp_path
):
    paths = manage.export(partition, tmp_path / "maps", survey_v1.workspace, samples=True)
    bands = [path for path in paths if path.suffix == ".tif"]
    assert sorted(map(hash_file, bands)) == sorted(expected["band_hashes"][partition].values())
    primary_band = next(path for path in bands if path.stem.endswith(("_mean", "_class", "_sand")))
    lineage = manage.lineage(primary_band, survey_v1.workspace)
    assert lineage["releases"][-1]["partition"] == partition
    assert lineage["selection"] == expected["selections"][partition]


def test_audit_reports_no_corruption(survey_v1):
    audit = manage.audit(survey_v1.workspace)
    assert (audit["damage"], audit["changed_sources"]) == ([], [])
    assert {row["partition"] for row in audit["test_openings"]} == set(MAPPED_PARTITIONS)


def test_stored_releases_can_be_read_summarized_and_restored(survey_v1):
    workspace = survey_v1.workspace
    prediction = results.load_release("hills__clay", workspace=workspace).read("prediction")
    (map_summary,) = api.summarize("hills__clay", workspace=workspace)["hills__clay"]["rows"]
    assert map_summary["mean"] == pytest.approx(float(prediction.mean()), rel=1e-4)
    assert map_summary["mean_lower90"] < map_summary["mean"] < map_summary["mean_upper90"]
    assert manage.diff("hills__clay", 1, 2, workspace=workspace)["samples"] == [110, 120]
    assert manage.rollback("hills__clay", workspace=workspace)["release"] == 1


@pytest.mark.parametrize("partition", MAPPED_PARTITIONS)
def test_remap_refits_the_active_selection_without_a_search(survey_v1, expected, partition):
    decision_counts = count_decisions(survey_v1)
    before = survey_v1.get_status(partition)
    after = api.remap(partition, survey_v1.workspace)[partition]
    assert count_decisions(survey_v1) == decision_counts
    assert after["selection"] == expected["selections"][partition]
    assert after["release"] > before["release"]
    assert after.get("legend") == before.get("legend")
    assert after["scores"]["test"]["n"] == before["scores"]["test"]["n"]
    band = next(iter(before["bands"]))
    old_map, new_map = (read_band(status["bands"][band]) for status in (before, after))
    assert np.nanmean(np.abs(new_map - old_map)) < 0.25 * np.nanstd(old_map)
    assert manage.audit(survey_v1.workspace)["damage"] == []


def test_every_default_family_refits_from_its_stored_selection(survey_v1):
    decision_counts = count_decisions(survey_v1)
    for family in SINGLE_FAMILY_TARGETS:
        ensemble = survey_v1.materialize("final_ensemble", key=f"hills__{family}", remap=True)
        assert [member["family"] for member in ensemble.summary["members"]] == [family]
    assert count_decisions(survey_v1) == decision_counts


def test_the_stored_opening_blocks_a_new_search(survey_v1):
    with pytest.raises(GuardError, match="--reopen-test"):
        survey_v1.update_settings(model={"trials": 2}).materialize("tuned_configs")


@pytest.mark.parametrize(
    ("file_name", "expected_message"),
    [
        ("held_samples.csv", "skill_loss"),
        ("withdrawn_samples.csv", "release 4, which was withdrawn"),
    ],
)
def test_an_upgrade_publishes_no_held_or_withdrawn_data(survey_v1, file_name, expected_message):
    (survey_v1.root / "hills" / file_name).copy(survey_v1.root / "hills" / "samples.csv")
    with pytest.raises(ReleaseHeldError, match=expected_message):
        survey_v1.materialize(remap=True)
    assert survey_v1.get_status()["release"] == 2
