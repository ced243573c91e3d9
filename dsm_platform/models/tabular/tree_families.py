"""Tree families. scikit-learn grows the trees, and `ForestPredictor` evaluates them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, Literal, override

import numpy as np

from dsm_platform.arrays import FloatArray
from dsm_platform.kernels.forests import ForestPredictor
from dsm_platform.kernels.trees import Trees
from dsm_platform.models.interface import Range
from dsm_platform.models.param_checks import require_at_least
from dsm_platform.models.tabular.family import JointPredictor, Table, TabularFamily
from dsm_platform.models.tabular.features import TabularParams

TREES_FILE = "trees.safetensors"
MaxFeatures = float | Literal["sqrt"]


@dataclass(frozen=True)
class TreeLearner:
    """A learner that predicts the mean of its trees."""

    trees: Trees

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.trees.feature)

    def predict(self, features: FloatArray) -> FloatArray:
        """Return the (n, outputs) predictions for (features, n) `features`."""
        return self.transform_outputs(self._predictor.predict(features)[0])

    def transform_outputs(self, means: FloatArray) -> FloatArray:
        """Convert the (n, outputs) `means` over the trees to predictions."""
        return means

    @cached_property
    def _predictor(self) -> ForestPredictor:
        return ForestPredictor([self.trees])

    def save(self) -> dict[str, bytes]:
        """Return the trees as a safetensors file."""
        return {TREES_FILE: self.trees.to_bytes()}


class TreeFamily[P: TabularParams](TabularFamily[P]):
    """The base class of families whose learner is a `TreeLearner`."""

    tasks = frozenset({"regression", "classes"})

    @override
    def load_learner(self, files: Mapping[str, bytes], params: P) -> TreeLearner:
        return TreeLearner(Trees.from_bytes(files[TREES_FILE]))

    @override
    def make_joint_predictor(self, learners: Sequence[Any]) -> JointPredictor:
        predictor = ForestPredictor([learner.trees for learner in learners])
        return lambda features: list(
            map(learners[0].transform_outputs, predictor.predict(features))
        )


@dataclass(frozen=True)
class TreeParams(TabularParams):
    """The hyperparameters of one tree."""

    min_samples_leaf: int = 10
    max_features: MaxFeatures = 1.0
    """The fraction of the features that each split considers."""
    max_depth: int | None = None

    def __post_init__(self) -> None:
        require_at_least(1, min_samples_leaf=self.min_samples_leaf, max_depth=self.max_depth or 1)
        if self.max_features != "sqrt" and not 0 < self.max_features <= 1:
            raise ValueError(
                f"max_features must be sqrt or a share in (0, 1], got {self.max_features}"
            )

    @property
    def tree_kwargs(self) -> dict[str, Any]:
        """The tree hyperparameters as keyword arguments for scikit-learn."""
        return {
            "min_samples_leaf": self.min_samples_leaf,
            "max_features": self.max_features,
            "max_depth": self.max_depth,
        }


@dataclass(frozen=True)
class ForestParams(TreeParams):
    """The hyperparameters of `random_forest` and `extra_trees`."""

    n_estimators: int = 100
    min_samples_leaf: int = 3
    max_features: MaxFeatures = 1 / 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, n_estimators=self.n_estimators)


def _grow_trees(estimator: Any, table: Table) -> list[Trees]:
    """Fit a scikit-learn tree or forest, and return its trees with a column for every class."""
    targets = table.labels if table.is_classification else table.targets
    estimator.fit(table.features, targets, table.weights)
    members = estimator.estimators_ if hasattr(estimator, "estimators_") else [estimator]
    trees = [member.tree_ for member in members]
    if not table.is_classification:
        return [Trees.from_sklearn(tree) for tree in trees]
    class_indicators = np.eye(table.targets.shape[1])[estimator.classes_]
    return [Trees.from_sklearn(tree, tree.value[:, 0] @ class_indicators) for tree in trees]


class DecisionTree(TreeFamily[TreeParams]):
    """The `decision_tree` family."""

    params = TreeParams
    own_space = {"min_samples_leaf": Range(4, 60, log=True), "max_depth": Range(3, 14)}

    @override
    def learn(
        self, table: Table, params: TreeParams, seed: int, budget: float, start: Any
    ) -> TreeLearner:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        if start:
            return start
        tree_class = DecisionTreeClassifier if table.is_classification else DecisionTreeRegressor
        (tree,) = _grow_trees(tree_class(**params.tree_kwargs, random_state=seed), table)
        return TreeLearner(tree)


class RandomForest(TreeFamily[ForestParams]):
    """The `random_forest` family."""

    params = ForestParams
    own_space = {
        "min_samples_leaf": Range(1, 12, log=True),
        "max_features": Range(0.1, 0.5, log=True),
    }
    class_space = {"max_features": Range(0.04, 0.3, log=True)}
    class_first_trial = {"max_features": 0.1}

    def get_forest_class(self, is_classification: bool) -> Any:
        """Return the scikit-learn class that grows the forest."""
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        return RandomForestClassifier if is_classification else RandomForestRegressor

    @override
    def learn(
        self, table: Table, params: ForestParams, seed: int, budget: float, start: Any
    ) -> TreeLearner:
        parts = [start.trees] if start else []
        existing_count = len(start.trees.roots) if start else 0
        new_count = ceil(budget * params.n_estimators) - existing_count
        if new_count:
            # scikit-learn draws one seed per tree, so skipping the used seeds resumes the forest.
            random_state = np.random.RandomState(seed)
            random_state.randint(np.iinfo(np.int32).max, size=existing_count)
            forest_class = self.get_forest_class(table.is_classification)
            forest = forest_class(new_count, **params.tree_kwargs, random_state=random_state)
            parts += _grow_trees(forest, table)
        return TreeLearner(Trees.concatenate(parts))


class ExtraTrees(RandomForest):
    """The `extra_trees` family."""

    own_space = {
        "min_samples_leaf": Range(1, 8, log=True),
        "max_features": Range(0.15, 0.9, log=True),
    }
    class_space = {"max_features": Range(0.08, 0.6, log=True)}
    class_first_trial = {}

    @override
    def get_forest_class(self, is_classification: bool) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        return ExtraTreesClassifier if is_classification else ExtraTreesRegressor
