"""A cell's features: its channels, and the spatial features that the search can enable."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from dsm_platform.arrays import FloatArray
from dsm_platform.models.coordinates import LocalFrame
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Cells
from dsm_platform.models.interface import Training
from dsm_platform.models.kriging import Kriging, Variogram

MIN_CLASS_FREQUENCY = 0.01
"""A class in a smaller fraction of the training rows gets no window fractions."""


@dataclass(frozen=True)
class TabularParams:
    """The hyperparameters that select the features of every tabular family."""

    means: tuple[int, ...] = ()
    """The windows whose means are features."""
    oblique: int = 0
    """The number of oblique coordinates."""
    kriging: Literal["none", "feature", "residuals"] = "none"
    slopes: tuple[int, ...] = field(default=(), kw_only=True, metadata={"only_if_set": True})
    """The windows across which each continuous layer's gradient is a feature."""
    positions: tuple[int, ...] = field(default=(), kw_only=True, metadata={"only_if_set": True})
    """The windows in whose range each continuous layer's relative position is a feature."""
    seasonal: bool = field(default=False, kw_only=True, metadata={"only_if_set": True})
    """Whether each series' amplitude and trend are features, in addition to its mean."""


def compute_features(
    cells: Cells, encoder: Encoder, frame: LocalFrame, params: TabularParams
) -> FloatArray:
    """Return float32 (features, n): centre channels, window statistics and oblique coordinates.

    Trees cannot subtract features, so the contrasts between consecutive scales are included. A
    class's fraction of a window measures the proximity of a mapped boundary. The relative position
    in a window's range separates a footslope from a crest, regardless of the relief.
    """
    continuous = encoder.continuous
    centre_encoder = encoder if params.seasonal else encoder.drop_summaries(("amplitude", "trend"))
    parts = [centre_encoder.encode(cells.layers, cells.centre)]
    if params.means:
        scales = [cells.centre, *map(cells.mean, sorted(params.means))]
        encoded_scales = [continuous.encode(cells.layers, values) for values in scales]
        parts += encoded_scales[1:]
        parts += [fine - coarse for fine, coarse in pairwise(encoded_scales)]
    parts += [
        cells.get_class_fraction(window, channel.layer, channel.level)[None]
        for window in params.means
        for channel in encoder.channels
        if channel.level is not None and channel.mean >= MIN_CLASS_FREQUENCY and window > 3
    ]
    parts += [_compute_gradients(cells, continuous, window) for window in params.slopes]
    layer_indices = [cells.layers.index(channel.layer) for channel in continuous.channels]
    parts += [cells.position(window)[layer_indices] for window in params.positions]
    if params.oblique:
        parts.append(frame.compute_oblique_coordinates(cells.places, params.oblique))
    return np.concatenate(parts, dtype=np.float32)


def _compute_gradients(cells: Cells, encoder: Encoder, window_px: int) -> FloatArray:
    """Return (3 × channels, n): the row and column differences across a window, and their norm.

    Deposits such as loess lie on slopes of one aspect, which no window mean shows.
    """
    side_px = window_px // 3 | 1
    offset_px = (window_px - side_px) // 2
    differences = []
    for row_offset, col_offset in ((offset_px, 0), (0, offset_px)):
        ends = np.array(
            [
                cells.compute_offset_mean(side_px, row_offset, col_offset),
                cells.compute_offset_mean(side_px, -row_offset, -col_offset),
            ]
        )
        forward, backward = np.where(np.isnan(ends).any(axis=0), np.nan, ends)
        differences.append(
            encoder.encode(cells.layers, forward) - encoder.encode(cells.layers, backward)
        )
    return np.vstack([*differences, np.sqrt(differences[0] ** 2 + differences[1] ** 2)])


def fit_kriging(training: Training, values: FloatArray) -> Kriging:
    """Fit a variogram and a predictor to the (n, outputs) `values` of the measured rows.

    Virtual samples are excluded, because the variogram would then describe the legacy map's units.
    """
    rows = training.measured
    data = training.samples.places[rows], values[rows], training.weights[rows]
    return Kriging.from_samples(Variogram.fit(*data), *data)


def krige_out_of_fold(training: Training, values: FloatArray, kriging: Kriging) -> FloatArray:
    """Return each training row's (n, outputs) `values` as kriged at the validation distance.

    Kriged from the same site or its close neighbours, the feature would be far more accurate in
    training than on the map, and the model would depend on it alone.
    """
    coordinates = training.samples.places
    kriged = np.tile(kriging.variogram.mean, (len(values), 1))
    for held_out_mask, training_mask in training.splits():
        held_out = np.flatnonzero(held_out_mask)
        rows = np.flatnonzero(training_mask)
        if len(rows):
            fold_kriging = Kriging.from_samples(
                kriging.variogram, coordinates[rows], values[rows], training.weights[rows]
            )
            kriged[held_out] = fold_kriging.predict_locally(coordinates[held_out])
    if training.train_only:
        virtual_rows = slice(training.measured.stop, None)
        kriged[virtual_rows] = kriging.predict(coordinates[virtual_rows])
    return kriged
