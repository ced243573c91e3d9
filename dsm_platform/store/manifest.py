"""The specification of an artifact, and the manifest that records how it was built."""

import getpass
import json
import platform
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, ConfigDict

from dsm_platform.errors import CorruptionError, InputError
from dsm_platform.store.files import encode_json
from dsm_platform.store.hashing import hash_json

FORMAT_VERSION = 1
REBUILD_HINT = "Run the whole partition again to rebuild it."
RECORDED_PACKAGES = (
    "dsm-platform", "lightning", "numba", "numpy", "optuna", "polars", "pyproj", "rasterio",
    "scikit-learn", "scipy", "torch",
)  # fmt: skip


@dataclass(frozen=True)
class ArtifactSpec:
    """Everything that determines an artifact's content. The field names are stored.

    `inputs` maps a role to the key of an upstream artifact, and `sources` maps a role to the hash
    of a user's file.
    """

    kind: str
    code_version: int
    inputs: dict[str, str] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        """The artifact's address in the store: `kind`, and a hash of every field."""
        content = [self.kind, self.code_version, self.inputs, self.sources, self.settings]
        return f"{self.kind}/{hash_json(content)[:32]}"


class StoredFile(BaseModel):
    """The hash and size of one file of an artifact."""

    sha256: str
    bytes: int


class LedgerHead(BaseModel):
    """A reference to the last entry of a region's ledger."""

    region: str
    number: int
    sha256: str


class Manifest(BaseModel):
    """The file whose creation commits an artifact. The field names are part of the store format."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="null")

    format_version: int
    key: str
    recipe: ArtifactSpec
    attempt: str
    """The name of the subdirectory that holds the files."""
    files: dict[str, StoredFile]
    parts: list[str]
    """The keys of the artifacts, such as tiles, without which this one is incomplete."""
    summary: dict[str, Any]
    software: dict[str, str]
    compute: dict[str, Any]
    created: str
    seconds: float
    user: str
    ledger: LedgerHead | None = None
    """The region's last ledger entry at build time. The audit checks that it still exists."""
    sha256: str = ""
    """The hash of the other fields. `to_json` computes it, and `from_json` requires it."""

    def to_json(self) -> bytes:
        """Return the manifest as JSON, with its `sha256` computed."""
        content = json.loads(self.model_dump_json())
        return encode_json(content | {"sha256": _hash_manifest(content)})

    @classmethod
    def from_json(cls, data: bytes, key: str) -> Manifest:
        """Parse `data`, and raise `CorruptionError` unless it is the intact manifest of `key`."""
        try:
            content = json.loads(data)
            require_supported_format(key, content["format_version"])
            manifest = cls.model_validate(content)
            expected_sha256 = _hash_manifest(content)
        except ValueError, KeyError, TypeError:
            raise CorruptionError(f"{key}: its manifest cannot be read. {REBUILD_HINT}") from None
        if not manifest.key == manifest.recipe.key == key:
            raise CorruptionError(f"{key}: its manifest describes another artifact. {REBUILD_HINT}")
        if manifest.sha256 != expected_sha256:
            raise CorruptionError(
                f"{key}: its manifest has changed since it was written. {REBUILD_HINT}"
            )
        return manifest


def _hash_manifest(content: dict[str, Any]) -> str:
    return hash_json(content | {"sha256": None})


def require_supported_format(name: str, format_version: int) -> None:
    """Raise `InputError` if the stored object `name` has a `format_version` that is too new."""
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"{name} is in store format version {format_version}, and this dsm-platform reads up "
            f"to {FORMAT_VERSION}. Upgrade dsm-platform."
        )


@cache
def get_software_versions() -> dict[str, str]:
    """Return the versions of Python and of `RECORDED_PACKAGES`, keyed by name."""
    package_versions = {package: version(package) for package in RECORDED_PACKAGES}
    return {"python": platform.python_version(), **package_versions}


def get_user_name() -> str:
    """Return the login name of the current user, or "unknown"."""
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return "unknown"
