"""The registry of model families. A family's module is imported on first use."""

from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.models.interface import Family, Task

ENTRY_POINT_GROUP = "dsm_platform.families"
FAMILIES = {
    name: f"dsm_platform.models.{path}"
    for name, path in {
        "random_forest": "tabular.tree_families:RandomForest",
        "extra_trees": "tabular.tree_families:ExtraTrees",
        "gradient_boosting": "tabular.boosting:GradientBoosting",
        "decision_tree": "tabular.tree_families:DecisionTree",
        "svr": "tabular.kernel_families:Svr",
        "svm": "tabular.kernel_families:Svm",
        "gaussian_process": "tabular.gaussian_process:GaussianProcess",
        "tabm": "tabular.tabm:TabM",
        "kriging": "tabular.kriging_family:KrigingFamily",
        "mlp": "tabular.estimators:Mlp",
        "xgboost": "tabular.estimators:XGBoost",
        "cubist": "tabular.estimators:Cubist",
        "patch_cnn": "patch_cnn.family:PatchCnn",
        "transformer": "gptranscnn.families:Transformer",
        "nptransformer": "gptranscnn.families:NpTransformer",
        "gptransformer": "gptranscnn.families:GpTransformer",
        "cnn1d": "gptranscnn.families:Cnn1d",
        "transcnn": "gptranscnn.families:TransCnn",
        "nptranscnn": "gptranscnn.families:NpTransCnn",
        "gptranscnn": "gptranscnn.families:GpTransCnn",
        "macnn_cnn": "macnn.families:PlainCnn",
        "macnn_cbam": "macnn.families:CbamCnn",
        "macnn": "macnn.families:Macnn",
        "temporal_transformer": "temporal.family:TemporalTransformer",
    }.items()
}
DEFAULT_FAMILIES: dict[Task, tuple[str, ...]] = {
    "regression": ("extra_trees", "gradient_boosting", "svr", "kriging", "patch_cnn"),
    "classes": (
        "extra_trees",
        "gradient_boosting",
        "gaussian_process",
        "tabm",
        "kriging",
        "patch_cnn",
    ),
}
SERIES_REPLACEMENTS = {"patch_cnn": "temporal_transformer"}
"""The replacement for a default family in a region that has series."""
CENTRE_ONLY_PARAMS = {"means": (), "slopes": (), "positions": (), "oblique": 0, "kriging": "none"}
FAMILY_SETS: dict[str, dict[str, dict[str, Any]]] = {
    "gptranscnn_ablation": {name: {} for name, path in FAMILIES.items() if ".gptranscnn." in path},
    "macnn_comparison": dict.fromkeys(("decision_tree", "random_forest"), CENTRE_ONLY_PARAMS)
    | {name: {} for name, path in FAMILIES.items() if ".macnn." in path},
    "temporal_comparison": {"temporal_transformer": {}}
    | dict.fromkeys(
        ("cubist", "extra_trees", "random_forest", "xgboost", "gradient_boosting", "svr"),
        CENTRE_ONLY_PARAMS | {"seasonal": False},
    ),
}
"""Named sets of families other than `default`, with each family's fixed hyperparameters."""

BASELINE_FAMILY = "random_forest"
BASELINE_PARAMS: dict[Task, dict[str, Any]] = {
    "regression": {"n_estimators": 200, "max_features": 1 / 3, "min_samples_leaf": 3},
    "classes": {"n_estimators": 200, "max_features": "sqrt", "min_samples_leaf": 1},
}
"""The most common model in soil mapping: a random forest on the centre pixel."""


@cache
def load_family(name: str, estimator: str | None = None) -> Family[Any, Any]:
    """Return the built-in or plug-in family called `name`.

    If `estimator` is the import path of a scikit-learn estimator, `name` is only the user's label.
    """
    if estimator:
        from dsm_platform.models.tabular.estimators import EstimatorFamily

        return EstimatorFamily(estimator)
    paths = FAMILIES
    if name not in paths:
        plugins = entry_points(group=ENTRY_POINT_GROUP)
        paths = FAMILIES | {plugin.name: plugin.value for plugin in plugins}
    if name not in paths:
        hint = format_suggestion(name, [*paths, *FAMILY_SETS, "default"])
        raise InputError(f"model.families: unknown family '{name}'. {hint}")
    return resolve_name(paths[name])()
