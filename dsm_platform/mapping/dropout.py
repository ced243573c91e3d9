"""The Monte Carlo dropout band, and its correlation with each layer."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from dsm_platform.arrays import FloatArray
from dsm_platform.errors import InputError
from dsm_platform.mapping.band_list import DROPOUT_BAND
from dsm_platform.models.inputs import Block
from dsm_platform.models.interface import Compute, Model
from dsm_platform.tuning.ensemble import Ensemble, Member
from dsm_platform.validation.residuals import assign_quintiles

DROPOUT_PASS_COUNT = 100


def select_dropout_member(ensemble: Ensemble) -> Member:
    """Return the member with the largest weight among those that have dropout."""
    members = [m for m in ensemble.members if m.config.family.has_dropout(m.config.params)]
    if members:
        return max(members, key=lambda member: member.weight)
    raise InputError(
        f"map.bands: {DROPOUT_BAND} needs a network with dropout, and the selection has none. "
        "Remove the band, or set model.families to gptranscnn or patch_cnn."
    )


def make_dropout_sd_function(
    member: Member, model: Model, compute: Compute
) -> Callable[[Block], FloatArray]:
    """Return a function for a block's SD over dropout passes of `model`, in the target's unit."""
    predict = member.config.family.block_predictor(
        [model.dropout_passes(DROPOUT_PASS_COUNT)], compute
    )
    return lambda block: member.correction.inverse_transform(predict(block)[0]).std(axis=1, ddof=1)


def correlate_with_layers(
    dropout_sd: FloatArray, names: Sequence[str], values: FloatArray
) -> list[dict[str, Any]]:
    """Return each layer's Spearman correlation with `dropout_sd`, and the mean SD by quintile.

    `values` is (layers, cells). Constant layers are omitted. The strongest is first.
    """
    rows: list[dict[str, Any]] = []
    for name, layer_values in zip(names, values, strict=True):
        if np.ptp(layer_values) and np.ptp(dropout_sd):
            quintiles = assign_quintiles(layer_values)
            row = {"layer": name, "spearman": float(spearmanr(layer_values, dropout_sd)[0])}
            for quintile in np.unique(quintiles):
                row[f"fifth_{quintile}"] = float(dropout_sd[quintiles == quintile].mean())
            rows.append(row)
    return sorted(rows, key=lambda row: -abs(row["spearman"]))
