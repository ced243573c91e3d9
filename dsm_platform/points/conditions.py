"""Evaluates `points.where`, an SQL condition, and rejects one that is ambiguous.

The condition is split at `and`, `or` and `not` into predicates. Polars evaluates each one, with
its columns typed by what they are compared with, and each must give a boolean.
"""

import operator
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import polars as pl

from dsm_platform.errors import InputError
from dsm_platform.points.dates import parse_dates
from dsm_platform.points.numbers import FILL_VALUES, parse_numbers
from dsm_platform.points.tables import MISSING_TOKENS, Table
from dsm_platform.region.inputs import Points
from dsm_platform.region.loading import normalize_name

Tokens = list[str]

ISO_DATE = r"\d{4}-\d\d-\d\d"
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
TOKEN = re.compile(
    rf"""'(?:[^']|'')*'|"[^"]*"|`[^`]*`|{ISO_DATE}|\d[\d.]*(?:-\d[\d.]*)+|{NUMBER}(?!\w)|\w+"""
    r"|<=>|<>|[<>=!]=|!?~+\*?|\|\||&&|::|\^@|,\s|\S"
)
QUOTED_NUMBER = re.compile(r"'(?!-?[1-9]\d{0,2},\d{3}')(-?\d+(?:[.,]\d+)?)'")
ASCENDING = {"<", "<="}
DESCENDING = {">", ">="}
EQUAL = {"=", "=="}
UNEQUAL = {"!=", "<>"}
ORDERING = {*ASCENDING, *DESCENDING, "between"}
PATTERN_MATCHING = {"like", "ilike", "~", "~*", "!~", "!~*", "regexp", "rlike"}
BOOLEANS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
SYNTAX_REMEDY = "Write it as in SQL, such as: source = 'lab' and depth < 30"


def evaluate_condition(condition: str, table: Table, settings: Points) -> pl.Series:
    """Return whether each row of `table` meets `condition`. `settings` names the date column."""
    evaluator = _Evaluator(condition, table, settings)
    try:
        return evaluator.evaluate_tokens(TOKEN.findall(condition.lower())).fill_null(False)
    except (pl.exceptions.PolarsError, TypeError) as error:
        raise evaluator.make_error(str(error).splitlines()[0], SYNTAX_REMEDY) from None


def normalize_text(text: pl.Series) -> pl.Series:
    """Return `text` in lower case, with each run of whitespace collapsed to one space."""
    return text.str.replace_all(r"\s+", " ").str.to_lowercase()


@dataclass(frozen=True)
class _Evaluator:
    """A recursive evaluator of one condition over one table."""

    condition: str
    table: Table
    settings: Points

    def make_error(self, cause: str, remedy: str) -> InputError:
        """Return an error that quotes the condition, with its `cause` and `remedy`."""
        return InputError(f"points.where: {self.condition} cannot be evaluated ({cause}). {remedy}")

    def evaluate_tokens(self, tokens: Tokens) -> pl.Series:
        """Return a boolean for each row, which is null where a blank entry leaves it unknown."""
        if len(terms := _split_tokens(tokens, {"or", "|"})) > 1:
            self._reject_tautology(terms)
            return reduce(operator.or_, map(self.evaluate_tokens, terms))
        if len(terms := _split_tokens(tokens, {"and", "&"})) > 1:
            return reduce(operator.and_, map(self.evaluate_tokens, terms))
        if tokens[:1] == ["not"]:
            return ~self.evaluate_tokens(tokens[1:])
        top_level = [token for _, token in _iterate_top_level(tokens)]
        if top_level == ["(", ")"]:
            return self.evaluate_tokens(tokens[1:-1])
        if "," in map(str.strip, top_level):
            remedy = "Write decimals with a point (ph > 5.5), and lists as: zone in (1, 2)"
            raise self.make_error("it has a comma outside a list", remedy)
        comparisons = ASCENDING | DESCENDING | EQUAL | UNEQUAL
        operators = [token for token in top_level if token in comparisons]
        if len(operators) < 2:
            return self._evaluate_predicate(tokens)
        is_chain = any(kind.issuperset(operators) for kind in (ASCENDING, DESCENDING, EQUAL))
        if not is_chain or {"||", "&&", "xor"}.intersection(top_level):
            remedy = "Join single comparisons with `and` or `or`: depth > 10 and depth < 30"
            raise self.make_error(f"{' '.join(tokens)} has several comparisons", remedy)
        operands = pairwise(_split_tokens(tokens, comparisons))
        results = (
            self._evaluate_predicate([*left, symbol, *right])
            for symbol, (left, right) in zip(operators, operands, strict=True)
        )
        return reduce(operator.and_, results)

    def _reject_tautology(self, terms: list[Tokens]) -> None:
        """Raise InputError if the `or` terms have the form `a != 1 or a != 2`."""
        columns = [term[0] for term in terms if len(term) == 3 and term[1] in UNEQUAL]
        for column in columns:
            if columns.count(column) > 1:
                cause = f"every {column} differs from one of two values"
                raise self.make_error(cause, f"Write: {column} not in (..., ...)")

    def _evaluate_predicate(self, tokens: Tokens) -> pl.Series:
        """Return a boolean for each row, for `tokens` with no top-level `and` or `or`."""
        text = " ".join(tokens)
        tokens = [
            # Text is compared in lower case, so `upper(source) = 'LAB'` must not change its case.
            "lower" if (token, following) == ("upper", "(") else self._normalize_token(token)
            for token, following in pairwise([*tokens, ""])
        ]
        if "null" in tokens and (EQUAL | UNEQUAL | {"in"}).intersection(tokens):
            raise self.make_error("nothing equals null", "Write `is null` or `is not null`.")
        expression = pl.sql_expr(" ".join(tokens))
        if not expression.meta.eq(expression.meta.undo_aliases()):
            remedy = "Leave out units, and put text in single quotes."
            raise self.make_error(f"'{tokens[-1]}' follows a complete comparison", remedy)
        names = list(dict.fromkeys(expression.meta.root_names()))
        columns = {name: self._read_column(name, tokens, len(names) == 1) for name in names}
        if columns and all(column.dtype.is_numeric() for column in columns.values()):
            self._reject_decimal_commas(tokens, columns[names[0]])
            expression = pl.sql_expr(" ".join(map(_unquote_number, tokens)))
        frame = pl.DataFrame(columns or [self.table.row_numbers])
        result = frame.with_columns(result=expression)["result"]
        if result.dtype != pl.Boolean:
            remedy = "Compare a column on each side of `and` and `or`, or write: zone in (1, 2)"
            raise self.make_error(f"{text} is not true or false", remedy)
        top_level = {token for _, token in _iterate_top_level(tokens)}
        if top_level & ORDERING:
            return result
        # In SQL a blank is neither equal nor unequal to 'bad'. Here it is unequal.
        is_negated = bool(top_level & {*UNEQUAL, "not", "!~", "!~*"})
        return result.fill_null(is_negated and not _has_missing_literal(tokens))

    def _normalize_token(self, token: str) -> str:
        """Return `token` with an ISO date quoted, or with a string's whitespace collapsed."""
        if re.fullmatch(ISO_DATE, token):
            return f"'{token}'"
        if re.match(r"\d[\d.]*-\d", token):
            remedy = f"Write '{token}' in quotes for text, or a range as: depth between 0 and 30"
            raise self.make_error(f"{token} would be a subtraction", remedy)
        if token.startswith("'"):
            return re.sub(r"\s+", " ", token)
        return token

    def _reject_decimal_commas(self, tokens: Tokens, numbers: pl.Series) -> None:
        """Raise InputError for a list such as `in (5,5)` if `numbers` contains 5.5."""
        for integer, comma, fraction in zip(tokens, tokens[1:], tokens[2:], strict=False):
            is_pair = comma == "," and integer.isdecimal() and fraction.isdecimal()
            if is_pair and "in" in tokens and int(fraction):
                decimal = f"{integer}.{fraction}"
                if (numbers.abs() == float(decimal)).any():
                    remedy = f"Write {decimal} for one, or a space after the comma for two."
                    raise self.make_error(
                        f"{integer},{fraction} could be one number or two", remedy
                    )

    def _read_column(self, name: str, tokens: Tokens, is_only_column: bool) -> pl.Series:
        """Return the column `name`, in the type that the predicate `tokens` compares it as."""
        strings = [token[1:-1] for token in tokens if token.startswith("'")]
        text = normalize_text(self.table.get_text(name, strings))
        if "" in strings:
            text = text.fill_null("")
        is_boolean = len(tokens) == 1 or {"true", "false"}.intersection(tokens)
        if is_boolean and text.drop_nulls().is_in(list(BOOLEANS)).all() and "case" not in tokens:
            return text.replace_strict(BOOLEANS, return_dtype=pl.Boolean)
        is_ordered = bool(ORDERING.intersection(tokens))
        has_call = any(
            after == "(" and before.isidentifier() and before != "in"
            for before, after in pairwise(tokens)
        )
        is_bare_column = is_only_column and not has_call
        if normalize_name(name) == normalize_name(self.settings.date or ""):
            return self._read_dates(name, tokens, is_bare_column, self.settings.date_format)
        if (
            is_bare_column
            and is_ordered
            and any(re.fullmatch(ISO_DATE, string) for string in strings)
        ):
            return self._read_dates(name, tokens, is_bare_column, None)
        if is_bare_column and PATTERN_MATCHING.intersection(tokens):
            return text
        has_quoted_numbers = bool(strings) and all(
            QUOTED_NUMBER.fullmatch(f"'{string}'") for string in strings
        )
        if is_bare_column and strings and not is_ordered:
            # Text such as the id '007' matches as it is written, if the column has it.
            if not has_quoted_numbers or set(strings) <= set(text):
                return text
        elif is_bare_column and "null" in tokens:
            return text.set(self._find_fill_values(text), None)
        numbers = self._read_numbers(name, tokens)
        if 2 * numbers.count() > text.count() - self._find_fill_values(text).sum():
            return numbers
        has_number = any(re.fullmatch(NUMBER, token) for token in tokens)
        if is_bare_column and is_ordered and (has_number or has_quoted_numbers) and text.count():
            is_text = numbers.is_null() & text.is_not_null() & ~self._find_fill_values(text)
            if is_text.any():
                problem = f"is not a number, so points.where: {self.condition} cannot compare it."
                raise self.table.make_error(is_text, name, problem)
        has_non_iso_date = any(re.match(r"\d+[./]\d+[./]\d", string) for string in strings)
        if is_bare_column and is_ordered and has_non_iso_date:
            raise self.make_error(
                f"{name} would be compared as text", "Write dates as '2015-06-30'."
            )
        return numbers if is_bare_column and has_number else text

    @staticmethod
    def _find_fill_values(text: pl.Series) -> pl.Series:
        return text.cast(pl.Float64, strict=False).is_in(FILL_VALUES).fill_null(False)

    def _read_numbers(self, name: str, tokens: Tokens) -> pl.Series:
        """Return the numbers as a target's are read: `<0.1` is 0.05, and -9999 is missing."""
        numbers = parse_numbers(self.table, name, allow_censored=True)
        is_below_limit = self.table.get_text(name).str.contains("^[<≤]").fill_null(False)
        numbers = (numbers / 2).zip_with(is_below_limit, numbers)
        if _has_missing_literal(tokens):
            return numbers
        return numbers.set(numbers.is_in(FILL_VALUES).fill_null(False), None)

    def _read_dates(
        self, name: str, tokens: Tokens, is_bare_column: bool, date_format: str | None
    ) -> pl.Series:
        """Return years if the predicate names years, or else ISO text, which sorts by date."""
        dates = parse_dates(self.table, name, date_format)
        values = [token.strip("'") for token in tokens if re.match(r"'|\d", token)]
        if not is_bare_column or PATTERN_MATCHING.intersection(tokens):
            return dates.cast(pl.String)
        if values and all(re.fullmatch(r"\d{4}", value) for value in values):
            return dates.dt.year()
        if values and all(re.fullmatch(r"\d{4}-\d\d", value) for value in values):
            return dates.dt.strftime("%Y-%m")
        for value in values:
            if value and not re.fullmatch(ISO_DATE, value):
                remedy = "Write a date as '2015-06-30', or a year as 2015."
                raise self.make_error(f"{name} contains dates, and {value} is not a date", remedy)
        return dates.cast(pl.String).fill_null("") if "" in values else dates.cast(pl.String)


def _has_missing_literal(tokens: Tokens) -> bool:
    """Return whether a predicate names a missing value, such as '', 'NA' or -9999."""
    return any(
        (token.startswith("'") and token[1:-1] in MISSING_TOKENS)
        or (previous == "-" and re.fullmatch(NUMBER, token) and -float(token) in FILL_VALUES)
        for previous, token in pairwise(["", *tokens])
    )


def _unquote_number(token: str) -> str:
    match = QUOTED_NUMBER.fullmatch(token)
    return match[1].replace(",", ".") if match else token


def _iterate_top_level(tokens: Tokens) -> Iterator[tuple[int, str]]:
    """Yield the index and text of tokens outside brackets and `case`, except `between`'s `and`."""
    closers: list[str] = []
    in_between = False
    for index, token in enumerate(tokens):
        if closers and token == closers[-1]:
            closers.pop()
        if not closers:
            if in_between and token == "and":
                in_between = False
                continue
            in_between |= token == "between"
            yield index, token
        if token in ("(", "["):
            closers.append(")" if token == "(" else "]")
        elif token == "case" and "when" in tokens[index:]:
            closers.append("end")


def _split_tokens(tokens: Tokens, separators: Collection[str]) -> list[Tokens]:
    indices = [index for index, token in _iterate_top_level(tokens) if token in separators]
    return [tokens[start + 1 : end] for start, end in pairwise([-1, *indices, len(tokens)])]
