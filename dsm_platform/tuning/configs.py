"""A configuration: a family and the value of each of its hyperparameters."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.models.interface import Family, Task
from dsm_platform.models.registry import BASELINE_FAMILY, BASELINE_PARAMS, load_family
from dsm_platform.region.loading import format_validation_error


@dataclass(frozen=True, order=True)
class Config:
    """A family and its hyperparameter values as canonical JSON: comparable and hashable."""

    family_name: str
    values_json: str

    @classmethod
    def from_values(cls, family_name: str, values: Mapping[str, Any]) -> Self:
        """Validate `values` and fill in the family's defaults. Raise `InputError` if invalid."""
        params_type = load_family(family_name, values.get("estimator")).params
        setting_path = f"model.families.{family_name}"
        valid_keys = [field.name for field in fields(params_type)]
        for name in values:
            if name not in valid_keys:
                hint = format_suggestion(name, valid_keys)
                raise InputError(f"{setting_path}: unknown key '{name}'. {hint}")
        try:
            params = _get_type_adapter(params_type).validate_python(values)
        except ValidationError as error:
            raise InputError(f"{setting_path}: {format_validation_error(error)}") from None
        # Seeds are derived from the JSON, so a key that only some regions use is omitted if unset.
        optional_keys = {
            field.name for field in fields(params_type) if field.metadata.get("only_if_set")
        }
        unset_keys = optional_keys - set(values)
        serialized = _get_type_adapter(params_type).dump_python(
            params, mode="json", exclude=unset_keys
        )
        return cls.from_stored(family_name, serialized)

    @classmethod
    def from_stored(cls, family: str, params: Mapping[str, Any]) -> Self:
        """Return the configuration that `to_dict` serialized, without importing its family."""
        return cls(family, json.dumps(params, sort_keys=True))

    @classmethod
    def make_baseline(cls, task: Task) -> Self:
        """Return the configuration of the baseline model for `task`."""
        return cls.from_values(BASELINE_FAMILY, BASELINE_PARAMS[task])

    @property
    def family(self) -> Family[Any, Any]:
        """The model family, which is imported on first use."""
        return load_family(self.family_name, json.loads(self.values_json).get("estimator"))

    @property
    def params(self) -> Any:
        """The hyperparameters, as an instance of the family's parameter class."""
        return _get_type_adapter(self.family.params).validate_json(self.values_json)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable keyword arguments of `from_stored`."""
        return {"family": self.family_name, "params": json.loads(self.values_json)}


@cache
def _get_type_adapter(params_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(params_type)
