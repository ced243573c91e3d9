"""The `explain` section of a region file."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from dsm_platform.region.section import Names, Section, coerce_to_list

ExplanationMethod = Literal[
    "permutation", "within_blocks", "within_groups", "context", "shap", "sage", "refit", "ale"
]


class Explain(Section):
    """The settings for model explanations."""

    methods: Annotated[
        tuple[ExplanationMethod, ...],
        BeforeValidator(
            coerce_to_list, json_schema_input_type=list[ExplanationMethod] | ExplanationMethod
        ),
    ] = ("permutation",)
    """The explanation methods to run."""
    themes: dict[str, Names] = {}
    """Named groups of layers or patterns that are varied together. Other layers vary alone."""
    models: Literal["folds", "final"] = "folds"
    """The models to explain. The final ensemble can be scored only on the test set, which is
    recorded as a test opening."""
    rows: Annotated[int, Field(ge=10, le=100_000)] = 1000
    """The maximum number of samples to explain."""
    background: Annotated[int, Field(ge=2, le=1000)] = 32
    """The number of background samples that supply an omitted theme's values in SHAP and SAGE."""
    map_cells: Annotated[int, Field(ge=0, le=250_000)] = 2500
    """The approximate number of cells in a SHAP map."""
