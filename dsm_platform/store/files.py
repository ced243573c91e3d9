"""File operations that differ between a local disk and an object store."""

import json
import os
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock
from upath import UPath


def is_local(path: UPath) -> bool:
    """Return whether `path` is on the local filesystem."""
    return path.protocol in ("", "file", "local")


def get_utc_timestamp() -> str:
    """Return the current UTC time in ISO 8601 format, to the millisecond."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def encode_json(content: Any) -> bytes:
    """Return `content` as indented UTF-8 JSON. NaN and infinity raise `ValueError`."""
    return json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False).encode()


def write_atomically(path: UPath, data: bytes) -> None:
    """Create or overwrite the file at `path`, so that no reader sees a partial write."""
    if not is_local(path):
        path.write_bytes(data)
        return
    local_path = Path(path.path)
    local_path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = local_path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(local_path)
    finally:
        temporary_path.unlink(missing_ok=True)


def create_exclusively(path: UPath, data: bytes) -> bool:
    """Write `data` atomically unless `path` exists, and return whether it was written.

    Of several concurrent writers, exactly one gets True.
    """
    if not is_local(path):
        try:
            path.fs.pipe_file(path.path, data, mode="create")
        except FileExistsError:
            return False
        return True
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(Path(path.path).with_name(".lock")):
        if path.exists():
            return False
        write_atomically(path, data)
    return True


def remove_tree(path: UPath) -> None:
    """Delete `path` recursively, if it exists."""
    if path.exists():
        path.fs.rm(path.path, recursive=True)
