"""Write a STAC item for each release, and the store's static catalogue of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rasterio.transform import array_bounds
from rasterio.warp import transform_bounds
from shapely import box, multipolygons
from shapely.geometry import mapping

from dsm_platform.catalog.files import STAC_ITEM_FILE
from dsm_platform.catalog.ledger_view import list_regions, read_ledger
from dsm_platform.catalog.summaries import BandRow
from dsm_platform.covariates.geodesy import LONLAT
from dsm_platform.covariates.grid import Grid
from dsm_platform.errors import CorruptionError
from dsm_platform.store import files
from dsm_platform.store.artifacts import Store

CATALOG_FILE = "catalog.json"
STAC_VERSION = "1.1.0"
COG_MEDIA_TYPE = "image/tiff; application=geotiff; profile=cloud-optimized"


def create_stac_item(
    key: str, grid: Grid, bands: Sequence[BandRow], properties: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a release's item. Its links are relative, so it can move with the files."""
    west, south, east, north = _get_lonlat_bounds(grid)
    spans = [(west, 180), (-180, east)] if west > east else [(west, east)]
    assets = {}
    for band in bands:
        asset = {"href": f"./{band['file']}", "type": COG_MEDIA_TYPE, "roles": ["data"]}
        asset["description"] = band["meaning"]
        if band["unit"]:
            asset["unit"] = band["unit"]
        assets[band["band"]] = asset
    return {
        "type": "Feature",
        "stac_version": STAC_VERSION,
        "id": key.replace("/", "-"),
        "bbox": [west, south, east, north],
        "geometry": mapping(
            multipolygons([box(left, south, right, north) for left, right in spans])
        ),
        "properties": {"datetime": files.get_utc_timestamp(), "dsm:release": key, **properties},
        "links": [],
        "assets": assets,
    }


def write_stac_catalog(store: Store) -> None:
    """Rewrite the catalogue from the ledgers, with each published release that is still stored."""
    links = [{"rel": "root", "href": f"./{CATALOG_FILE}", "type": "application/json"}]
    for region in list_regions(store):
        with suppress(
            CorruptionError
        ):  # the audit reports it, and other regions are still published
            links.extend(_list_item_links(store, region))
    catalog = {
        "type": "Catalog",
        "stac_version": STAC_VERSION,
        "id": "dsm-platform",
        "description": "Releases of soil maps",
        "links": links,
    }
    files.write_atomically(store.root / CATALOG_FILE, files.encode_json(catalog))


def _get_lonlat_bounds(grid: Grid) -> tuple[float, float, float, float]:
    """Return west, south, east and north. West exceeds east across the antimeridian."""
    left, bottom, right, top = array_bounds(grid.height, grid.width, grid.affine)
    west, south, east, north = transform_bounds(
        grid.crs, LONLAT, left, min(bottom, top), right, max(bottom, top)
    )
    if east - west >= 360:
        return -180, south, 180, north
    if west >= 180:
        west -= 360
    elif west < -180:
        west += 360
    if east > 180:
        east -= 360
    return west, south, east, north


def _list_item_links(store: Store, region: str) -> Iterator[dict[str, str]]:
    for release in read_ledger(store, region).list_releases():
        is_published = release.state in ("current", "superseded")
        if is_published and (artifact := store.find_artifact(release.key)):
            yield {
                "rel": "item",
                "href": f"./artifacts/{release.key}/{artifact.manifest.attempt}/{STAC_ITEM_FILE}",
                "type": "application/geo+json",
                "title": f"{release.partition}, release {release.number} ({release.state})",
            }
