"""Coverage and bias against the true map, on simulated soil with skewed, heteroscedastic noise."""

from typing import Any

import numpy as np
import polars as pl
from pyproj import CRS

from benchmarks.running import map_simulated_survey
from dsm_platform.covariates.grid import Grid
from dsm_platform.scaffold.landscapes import Landscape
from dsm_platform.scaffold.random_fields import simulate_random_field
from dsm_platform.validation.residuals import assign_quintiles

SIDE_PX = 160
SAMPLE_COUNT = 800
GRID = Grid(CRS(32632).to_wkt(), (30, 0, 540_000, 0, -30, 5_710_000), SIDE_PX, SIDE_PX)


def simulate_landscape(rng: np.random.Generator) -> Landscape:
    """Return lognormal soil whose relative noise is larger at low values and high `roughness`."""
    first, second, roughness, irrelevant, latent = (
        simulate_random_field((SIDE_PX, SIDE_PX), SIDE_PX / wave_count, rng)
        for wave_count in (10, 20, 12, 15, 25)
    )
    signal = 0.55 * first + 0.35 * np.tanh(2 * second)
    noise_sd = 0.4 * np.exp(-0.25 * signal) * np.where(roughness > 0.5, 1.6, 0.9)
    noise = noise_sd * (0.5 * latent + 0.87 * rng.standard_normal(signal.shape))
    # The names decide the order of the features, and so the seeded results.
    layers = {"first": first, "second": second, "rough": roughness, "idle": irrelevant}
    return Landscape(GRID, layers, {"soc": np.exp(3 + signal + noise)})


def score_landscape(seed: int, transform: str, model: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the coverage and the ratio of predicted to true mean, overall and by quintile."""
    rng = np.random.default_rng(1000 + seed)
    landscape = simulate_landscape(rng)
    samples = landscape.simulate_survey(SAMPLE_COUNT, rng)
    target = {"column": "soc", "transform": transform, "bounds": [0, None]}
    bands, _ = map_simulated_survey(landscape, samples, target, model=model)
    truth = landscape.truth["soc"].ravel()
    predicted, lower, upper = (bands[name].ravel() for name in ("prediction", "lower90", "upper90"))
    is_covered = (lower <= truth) & (truth <= upper)
    quintiles = assign_quintiles(predicted)
    masks = {"all": quintiles > 0}
    masks |= {f"quintile {number}": quintiles == number for number in range(1, 6)}
    return [
        {
            "transform": transform,
            "subset": subset,
            "coverage": np.mean(is_covered[mask]),
            "mean_ratio": predicted[mask].mean() / truth[mask].mean(),
        }
        for subset, mask in masks.items()
    ]


def study(
    landscape_count: int = 10,
    transforms: tuple[str, ...] = ("log", "none"),
    model: dict[str, Any] | None = None,
) -> pl.DataFrame:
    """Return the mean and standard deviation of `score_landscape` over the landscapes."""
    model = model or {"effort": "quick"}
    rows = [
        row
        for transform in transforms
        for seed in range(landscape_count)
        for row in score_landscape(seed, transform, model)
    ]
    metrics = pl.col("coverage", "mean_ratio")
    by_subset = pl.DataFrame(rows).group_by("transform", "subset", maintain_order=True)
    return by_subset.agg(metrics.mean(), metrics.std().name.suffix("_sd"))
