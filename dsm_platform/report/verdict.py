"""The report's opening statements: accuracy, comparison with the baseline, and limitations."""

from collections.abc import Iterator, Mapping
from typing import Any

from dsm_platform.report.caveats import describe_distance_match, describe_test_reuse
from dsm_platform.report.data import ReportData
from dsm_platform.report.labels import LABELS, format_number
from dsm_platform.report.page import Statement
from dsm_platform.validation.headline import Headline, select_headline
from dsm_platform.validation.metrics import convert_to_loss


def generate_statements(data: ReportData) -> Iterator[Statement]:
    """Yield the opening statements. Each `lead` is a stored key of the report's summary."""
    if data.hold_reason:
        yield Statement("This release is held, and is not the current map.", f"{data.hold_reason}.")
    summaries = {"test": data.summaries["test_scores"], "cv": data.summaries["final_ensemble"]}
    plan = data.summaries["fold_plan"]
    headline = select_headline({name: plan for name, summary in summaries.items() if summary})
    summary = summaries[headline["estimate"]]
    yield Statement("How accurate is it?", " ".join(_describe_accuracy(data, headline, summary)))
    comparison = _compare_with_baseline(data, headline, summary)
    yield Statement("Is it better than the usual method?", comparison)
    if data.summaries["map_tiles"]:
        limitations = " ".join(_describe_limitations(data, headline))
        yield Statement("Where should it not be believed?", limitations)
    if change := data.summaries["change_analysis"]:
        yield Statement("Has it changed?", _describe_change(data, change))
    if data.warnings:
        yield Statement("These checks were not met.", " ".join(data.warnings))


def _describe_accuracy(
    data: ReportData, headline: Headline, summary: Mapping[str, Any]
) -> Iterator[str]:
    estimate = headline["estimate"]
    scores = summary[estimate]
    mismatch = describe_distance_match(headline)
    if mismatch:
        yield mismatch
    if estimate == "test":
        context = f"At {scores['n']:,} test samples that no model was trained on"
    else:
        context = f"In cross-validation at {scores['n']:,} samples"
    yield f"{context}, {_describe_error(data, scores)}."
    if test_summary := data.summaries["test_scores"]:
        test_scores = test_summary["test"]
        if estimate == "cv":
            yield "The model was selected on these folds, so this score is optimistic."
            yield f"At {test_scores['n']:,} test samples, {_describe_error(data, test_scores)}."
        yield _describe_coverage(data, test_scores)
        if mismatch:
            yield "The test set's error and coverage do not describe the map as a whole."
        if reuse := describe_test_reuse(test_summary["seal"]):
            yield reuse
    else:
        yield (
            "There is no test set, and the model was selected on these folds, so this score is "
            "optimistic."
        )
    if predecessor := data.predecessor:
        yield (
            f"Its predecessor, release {predecessor['release']}, was the same selection fitted "
            f"without {predecessor['test']['n']:,} test samples. "
            f"There {_describe_error(data, predecessor['test'])}."
        )


def _describe_coverage(data: ReportData, scores: Mapping[str, Any]) -> str:
    if "width90" in scores:
        return (
            f"The 90% prediction interval, {data.format_quantity(scores['width90'])} wide on "
            f"average, covered {scores['coverage90']:.0%} of the measurements."
        )
    return (
        f"The 90% prediction set, with {scores['set_size90']:.1f} classes on average, contained "
        f"the observed class for {scores['coverage90']:.0%} of the samples."
    )


def _describe_error(data: ReportData, scores: Mapping[str, Any]) -> str:
    """Return a clause that states the accuracy for classes, or else the RMSE and R²."""
    if data.partition.is_classification:
        interval = (
            "too few spatial blocks or errors for a 95% interval"
            if scores["accuracy_low"] is None
            else "95% interval: {accuracy_low:.0%} to {accuracy_high:.0%}".format(**scores)
        )
        return f"the mapped class was correct for {scores['accuracy']:.0%} ({interval})"
    r2 = scores["r2"] or 0
    explained = f"{r2:.0%}" if r2 > 0 else "none"
    return (
        f"the typical error (RMSE) was {data.format_quantity(scores['rmse'])}, and the map "
        f"explained {explained} of the variance (R²)"
    )


def _compare_with_baseline(data: ReportData, headline: Headline, summary: Mapping[str, Any]) -> str:
    estimate = headline["estimate"]
    metric = summary["judged_by"]
    model_score, baseline_score = (
        f"{value:.0%}" if data.partition.is_classification else data.format_quantity(value)
        for value in (summary[estimate][metric], summary[f"baseline_{estimate}"][metric])
    )
    label = LABELS[metric] if metric == "rmse" else LABELS[metric].lower()
    context = "On the same samples" if estimate == "test" else "In cross-validation"
    scores = (
        f"{context} the {label} is {model_score}, and that of the baseline random forest is "
        f"{baseline_score}."
    )
    bounds = [summary["less_baseline"][metric + suffix] for suffix in ("_low", "_high")]
    if None in bounds:
        return f"The samples lie in too few spatial blocks to tell. {scores}"
    losses = [convert_to_loss(metric, bound) for bound in bounds]
    is_better = max(losses) < 0
    is_worse = min(losses) > 0
    if headline["matches_map"] is False:
        answer = "That is unknown at the distances at which the map predicts."
    elif is_better:
        answer = "Yes."
    elif is_worse:
        answer = "No, it is worse."
    else:
        answer = "These samples cannot distinguish the two."
    relation = "larger than" if is_better or is_worse else "within"
    return f"{answer} {scores} The difference is {relation} the sampling error."


def _describe_limitations(data: ReportData, headline: Headline) -> Iterator[str]:
    fraction_outside = 1 - data.summaries["map_tiles"]["share_inside_aoa"]
    if fraction_outside:
        percentage = f"{fraction_outside:.1%}" if fraction_outside >= 0.001 else "Under 0.1%"
        yield (
            f"{percentage} of the map, hatched in the figure, is outside the area of "
            "applicability: its covariates differ from those of the training samples. The scores "
            "and intervals do not apply there."
        )
    else:
        yield "Every mapped cell is inside the area of applicability."
    if data.settings.validation.design in ("random", "holdout") and not headline["matches_map"]:
        yield "The folds were drawn at random, so their scores apply only near the samples."
    yield "The scores are averages over samples, and the error in one cell can be much larger."


def _describe_change(data: ReportData, change: Mapping[str, Any]) -> str:
    (row,) = change["overall"]
    first_year, last_year = change["years"]
    estimate = data.format_quantity(row["model_inferred_change"])
    interval = f"{format_number(row['low95'])} to {format_number(row['high95'])}"
    return (
        f"From {first_year} to {last_year}, the model-inferred change is {estimate} "
        f"(95% interval: {interval}): {row['verdict']}. It was inferred, not measured."
    )
