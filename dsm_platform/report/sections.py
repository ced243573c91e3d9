"""The sections of a report, in order."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dsm_platform.report.data import ReportData
from dsm_platform.report.labels import (
    EXPLANATION_LABELS,
    LABELS,
    SCORE_COLUMNS,
    SCORE_ROW_LABELS,
    format_difference,
    format_number,
    format_point_counts,
    format_summary_rows,
    get_compared_metric,
)
from dsm_platform.report.methods import describe_methods, list_references
from dsm_platform.report.page import Block, Figure, Section, Table
from dsm_platform.report.verdict import generate_statements

Blocks = Iterator[Block]
ASSET_BY_ESTIMATE = {"cv": "final_ensemble", "test": "test_scores"}
MODEL_LABEL_BY_PREFIX = {"": "this map", "baseline_": "baseline", "legacy_": "legacy map"}
FIGURES_WITH_LOCATIONS = ("samples", "roles")
CHANGE_COLUMNS = (
    "polygons",
    "model_inferred_change",
    "low95",
    "high95",
    "verdict",
    "cohens_d",
    "p",
)


def build_sections(data: ReportData) -> list[Section]:
    """Return the sections of the report, without empty tables and empty sections."""
    methods = describe_methods(data)
    blocks_by_title: dict[str, Iterable[Block]] = {
        "": _generate_overview_blocks(data),
        "The map": _generate_map_blocks(data),
        "Samples and covariates": _generate_input_blocks(data),
        "Validation design": _generate_validation_blocks(data),
        "Model selection": _generate_selection_blocks(data),
        "Accuracy": _generate_accuracy_blocks(data),
        "Uncertainty": _generate_uncertainty_blocks(data),
        "Covariate importance and effects": _generate_explanation_blocks(data),
        "Means and totals": _generate_summary_blocks(data),
        "Change": _generate_change_blocks(data),
        "Lineage": _generate_lineage_blocks(data),
        "Methods": [methods],
        "References": list_references(methods),
    }
    all_sections = (
        Section(title, [block for block in blocks if not isinstance(block, Table) or block.rows])
        for title, blocks in blocks_by_title.items()
    )
    return [section for section in all_sections if section.blocks]


def _generate_figures(data: ReportData, asset: str, **captions: str) -> Blocks:
    """Yield each figure named in `captions` that `asset` has."""
    for name, caption in captions.items():
        if png := data.figures[asset].get(name):
            yield Figure(name, png, caption, name in FIGURES_WITH_LOCATIONS)


def _generate_overview_blocks(data: ReportData) -> Blocks:
    dates = data.summaries["map_tiles"].get("dates")
    period = f", over {dates}" if dates else ""
    caption = f"Predicted {data.partition.label}{period}."
    yield from _generate_figures(data, "report", prediction=caption)
    yield from generate_statements(data)


def _generate_map_blocks(data: ReportData) -> Blocks:
    release = data.summaries["map_release"]
    yield from _generate_figures(
        data, "map_release", map="The map, its uncertainty and its area of applicability."
    )
    yield Table("bands", release.get("bands", ()), "The bands.", ("band", "unit", "meaning"))
    caption = "The area of each class, as mapped and as the sum of its probabilities."
    yield Table("areas", release.get("areas", ()), caption)


def _generate_input_blocks(data: ReportData) -> Blocks:
    plan = data.summaries["fold_plan"]
    yield f"Quality control read {format_point_counts(data.summaries['qc_points'])}."
    yield from _generate_figures(data, "qc_points", samples="The samples, kept and rejected.")
    yield from _generate_figures(
        data, "fold_plan", target="The measurements, excluding the test set."
    )
    statistics = [plan["target"]] if "target" in plan else plan.get("classes") or plan["parts"]
    yield Table("target", statistics, f"Summary of {data.partition.label}, excluding the test set.")
    layers = data.summaries["covariate_stack"].get("layers", ())
    columns = ("layer", "kind", "min", "max", "cell_m", "resampling", "missing_cells")
    yield Table("layers", layers, "The covariates.", columns)
    yield from _generate_figures(data, "fold_plan", screening="Collinearity among the covariates.")


def _generate_validation_blocks(data: ReportData) -> Blocks:
    plan = data.summaries["fold_plan"]
    yield from _generate_figures(
        data,
        "fold_plan",
        roles="Each sample's role, and its fold.",
        distances=(
            "Distances to the nearest training sample. A score is representative of the map if "
            "its curve is close to the map's."
        ),
    )
    yield Table("folds", plan["folds"], f"Samples in each fold of the {plan['design']} design.")
    caption = "Virtual samples, which are used for training only."
    yield Table("virtual", plan.get("virtual_samples", ()), caption)


def _generate_selection_blocks(data: ReportData) -> Blocks:
    search = data.summaries["tuned_configs"]
    rule = "Each family's smallest configuration within one standard error of its best is selected."
    yield from _generate_figures(data, "tuned_configs", search=rule)
    columns = ("family", search["metric"], "standard_error", "size", "weight")
    difference_metric = get_compared_metric(search["families"][0]["less_baseline"])
    difference_column = f"{LABELS[difference_metric]} minus baseline (95%)"
    rows = [
        {column: row[column] for column in columns}
        | {difference_column: format_difference(row["less_baseline"])}
        for row in search["families"]
    ]
    yield Table("families", rows, "Each family's score in the search, and its ensemble weight.")
    yield Table("hyperparameters", data.hyperparameters, "Every hyperparameter of the model.")


def _generate_accuracy_blocks(data: ReportData) -> Blocks:
    summaries = {estimate: data.summaries[asset] for estimate, asset in ASSET_BY_ESTIMATE.items()}
    rows = [
        {"scored": f"{SCORE_ROW_LABELS[estimate]}: {model_label}"} | summary[prefix + estimate]
        for estimate, summary in summaries.items()
        for prefix, model_label in MODEL_LABEL_BY_PREFIX.items()
        if prefix + estimate in summary
    ]
    yield Table("scores", rows, _format_caption("Scores", data), ("scored", *SCORE_COLUMNS))
    plot = (
        "the confusion matrix" if data.partition.is_classification else "observed against predicted"
    )
    for estimate, summary in summaries.items():
        title = SCORE_ROW_LABELS[estimate]
        captions = {estimate: f"{title}: {plot}."}
        yield from _generate_figures(data, ASSET_BY_ESTIMATE[estimate], **captions)
        for grouping in ("part", "group", "survey"):
            yield Table(
                f"{estimate}_by_{grouping}",
                summary.get(f"by_{grouping}", ()),
                f"{title}, by {grouping}.",
                ("group", *SCORE_COLUMNS),
            )
    caption = "Cross-validated predictions vary less than measurements, since they are means."
    yield from _generate_figures(data, "report", distributions=caption)
    columns = ("class", "observed", "mapped", "users_accuracy", "producers_accuracy")
    class_scores = summaries["cv"].get("by_class", ())
    yield Table("by_class", class_scores, "Cross-validation, by class.", columns)


def _generate_uncertainty_blocks(data: ReportData) -> Blocks:
    yield from _generate_figures(
        data, "test_scores", coverage="Coverage on the test set. The nominal level is 90%."
    )
    columns = ("part", "n", "coverage", "width", "set_size", "interval_score")
    rows = data.summaries["test_scores"].get("coverage", ())
    yield Table("coverage", rows, _format_caption("Coverage at the 90% level", data), columns)
    caption = "A cell above the threshold is outside the area of applicability."
    yield from _generate_figures(data, "calibration", dissimilarity=caption)


def _generate_explanation_blocks(data: ReportData) -> Blocks:
    explanations = data.summaries["explanations"]
    if explanations["methods"]:
        yield (
            "These results describe the fitted model, not causal effects in the soil. Correlated "
            "covariates can substitute for each other, so one with a low importance may still be "
            "informative."
        )
    for method, result in explanations["methods"].items():
        models = "the fold models" if result["models"] == "folds" else "the final ensemble"
        caption = f"{EXPLANATION_LABELS[method]}, for {models} at {result['rows']:,} samples."
        yield from _generate_figures(data, "explanations", **{f"{method}_importance": caption})
    yield from _generate_figures(
        data,
        "explanations",
        shap_maps="SHAP values: contributions to the difference from the mean prediction.",
        ale="Accumulated local effects: how the prediction changes with each covariate.",
    )
    yield Table("agreement", explanations["agreement"], "Agreement between the methods' rankings.")


def _generate_summary_blocks(data: ReportData) -> Blocks:
    if summary := data.summaries["summary"]:
        yield (
            "Each estimate covers the mapped part of its area. Its interval accounts for "
            f"spatially correlated errors, and for a bias of the map. {summary['note']}"
        )
        yield Table(
            "summary", format_summary_rows(summary), "Means and totals, with 90% intervals."
        )
        yield Table("error_field", summary["errors"], "Spatial correlation of the map's errors.")


def _generate_change_blocks(data: ReportData) -> Blocks:
    change = data.summaries["change_analysis"]
    if not change:
        return
    yield change["caveat"]
    yield from _generate_figures(
        data,
        "change_analysis",
        change="Model-inferred change in each polygon.",
        trajectories="Deseasonalised trajectories.",
        transitions="Land-use transitions.",
    )
    for name, group_column in (
        ("overall", "part"),
        ("by_transition", "transition"),
        ("by_climate", "climate"),
    ):
        caption = _format_caption(f"Model-inferred change, {name.replace('_', ' ')}", data)
        columns = (group_column, *CHANGE_COLUMNS)
        yield Table(f"change_{name}", change.get(name, ()), caption, columns)
    if revisits := change.get("revisits"):
        yield _describe_revisits(revisits)


def _describe_revisits(revisits: Mapping[str, Any]) -> str:
    return (
        f"At {revisits['sites']:,} revisited sites the measured change was "
        f"{format_number(revisits['measured_change'])}, and the model-inferred change "
        f"{format_number(revisits['model_inferred_change'])}, with an RMSE of "
        f"{format_number(revisits['rmse'])}."
    )


def _generate_lineage_blocks(data: ReportData) -> Blocks:
    if seal := data.summaries["test_scores"].get("seal"):
        yield f"The selection was frozen at {seal['frozen_at']}, and scored at {seal['opened_at']}."
    yield Table("test_openings", data.openings, "Every opening of the test set.")
    sources = data.summaries["region_inputs"]["sources"]
    yield Table("sources", sources, "The source files.", max_rows=25)
    yield Table("artifacts", data.artifacts, "The artifacts that this release was built from.")
    versions = ", ".join(f"{name} {version}" for name, version in data.software.items())
    yield f"Software: {versions}."


def _format_caption(text: str, data: ReportData) -> str:
    """Return `text` as a sentence that also states the partition's unit, if it has one."""
    unit = data.partition.unit
    return f"{text}; amounts are in {unit}." if unit else f"{text}."
