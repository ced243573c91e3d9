"""Labels and number formatting, shared by the command line and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from dsm_platform.errors import format_counts

Rows = Sequence[Mapping[str, Any]]
"""A table, as one mapping from column name to value for each row."""

LABELS = {
    "n": "n",
    "rmse": "RMSE",
    "mae": "MAE",
    "bias": "Bias",
    "r2": "R²",
    "ccc": "CCC",
    "rpiq": "RPIQ",
    "accuracy": "Accuracy",
    "kappa": "Kappa",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "macro_f1": "Macro F1",
    "log_loss": "Log loss",
    "cell_m": "Cell (m)",
    "sd": "SD",
    "cv_percent": "CV (%)",
    "low95": "Low (95%)",
    "high95": "High (95%)",
    "cohens_d": "Cohen's d",
    "users_accuracy": "User's accuracy",
    "producers_accuracy": "Producer's accuracy",
    "sha256": "SHA-256",
    "p": "p",
}
EXPLANATION_LABELS = {
    "permutation": "Permutation importance",
    "within_blocks": "Permutation within blocks",
    "within_groups": "Permutation within groups",
    "context": "Neighbourhood importance",
    "shap": "SHAP",
    "sage": "SAGE",
    "refit": "Permute-and-refit importance",
    "ale": "Accumulated local effects",
}
SCORE_ROW_LABELS = {
    "cv": "Cross-validation",
    "baseline_cv": "  baseline forest",
    "legacy_cv": "  legacy map",
    "test": "Test set",
    "baseline_test": "  baseline forest",
    "legacy_test": "  legacy map",
}
SCORE_COLUMNS = (
    "n",
    "rmse",
    "mae",
    "bias",
    "r2",
    "ccc",
    "accuracy",
    "kappa",
    "macro_f1",
    "log_loss",
)


def format_point_counts(points: Mapping[str, Any]) -> str:
    """Format the numbers of read, kept and rejected rows in `points`, a qc_points summary."""
    row_kind = "profiles" if "horizons" in points else "rows"
    counts = {"kept": points["kept"]} | points["rejected"]
    text = f"{points['read']:,} {row_kind}: {format_counts(counts)}"
    if censored_count := points.get("censored"):
        text += f"; {censored_count:,} of those kept are at a laboratory's limit, such as <0.1"
    if "horizons" in points:
        text += f"\n  from {format_point_counts(points['horizons'])}"
    return text


def get_compared_metric(differences: dict[str, Any]) -> str:
    """Return the name of the first metric in `differences`, the paired differences of scores."""
    return next(name for name in differences if name in LABELS)


def format_difference(differences: dict[str, Any]) -> str:
    """Format the paired difference of the first metric in `differences`, with its interval."""
    metric = get_compared_metric(differences)
    low = differences[f"{metric}_low"]
    high = differences[f"{metric}_high"]
    interval = "too few blocks" if low is None else f"{format_number(low)} to {format_number(high)}"
    return f"{format_number(differences[metric])} ({interval})"


def format_number(value: float | None) -> str:
    """Format `value` to three significant digits, or in full if it is an integer or at least 1000.

    None is formatted as "-".
    """
    if value is None:
        return "-"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.3g}"


def format_summary_rows(summary: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return the rows of the `summary` asset as text, with each estimate and its 90% interval."""
    units = {"mean": summary["unit"], "total": summary["total_unit"]}
    return [_format_summary_row(row, units) for row in summary["rows"]]


def _format_summary_row(row: Mapping[str, Any], units: Mapping[str, str]) -> dict[str, str]:
    cells = {"of": row["of"], "Area": row["name"], "Hectares": format_number(row["hectares"])}
    for statistic, unit in units.items():
        if statistic in row:
            heading = f"{statistic.title()}, {unit}" if unit else statistic.title()
            cells[f"{heading} (90%)"] = _format_estimate(row, statistic)
    cells["Unmapped"] = f"{row['share_unmapped'] or 0:.0%}"
    cells["Outside AOA"] = f"{row['share_outside_aoa'] or 0:.0%}"
    cells["State"] = row["state"]
    return cells


def _format_estimate(row: Mapping[str, Any], statistic: str) -> str:
    if row[statistic] is None:
        return "-"
    lower = format_number(row[f"{statistic}_lower90"])
    upper = format_number(row[f"{statistic}_upper90"])
    return f"{format_number(row[statistic])} ({lower} to {upper})"
