"""Model inputs: the covariates at samples, and in a block of map cells.

Both have the same accessors, computed by the same code, so a feature is bit-identical on both.
Values are unscaled float32, layers are the first axis, and NaN is missing. Series summaries follow
the stack's layers in `centre`, and have no window statistics.

Plug-in families read `layers`, `centre`, `places`, `patches`, `mean`, `position` and `with_halo`,
so those names are public.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import chain
from typing import Self

import numpy as np
from numba import njit

from dsm_platform.arrays import BoolArray, FloatArray, IntArray
from dsm_platform.kernels.windows import (
    compute_patch_means,
    compute_patch_positions,
    compute_window_means,
    compute_window_positions,
)
from dsm_platform.models.history import History, list_summary_names

WindowStatistic = Callable[[FloatArray, int], FloatArray]
"""Maps planes and `window_px` to a statistic of each complete window."""


@dataclass(frozen=True)
class Samples:
    """The covariates of n sampled cells. Patches are loaded only if a model requests them."""

    layers: tuple[str, ...]
    centre: FloatArray
    """(layers, n)"""
    means: Mapping[int, FloatArray]
    """(layers + classes, n) for each window: each layer's mean, then each class's fraction."""
    places: FloatArray
    """(n, 3) Earth-centred (ECEF) coordinates in metres."""
    load_patches: Callable[[], FloatArray]
    """Returns the (layers, stored cells, side, side) patches."""
    cells: IntArray
    """Each sample's index among the stored patches."""
    classes: tuple[tuple[str, float], ...] = ()
    """The layer and code of each class."""
    history: History | None = None
    positions: Mapping[int, FloatArray] = field(default_factory=dict)
    """(layers, n) for each window: the centre value's relative position in the window's range."""

    @classmethod
    def from_patches(
        cls,
        layers: tuple[str, ...],
        wide_patches: FloatArray,
        patch_px: int,
        windows: Sequence[int],
        classes: Sequence[tuple[str, float]],
        ecef_coordinates: FloatArray,
        position_windows: Sequence[int] = (),
    ) -> Self:
        """Build samples from (layers, n, side, side) patches whose side is the widest window.

        Means are computed for `windows`, and patches are kept at a side of `patch_px`.
        """
        indicators = (
            make_indicator(wide_patches[layers.index(name)], code)[None] for name, code in classes
        )
        # Each indicator is reduced before the next is made, which bounds the memory.
        means_by_group = [
            {window: compute_patch_means(group, window) for window in windows}
            for group in chain([wide_patches], indicators)
        ]
        return cls(
            layers,
            crop_centre(wide_patches, 1)[..., 0, 0].copy(),
            {
                window: np.concatenate([means[window] for means in means_by_group])
                for window in windows
            },
            ecef_coordinates,
            partial(np.asarray, crop_centre(wide_patches, patch_px).copy()),
            np.arange(wide_patches.shape[1]),
            tuple(classes),
            positions={
                window: compute_patch_positions(crop_centre(wide_patches, window))
                for window in position_windows
            },
        )

    def with_history(self, history: History) -> Self:
        """Return these samples, which must have no history, with `history` and its summaries."""
        layers = (*self.layers, *list_summary_names(history.variables))
        centre = np.vstack([self.centre, history.compute_summaries()])
        return replace(self, layers=layers, centre=centre, history=history)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, index: BoolArray | IntArray | slice) -> Self:
        return replace(
            self,
            centre=self.centre[:, index],
            means={window: values[:, index] for window, values in self.means.items()},
            positions={window: values[:, index] for window, values in self.positions.items()},
            places=self.places[index],
            cells=self.cells[index],
            history=self.history[index] if self.history else None,
        )

    @property
    def stack_layers(self) -> tuple[str, ...]:
        """The layers of the raster stack, which excludes series summaries."""
        summaries = list_summary_names(self.history.variables if self.history else ())
        return self.layers[: len(self.layers) - len(summaries)]

    def concatenate(self, other: "Samples") -> "Samples":
        """Return these samples followed by `other`, from another patch store of the same stack."""

        @cache
        def load_both_patches() -> FloatArray:
            return np.hstack(
                [samples.load_patches()[:, samples.cells] for samples in (self, other)]
            )

        history = None
        if self.history and other.history:
            history = self.history.concatenate(other.history)
        return Samples(
            self.layers,
            np.hstack([self.centre, other.centre]),
            _concatenate_by_window(self.means, other.means),
            np.vstack([self.places, other.places]),
            load_both_patches,
            np.arange(len(self) + len(other)),
            self.classes,
            history,
            _concatenate_by_window(self.positions, other.positions),
        )

    def mean(self, window_px: int) -> FloatArray:
        """Return the (layers, n) window means."""
        return self.means[window_px][: len(self.stack_layers)]

    def position(self, window_px: int) -> FloatArray:
        """Return the (layers, n) relative positions of the centre in its window's range."""
        return self.positions[window_px]

    def get_class_fraction(self, window_px: int, layer: str, code: float) -> FloatArray:
        """Return the (n,) fractions of each window in which `layer` equals `code`."""
        return self.means[window_px][len(self.stack_layers) + self.classes.index((layer, code))]

    def compute_offset_mean(self, window_px: int, row_offset: int, col_offset: int) -> FloatArray:
        """Return the (layers, n) means of a shifted window, which must lie within the patches."""
        margin = max(abs(row_offset), abs(col_offset))
        patches = self.patches(window_px + 2 * margin)
        top = margin + row_offset
        left = margin + col_offset
        shifted = patches[..., top : top + window_px, left : left + window_px]
        return compute_patch_means(shifted, window_px)

    def patches(self, window_px: int) -> FloatArray:
        """Return the (layers, n, window_px, window_px) patches."""
        return crop_centre(self.load_patches(), window_px)[:, self.cells]


@dataclass(frozen=True)
class Block:
    """A rectangle of the map with its halo, and the n cells in it to predict."""

    layers: tuple[str, ...]
    values: FloatArray
    """(layers, height + 2 halo, width + 2 halo)"""
    halo_px: int
    rows: IntArray
    cols: IntArray
    locate: Callable[[IntArray, IntArray], FloatArray]
    """Maps rows and columns to (n, 3) Earth-centred (ECEF) coordinates in metres."""
    history: History | None = None
    _statistics: dict[tuple[WindowStatistic, int], FloatArray] = field(
        default_factory=dict, repr=False
    )

    def __len__(self) -> int:
        return len(self.rows)

    def with_history(self, history: History) -> Self:
        """Return this block, which must have no history, with `history` and its summaries.

        Coordinates and window statistics are shared with the result, and so computed only once.
        """
        layers = (*self.layers, *list_summary_names(history.variables))
        ecef_coordinates = self.places
        return replace(self, layers=layers, history=history, locate=lambda *_: ecef_coordinates)

    def crop(self, row_slice: slice, col_slice: slice) -> "Block":
        """Return a sub-rectangle of this block, which must have no history."""
        top, bottom = row_slice.start, row_slice.stop
        left, right = col_slice.start, col_slice.stop
        padding_px = 2 * self.halo_px
        mask = (self.rows >= top) & (self.rows < bottom) & (self.cols >= left) & (self.cols < right)
        return Block(
            self.layers,
            self.values[:, top : bottom + padding_px, left : right + padding_px],
            self.halo_px,
            self.rows[mask] - top,
            self.cols[mask] - left,
            lambda rows, cols: self.locate(rows + top, cols + left),
        )

    @cached_property
    def centre(self) -> FloatArray:
        """The (layers, n) values at the cells."""
        values = _gather_cells(self.with_halo(0), self.rows, self.cols)
        return np.vstack([values, self.history.compute_summaries()]) if self.history else values

    @cached_property
    def places(self) -> FloatArray:
        """The cells' (n, 3) Earth-centred (ECEF) coordinates in metres."""
        return self.locate(self.rows, self.cols)

    def mean(self, window_px: int) -> FloatArray:
        """Return the (layers, n) window means."""
        return self._get_statistic(compute_window_means, window_px)

    def position(self, window_px: int) -> FloatArray:
        """Return the (layers, n) relative positions of the centre in its window's range."""
        return self._get_statistic(compute_window_positions, window_px)

    def _get_statistic(self, statistic: WindowStatistic, window_px: int) -> FloatArray:
        key = (statistic, window_px)
        if key not in self._statistics:
            planes = statistic(self.with_halo(window_px // 2), window_px)
            self._statistics[key] = _gather_cells(planes, self.rows, self.cols)
        return self._statistics[key]

    def get_class_fraction(self, window_px: int, layer: str, code: float) -> FloatArray:
        """Return the (n,) fractions of each window in which `layer` equals `code`."""
        indicator = make_indicator(self.with_halo(window_px // 2)[self.layers.index(layer)], code)
        fractions = compute_window_means(indicator[None], window_px)
        return _gather_cells(fractions, self.rows, self.cols)[0]

    def compute_offset_mean(self, window_px: int, row_offset: int, col_offset: int) -> FloatArray:
        """Return the (layers, n) means of a shifted window, which must lie within the halo."""
        margin = max(abs(row_offset), abs(col_offset))
        means = compute_window_means(self.with_halo(window_px // 2 + margin), window_px)
        rows = self.rows + margin + row_offset
        cols = self.cols + margin + col_offset
        return _gather_cells(means, rows, cols)

    def with_halo(self, halo_px: int) -> FloatArray:
        """Return a view of `values` whose halo is trimmed to `halo_px`."""
        excess = self.halo_px - halo_px
        if excess < 0:
            raise ValueError(f"halo_px must not exceed the block's {self.halo_px}, got {halo_px}")
        _, height, width = self.values.shape
        return self.values[:, excess : height - excess, excess : width - excess]


Cells = Samples | Block


def order_cells_by_locality(mask: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the rows and columns of the cells in `mask`, grouped in squares of 8 × 8.

    Adjacent cells take similar paths through a tree, so this order is faster to predict.
    """
    rows, cols = np.nonzero(mask)
    order = np.argsort((rows // 8) * mask.shape[1] + cols // 8, kind="stable")
    return rows[order], cols[order]


def crop_centre(patches: FloatArray, window_px: int) -> FloatArray:
    """Return a view of the central window of (..., side, side) `patches`."""
    margin = (patches.shape[-1] - window_px) // 2
    return patches[..., margin : margin + window_px, margin : margin + window_px]


def make_indicator(codes: FloatArray, code: float) -> FloatArray:
    """Return 1 where `codes` equals `code`, NaN where it is missing, and 0 elsewhere."""
    return np.where(np.isnan(codes), codes, codes == code)


def _concatenate_by_window(
    first: Mapping[int, FloatArray], second: Mapping[int, FloatArray]
) -> dict[int, FloatArray]:
    return {window: np.hstack([values, second[window]]) for window, values in first.items()}


@njit(cache=True, nogil=True)
def _gather_cells(planes: FloatArray, rows: IntArray, cols: IntArray) -> FloatArray:
    values = np.empty((len(planes), len(rows)), np.float32)
    for plane in range(len(planes)):
        for i in range(len(rows)):
            values[plane, i] = planes[plane, rows[i], cols[i]]
    return values
