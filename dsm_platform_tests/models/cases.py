"""A small simulated stack with missing cells, as samples and as a block, without raster I/O."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from dsm_platform.kernels.windows import compute_patch_means, compute_patch_positions
from dsm_platform.models.encoding import Channel, Encoder
from dsm_platform.models.inputs import (
    Block,
    Samples,
    crop_centre,
    make_indicator,
    order_cells_by_locality,
)
from dsm_platform.models.interface import Training

LAYERS = ("height", "noise", "rock")
CLASSES = (("rock", 0), ("rock", 10), ("rock", 20))
WINDOWS = (3, 5, 9)
HALO_PX = 4


def locate_cells(rows, cols):
    """Return the ECEF coordinates of 30 m cells on the equator."""
    return np.column_stack([np.full(len(rows), 6.378e6), 30.0 * cols, -30.0 * rows])


def make_landscape(side_px=40, seed=0):
    """Return every valid cell as samples and as a block, and its true value, all in one order."""
    rng = np.random.default_rng(seed)
    shape = (side_px, side_px)
    height = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    rock = np.digitize(ndimage.gaussian_filter(rng.normal(size=shape), 4), [-0.03, 0.03])
    values = np.stack([500 + 50 * height / height.std(), rng.random(shape), 10 * rock])
    truth = 2 * height / height.std() + np.array([1.5, -1.5, 0])[rock]
    values[0, 10:14, 10:20] = np.nan
    rows, cols = order_cells_by_locality(np.isfinite(values).all(axis=0))
    padding = ((0, 0), (HALO_PX, HALO_PX), (HALO_PX, HALO_PX))
    padded = np.pad(values.astype(np.float32), padding, constant_values=np.nan)
    patches = sliding_window_view(padded, (9, 9), (1, 2))[:, rows, cols]
    planes = np.array([*patches, *(make_indicator(patches[2], code) for _, code in CLASSES)])
    samples = Samples(
        LAYERS,
        patches[..., HALO_PX, HALO_PX],
        {window: compute_patch_means(planes, window) for window in WINDOWS},
        locate_cells(rows, cols),
        lambda: patches,
        np.arange(len(rows)),
        CLASSES,
        positions={
            window: compute_patch_positions(crop_centre(patches, window)) for window in WINDOWS
        },
    )
    return samples, Block(LAYERS, padded, HALO_PX, rows, cols, locate_cells), truth[rows, cols]


def make_training(samples, truth, row_count=400):
    """Return a training set of `row_count` random samples, with five inner folds."""
    rows = np.random.default_rng(0).permutation(len(samples))[:row_count]
    encoder = Encoder.fit(samples[rows], ["rock"])
    folds = np.arange(row_count) % 5
    splits = [(folds == fold, folds != fold) for fold in range(5)]
    weights = np.ones(row_count)
    return Training(samples[rows], encoder, truth[rows, None], weights, rows, lambda: splits)


def make_encoder(channel_count):
    return Encoder((Channel("any", None, 0, 1),) * channel_count, ())
