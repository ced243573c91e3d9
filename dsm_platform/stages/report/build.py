"""Collect what a report shows, and write its pages, figures and tables."""

from typing import Any

import polars as pl

from dsm_platform.catalog.files import OUT_OF_FOLD_FILE, REPORT_FILE, SHAREABLE_REPORT_FILE
from dsm_platform.catalog.fold_plans import read_plan
from dsm_platform.catalog.ledger_view import format_failed_gates, format_test_access
from dsm_platform.catalog.summaries import (
    EXPLANATIONS,
    FINAL_ENSEMBLE,
    FOLD_PLAN,
    FROZEN_SELECTION,
    MAP_RELEASE,
    REPORT,
    TEST_SCORES,
    TUNED_CONFIGS,
    ReportSummary,
    Rows,
)
from dsm_platform.engine.context import BuildContext
from dsm_platform.engine.figures import collect_figures
from dsm_platform.mapping.palette import Palette
from dsm_platform.report.canvas import append_unit
from dsm_platform.report.data import ReportData
from dsm_platform.report.page import Figure, Statement, Table, render_page
from dsm_platform.report.plots import draw_distributions_figure
from dsm_platform.report.release_figures import draw_lead_figure
from dsm_platform.report.sections import build_sections
from dsm_platform.report.tables import encode_csv
from dsm_platform.stages.report.config import ReportConfig
from dsm_platform.store.artifacts import Artifact, ArtifactWriter
from dsm_platform.tasks.problems import describe_problem
from dsm_platform.tasks.warnings import list_warnings
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.proposals import expand_family_sets, list_hyperparameter_sources


def write_report(
    context: BuildContext, config: ReportConfig, writer: ArtifactWriter
) -> ReportSummary:
    """Write the `report` artifact, and return its summary."""
    sections = build_sections(_collect_data(context, config))
    release = config.release
    title = f"{config.region_name}: {config.partition.label}"
    subtitle = f"Release {release.number}, {release.entry.time[:10]}" if release else "Scores only"
    for name, with_locations in ((REPORT_FILE, True), (SHAREABLE_REPORT_FILE, False)):
        writer.write_bytes(name, render_page(title, subtitle, sections, with_locations))
    for section in sections:
        for block in section.blocks:
            if isinstance(block, Figure):
                writer.write_bytes(f"figures/{block.name}.png", block.png)
            elif isinstance(block, Table):
                table = pl.DataFrame(block.rows, infer_schema_length=None)
                writer.write_bytes(f"tables/{block.name}.csv", encode_csv(table))
    for method, explanation in context.get_summary(EXPLANATIONS)["methods"].items():
        ranking = pl.DataFrame(explanation["ranking"])
        writer.write_bytes(f"tables/{method}_importance.csv", encode_csv(ranking))
    statements = {
        block.lead: block.text for block in sections[0].blocks if isinstance(block, Statement)
    }
    return {"release": release.number if release else None, **statements}


def _collect_data(context: BuildContext, config: ReportConfig) -> ReportData:
    graph = config.graph
    artifacts = {name: context.require(name) for name in graph.list_upstream_assets(REPORT)}
    stored_summaries = {name: artifact.summary for name, artifact in artifacts.items()}
    summaries = {
        name: {} if "not_applicable" in summary else summary
        for name, summary in stored_summaries.items()
    }
    figures = {
        name: collect_figures(graph, context.store, config.partition, artifact)
        for name, artifact in artifacts.items()
    }
    figures[REPORT] = _draw_report_figures(context, config)
    hold_reason = None
    if config.release and config.release.state == "held":
        hold_reason = format_failed_gates(config.release.payload["gates"]) or None
    return ReportData(
        partition=config.partition,
        settings=config.settings,
        summaries=summaries,
        figures=figures,
        hyperparameters=_list_hyperparameters(context, config),
        artifacts=[
            _describe_build(artifact) for name, artifact in artifacts.items() if summaries[name]
        ],
        openings=[
            {"time": entry.time, "user": entry.user, "why": format_test_access(entry)}
            for entry in config.test_accesses
        ],
        software=artifacts[FINAL_ENSEMBLE].manifest.software,
        warnings=list_warnings(graph, stored_summaries),
        hold_reason=hold_reason,
        predecessor=None if summaries[TEST_SCORES] else _find_tested_predecessor(context, config),
    )


def _describe_build(artifact: Artifact) -> dict[str, Any]:
    manifest = artifact.manifest
    return {
        "key": artifact.key,
        "built": manifest.created[:19].replace("T", " ") + " UTC",
        "device": manifest.compute["device"],
        "seconds": manifest.seconds,
    }


def _list_hyperparameters(context: BuildContext, config: ReportConfig) -> Rows:
    """Return each selected member's hyperparameters, with the source of each value."""
    labelled = read_plan(context.require(FOLD_PLAN))
    problem = describe_problem(context, labelled.plan, labelled.target)
    requested = expand_family_sets(config.partition.model.families, problem)
    leaderboard = context.get_summary(TUNED_CONFIGS)["leaderboard"]
    rows = []
    for member in context.get_summary(FROZEN_SELECTION)["members"]:
        family = member["family"]
        selected = Config.from_stored(family, member["params"])
        trials = (Config(family, row["params"]) for row in leaderboard if row["family"] == family)
        rows += list_hyperparameter_sources(selected, trials, requested.get(family, {}), problem)
    return rows


def _find_tested_predecessor(context: BuildContext, config: ReportConfig) -> dict[str, Any] | None:
    """Return the number and test scores of the newest tested release of the same selection."""
    selection_key = context.require(FROZEN_SELECTION).key
    for release in reversed(config.release_history):
        if release.assets[FROZEN_SELECTION] != selection_key:
            continue
        scores = context.store.find_manifest(release.assets[TEST_SCORES])
        if scores and "test" in scores.summary:
            return {"release": release.number, "test": scores.summary["test"]}
    return None


def _draw_report_figures(context: BuildContext, config: ReportConfig) -> dict[str, bytes]:
    """Return the figures that no upstream asset has."""
    partition = config.partition
    figures = {}
    if partition.is_continuous:
        table = pl.read_parquet(context.require(FINAL_ENSEMBLE).read_bytes(OUT_OF_FOLD_FILE))
        observed, predicted = table.select("observed", "prediction").to_numpy().T
        label = append_unit(partition.label, partition.unit)
        figures["distributions"] = draw_distributions_figure(observed, predicted, label)
    if config.settings.is_mapped:
        directory = context.require(MAP_RELEASE).directory
        release = context.get_summary(MAP_RELEASE)
        paths = {band["band"]: directory / band["file"] for band in release["bands"]}
        palettes = {band: Palette(**fields) for band, fields in release["palettes"].items()}
        figures["prediction"] = draw_lead_figure(paths, palettes, partition.label, partition.unit)
    return figures
