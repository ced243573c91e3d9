"""Simulated Gaussian random fields."""

import numpy as np

from dsm_platform.arrays import FloatArray


def simulate_random_field(
    shape: tuple[int, int], range_px: float, rng: np.random.Generator, roughness: float = 0.4
) -> FloatArray:
    """Return a standardised Gaussian field with a Matérn spectrum. `roughness` is in [0, 1]."""
    # Simulated on a larger torus and cropped, so that opposite edges are not correlated.
    height, width = (size + int(min(4 * range_px, size)) for size in shape)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    spectrum = (1 + (2 * np.pi * range_px * frequency) ** 2) ** (roughness - 1.6)
    noise = np.fft.rfft2(rng.standard_normal((height, width)))
    field = np.fft.irfft2(noise * spectrum, (height, width))[: shape[0], : shape[1]]
    return (field - field.mean()) / field.std()
