"""Class labels: cleaning, matching of equivalent spellings, and the map's legend."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from dsm_platform import limits
from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.region.classes import RareClasses

# Missing values in a numeric column, but valid labels: Nd is the FAO's Dystric Nitosol.
NON_MISSING_LABELS = ("nd", "none")
MAX_CLASS_CODE = 2**31 - 1
# Balancing a class with fewer samples would only amplify noise.
MIN_BALANCED_COUNT = 10


def normalize_label(label: str) -> str:
    """Return a key that is equal for spellings that differ only in case or whitespace."""
    return "".join(label.split()).casefold()


def clean_labels(entries: pl.Series, merge: Mapping[str, Sequence[str]]) -> pl.Series:
    """Return `entries` with whitespace collapsed, integers canonicalised and `merge` applied.

    `merge` maps each new label to the labels that it replaces. An empty label becomes null.
    """
    merged_labels = {
        normalize_label(_clean_label(old_label)): _clean_label(new_label)
        for new_label, old_labels in merge.items()
        for old_label in old_labels
    }
    replacements = {}
    for entry in entries.drop_nulls().unique():
        label = _clean_label(entry)
        replacements[entry] = merged_labels.get(normalize_label(label), label) or None
    return entries.replace(replacements) if replacements else entries


def _clean_label(entry: str) -> str:
    """Return one cleaned label, without non-printing characters such as an export's padding."""
    entry = "".join(char for char in entry if char.isprintable() or char.isspace())
    integer_match = re.fullmatch(r"\s*([+-]?[0-9]{1,30})([.,]0+)?\s*", entry)
    return str(int(integer_match[1])) if integer_match else " ".join(entry.split())


def factorize_labels(labels: Iterable[str]) -> IntArray:
    """Return an index from 0 for each label. Equivalent spellings share an index."""
    return np.unique([normalize_label(label) for label in labels], return_inverse=True)[1]


def check_class_count(labels: pl.Series, column: str) -> None:
    """Raise InputError if `labels` has more than `limits.TARGET_CLASSES` distinct classes."""
    count = len({normalize_label(label) for label in labels.drop_nulls().unique()})
    remedy = "Group them with `merge`, or remove `kind: classes` if the target is continuous."
    limits.require_within_limit(
        limits.MAX_TARGET_CLASSES, count, f"{column} has {{}} classes", remedy
    )


@dataclass(frozen=True)
class ClassLegend:
    """The classes of a map, in the order of its probability bands."""

    names: tuple[str, ...]
    codes: tuple[int, ...]
    others_into: str | None = None
    """The fallback class for labels that are not in the legend."""

    @classmethod
    def from_labels(cls, training_labels: Sequence[str], rare: RareClasses) -> Self:
        """Build the legend of `training_labels`, merging rare classes as `rare` specifies.

        Each class is named by its most frequent spelling. If every name is an integer, the names
        are also the codes.
        """
        spellings: dict[str, Counter[str]] = {}
        for label in sorted(training_labels, key=str.swapcase):
            spellings.setdefault(normalize_label(label), Counter())[label] += 1
        min_count = rare.below if rare.rule == "merge" else 0
        names = [
            counts.most_common(1)[0][0]
            for counts in spellings.values()
            if counts.total() >= min_count
        ]
        fallback = _clean_label(rare.into) if len(names) < len(spellings) else None
        has_integer_names = all(
            re.fullmatch(r"-?[0-9]+", name) and abs(int(name)) < MAX_CLASS_CODE for name in names
        )
        if has_integer_names:
            names.sort(key=int)
            codes = list(map(int, names))
        else:
            names.sort(key=normalize_label)
            codes = list(range(1, len(names) + 1))
        if fallback and normalize_label(fallback) not in map(normalize_label, names):
            is_code = has_integer_names and re.fullmatch(r"[0-9]{1,9}", fallback)
            names.append(fallback)
            codes.append(int(fallback) if is_code else max(codes, default=0) + 1)
        return cls(tuple(names), tuple(codes), fallback)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Restore a legend from its stored JSON form."""
        return cls(tuple(content["names"]), tuple(content["codes"]), content["others_into"])

    def get_indices(self, labels: Iterable[str]) -> FloatArray:
        """Return each label's index in the legend, or NaN if the map has no class for it."""
        indices = {normalize_label(name): float(index) for index, name in enumerate(self.names)}
        default = indices[normalize_label(self.others_into)] if self.others_into else np.nan
        return np.array([indices.get(normalize_label(label), default) for label in labels])

    def include_unmapped(self, labels: Iterable[str]) -> ClassLegend:
        """Return a copy for scoring, with the unmapped classes of `labels` appended to `names`."""
        distinct = sorted(set(labels), reverse=True)
        unknown = {
            normalize_label(label): label
            for label, index in zip(distinct, self.get_indices(distinct), strict=True)
            if np.isnan(index)
        }
        return ClassLegend((*self.names, *sorted(unknown.values())), self.codes, self.others_into)

    def encode_one_hot(self, labels: Iterable[str]) -> FloatArray:
        """Return the (labels, classes) one-hot encoding. An unmapped label's row is all zero."""
        return (self.get_indices(labels)[:, None] == np.arange(len(self.names))).astype(float)

    def compute_weights(
        self, class_weights: str | Mapping[str, float], counts: IntArray
    ) -> tuple[float, ...]:
        """Return each class's weight under the `class_weights` setting.

        `counts` is the number of samples in each class. The mean weight over the samples is 1.
        """
        weights = np.ones(len(self.names))
        if class_weights == "balanced":
            weights /= np.maximum(counts, MIN_BALANCED_COUNT)
        if isinstance(class_weights, Mapping):
            for name, weight in class_weights.items():
                label = _clean_label(name)
                if normalize_label(label) not in map(normalize_label, self.names):
                    hint = format_suggestion(name, self.names)
                    raise InputError(f"class_weights: '{name}' is not a training class. {hint}")
                weights[int(self.get_indices([label])[0])] = weight
        return tuple((weights / np.average(weights, weights=counts)).tolist())
