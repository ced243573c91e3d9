"""SHA-256 hashes of settings and of files, with a cache for large files."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from upath import UPath

from dsm_platform.store.files import is_local, write_atomically

MIN_CACHED_FILE_BYTES = 1 << 20
"""Hashing a smaller file is faster than a cache lookup."""


def hash_json(content: Any) -> str:
    """Return the SHA-256 of the JSON value `content`, independent of the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, allow_nan=False).encode()).hexdigest()


def derive_seed(*content: Any) -> int:
    """Return a 31-bit random seed that depends only on the JSON values in `content`."""
    return int(hash_json(content)[:8], 16) >> 1


def hash_file(path: UPath | Path) -> str:
    """Return the SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def get_file_fingerprint(path: UPath) -> tuple[int, str]:
    """Return a file's size in bytes, and a version string that changes when it is written.

    The version is the timestamps of a local file, or the ETag (empty if absent) of an object.
    """
    if is_local(path):
        stat = Path(path.path).stat()
        # The ctime detects a file that was replaced with its mtime preserved.
        return stat.st_size, f"{stat.st_mtime_ns} {stat.st_ctime_ns}"
    path.fs.invalidate_cache(path.path)
    info = path.fs.info(path.path)
    return info["size"], info.get("ETag", "")


def hash_file_with_cache(path: UPath, cache_directory: UPath) -> str:
    """Return the SHA-256 of the file at `path`, cached under its path and fingerprint."""
    size, version = get_file_fingerprint(path)
    if size < MIN_CACHED_FILE_BYTES or not version:
        return hash_file(path)
    cache_path = cache_directory / hash_json([str(path), size, version])[:40]
    with suppress(FileNotFoundError):
        return cache_path.read_text("ascii")
    sha256 = hash_file(path)
    with suppress(OSError):  # the store may be read-only
        write_atomically(cache_path, sha256.encode())
    return sha256
