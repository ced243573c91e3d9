"""The operation behind every method: replacing some of a sample's variables with a donor's.

A variable is a layer with its neighbourhood and all its channels, a series with all its steps, or
the location. A theme is a set of variables that are replaced together.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache

import numpy as np

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.models.history import STEPS_PER_YEAR, History
from dsm_platform.models.inputs import Samples

LOCATION = "(location)"
MAX_VALUES_PER_BATCH = 200_000


def list_variables(samples: Samples) -> tuple[str, ...]:
    """Return the variable names: the raster layers, then the series, then `LOCATION`."""
    return (
        *samples.stack_layers,
        *(samples.history.variables if samples.history else ()),
        LOCATION,
    )


def get_variable_indices(samples: Samples) -> IntArray:
    """Return the variable index of each layer. The summaries of one series share an index."""
    variables = list_variables(samples)
    raster_layers = samples.stack_layers
    names = (name if name in raster_layers else name.rpartition(" ")[0] for name in samples.layers)
    return np.array([variables.index(name) for name in names])


def resolve_themes(
    variables: Sequence[str], theme_patterns: Mapping[str, Sequence[str]]
) -> dict[str, BoolArray]:
    """Return each theme's mask over `variables`. An unmatched variable becomes a separate theme."""
    themes = {}
    is_assigned = np.zeros(len(variables), bool)
    for theme, patterns in theme_patterns.items():
        in_theme = np.zeros(len(variables), bool)
        for pattern in patterns:
            matches = [name == pattern or fnmatchcase(name, pattern) for name in variables]
            if not any(matches):
                hint = format_suggestion(pattern, variables)
                raise InputError(f"explain.themes.{theme}: no layer matches '{pattern}'. {hint}")
            in_theme |= matches
        is_duplicate = in_theme & is_assigned
        if is_duplicate.any():
            duplicate = variables[int(np.argmax(is_duplicate))]
            raise InputError(
                f"explain.themes.{theme}: {duplicate} is in another theme too. List it only once."
            )
        themes[theme] = in_theme
        is_assigned |= in_theme
    for index in np.flatnonzero(~is_assigned).tolist():
        name = variables[index]
        if name in themes:
            raise InputError(
                f"explain.themes.{name}: a layer that is in no theme has the same name. Rename "
                "the theme."
            )
        themes[name] = np.arange(len(variables)) == index
    return themes


def swap_variables(
    pool: Samples, rows: IntArray, donors: IntArray, is_swapped: BoolArray
) -> Samples:
    """Return `pool[rows]` with the values of `donors` where (variables, rows) `is_swapped`."""
    source_rows = np.where(is_swapped, donors, rows)
    raster_count = len(pool.stack_layers)
    raster_rows = source_rows[:raster_count]
    mean_variables = [*range(raster_count), *(pool.layers.index(name) for name, _ in pool.classes)]

    def gather_values(values: FloatArray, indices: IntArray) -> FloatArray:
        return values[np.arange(len(values))[:, None], indices]

    history = None
    if pool.history:
        history = _swap_series(pool.history, rows, source_rows[raster_count:-1])
    return replace(
        pool,
        centre=gather_values(pool.centre, source_rows[get_variable_indices(pool)]),
        means={
            window: gather_values(values, source_rows[mean_variables])
            for window, values in pool.means.items()
        },
        positions={
            window: gather_values(values, raster_rows) for window, values in pool.positions.items()
        },
        places=pool.places[source_rows[-1]],
        load_patches=cache(lambda: gather_values(pool.load_patches(), pool.cells[raster_rows])),
        cells=np.arange(len(rows)),
        history=history,
    )


def _swap_series(history: History, rows: IntArray, source_rows: IntArray) -> History:
    """Return the series of `source_rows`, lagged by up to 11 steps to the seasons of `rows`."""
    phase = np.arctan2(*history.seasons[-1]) * STEPS_PER_YEAR / (2 * np.pi)
    lags = np.round(phase[source_rows] - phase[rows]).astype(int) % STEPS_PER_YEAR
    steps = np.maximum(np.arange(len(history.values))[:, None, None] - lags, 0)
    values = history.values[steps, np.arange(len(source_rows))[:, None], source_rows]
    return replace(history, values=values, seasons=history.seasons[..., rows], _cache={})


@dataclass(frozen=True)
class ExplanationInput:
    """A model, and the rows of a pool of samples at which it is explained."""

    predict: Callable[[Samples], FloatArray]
    """Returns (n, outputs), in native units or probabilities."""
    pool: Samples
    rows: IntArray
    observed: FloatArray
    """(rows, outputs). Methods that use no labels never read it."""
    themes: BoolArray
    """(themes, variables): True where the variable belongs to the theme."""

    def predict_with_swaps(self, donors: IntArray, swaps: BoolArray) -> FloatArray:
        """Return (..., rows, outputs) predictions with some themes taken from `donors`.

        `donors` is (..., rows), and `swaps` is (..., rows, themes): True for the donor's values.
        """
        shape = np.broadcast_shapes(donors.shape, swaps.shape[:-1], self.rows.shape)
        rows = np.broadcast_to(self.rows, shape).ravel()
        donors = np.broadcast_to(donors, shape).ravel()
        swaps = np.broadcast_to(swaps, (*shape, len(self.themes))).reshape(len(rows), -1)
        variable_themes = self.themes.argmax(axis=0)
        batch_size = MAX_VALUES_PER_BATCH // len(self.pool.layers)
        predictions = []
        for start in range(0, len(rows), batch_size):
            batch = slice(start, start + batch_size)
            is_swapped = swaps[batch][:, variable_themes].T
            samples = swap_variables(self.pool, rows[batch], donors[batch], is_swapped)
            predictions.append(self.predict(samples))
        return np.concatenate(predictions).reshape(*shape, -1)

    def compute_losses(self, predicted: FloatArray) -> FloatArray:
        """Return the (..., rows) squared errors or Brier scores of (..., rows, outputs) values."""
        return ((predicted - self.observed) ** 2).sum(axis=-1)
