"""Reads the columns that assign each row a validation role and a group."""

import polars as pl

from dsm_platform.errors import InputError
from dsm_platform.points.surveys import Survey
from dsm_platform.region.schema import Validation

ROLE_NAMES = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "calibration": "calibration",
}


def read_roles_and_groups(survey: Survey, settings: Validation) -> pl.DataFrame:
    """Return the columns `row`, `role`, `group` and `survey` for each row of `survey`.

    A missing role defaults to train, and a missing group to the empty string.
    """
    entries = survey.get_text(settings.role).fill_null("train")
    roles = entries.str.to_lowercase().replace_strict(ROLE_NAMES, default=None)
    if roles.has_nulls():
        index = roles.is_null().arg_true()[0]
        raise InputError(
            f"{survey.table.name}, row {survey.table.row_numbers[index]}: "
            f"'{entries[index]}' in column "
            f"{settings.role} is no role. Use train, test or calibration."
        )
    columns = {
        "row": survey.table.row_numbers,
        "role": roles,
        "group": survey.get_text(settings.group).fill_null(""),
    }
    return pl.DataFrame(columns).with_columns(survey=pl.lit(survey.settings.label))
