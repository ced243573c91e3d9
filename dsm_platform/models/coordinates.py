"""Two-dimensional coordinates for models, from (n, 3) Earth-centred (ECEF) metres."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dsm_platform.arrays import FloatArray

WGS84_ECCENTRICITY_SQUARED = 0.00669437999014


@dataclass(frozen=True)
class LocalFrame:
    """A plane through the samples' centroid along their principal axes, valid anywhere on Earth."""

    vectors: FloatArray
    """(3, 3): the centroid, then two axes divided by the standard deviation along the first."""

    @classmethod
    def fit(cls, ecef_coordinates: FloatArray) -> Self:
        """Return the frame of the samples at `ecef_coordinates`."""
        centroid = ecef_coordinates.mean(axis=0)
        centred = ecef_coordinates - centroid
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        scale_m = np.sqrt(variances[-1]) or 1
        return cls(np.vstack([centroid, axes.T[:0:-1] / scale_m]))

    def project_points(self, ecef_coordinates: FloatArray) -> FloatArray:
        """Return the (2, n) coordinates in this frame."""
        centred = (ecef_coordinates - self.vectors[0]).T
        # Summed term by term, so that a point's result is bit-identical in any batch.
        return np.array(
            [x * centred[0] + y * centred[1] + z * centred[2] for x, y, z in self.vectors[1:]]
        )

    def compute_oblique_coordinates(
        self, ecef_coordinates: FloatArray, axis_count: int
    ) -> FloatArray:
        """Return (axis_count, n) coordinates along evenly rotated axes.

        They let trees split in any direction.
        """
        major, minor = self.project_points(ecef_coordinates)
        angles = np.pi * np.arange(axis_count)[:, None] / axis_count
        return np.cos(angles) * major + np.sin(angles) * minor


def convert_to_lon_lat(ecef_coordinates: FloatArray) -> FloatArray:
    """Return (2, n) longitudes and latitudes in degrees."""
    x, y, z = ecef_coordinates.T
    return np.degrees(
        [np.arctan2(y, x), np.arctan2(z, (1 - WGS84_ECCENTRICITY_SQUARED) * np.hypot(x, y))]
    )
