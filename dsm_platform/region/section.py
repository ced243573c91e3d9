"""The base class, field types and validators that the sections of a region file share."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from dsm_platform.errors import format_suggestion


def validate_name(name: str) -> str:
    """Return `name`, or raise `ValueError` if it is unsafe in a partition key or directory name."""
    if not re.fullmatch(r"[^\W_]([\w.-]{0,78}[^\W_])?", name) or "__" in name:
        raise ValueError(
            f"'{name}' is not a valid name: use up to 80 letters, digits and single '_', '-' or "
            "'.', beginning and ending with a letter or digit"
        )
    return name


def coerce_to_list(value: Any) -> Any:
    """Return a list or tuple unchanged, None as an empty list, and any other value in a list."""
    if isinstance(value, list | tuple):
        return value
    return [] if value is None else [value]


Name = Annotated[str, AfterValidator(validate_name)]
Names = Annotated[
    tuple[str, ...], BeforeValidator(coerce_to_list, json_schema_input_type=list[str] | str)
]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def allow_shorthand(section: type[Section], key: str) -> BeforeValidator:
    """Return a validator that accepts a scalar for `section`, as shorthand for `{key: scalar}`."""
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, str | int) else value,
        json_schema_input_type=section | str,
    )


class Section(BaseModel):
    """A mapping in the region file. A key without a value takes its default.

    The docstrings of subclasses and of their fields are the descriptions in the JSON Schema.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, raw_section: Any) -> Any:
        """Reject unknown keys, and drop those whose value is None."""
        if not isinstance(raw_section, dict):
            return raw_section
        messages = [
            f"unknown key '{key}'. {format_suggestion(str(key), cls.model_fields)}"
            for key in raw_section
            if key not in cls.model_fields
        ]
        if messages:
            raise ValueError(" ".join(messages))
        return {key: value for key, value in raw_section.items() if value is not None}
