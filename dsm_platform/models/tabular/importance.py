"""Feature importances, for learners in which uninformative features would otherwise dominate."""

import hashlib
import pickle

import numpy as np

from dsm_platform.arrays import FloatArray
from dsm_platform.models.tabular.family import Table

MAX_Z_SCORE = 3
"""Standardised features are clipped to this, so that no rare class or outlier dominates."""
TREE_COUNT = 50
MAX_LEAF_SIZE = 10
MAX_SPLIT_FEATURES = 50
_importances_by_digest: dict[bytes, FloatArray] = {}
"""A search fits each table many times: with every seed, and with different hyperparameters."""


def get_feature_importances(table: Table) -> FloatArray:
    """Return the (features,) importances in a small forest, cached by the content of `table`."""
    digest = hashlib.sha256(pickle.dumps(table)).digest()
    if digest not in _importances_by_digest:
        _importances_by_digest[digest] = _compute_importances(table)
    return _importances_by_digest[digest]


def _compute_importances(table: Table) -> FloatArray:
    from sklearn.ensemble import ExtraTreesRegressor

    forest = ExtraTreesRegressor(
        TREE_COUNT,
        min_samples_leaf=int(np.clip(len(table.targets) // 20, 1, MAX_LEAF_SIZE)),
        max_features=min(0.3, MAX_SPLIT_FEATURES / table.features.shape[1]),
        random_state=0,
    )
    return forest.fit(table.features, table.targets, table.weights).feature_importances_
