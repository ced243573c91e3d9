"""The report's methods paragraph, and its references."""

import re
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from dsm_platform.report.data import ReportData
from dsm_platform.report.labels import LABELS

FAMILY_DESCRIPTIONS = {
    "random_forest": "a random forest (Breiman 2001)",
    "extra_trees": "extremely randomised trees (Geurts et al. 2006)",
    "gradient_boosting": "gradient boosting (Friedman 2001)",
    "xgboost": "XGBoost (Chen and Guestrin 2016)",
    "cubist": "Cubist (Quinlan 1992)",
    "svr": "support vector regression (Drucker et al. 1997)",
    "svm": "a least-squares support vector machine (Suykens and Vandewalle 1999)",
    "gaussian_process": "a Gaussian process in covariates and space (Rasmussen and Williams 2006)",
    "tabm": "an ensemble of small networks with shared weights (Gorishniy et al. 2025)",
    "kriging": "regression kriging (Hengl et al. 2004)",
    "patch_cnn": "a convolutional network on each cell's neighbourhood (Padarian et al. 2019)",
    "gptranscnn": "a geo-positional transformer with convolutions (Vaswani et al. 2017)",
    "macnn": "a multi-attention convolutional network (Woo et al. 2018)",
    "temporal_transformer": "a transformer on the series (Peter-Contesse et al. 2026)",
}
DESIGN_DESCRIPTIONS = {
    "knndm": "{folds}-fold nearest neighbour distance matching (Linnenbrink et al. 2024)",
    "blocks": "{folds}-fold cross-validation in blocks of {block_m:,.0f} m (Roberts et al. 2017)",
    "random": "random {folds}-fold cross-validation",
    "holdout": "a single holdout split",
    "groups": "leave-one-group-out cross-validation on {folds} groups",
}
EXPLANATION_DESCRIPTIONS = {
    "permutation": "permutation (Breiman 2001)",
    "within_blocks": "permutation within blocks",
    "within_groups": "permutation within groups",
    "context": "permuting parts of the neighbourhood",
    "shap": "SHAP (Lundberg and Lee 2017)",
    "sage": "SAGE (Covert et al. 2020)",
    "refit": "permuting and refitting (Hooker et al. 2021)",
    "ale": "accumulated local effects (Apley and Zhu 2020)",
}


def describe_methods(data: ReportData) -> str:
    """Return a paragraph that describes the inputs, the models and the uncertainty methods."""
    return " ".join(
        [*_describe_inputs(data), *_describe_models(data), *_describe_uncertainty(data)]
    )


def list_references(text: str) -> list[str]:
    """Return the full references for the citations in `text`, such as "(Breiman 2001)"."""
    citations = set(re.findall(r"\(([^()]+ \d{4})\)", text))
    lines = files(__package__).joinpath("references.txt").read_text("utf-8").splitlines()
    entries = (line.split("\t") for line in lines)
    return [reference for citation, reference in entries if citation in citations]


def _describe_inputs(data: ReportData) -> Iterator[str]:
    stack = data.summaries["covariate_stack"]
    points = data.summaries["qc_points"]
    yield f"We modelled {data.partition.label} from {points['kept']:,} samples."
    if "horizons" in points and not data.partition.is_classification:
        if data.partition.target.harmonise == "spline":
            method = "an equal-area spline (Bishop et al. 1999)"
        else:
            method = "their thickness-weighted mean"
        yield f"Horizons were harmonised to this depth interval by {method}."
    if stack.get("layers"):
        layers = _format_count(len(stack["layers"]), "layer")
        yield f"The covariate stack had {layers} on a {stack['cell_m']:.3g} m grid."
    if series := data.settings.series:
        yield f"Each sample also had the {series.months} steps of the time series before its date."
    if virtual_samples := data.summaries["fold_plan"].get("virtual_samples"):
        count = virtual_samples[0]["train"]
        yield f"{count:,} virtual samples from a legacy map were used for training only."


def _describe_models(data: ReportData) -> Iterator[str]:
    plan = data.summaries["fold_plan"]
    search = data.summaries["tuned_configs"]
    if test_count := plan["roles"]["test"]:
        yield f"{test_count:,} samples were held out as a test set."
    design_template = DESIGN_DESCRIPTIONS[plan["design"]]
    design = design_template.format(folds=len(plan["folds"]), block_m=plan["block_m"])
    buffer = f", with a buffer of {plan['buffer_m']:,.0f} m" if plan["buffer_m"] else ""
    configurations = _format_count(len(search["leaderboard"]), "configuration")
    yield (
        f"We evaluated {configurations} (Akiba et al. 2019) on "
        f"{LABELS[search['metric']]} by {design}{buffer}, and selected each family's smallest "
        "configuration within one standard error of its best."
    )
    members = data.summaries["frozen_selection"]["members"]
    if len(members) > 1:
        descriptions = [
            f"{_describe_member(member)} with weight {member['weight']:.2f}" for member in members
        ]
        yield f"The model is a blend of {_join_with_and(descriptions)}."
    else:
        yield f"The model is {_describe_member(members[0])}."
    target = data.partition.target
    if target.columns:
        yield "The parts were modelled as isometric log-ratios (Egozcue et al. 2003)."
    if target.transform != "none":
        yield f"It was trained on {target.transform} values, and corrected by smearing (Duan 1983)."


def _describe_uncertainty(data: ReportData) -> Iterator[str]:
    calibration_count = data.summaries["fold_plan"]["roles"]["calibration"]
    method = data.settings.intervals.resolve_method(calibration_count > 0)
    if data.partition.is_classification:
        output = "sets (Sadinle et al. 2019)"
    elif method == "cv_plus":
        output = "intervals (Barber et al. 2021)"
    else:
        output = "intervals (Lei et al. 2018)"
    source = "a separate set of samples" if method == "split" else "the cross-validated predictions"
    yield f"Conformal prediction {output} were calibrated on {source}."
    threshold = data.summaries["calibration"]["di_threshold"]
    yield (
        "The area of applicability (Meyer and Pebesma 2021) ends at a dissimilarity index of "
        f"{threshold:.3g}."
    )
    if data.summaries["summary"]:
        yield (
            "Intervals for areas were derived from the variogram of the standardised "
            "cross-validation residuals (Wadoux and Heuvelink 2023)."
        )
    if explanation_methods := data.summaries["explanations"]["methods"]:
        descriptions = [EXPLANATION_DESCRIPTIONS[name] for name in explanation_methods]
        yield f"The model was explained by {_join_with_and(descriptions)}."
    yield f"All steps were run with dsm-platform {data.software['dsm-platform']}."


def _describe_member(member: dict[str, Any]) -> str:
    family = member["family"]
    if family == "kriging" and member["params"]["trend"] == "constant":
        return "ordinary kriging"
    return FAMILY_DESCRIPTIONS.get(family, family)


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _join_with_and(items: list[str]) -> str:
    """Join `items` as in "a, b and c"."""
    if len(items) == 1:
        return items[0]
    return f"{', '.join(items[:-1])} and {items[-1]}"
