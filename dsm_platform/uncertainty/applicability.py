"""The dissimilarity index (DI) and the area of applicability (Meyer and Pebesma 2021)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from safetensors.numpy import load, save
from scipy.spatial.distance import pdist

from dsm_platform.arrays import BoolArray, FloatArray
from dsm_platform.kernels.nearest_neighbour import NearestNeighbourIndex
from dsm_platform.models.encoding import Encoder
from dsm_platform.models.inputs import Cells, Samples

# With more samples than this, the mean pairwise distance is estimated from a random subset.
MAX_PAIRWISE_SAMPLES = 4000
CELLS_PER_BATCH = 1 << 15


@dataclass(frozen=True)
class Applicability:
    """The training samples in weighted covariate space, and the DI threshold of the AOA."""

    encoder: Encoder
    weights: FloatArray
    """(channels,): the importance weight of each channel."""
    training_features: FloatArray
    """(samples, channels), standardised and weighted."""
    mean_distance: float
    threshold: float
    device: str = "cpu"

    @classmethod
    def fit(
        cls,
        samples: Samples,
        encoder: Encoder,
        splits: Sequence[tuple[BoolArray, BoolArray]],
        weights: FloatArray | None = None,
    ) -> tuple[Self, FloatArray]:
        """Return the fitted AOA and each sample's out-of-fold DI, which is NaN if never validated.

        `splits` holds the (validation, training) masks of each fold.
        """
        weights = np.ones(len(encoder.channels)) if weights is None else weights
        features = _encode_features(encoder, weights, samples.layers, samples.centre)
        subset = np.random.default_rng(0).permutation(len(features))[:MAX_PAIRWISE_SAMPLES]
        mean_distance = float(pdist(features[subset]).mean())
        di = np.full(len(samples), np.nan)
        for held_out, training in splits:
            di[held_out] = NearestNeighbourIndex(features[training]).compute_distances(
                features[held_out]
            )
        di /= mean_distance
        q1, q3, max_di = np.nanquantile(di, [0.25, 0.75, 1])
        threshold = float(min(q3 + 1.5 * (q3 - q1), max_di))
        return cls(encoder, weights, features, mean_distance, threshold), di

    @cached_property
    def _neighbour_index(self) -> NearestNeighbourIndex:
        return NearestNeighbourIndex(self.training_features, self.device)

    def compute_di(self, cells: Cells) -> FloatArray:
        """Return each cell's distance to the nearest training sample, over `mean_distance`."""
        distances = []
        for batch in np.array_split(cells.centre, len(cells) // CELLS_PER_BATCH + 1, axis=1):
            features = _encode_features(self.encoder, self.weights, cells.layers, batch)
            distances.append(self._neighbour_index.compute_distances(features))
        return np.concatenate(distances) / self.mean_distance

    def is_inside(self, cells: Cells, di: FloatArray) -> BoolArray:
        """Return a mask of the cells in the AOA. A category unseen in training is outside it."""
        return (di <= self.threshold) & ~self.encoder.find_unseen_codes(cells)

    def save(self) -> dict[str, bytes]:
        """Return the contents of the files that `load` reads, by file name."""
        scale = np.array([self.mean_distance, self.threshold])
        arrays = {"weights": self.weights, "training": self.training_features, "scale": scale}
        return {"encoder.json": self.encoder.to_json(), "applicability.safetensors": save(arrays)}

    @classmethod
    def load(cls, read_file: Callable[[str], bytes]) -> Self:
        """Load the files of `save`, using `read_file` to get each by name."""
        arrays = load(read_file("applicability.safetensors"))
        encoder = Encoder.from_json(read_file("encoder.json"))
        return cls(encoder, arrays["weights"], arrays["training"], *arrays["scale"].tolist())


def _encode_features(
    encoder: Encoder, weights: FloatArray, layers: Sequence[str], values: FloatArray
) -> FloatArray:
    """Return (layers, n) `values` as (n, channels) standardised and weighted features."""
    standardised = encoder.encode(layers, values, scale_indicators=True)
    return np.ascontiguousarray(standardised.T * weights.astype(np.float32))
