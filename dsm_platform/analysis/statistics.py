"""The tests that the temporal transformer paper applies to polygons' changes."""

from collections.abc import Mapping
from itertools import combinations
from string import ascii_uppercase
from typing import Any

import numpy as np
from scipy import stats

from dsm_platform.arrays import FloatArray

ALPHA = 0.05
MIN_GROUP_SIZE = 3


def run_paired_test(changes: FloatArray) -> dict[str, Any]:
    """Test for zero change: by t-test, or by Wilcoxon's test if Shapiro-Wilk rejects normality."""
    if len(changes) < 2 or not np.ptp(changes):
        return dict.fromkeys(("cohens_d", "effect", "shapiro_p", "test", "p"))
    shapiro_p = float(stats.shapiro(changes).pvalue) if len(changes) > 2 else None
    use_ranks = shapiro_p is not None and shapiro_p <= ALPHA
    result = stats.wilcoxon(changes) if use_ranks else stats.ttest_1samp(changes, 0)
    cohens_d = float(changes.mean() / changes.std(ddof=1))
    return {
        "cohens_d": cohens_d,
        "effect": _classify_effect_size(cohens_d),
        "shapiro_p": shapiro_p,
        "test": "Wilcoxon" if use_ranks else "paired t",
        "p": float(result.pvalue),
    }


def _classify_effect_size(cohens_d: float) -> str:
    if abs(cohens_d) < 0.2:
        return "small"
    return "medium" if abs(cohens_d) < 0.8 else "large"


def run_dunn_test(groups: Mapping[str, FloatArray]) -> dict[tuple[str, str], float]:
    """Return two-sided pairwise p-values, with tie and Benjamini-Hochberg corrections."""
    ranks = stats.rankdata(np.concatenate(list(groups.values())))
    sizes = [len(values) for values in groups.values()]
    group_ranks = np.split(ranks, np.cumsum(sizes)[:-1])
    mean_ranks = dict(zip(groups, map(np.mean, group_ranks), strict=True))
    pairs = list(combinations(groups, 2))
    z = [
        (mean_ranks[a] - mean_ranks[b])
        / np.sqrt(ranks.var(ddof=1) * (1 / len(groups[a]) + 1 / len(groups[b])))
        for a, b in pairs
    ]
    p_values = stats.false_discovery_control(2 * stats.norm.sf(np.abs(z)))
    return dict(zip(pairs, p_values, strict=True))


def assign_group_letters(names: list[str], different: list[tuple[str, str]]) -> dict[str, str]:
    """Return a compact letter display (Piepho 2004).

    Two groups share a letter if and only if their pair is not in `different`.
    """
    cliques = {frozenset(names)}
    for pair in different:
        split = {
            clique - {name} if set(pair) <= clique else clique
            for clique in cliques
            for name in pair
        }
        cliques = {clique for clique in split if not any(clique < other for other in split)}
    ordered = sorted(cliques, key=lambda clique: [name not in clique for name in names])
    letters = {
        clique: ascii_uppercase[i % 26] + "'" * (i // 26) for i, clique in enumerate(ordered)
    }
    return {
        name: "".join(letter for clique, letter in letters.items() if name in clique)
        for name in names
    }


def compare_groups(groups: Mapping[str, FloatArray]) -> dict[str, dict[str, Any]]:
    """Return the Kruskal-Wallis result and Dunn's letters for each group, by ascending mean.

    Groups smaller than `MIN_GROUP_SIZE` are omitted.
    """
    names = [name for name in groups if len(groups[name]) >= MIN_GROUP_SIZE]
    kept = {name: groups[name] for name in sorted(names, key=lambda name: groups[name].mean())}
    if len(kept) < 2 or not np.ptp(np.concatenate(list(kept.values()))):
        return {}
    kruskal = stats.kruskal(*kept.values())
    different = [pair for pair, p in run_dunn_test(kept).items() if max(p, kruskal.pvalue) < ALPHA]
    shared = {"kruskal_h": float(kruskal.statistic), "kruskal_p": float(kruskal.pvalue)}
    letters = assign_group_letters(list(kept), different)
    return {name: {"dunn_group": letters[name], **shared} for name in kept}
