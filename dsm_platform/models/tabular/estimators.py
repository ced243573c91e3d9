"""Any scikit-learn regressor or classifier as a family, and those with a built-in search space."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, make_dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, cast, override

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import has_fit_parameter

from dsm_platform.arrays import FloatArray
from dsm_platform.errors import InputError
from dsm_platform.models.interface import Choice, Range, Task
from dsm_platform.models.tabular.family import Table, TabularFamily
from dsm_platform.models.tabular.features import TabularParams

ESTIMATOR_FILE = "estimator.skops"
RESERVED_NAMES = ("random_state", "n_jobs", "estimator", *(f.name for f in fields(TabularParams)))
"""The constructor arguments that are not exposed as hyperparameters."""
TRUSTED_PACKAGES = ("sklearn", "numpy", "scipy")


@dataclass(frozen=True)
class SklearnLearner:
    """A fitted scikit-learn estimator as a `Learner`."""

    estimator: Any
    class_indicators: FloatArray | None = None
    """(classes in training, all classes): the one-hot row of each of the classifier's classes."""

    @property
    def size(self) -> int:
        """A constant: estimators have no common size, and their bytes vary between saves."""
        return 1

    def predict(self, features: FloatArray) -> FloatArray:
        """Return (n,) predictions or (n, classes) probabilities for (features, n) `features`."""
        with warnings.catch_warnings():
            # Cubist generates feature names in `fit`, and then warns that they are missing.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            rows = features.T.astype(np.float64)
            if self.class_indicators is None:
                return self.estimator.predict(rows)
            return self.estimator.predict_proba(rows) @ self.class_indicators

    def save(self) -> dict[str, bytes]:
        """Return the estimator as a skops file."""
        from skops.io import dumps

        return {ESTIMATOR_FILE: dumps([self.estimator, self.class_indicators])}


class EstimatorFamily(TabularFamily[Any]):
    """A family whose hyperparameters are the arguments of an estimator's constructor."""

    import_paths: ClassVar[tuple[str, ...]] = ()
    """The import paths of a regressor, a classifier or both."""
    defaults: ClassVar[dict[str, Any]] = {}
    package_extra: ClassVar[str | None] = None
    """The extra of dsm-platform that installs the estimator."""

    def __init__(self, import_path: str | None = None) -> None:
        import_paths = [import_path] if import_path else self.import_paths
        self.estimator_classes = dict(map(self._import_estimator, import_paths))
        self.tasks = frozenset(self.estimator_classes)
        names = dict.fromkeys(
            name
            for estimator_class in self.estimator_classes.values()
            for name in estimator_class().get_params(deep=False)
        )
        self.argument_names = [name for name in names if name not in RESERVED_NAMES]
        param_fields: list[tuple[str, Any, Any]] = []
        if import_path:
            param_fields.append(("estimator", str, field(default=import_path)))
        for name in self.argument_names:
            param_fields.append((name, Any, field(default=self.defaults.get(name))))
        self.params = make_dataclass(
            "Params",
            param_fields,
            bases=(TabularParams,),
            frozen=True,
            unsafe_hash=False,
            eq=False,
            namespace={"__hash__": _hash_repr, "__eq__": _has_same_repr},
        )

    def _import_estimator(self, import_path: str) -> tuple[Task, Any]:
        """Return the task and the class of the estimator at `import_path`."""
        try:
            estimator_class = resolve_name(import_path)
            instance = estimator_class() if issubclass(estimator_class, BaseEstimator) else None
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            hint = f" Install dsm-platform[{self.package_extra}]." if self.package_extra else ""
            raise InputError(
                f"model.families: {import_path} cannot be used ({error}).{hint}"
            ) from None
        if instance is not None:
            if is_regressor(instance):
                return "regression", estimator_class
            if is_classifier(instance) and hasattr(estimator_class, "predict_proba"):
                return "classes", estimator_class
        raise InputError(
            f"model.families: {import_path} names no scikit-learn regressor or classifier with "
            "predict_proba. Set estimator to the import path of one."
        )

    def _make_estimator(self, task: Task, params: Any, seed: int) -> Any:
        """Return an unfitted estimator. A hyperparameter of None keeps the estimator's default."""
        estimator = self.estimator_classes[task]()
        values = vars(params)
        arguments = {name: values[name] for name in self.argument_names if values[name] is not None}
        for name, value in (("random_state", seed), ("n_jobs", 1)):
            if name in estimator.get_params():
                arguments[name] = value
        estimator = estimator.set_params(**arguments)
        if task == "classes" and not hasattr(estimator, "predict_proba"):
            raise ValueError(
                f"{type(estimator).__name__} has no predict_proba with these arguments"
            )
        return estimator

    @override
    def learn(
        self, table: Table, params: Any, seed: int, budget: float, start: Any
    ) -> SklearnLearner:
        if start:
            return start
        task: Task = "classes" if table.is_classification else "regression"
        estimator = self._make_estimator(task, params, seed)
        features = table.features.astype(np.float64)
        targets = table.targets
        fit_kwargs = {}
        if table.weights is not None and has_fit_parameter(estimator, "sample_weight"):
            fit_kwargs["sample_weight"] = table.weights
        elif table.weights is not None:  # resample the rows in proportion to their weights
            probabilities = table.weights / table.weights.sum()
            rows = np.random.default_rng(seed).choice(len(targets), len(targets), p=probabilities)
            features = features[rows]
            targets = targets[rows]
        class_indicators = None
        if table.is_classification:
            present_classes, labels = np.unique(targets.argmax(axis=1), return_inverse=True)
            class_indicators = np.eye(targets.shape[1])[present_classes]
            targets = cast(Any, labels)
            if len(present_classes) == 1:
                return SklearnLearner(DummyClassifier().fit(features, targets), class_indicators)
        with warnings.catch_warnings():
            # The validation score already reflects any lack of convergence.
            warnings.simplefilter("ignore", ConvergenceWarning)
            estimator = estimator.fit(features, targets, **fit_kwargs)
        self.drop_training_state(estimator)
        return SklearnLearner(estimator, class_indicators)

    def drop_training_state(self, estimator: Any) -> None:
        """Delete the attributes that prediction does not need and that skops cannot save."""

    @override
    def load_learner(self, files: Mapping[str, bytes], params: Any) -> SklearnLearner:
        from skops.io import get_untrusted_types, loads

        packages = set(TRUSTED_PACKAGES)
        for estimator_class in self.estimator_classes.values():
            packages.add(estimator_class.__module__.partition(".")[0])
        type_names = get_untrusted_types(data=files[ESTIMATOR_FILE])
        trusted = [name for name in type_names if name.partition(".")[0] in packages]
        return SklearnLearner(*loads(files[ESTIMATOR_FILE], trusted))


def _hash_repr(params: Any) -> int:
    """Hash the repr of `params`, because arguments may be lists, which are unhashable."""
    return hash(repr(params))


def _has_same_repr(params: Any, other: Any) -> bool:
    return repr(params) == repr(other)


class Mlp(EstimatorFamily):
    """The `mlp` family: scikit-learn's multilayer perceptron."""

    import_paths = ("sklearn.neural_network.MLPRegressor", "sklearn.neural_network.MLPClassifier")
    defaults = {
        "hidden_layer_sizes": (64, 32),
        "alpha": 1.0,
        "max_iter": 60,
        "batch_size": 64,
        "learning_rate_init": 0.002,
    }
    own_space = {
        "hidden_layer_sizes": Choice(((32,), (64, 32), (128, 64))),
        "alpha": Range(0.1, 5.0, log=True),
        "learning_rate_init": Range(5e-4, 5e-3, log=True),
    }

    @override
    def drop_training_state(self, estimator: Any) -> None:
        del estimator._optimizer


class XGBoost(EstimatorFamily):
    """The `xgboost` family."""

    import_paths = ("xgboost.XGBRegressor", "xgboost.XGBClassifier")
    package_extra = "xgboost"
    defaults = {
        "n_estimators": 300,
        "learning_rate": 0.02,
        "subsample": 0.6,
        "colsample_bynode": 0.3,
    }
    own_space = {
        "learning_rate": Range(0.01, 0.06, log=True),
        "max_depth": Range(3, 8),
        "min_child_weight": Range(1, 20, log=True),
        "colsample_bynode": Range(0.1, 0.6, log=True),
    }


class Cubist(EstimatorFamily):
    """The `cubist` family."""

    import_paths = ("cubist.Cubist",)
    package_extra = "cubist"
    defaults = {"n_committees": 10}
    own_space = {"n_committees": Range(1, 30, log=True), "n_rules": Range(5, 100, log=True)}

    @override
    def drop_training_state(self, estimator: Any) -> None:
        for name, value in list(vars(estimator).items()):
            if type(value).__module__.startswith("pandas"):
                delattr(estimator, name)
