"""The part that time plays in keys: the scenes that the samples and each mapped date read."""

from typing import Any

import polars as pl

from dsm_platform.engine.sources import Sources
from dsm_platform.models.history import EARLIER_STEPS
from dsm_platform.series.archive import Scene
from dsm_platform.series.period import Period


def describe_sample_series(sources: Sources) -> tuple[str, dict[str, Any]]:
    """Return the hash of the series that the samples read, and the settings for reading them.

    Scenes from after the last sample are in neither, so new imagery refits nothing.
    """
    region = sources.region.settings
    assert region.series
    settings = region.series.model_dump(mode="json", exclude={"rasters": True, "table": {"path"}})
    if sources.series_table:
        columns = {
            column for target in region.targets.values() for column in target.required_columns
        }
        return sources.hash_dataset(sources.series_table), settings | {"targets": sorted(columns)}
    archive = sources.archive
    assert archive
    scenes: tuple[Scene, ...] = ()
    days = (
        pl.concat(survey.get_dates().alias("") for survey in sources.surveys).drop_nulls().cast(int)
    )
    if len(days):
        first, last = archive.smoother.calendar.get_steps([days.min(), days.max()]).tolist()
        scenes = archive.select_scenes(first - archive.smoother.months - EARLIER_STEPS, last - 1)
    return sources.hash_scenes(scenes), settings | {"variables": archive.variables}


def hash_scenes_by_step(sources: Sources, period: Period) -> dict[int, str]:
    """Return the hash of the scenes that each mapped step reads."""
    archive = sources.archive
    assert archive
    return {
        step: sources.hash_scenes(archive.select_scenes(step - archive.smoother.months, step - 1))
        for step in period.steps
    }
