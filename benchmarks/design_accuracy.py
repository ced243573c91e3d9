"""Each validation design's RMSE relative to the true error of its map, on simulated soil."""

import numpy as np
import polars as pl

from benchmarks.running import ONE_FOREST, map_simulated_survey
from benchmarks.simulated_coverage import GRID, SIDE_PX
from dsm_platform.arrays import FloatArray
from dsm_platform.scaffold.landscapes import Landscape
from dsm_platform.scaffold.random_fields import simulate_random_field
from dsm_platform.validation.metrics import compute_rmse

SAMPLE_COUNT = 400
CLUSTER_COUNT = 25
CASES = (("clustered", "random"), ("even", "blocks"))
"""A sampling pattern, and the design that is compared with kNNDM under it."""


def simulate_landscape(rng: np.random.Generator) -> Landscape:
    """Return soil that two of six layers and an equally strong latent spatial field determine."""
    *layers, latent = (simulate_random_field((SIDE_PX, SIDE_PX), 12, rng, 0.2) for _ in range(7))
    truth = 0.7 * (layers[0] + np.tanh(layers[1])) + 0.8 * latent + rng.normal(0, 0.3, latent.shape)
    covariates = {f"layer{index}": layer for index, layer in enumerate(layers)}
    return Landscape(GRID, covariates, {"ph": truth})


def simulate_sampling_weights(sampling: str, rng: np.random.Generator) -> FloatArray:
    """Return each cell's relative sampling probability, for `even` or `clustered` sampling."""
    rows, cols = np.indices((SIDE_PX, SIDE_PX))
    if sampling == "even":
        return np.ones(rows.shape)
    centres = rng.uniform(0, SIDE_PX, (CLUSTER_COUNT, 2))
    cluster_masks = [np.hypot(rows - row, cols - col) < 4 for row, col in centres]
    return np.any(cluster_masks, axis=0).astype(float)


def study(landscape_count: int = 15, cases: tuple[tuple[str, str], ...] = CASES) -> pl.DataFrame:
    """Return the mean ratio of cross-validated to true RMSE, and its mean deviation from 1."""
    rows = []
    for sampling, alternative_design in cases:
        for seed in range(landscape_count):
            rng = np.random.default_rng(seed)
            landscape = simulate_landscape(rng)
            weights = simulate_sampling_weights(sampling, rng)
            samples = landscape.simulate_survey(SAMPLE_COUNT, rng, weights)
            for design in ("knndm", alternative_design):
                settings = {"validation": {"design": design}, "model": ONE_FOREST}
                bands, cv = map_simulated_survey(landscape, samples, {"column": "ph"}, **settings)
                ratio = cv["rmse"] / compute_rmse(landscape.truth["ph"], bands["prediction"])
                rows.append({"sampling": sampling, "design": design, "ratio": ratio})
    by_design = pl.DataFrame(rows).group_by("sampling", "design", maintain_order=True)
    return by_design.agg(cv_over_true=pl.mean("ratio"), off_by=(pl.col("ratio") - 1).abs().mean())
