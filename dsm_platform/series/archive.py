"""Indexes a region's dated rasters by day and variable, reading file headers only."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any

import numpy as np
from upath import UPath

from dsm_platform import limits
from dsm_platform.covariates.layers import RASTER_SIDECAR_SUFFIXES
from dsm_platform.errors import ErrorCollector, InputError, format_suggestion
from dsm_platform.region.loading import Region
from dsm_platform.region.series import DatedRasters, Series
from dsm_platform.series.planes import Plane, list_planes
from dsm_platform.series.sensors import Conversion
from dsm_platform.series.smoothing import Smoother


@dataclass(frozen=True)
class Scene:
    """One variable on one day."""

    day: int
    """Days since 1970. A composite is dated by its last day."""
    variable: str
    plane: Plane
    quality: Plane | None
    conversion: Conversion


@dataclass(frozen=True)
class Archive:
    """All scenes of a region, and the smoother that resamples them to time steps."""

    smoother: Smoother
    variables: dict[str, bool]
    """Whether each variable is smoothed, sorted by name."""
    scenes: tuple[Scene, ...]
    """Sorted by day."""

    def select_scenes(self, first_step: int, last_step: int) -> tuple[Scene, ...]:
        """Return the scenes that can affect the steps `first_step` to `last_step`, inclusive."""
        days = self.smoother.get_day_range(first_step, last_step)
        start = bisect_left(self.scenes, days.start, key=lambda scene: scene.day)
        stop = bisect_left(self.scenes, days.stop, key=lambda scene: scene.day)
        return self.scenes[start:stop]

    def list_days(self, variable: str) -> list[int]:
        """Return the day of each scene of `variable`, in ascending order."""
        return [scene.day for scene in self.scenes if scene.variable == variable]

    def summarize_variables(self) -> list[dict[str, Any]]:
        """Return one row for each variable, with its number of dates and its first and last."""
        rows = []
        for variable in self.variables:
            days = self.list_days(variable)
            rows.append(
                {
                    "variable": variable,
                    "dates": len(set(days)),
                    "first": str(np.datetime64(days[0], "D")),
                    "last": str(np.datetime64(days[-1], "D")),
                }
            )
        return rows


def find_scenes(region: Region, settings: Series) -> Archive:
    """Return the archive of `settings.rasters`. A variable is smoothed if any sensor smooths it."""
    errors = ErrorCollector()
    scenes = []
    is_smoothed: dict[str, bool] = {}
    for sensor in settings.rasters:
        with errors.collect_errors():
            for scene in _build_scenes(_find_planes(region, sensor), sensor):
                scenes.append(scene)
                is_smoothed[scene.variable] = is_smoothed.get(scene.variable) or sensor.smooth
    errors.raise_if_errors()
    limits.validate_variable_count(len(is_smoothed))
    scenes.sort(key=lambda scene: (scene.day, scene.variable, scene.plane.path.name))
    return Archive(
        Smoother.from_settings(settings), dict(sorted(is_smoothed.items())), tuple(scenes)
    )


def _find_planes(region: Region, sensor: DatedRasters) -> list[Plane]:
    """Return the planes of every file that matches `sensor.paths`."""
    files: dict[str, UPath] = {}
    for pattern in sensor.paths:
        paths = [
            path
            for path in region.expand_pattern(pattern)
            if not path.name.lower().endswith(RASTER_SIDECAR_SUFFIXES)
        ]
        if not paths:
            raise InputError(
                f"{region.file.name}: series.rasters: no file matches "
                f"{region.resolve_path(pattern)}."
            )
        files |= {str(path): path for path in paths}
    remedy = "Exclude the years that no sample or map needs."
    limits.require_within_limit(
        limits.MAX_SCENES, len(files), "series.rasters matches {} files", remedy
    )
    return [plane for path in files.values() for plane in list_planes(path)]


def _build_scenes(planes: Sequence[Plane], sensor: DatedRasters) -> list[Scene]:
    """Assign one sensor's planes to variables, and pair each with its quality plane."""
    quality_prefixes = _match_band(planes, sensor.quality.band) if sensor.quality else {}
    variables = {name: _match_band(planes, band) for name, band in sensor.variables.items()}
    if not variables:
        for name in sorted({plane.name for plane in planes if plane not in quality_prefixes}):
            variables[name] = {plane: "" for plane in planes if plane.name == name}
    quality_by_day: dict[int, list[Plane]] = {}
    for plane in quality_prefixes:
        quality_by_day.setdefault(plane.day, []).append(plane)
    scenes = []
    for variable, prefixes in variables.items():
        if len({plane.day for plane in prefixes}) == 1:
            raise InputError(
                f"series.rasters: '{variable}' is observed on one date only, in "
                f"{next(iter(prefixes)).path.name}. Name each variable's band under `variables`."
            )
        conversion = Conversion.from_sensor(sensor, variable, variables)
        for plane, prefix in prefixes.items():
            candidates = [
                quality
                for quality in quality_by_day.get(plane.day, ())
                if quality.grid == plane.grid
            ]
            # Prefer the same file, then the same name prefix, then the most similar path.
            if len(candidates) > 1:
                candidates.sort(key=lambda quality: -_count_shared_prefix(quality.path, plane.path))
            candidates.sort(
                key=lambda quality: (
                    quality.path != plane.path,
                    quality_prefixes[quality] != prefix,
                )
            )
            if sensor.quality and not candidates:
                raise InputError(
                    f"{plane.path.name}: no {sensor.quality.band} band has the same date and grid."
                )
            day = plane.day + sensor.covers_days - 1
            scenes.append(Scene(day, variable, plane, next(iter(candidates), None), conversion))
    return scenes


def _count_shared_prefix(first: UPath, second: UPath) -> int:
    """Return the number of leading characters that two paths have in common."""
    return len(list(takewhile(bool, map(eq, str(first), str(second), strict=False))))


def _match_band(planes: Sequence[Plane], band: str) -> dict[Plane, str]:
    """Return the planes named `band`, or else those whose name ends in it, with the prefix."""
    pattern = re.compile(rf"(.*?)(?:^|[\W_]){re.escape(band)}", re.IGNORECASE)
    prefixes = {plane: match[1] for plane in planes if (match := pattern.fullmatch(plane.name))}
    if not prefixes:
        hint = format_suggestion(band, sorted({plane.name for plane in planes}))
        raise InputError(f"series.rasters: no band or file name ends in '{band}'. {hint}")
    exact_matches = {plane: prefix for plane, prefix in prefixes.items() if not prefix}
    return exact_matches or prefixes
