"""Proposes a family's configurations with Optuna, keeping the values that the user has fixed."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Annotated, Any

import optuna
from pydantic import Field, TypeAdapter, ValidationError

from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.models.interface import Choice, Family, Problem, Range, Space
from dsm_platform.models.registry import (
    DEFAULT_FAMILIES,
    FAMILY_SETS,
    SERIES_REPLACEMENTS,
    load_family,
)
from dsm_platform.tuning.configs import Config

RANDOM_TRIAL_COUNT = 5
USER_SPACE_ADAPTER: TypeAdapter[dict[str, Any]] = TypeAdapter(
    dict[str, Range | Annotated[tuple[Any, ...], Field(min_length=1)]]
)


def expand_family_sets(
    families: Mapping[str, Mapping[str, Any]], problem: Problem
) -> dict[str, Mapping[str, Any]]:
    """Return the settings of each family, with each set, such as `default`, expanded."""
    default_names = [
        SERIES_REPLACEMENTS.get(name, name) if problem.months else name
        for name in DEFAULT_FAMILIES[problem.task]
    ]
    family_sets: dict[str, dict[str, dict[str, Any]]] = FAMILY_SETS | {
        "default": {name: {} for name in default_names}
    }
    expanded: dict[str, Mapping[str, Any]] = {}
    for set_name in families or ["default"]:
        members = family_sets.get(set_name, {})
        for name, set_values in members.items():
            user_values = _filter_set_settings(name, families.get(set_name, {}), members)
            expanded[name] = {**set_values, **user_values}
    explicit = {name: settings for name, settings in families.items() if name not in family_sets}
    return expanded | explicit


def _filter_set_settings(
    family_name: str, settings: Mapping[str, Any], set_members: Iterable[str]
) -> dict[str, Any]:
    """Return the `settings` of a set that this family accepts, or that no member accepts."""
    return {
        key: value
        for key, value in settings.items()
        if _accepts_key(family_name, key)
        or not any(_accepts_key(member, key) for member in set_members)
    }


def _accepts_key(family_name: str, key: str) -> bool:
    family = load_family(family_name)
    if key == "preset":
        return bool(family.presets)
    return any(field.name == key for field in fields(family.params))


def make_initial_config(family_name: str, settings: Mapping[str, Any], problem: Problem) -> Config:
    """Return the configuration that a search starts at. Raise `InputError` for bad `settings`."""
    family, fixed_values, space = _resolve_settings(family_name, settings, problem)
    user_space = {name: space[name] for name in settings.get("space", ()) if name in space}
    initial_values = {
        name: domain.options[0] if isinstance(domain, Choice) else domain.low
        for name, domain in user_space.items()
    }
    values = {**family.first_trial(problem), **initial_values, **fixed_values}
    config = Config.from_values(family_name, values)
    for get_required_windows, stored_windows in (
        (family.windows, problem.windows),
        (family.means, problem.means),
        (family.positions, problem.positions),
    ):
        if missing_windows := set(get_required_windows(config.params)) - set(stored_windows):
            raise InputError(
                f"model.families.{family_name} reads a window of {min(missing_windows)} cells, but "
                f"covariates.windows is {list(problem.windows)}. Add that size to it."
            )
    return config


def list_hyperparameter_sources(
    config: Config, evaluated: Iterable[Config], settings: Mapping[str, Any], problem: Problem
) -> list[dict[str, Any]]:
    """Return each hyperparameter's value and its source: the search, the settings or the default.

    The source is the search only if one of the `evaluated` configurations has a different value.
    """
    _, fixed_values, _ = _resolve_settings(config.family_name, settings, problem)
    evaluated_params = [other.to_dict()["params"] for other in evaluated]
    rows = []
    for name, value in config.to_dict()["params"].items():
        if any(params.get(name) != value for params in evaluated_params):
            source = "the search"
        elif name in fixed_values:
            source = "settings"
        else:
            source = "default"
        rows.append(
            {
                "family": config.family_name,
                "hyperparameter": name,
                "value": _format_value(value),
                "from": source,
            }
        )
    return rows


def _format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else json.dumps(value).strip('"')


def _resolve_settings(
    family_name: str, settings: Mapping[str, Any], problem: Problem
) -> tuple[Family[Any, Any], dict[str, Any], Space]:
    """Return the family, its fixed hyperparameter values and the remaining search space."""
    family = load_family(family_name, settings.get("estimator"))
    setting_path = f"model.families.{family_name}"
    if problem.task not in family.tasks:
        target_kind = "classes" if problem.task == "classes" else "a quantity"
        raise InputError(
            f"{setting_path} cannot map {target_kind}. List other families under this target's "
            "`model`."
        )
    if "series" in family.reads and not problem.months:
        raise InputError(f"{setting_path} reads series, but the region has no `series`.")
    if family.reads == {"window"} and not problem.channels:
        raise InputError(
            f"{setting_path} reads windows of rasters, but the region has no `covariates`."
        )
    preset = settings.get("preset")
    if preset and preset not in family.presets:
        raise InputError(
            f"{setting_path}: there is no preset '{preset}'. "
            f"{format_suggestion(preset, family.presets)}"
        )
    try:
        user_space = USER_SPACE_ADAPTER.validate_python(settings.get("space") or {})
    except ValidationError:
        raise InputError(
            f"{setting_path}.space: give each key a list of options, or "
            "{low: 1, high: 9, log: true}."
        ) from None
    values = {**family.presets.get(preset or "", {}), **settings}
    fixed_values = {key: value for key, value in values.items() if key not in ("preset", "space")}
    space = dict(family.space(problem))
    for key, domain in user_space.items():
        space[key] = domain if isinstance(domain, Range) else Choice(domain)
    search_space = {key: domain for key, domain in space.items() if key not in fixed_values}
    return family, fixed_values, search_space


class Proposer:
    """A seeded Optuna study over the search space of one family."""

    def __init__(
        self, family_name: str, settings: Mapping[str, Any], problem: Problem, seed: int
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.initial_config = make_initial_config(family_name, settings, problem)
        _, _, self.space = _resolve_settings(family_name, settings, problem)
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIAL_COUNT, seed=seed)
        self.study = optuna.create_study(sampler=sampler)
        self.pending: list[tuple[optuna.Trial, Config]] = []

    def propose_configs(self, count: int) -> list[Config]:
        """Return `count` configurations. The first batch starts with `initial_config`."""
        configs = [] if self.study.trials else [self.initial_config]
        initial = self.initial_config.to_dict()
        while len(configs) < count:
            trial = self.study.ask()
            values = {
                name: _suggest_value(trial, name, domain) for name, domain in self.space.items()
            }
            config = Config.from_values(initial["family"], initial["params"] | values)
            configs.append(config)
            self.pending.append((trial, config))
        return configs

    def record_losses(self, losses: Mapping[Config, float]) -> None:
        """Report the pending configurations to the study. One absent from `losses` has failed."""
        for trial, config in self.pending:
            if config in losses:
                self.study.tell(trial, losses[config])
            else:
                self.study.tell(trial, state=optuna.trial.TrialState.FAIL)
        self.pending.clear()


def _suggest_value(trial: optuna.Trial, name: str, domain: Choice | Range) -> Any:
    if isinstance(domain, Choice):
        return domain.options[trial.suggest_categorical(name, range(len(domain.options)))]
    if isinstance(domain.low, int) and isinstance(domain.high, int):
        return trial.suggest_int(name, domain.low, domain.high, log=domain.log)
    # Three significant digits are readable, and absorb rounding that differs between machines.
    return float(f"{trial.suggest_float(name, domain.low, domain.high, log=domain.log):.3g}")
