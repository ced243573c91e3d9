"""Determine whether a region has anything to remap."""

from typing import override

from upath import UPath

from dsm_platform.catalog.summaries import MAP_RELEASE
from dsm_platform.engine.sources import Sources
from dsm_platform.region.loading import Region
from dsm_platform.store.artifacts import Store
from dsm_platform.store.hashing import get_file_fingerprint, hash_json
from dsm_platform.workflows.status import get_partition_status


def list_partitions_to_remap(store: Store, region: Region) -> list[str]:
    """Return the keys of the released partitions that have an asset which is not current.

    A partition whose newest map is held or withdrawn is left out: a remap would rebuild that map.
    """
    sources = Sources(store, region)
    keys = []
    for key, partition in region.partitions.items():
        status = get_partition_status(sources, partition)
        assets = status["assets"]
        if not status["release"] or assets[MAP_RELEASE]["state"] in ("held", "withdrawn"):
            continue
        if any(asset["state"] != "current" for asset in assets.values()):
            keys.append(key)
    return keys


def hash_source_fingerprints(store: Store, region: Region) -> str:
    """Return a hash of the source files' sizes and modification times.

    It hashes no content, so a file that is still being copied is not read to its end.
    """
    return hash_json(_FingerprintedSources(store, region).hash_all())


class _FingerprintedSources(Sources):
    @override
    def hash_file(self, path: UPath) -> str:
        return str(get_file_fingerprint(path))
