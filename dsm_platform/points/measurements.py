"""Reads a target's value in each survey row, in the region's units, or a rejection reason."""

import polars as pl

from dsm_platform.errors import InputError
from dsm_platform.points.classes import NON_MISSING_LABELS, clean_labels
from dsm_platform.points.numbers import FILL_VALUES
from dsm_platform.points.surveys import Survey
from dsm_platform.region.schema import Stock, Target

# An entry such as "<LOD" or "trace": below a detection limit that it does not state.
UNSTATED_LIMIT_PATTERN = r"(?i)^(<\s*[a-z.]+|b\.?d\.?l?\.?|lo[dq]|tr\.?|trace)$"
FILL_VALUE_PATTERN = rf"^({'|'.join(f'{fill:.0f}' for fill in FILL_VALUES)})([.,]0*)?$"
DOES_NOT_CLOSE = "does_not_close"
MAX_BULK_DENSITY_G_CM3 = 2.65
# Converts a concentration in each unit, times a density in g/cm³, to t/ha per cm of depth.
TONNES_PER_HA_CM = {"g/kg": 0.1, "%": 1.0}

RejectionRules = list[tuple[pl.Expr, str]]
"""Pairs of a condition that rejects a row and the reason, in order of precedence."""


def select_first_reason(rules: RejectionRules) -> pl.Expr:
    """Return the reason of the first rule whose condition is true, or null."""
    return pl.coalesce(pl.when(condition).then(pl.lit(reason)) for condition, reason in rules)


def is_out_of_bounds(target: Target) -> pl.Expr:
    """Return whether the column `value` is outside `target.bounds`."""
    low, high = target.bounds
    return (pl.col("value") < pl.lit(low)) | (pl.col("value") > pl.lit(high))


def read_measurements(survey: Survey, target: Target) -> pl.DataFrame:
    """Return each row's `entry`, `weight`, `error_sd`, `value`, `censored` and `rejection`.

    `entry` is the text in the file, and `rejection` is a reason or null. The value of a stock is
    in t/ha per cm of depth, and that of a class is its label.
    """
    survey.require_columns(target.required_columns)
    if target.columns:
        return _read_composition(survey, target)
    is_categorical = target.kind == "classes"
    rows = pl.DataFrame(
        {
            "entry": survey.get_text(target.column, NON_MISSING_LABELS if is_categorical else ()),
            "weight": survey.get_numbers(target.weight),
            "error_sd": survey.get_numbers(target.error_sd),
        }
    )
    entry = pl.col("entry")
    rules = [(entry.is_null() | entry.str.contains(FILL_VALUE_PATTERN), "missing_target")]
    if is_categorical:
        rows = rows.with_columns(value=clean_labels(rows["entry"], target.merge), censored=False)
        rules.append((pl.col("value").is_null(), "missing_target"))
    else:
        rows, numeric_rules = _add_numeric_values(rows, survey, target)
        rules += numeric_rules
    if target.weight:
        rules.append(((pl.col("weight") > 0).fill_null(False).not_(), "missing_weight"))
    if target.error_sd:
        rules.append(((pl.col("error_sd") >= 0).fill_null(False).not_(), "missing_error_sd"))
    return rows.select(
        "entry", "weight", "error_sd", "value", "censored", rejection=select_first_reason(rules)
    )


def _read_composition(survey: Survey, target: Target) -> pl.DataFrame:
    """Return the measurements of a composition. Each value is its parts, closed to 100."""
    part_settings = {"columns": {}, "kind": "continuous", "bounds": (0, None)}
    parts = [
        read_measurements(survey, target.model_copy(update=part_settings | {"column": column}))
        for column in target.value_columns
    ]
    values, rejections, entries, censored = (
        pl.DataFrame([part[name].alias(str(index)) for index, part in enumerate(parts)])
        for name in ("value", "rejection", "entry", "censored")
    )
    total = values.sum_horizontal(ignore_nulls=False)
    is_unclosed = (total - 100).abs() > target.closes_within + 1e-9
    rejection = pl.coalesce(pl.all(), pl.when(is_unclosed).then(pl.lit(DOES_NOT_CLOSE)))
    return parts[0].with_columns(
        value=values.select(pl.concat_arr(pl.all() * 100 / total)).to_series(),
        rejection=rejections.select(rejection).to_series(),
        entry=entries.select(pl.concat_str(pl.all().fill_null(""), separator=" + ")).to_series(),
        censored=censored.select(pl.any_horizontal(pl.all())).to_series(),
    )


def _add_numeric_values(
    rows: pl.DataFrame, survey: Survey, target: Target
) -> tuple[pl.DataFrame, RejectionRules]:
    """Return `rows` with a numeric target's `value` and `censored`, and the rules that apply."""
    entry = pl.col("entry")
    value = pl.col("value")
    is_halved = entry.str.contains("^[<≤]") & (value > 0) & (target.censored == "half")
    numbers = survey.get_numbers(target.column, allow_censored=True)
    rows = rows.with_columns(value=numbers * target.factor)
    rows = rows.with_columns(
        value=pl.when(is_halved).then(value / 2).otherwise(value),
        censored=(entry.str.contains("^[<≤>≥]") & value.is_not_null()).fill_null(False),
        is_unparsed=value.is_null(),
    )
    rules = [
        (entry.str.contains(UNSTATED_LIMIT_PATTERN), "censored"),
        (pl.col("is_unparsed"), "not_a_number"),
        (pl.col("censored") & (target.censored == "reject"), "censored"),
    ]
    if not target.stock:
        return rows, [*rules, (is_out_of_bounds(target), "out_of_bounds")]
    rows, stock_rules = _convert_to_stock(rows, survey, target.stock)
    return rows, rules + stock_rules


def _convert_to_stock(
    rows: pl.DataFrame, survey: Survey, stock: Stock
) -> tuple[pl.DataFrame, RejectionRules]:
    """Return `rows` with `value` converted to t/ha per cm of depth, and the rules that apply."""
    density = survey.get_numbers(stock.bulk_density)
    coarse = survey.get_numbers(stock.coarse_fragments)
    if density.count() and not (density <= MAX_BULK_DENSITY_G_CM3).any():
        raise InputError(
            f"{survey.table.name}: every {stock.bulk_density} is above {MAX_BULK_DENSITY_G_CM3}. "
            f"For kg/m³, set points.columns: {{{stock.bulk_density}: {{column: "
            f"{stock.bulk_density}, factor: 0.001}}}}."
        )
    if not stock.coarse_fragments_unit and (coarse > 0).any() and not (coarse > 1).any():
        raise InputError(
            f"{survey.table.name}: no {stock.coarse_fragments} is above 1, so it could be a "
            "percentage or a fraction. Set stock.coarse_fragments_unit."
        )
    coarse_fraction = coarse / (1 if stock.coarse_fragments_unit == "fraction" else 100)
    if not stock.coarse_fragments:
        coarse_fraction = coarse_fraction.fill_null(0)
    factor = TONNES_PER_HA_CM[stock.concentration_unit] * density * (1 - coarse_fraction)
    rows = rows.with_columns(
        density=density,
        coarse_fraction=coarse_fraction,
        is_negative=pl.col("value") < 0,
        value=pl.col("value") * factor,
    )
    has_invalid_density = (pl.col("density") <= 0) | (pl.col("density") > MAX_BULK_DENSITY_G_CM3)
    has_invalid_fraction = ~pl.col("coarse_fraction").is_between(0, 1)
    rules = [
        (pl.col("density").is_null(), "missing_bulk_density"),
        (pl.col("coarse_fraction").is_null(), "missing_coarse_fragments"),
        (has_invalid_density | has_invalid_fraction | pl.col("is_negative"), "out_of_bounds"),
    ]
    return rows, rules
