"""List the releases in a store, and read each one's scores, sources, samples and report."""

from typing import Any

import polars as pl

from dsm_platform.catalog.files import PLAN_FILE, REPORT_FILE
from dsm_platform.catalog.ledger_view import Release, format_failed_gates, list_regions, read_ledger
from dsm_platform.catalog.summaries import FOLD_PLAN, QC_POINTS, SCORED_ASSETS, ArtifactKind, Scores
from dsm_platform.errors import CorruptionError
from dsm_platform.store.artifacts import Artifact, Store
from dsm_platform.store.manifest import Manifest


def list_all_releases(store: Store) -> list[Release]:
    """Return the releases of every region that has a ledger, by region and then oldest first."""
    views = (read_ledger(store, region) for region in list_regions(store))
    return [release for view in views for release in view.list_releases()]


def get_manifest(store: Store, key: str) -> Manifest:
    """Return the manifest of `key`, even if its files were garbage-collected."""
    if not (manifest := store.find_manifest(key)):
        raise CorruptionError(f"{key} has no manifest. Run `dsm audit`.")
    return manifest


def read_asset_summary[Summary](
    store: Store, release: Release, kind: ArtifactKind[Summary]
) -> Summary:
    """Return the summary of the asset `kind` of `release`."""
    return kind.get_summary(get_manifest(store, release.assets[kind]))


def read_release_scores(store: Store, release: Release) -> dict[str, Scores]:
    """Return those of `cv`, `baseline_cv`, `test` and `baseline_test` that `release` has."""
    scores = {}
    for estimate, asset in SCORED_ASSETS.items():
        summary = get_manifest(store, release.assets[asset]).summary
        for name in (estimate, f"baseline_{estimate}"):
            if summary.get(name):
                scores[name] = summary[name]
    return scores


def read_plan_table(store: Store, release: Release) -> pl.DataFrame:
    """Return the table of the fold plan of `release`, which has no test labels."""
    return pl.read_parquet(store.get_artifact(release.assets[FOLD_PLAN]).read_bytes(PLAN_FILE))


def read_release_samples(store: Store, release: Release) -> pl.DataFrame:
    """Return the sample table of `release`. The test set's values are sealed, and are omitted."""
    plan = read_plan_table(store, release)
    if plan["value"].dtype.is_nested():  # a composition's parts are formatted as text
        parts = pl.col("value").arr.to_list().list.eval(pl.element().round(2).cast(pl.String))
        plan = plan.with_columns(label=parts.list.join(" + "))
    has_labels = "label" in plan.columns
    return plan.select(
        "survey",
        "row",
        "id",
        "x",
        "y",
        "date",
        "role",
        fold=pl.when(pl.col("fold") >= 0).then(pl.col("fold") + 1),
        value=pl.lit(None, pl.Float64) if has_labels else "value",
        label="label" if has_labels else pl.lit(None, pl.String),
    )


def find_report(store: Store, release: Release) -> Artifact | None:
    """Return the newest report of `release`, or None if no report is stored."""
    key = read_ledger(store, release.region).find_report_key(release)
    return store.find_artifact(key) if key else None


def describe_release(store: Store, release: Release) -> dict[str, Any]:
    """Return the row of `release` in `dsm releases --json`."""
    artifact = store.find_artifact(release.key)
    report = find_report(store, release)
    return release.label | {
        "time": release.entry.time,
        "user": release.entry.user,
        "key": release.key,
        "path": str(artifact.directory) if artifact else None,
        "report": str(report.directory / REPORT_FILE) if report else None,
        "samples": read_asset_summary(store, release, QC_POINTS)["kept"],
        "scores": read_release_scores(store, release),
        "held_for": format_failed_gates(release.payload["gates"]) or None,
    }
