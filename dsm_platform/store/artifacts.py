"""The content-addressed store. An artifact is written once, and verified whenever it is read."""

import hashlib
import json
import logging
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from upath import UPath

from dsm_platform.errors import CorruptionError
from dsm_platform.store import files
from dsm_platform.store.hashing import hash_file, hash_file_with_cache
from dsm_platform.store.manifest import (
    FORMAT_VERSION,
    REBUILD_HINT,
    ArtifactSpec,
    LedgerHead,
    Manifest,
    StoredFile,
    get_software_versions,
    get_user_name,
)

log = logging.getLogger(__name__)
MANIFEST_FILE = "manifest.json"
GIS_SIDECAR_SUFFIX = ".aux.xml"
"""QGIS writes statistics to this sidecar when it opens a map, so a change is not corruption."""


@dataclass
class ArtifactWriter:
    """An artifact under construction: a local directory to fill, and fields for its manifest."""

    directory: Path
    summary: dict[str, Any] = field(default_factory=dict)
    parts: list[str] = field(default_factory=list)
    compute: dict[str, Any] = field(
        default_factory=lambda: {"device": "cpu", "precision": "float32", "threads": 1}
    )
    ledger: LedgerHead | None = None

    def prepare_path(self, name: str) -> Path:
        """Return the local path of the file `name`, after creating its parent directory."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_bytes(self, name: str, data: bytes) -> None:
        """Write `data` to the file `name`."""
        self.prepare_path(name).write_bytes(data)

    def write_json(self, name: str, content: Any) -> None:
        """Write `content` to the file `name` as JSON."""
        self.write_bytes(name, files.encode_json(content))


@dataclass(frozen=True)
class Artifact:
    """A committed artifact: its manifest, and the directory that holds its files."""

    manifest: Manifest = field(compare=False)
    directory: UPath

    @property
    def key(self) -> str:
        """The artifact's address in the store, `<kind>/<hash>`."""
        return self.manifest.key

    @property
    def summary(self) -> dict[str, Any]:
        """The JSON summary in the manifest."""
        return self.manifest.summary

    def read_bytes(self, name: str) -> bytes:
        """Return the bytes of the file `name`, after verifying them against the manifest."""
        try:
            data = (self.directory / name).read_bytes()
        except FileNotFoundError:
            raise CorruptionError(f"{self.key}: {name} is missing. {REBUILD_HINT}") from None
        self.verify_hash(name, hashlib.sha256(data).hexdigest())
        return data

    def read_json(self, name: str) -> Any:
        """Return the verified and parsed content of the JSON file `name`."""
        return json.loads(self.read_bytes(name))

    def read_figures(self) -> dict[str, bytes]:
        """Return the bytes of each file under `figures/`, keyed by its stem."""
        names = (name for name in self.manifest.files if name.startswith("figures/"))
        return {Path(name).stem: self.read_bytes(name) for name in names}

    def verify_hash(self, name: str, sha256: str) -> None:
        """Raise `CorruptionError` if `sha256` is not the committed hash of the file `name`."""
        if sha256 != self.manifest.files[name].sha256 and not name.endswith(GIS_SIDECAR_SUFFIX):
            raise CorruptionError(
                f"{self.key}: {name} has changed since it was written. {REBUILD_HINT}"
            )


@dataclass(frozen=True)
class Store:
    """The artifacts under a local directory or an fsspec URL."""

    url: str

    @property
    def root(self) -> UPath:
        """The store's top-level directory."""
        return UPath(self.url)

    def hash_file(self, path: UPath) -> str:
        """Return the SHA-256 of the file at `path`, using the store's hash cache."""
        return hash_file_with_cache(path, self.root / "cache" / "hashes")

    def get_artifact_directory(self, key: str) -> UPath:
        """Return the directory that holds the manifests and the build attempts of `key`."""
        return self.root / "artifacts" / key

    def list_keys(self) -> list[str]:
        """Return the sorted keys of all artifacts, including uncommitted and deleted ones."""
        self.root.fs.invalidate_cache()
        directories = self.root.glob("artifacts/*/*")
        return sorted(f"{directory.parent.name}/{directory.name}" for directory in directories)

    def find_artifact(self, key: str) -> Artifact | None:
        """Return the committed artifact with `key`, or None. Unfinished attempts are ignored."""
        directory = self.get_artifact_directory(key)
        try:
            manifest = Manifest.from_json((directory / MANIFEST_FILE).read_bytes(), key)
        except FileNotFoundError:
            return None
        return Artifact(manifest, directory / manifest.attempt)

    def get_artifact(self, key: str) -> Artifact:
        """Return the committed artifact with `key`, or raise `CorruptionError`."""
        artifact = self.find_artifact(key)
        if artifact is None:
            raise CorruptionError(
                f"{key} is missing from the store, or was never finished. {REBUILD_HINT}"
            )
        return artifact

    def find_manifest(self, key: str) -> Manifest | None:
        """Return the latest manifest of `key`, even if its files were garbage-collected."""
        if artifact := self.find_artifact(key):
            return artifact.manifest
        paths = self.get_artifact_directory(key).glob("freed-*.json")
        manifests = (Manifest.from_json(path.read_bytes(), key) for path in paths)
        return max(manifests, key=lambda manifest: manifest.created, default=None)

    def verify_artifact(self, key: str) -> Artifact:
        """Return the artifact with `key`, after verifying the hashes of its files and parts."""
        artifact = self.get_artifact(key)
        for name in artifact.manifest.files:
            try:
                artifact.verify_hash(name, self.hash_file(artifact.directory / name))
            except FileNotFoundError:
                raise CorruptionError(f"{key}: {name} is missing. {REBUILD_HINT}") from None
        for part_key in artifact.manifest.parts:
            self.verify_artifact(part_key)
        return artifact

    def find_reusable_artifact(self, key: str) -> Artifact | None:
        """Return the artifact with `key` if it exists and is intact, or None.

        A corrupt artifact is quarantined, so that it can be rebuilt.
        """
        try:
            return self.verify_artifact(key) if self.find_artifact(key) else None
        except CorruptionError as error:
            log.warning("%s It will be rebuilt.", str(error).removesuffix(REBUILD_HINT).strip())
            self.quarantine_artifact(key)
            return None

    def quarantine_artifact(self, key: str) -> None:
        """Make `key` available for a rebuild, and keep its manifest and files for inspection."""
        manifest_path = self.get_artifact_directory(key) / MANIFEST_FILE
        with suppress(FileNotFoundError):  # a concurrent run has already quarantined it
            manifest_path.rename(manifest_path.with_name(f"rejected-{uuid.uuid4().hex[:12]}.json"))

    def delete_artifact(self, artifact: Artifact) -> None:
        """Delete the files of `artifact`, and keep its manifest for `find_manifest`.

        The manifest is renamed first, so that no reader sees a partially deleted artifact.
        """
        manifest_path = self.get_artifact_directory(artifact.key) / MANIFEST_FILE
        manifest_path.rename(manifest_path.with_name(f"freed-{artifact.manifest.attempt}.json"))
        files.remove_tree(artifact.directory)

    def build_artifact(
        self, spec: ArtifactSpec, write_files: Callable[[ArtifactWriter], None]
    ) -> Artifact:
        """Return the stored artifact of `spec`, after building it with `write_files` if needed.

        Of several concurrent builds, the first to create the manifest is kept, and all return it.
        """
        if existing := self.find_reusable_artifact(spec.key):
            return existing
        attempt = self.get_artifact_directory(spec.key) / uuid.uuid4().hex[:12]
        is_local = files.is_local(attempt)
        writer = ArtifactWriter(Path(attempt.path if is_local else tempfile.mkdtemp(prefix="dsm-")))
        writer.directory.mkdir(parents=True, exist_ok=True)
        start_time = time.perf_counter()
        try:
            write_files(writer)
            elapsed_s = time.perf_counter() - start_time
            manifest = _make_manifest(spec, writer, attempt.name, elapsed_s)
            if not is_local:
                for name in manifest.files:
                    attempt.fs.put_file(str(writer.directory / name), (attempt / name).path)
        except BaseException:
            files.remove_tree(attempt)
            with suppress(OSError):  # the directory may hold a concurrent attempt
                attempt.fs.rmdir(attempt.parent.path)
            raise
        finally:
            if not is_local:
                shutil.rmtree(writer.directory)
        if not files.create_exclusively(attempt.parent / MANIFEST_FILE, manifest.to_json()):
            files.remove_tree(attempt)
        return self.get_artifact(spec.key)


def _make_manifest(
    spec: ArtifactSpec, writer: ArtifactWriter, attempt: str, elapsed_s: float
) -> Manifest:
    return Manifest(
        format_version=FORMAT_VERSION,
        key=spec.key,
        recipe=spec,
        attempt=attempt,
        files={
            path.relative_to(writer.directory).as_posix(): StoredFile(
                sha256=hash_file(path), bytes=path.stat().st_size
            )
            for path in sorted(writer.directory.rglob("*"))
            if path.is_file()
        },
        parts=writer.parts,
        summary=writer.summary,
        software=get_software_versions(),
        compute=writer.compute,
        created=files.get_utc_timestamp(),
        seconds=round(elapsed_s, 3),
        user=get_user_name(),
        ledger=writer.ledger,
    )
