import json
import os
import uuid

import pytest
from upath import UPath

from dsm_platform.errors import CorruptionError, InputError
from dsm_platform.store.artifacts import Artifact, ArtifactWriter, Store
from dsm_platform.store.hashing import MIN_CACHED_FILE_BYTES
from dsm_platform.store.manifest import ArtifactSpec

SPEC = ArtifactSpec("example", 1, {"a": "x/1"}, {"file": "abc"}, {"size": 3})
FILE_NAME = "data/a.bin"


@pytest.fixture(params=["disk", "object store"])
def store(request, tmp_path):
    return Store(str(tmp_path) if request.param == "disk" else f"memory://{uuid.uuid4().hex}")


def build_with_content(store: Store, content) -> Artifact:
    return store.build_artifact(SPEC, lambda writer: writer.write_bytes(FILE_NAME, content))


def test_key_depends_on_every_field_of_the_spec():
    changes = {"code_version": 2, "inputs": {}, "sources": {}, "settings": {"size": 4}}
    fields = {name: getattr(SPEC, name) for name in ("kind", *changes)}
    keys = {ArtifactSpec(**fields | {name: value}).key for name, value in changes.items()}
    assert len(keys | {SPEC.key}) == 5


def test_existing_artifact_is_reused(store: Store):
    build_with_content(store, b"first")
    assert build_with_content(store, b"second").read_bytes(FILE_NAME) == b"first"


def test_concurrent_builds_return_the_first_commit(store: Store):
    def write_during_another_build(writer: ArtifactWriter):
        writer.write_bytes(FILE_NAME, b"second commit")
        build_with_content(store, b"first commit")

    assert (
        store.build_artifact(SPEC, write_during_another_build).read_bytes(FILE_NAME)
        == b"first commit"
    )
    assert len(list(store.root.glob(f"artifacts/example/*/*/{FILE_NAME}"))) == 1


def test_failed_build_leaves_no_files(store: Store):
    def write_and_fail(writer: ArtifactWriter):
        writer.write_bytes("partial.bin", b"1")
        raise InputError("invalid input")

    with pytest.raises(InputError):
        store.build_artifact(SPEC, write_and_fail)
    assert not list(store.root.glob("artifacts/example/*"))


def test_corrupt_file_is_rejected_and_rebuilt(store: Store):
    artifact = build_with_content(store, b"original")
    (artifact.directory / FILE_NAME).write_bytes(b"modified")
    with pytest.raises(CorruptionError, match="has changed"):
        artifact.read_bytes(FILE_NAME)
    with pytest.raises(CorruptionError, match="has changed"):
        store.verify_artifact(SPEC.key)
    assert build_with_content(store, b"original").read_bytes(FILE_NAME) == b"original"


def test_newer_format_version_is_rejected(store: Store):
    path = build_with_content(store, b"1").directory.parent / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        store.find_artifact(SPEC.key)


@pytest.mark.parametrize("hash_field", [{}, {"sha256": None}, {"sha256": ""}])
def test_manifest_without_a_hash_is_rejected(store: Store, hash_field):
    path = build_with_content(store, b"1").directory.parent / "manifest.json"
    content = json.loads(path.read_text())
    del content["sha256"]
    path.write_text(json.dumps(content | hash_field))
    with pytest.raises(CorruptionError, match="its manifest"):
        store.find_artifact(SPEC.key)


def test_hash_cache_detects_a_change_that_preserves_size_and_mtime(tmp_path):
    store = Store(str(tmp_path))
    path = tmp_path / "large.bin"
    path.write_bytes(b"a" * MIN_CACHED_FILE_BYTES)
    original_hash = store.hash_file(UPath(path))
    original_stat = path.stat()
    while path.stat().st_ctime_ns == original_stat.st_ctime_ns:
        path.write_bytes(b"b" * MIN_CACHED_FILE_BYTES)
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert store.hash_file(UPath(path)) != original_hash
