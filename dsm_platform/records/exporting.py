"""Export releases as plain files, with the band names that SoilGrids uses."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from upath import UPath

from dsm_platform.catalog.files import REPORT_FILE, SHAREABLE_REPORT_FILE, STAC_ITEM_FILE
from dsm_platform.catalog.ledger_view import Release
from dsm_platform.catalog.summaries import MAP_RELEASE
from dsm_platform.records import redaction
from dsm_platform.records.export_names import (
    BAND_TABLE_FILE,
    MAP_FIGURE_FILE,
    SAMPLE_TABLE_FILE,
    get_band_file_name,
    get_file_prefix,
)
from dsm_platform.records.export_updates import apply_update, plan_update, require_distinct_names
from dsm_platform.records.release_tags import RELEASE_COLUMN, tag_png
from dsm_platform.records.releases import find_report, read_release_samples
from dsm_platform.report.tables import encode_csv
from dsm_platform.store.artifacts import GIS_SIDECAR_SUFFIX, Artifact, Store
from dsm_platform.store.files import encode_json


def export_releases(
    store: Store,
    releases: Sequence[Release],
    output_directory: Path,
    *,
    with_samples: bool,
    overwrite: bool,
) -> list[Path]:
    """Export `releases`, one for each partition, and return the paths of their files and cubes.

    All files are staged and all conflicts checked before `output_directory`'s files change.
    `with_samples` includes what reveals sample locations. `overwrite` allows an earlier export of
    the same partitions to be replaced.
    """
    with ExitStack() as stack:
        updates = []
        for release in releases:
            staging_directory = stack.enter_context(_open_staging(output_directory, release))
            _write_release(store, release, staging_directory, with_samples)
            updates.append(
                plan_update(store, release, staging_directory, output_directory, overwrite)
            )
        require_distinct_names(updates)
        for update in updates:
            apply_update(update)
    names = {name.partition("/")[0] for update in updates for name in update.exported_names}
    return sorted(output_directory / name for name in names)


@contextmanager
def _open_staging(output_directory: Path, release: Release) -> Iterator[Path]:
    """Yield an empty directory. Its name is fixed, so that a killed export's files are removed."""
    staging_directory = output_directory / f".{get_file_prefix(release)}dsm-export.partial"
    if staging_directory.exists():
        shutil.rmtree(staging_directory)
    staging_directory.mkdir(parents=True)
    try:
        yield staging_directory
    finally:
        shutil.rmtree(staging_directory)


def _write_release(store: Store, release: Release, directory: Path, with_samples: bool) -> None:
    """Write every exported file of `release` into the empty `directory`."""
    artifact = store.verify_artifact(release.key)
    summary = MAP_RELEASE.get_summary(artifact)
    prefix = get_file_prefix(release)
    bands = summary["bands"] if with_samples else redaction.redact_band_table(summary["bands"])
    band_names = {
        row["band"]: prefix + get_band_file_name(row["band"], "areas" in summary) for row in bands
    }
    for stored_name, name in _map_file_names(artifact, prefix, band_names).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        with (
            (artifact.directory / stored_name).open("rb") as source,
            (directory / name).open("wb") as destination,
        ):
            shutil.copyfileobj(source, destination)

    table = [{**row, "file": band_names[row["band"]], RELEASE_COLUMN: release.key} for row in bands]
    contents = {
        BAND_TABLE_FILE: encode_csv(pl.DataFrame(table)),
        STAC_ITEM_FILE: _build_stac_item(artifact, table),
    }
    figures: dict[str, bytes] = {}
    if with_samples:
        contents[SAMPLE_TABLE_FILE] = encode_csv(read_release_samples(store, release))
    else:
        if "cube" in summary:
            redaction.redact_cube(directory / f"{prefix}{summary['cube']}")
        if redaction.sieve_aoa_file(directory / band_names["aoa"]):
            band_paths = {band: UPath(directory / name) for band, name in band_names.items()}
            figures = redaction.redraw_figures(summary, band_paths)
            contents[MAP_FIGURE_FILE] = tag_png(figures["map"], release.key)
    if report := find_report(store, release):
        page = report.read_bytes(REPORT_FILE if with_samples else SHAREABLE_REPORT_FILE)
        if figures:
            page = redaction.replace_report_figures(page, report, figures, release.key)
        contents[REPORT_FILE] = page
    for name, content in contents.items():
        (directory / f"{prefix}{name}").write_bytes(content)


def _map_file_names(artifact: Artifact, prefix: str, band_names: dict[str, str]) -> dict[str, str]:
    """Map each stored name to its exported name, omitting the bands that `band_names` lacks."""
    summary = MAP_RELEASE.get_summary(artifact)
    band_by_file = {row["file"]: row["band"] for row in summary["bands"]}
    omitted_arrays = tuple(
        f"{summary.get('cube')}/{band}/" for band in band_by_file.values() if band not in band_names
    )
    names = {}
    for stored_name in artifact.manifest.files:
        raster_name = stored_name.removesuffix(GIS_SIDECAR_SUFFIX)
        if band := band_by_file.get(raster_name):
            if band in band_names:
                names[stored_name] = stored_name.replace(raster_name, band_names[band])
        elif not stored_name.startswith(omitted_arrays):
            names[stored_name] = prefix + stored_name.removeprefix("figures/")
    return names


def _build_stac_item(artifact: Artifact, table: list[dict[str, Any]]) -> bytes:
    """Return the release's STAC item, with one asset for each row of the exported band `table`."""
    item = artifact.read_json(STAC_ITEM_FILE)
    item["assets"] = {
        row["band"]: item["assets"][row["band"]]
        | {"href": f"./{row['file']}", "description": row["meaning"]}
        for row in table
    }
    return encode_json(item)
