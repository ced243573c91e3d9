"""Read a `legacy_map` artifact: an old soil map on the grid."""

from dsm_platform.catalog.files import LEGACY_UNITS_FILE
from dsm_platform.points.legacy_map import Unit
from dsm_platform.store.artifacts import Artifact


def read_map_units(legacy_map: Artifact) -> list[Unit]:
    """Return the map's units, each with the share of each class in it."""
    return [Unit(**fields) for fields in legacy_map.read_json(LEGACY_UNITS_FILE)]
