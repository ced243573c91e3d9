"""Aggregates per-row contributions into importance rankings, and compares rankings."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from dsm_platform.arrays import FloatArray, IntArray

Ranking = list[dict[str, Any]]


def rank_importances(names: Sequence[str], contributions: FloatArray, blocks: IntArray) -> Ranking:
    """Return the means of the (rows, names) `contributions`, in descending order.

    Their standard errors are clustered by `blocks`.
    """
    means = contributions.mean(axis=0)
    block_ids, block_index = np.unique(blocks, return_inverse=True)
    block_count = len(block_ids)
    block_totals = np.zeros((block_count, len(names)))
    np.add.at(block_totals, block_index, contributions - means)
    total_variances = (block_totals**2).sum(axis=0) * block_count / max(block_count - 1, 1)
    errors = np.sqrt(total_variances) / len(contributions)
    return [
        {"name": names[i], "importance": float(means[i]), "standard_error": float(errors[i])}
        for i in np.argsort(-means, kind="stable")
    ]


def correlate_rankings(rankings: Mapping[str, Ranking]) -> list[dict[str, Any]]:
    """Return Spearman's correlation for each pair of `rankings`, over the names in both."""
    importances = {
        method: {row["name"]: row["importance"] for row in rows}
        for method, rows in rankings.items()
    }
    correlations = []
    for first, second in combinations(importances, 2):
        common_names = [name for name in importances[first] if name in importances[second]]
        pairs = np.array(
            [[importances[first][name], importances[second][name]] for name in common_names]
        )
        if len(pairs) > 2 and np.ptp(pairs, axis=0).all():
            rho = float(spearmanr(pairs).statistic)
            correlations.append({"first": first, "second": second, "spearman": rho})
    return correlations
