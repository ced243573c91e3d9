"""A region's source files as a run first read them: their hashes, and whether they changed."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

from upath import UPath

from dsm_platform.covariates.catalogue import (
    ARC_SECOND_GRID,
    Catalogue,
    find_layers,
    select_finest_grid,
)
from dsm_platform.covariates.dataset_files import DatasetScanner
from dsm_platform.covariates.layers import SourceLayer
from dsm_platform.covariates.sidecars import get_optional_fingerprint, hash_sidecar
from dsm_platform.errors import GuardError, InputError
from dsm_platform.region.loading import Region
from dsm_platform.store.artifacts import Store
from dsm_platform.store.hashing import get_file_fingerprint, hash_json

if TYPE_CHECKING:
    from dsm_platform.points.surveys import Survey
    from dsm_platform.series.archive import Archive, Scene

type Fingerprint = tuple[int, str]


@dataclass(frozen=True)
class SidecarSnapshot:
    """A sidecar that may be rewritten during a run, provided that its effect stays the same."""

    dataset: UPath
    path: UPath
    fingerprint: Fingerprint | None
    sha256: str | None

    def has_changed(self) -> bool:
        """Return whether the sidecar now changes how its dataset is read."""
        if get_optional_fingerprint(self.path) == self.fingerprint:
            return False
        return hash_sidecar(self.dataset, self.path) != self.sha256


@dataclass(frozen=True)
class SourceSnapshot:
    """The state of each hashed file. No artifact made from a changed file gets the old key."""

    fingerprints: tuple[tuple[UPath, Fingerprint], ...]
    sidecars: tuple[SidecarSnapshot, ...] = ()

    def require_unchanged(self) -> None:
        """Raise if a file has been written or removed since it was hashed."""
        changed = [
            path for path, before in self.fingerprints if get_optional_fingerprint(path) != before
        ]
        changed += [sidecar.path for sidecar in self.sidecars if sidecar.has_changed()]
        if changed:
            raise GuardError(f"{changed[0]} changed during the run. Run again to use the new file.")


class Sources:
    """The files that a region file names. Each is located, scanned and hashed once."""

    def __init__(self, store: Store, region: Region) -> None:
        self.store = store
        self.region = region
        self.file_hashes: dict[UPath, str] = {}
        self._fingerprints: dict[UPath, Fingerprint] = {}
        self._scene_hashes: dict[int, str] = {}
        self._scanner = DatasetScanner()
        self._dataset_file_hashes: dict[UPath, list[str]] = {}
        self._dataset_hashes: dict[UPath, str] = {}
        self._sidecars: dict[tuple[UPath, UPath], SidecarSnapshot] = {}

    def with_region(self, region: Region) -> Self:
        """Return the same hashed files under other settings, which must name no other file."""
        other = copy(self)
        other.region = region
        return other

    @property
    def snapshot(self) -> SourceSnapshot:
        """The state of the files that have been hashed so far."""
        return SourceSnapshot(tuple(self._fingerprints.items()), tuple(self._sidecars.values()))

    @cached_property
    def catalogue(self) -> Catalogue:
        """The layers and their grid. Without layers, the grid is that of the dated rasters."""
        if self.region.settings.covariates.paths:
            return find_layers(self.region)
        grids = [scene.plane.grid for scene in self.archive.scenes] if self.archive else []
        return Catalogue(select_finest_grid(grids or [ARC_SECOND_GRID]), (), {})

    @cached_property
    def archive(self) -> Archive | None:
        """The scenes of `series.rasters`."""
        series = self.region.settings.series
        if not (series and series.rasters):
            return None
        from dsm_platform.series.archive import find_scenes

        return find_scenes(self.region, series)

    @cached_property
    def series_table(self) -> UPath | None:
        """The file of `series.table`."""
        series = self.region.settings.series
        return self._locate(series.table.path if series and series.table else None, "series.table")

    @cached_property
    def change_files(self) -> dict[str, UPath]:
        """The files of `change.polygons`, `change.before` and `change.after`, by key."""
        change = self.region.settings.change
        paths = {
            "polygons": change.polygons,
            "before": change.before.path if change.before else None,
            "after": change.after.path if change.after else None,
        }
        return self._locate_all(paths, "change")

    @cached_property
    def survey_paths(self) -> list[UPath]:
        """The file of each survey."""
        surveys = self.region.settings.points
        return [self.region.resolve_existing_path(survey.path, "points.path") for survey in surveys]

    @cached_property
    def surveys(self) -> list[Survey]:
        """The surveys. Each file is read once, when a column is first requested."""
        from dsm_platform.points.surveys import Survey

        return list(map(Survey, self.survey_paths, self.region.settings.points, strict=True))

    @cached_property
    def mask(self) -> UPath | None:
        """The file of `map.mask`."""
        return self._locate(self.region.settings.map.mask, "map.mask")

    @cached_property
    def soil_depth(self) -> UPath | None:
        """The file of `map.soil_depth`."""
        return self._locate(self.region.settings.map.soil_depth, "map.soil_depth")

    @cached_property
    def summary_polygons(self) -> UPath | None:
        """The file of `summary.polygons`."""
        summary = self.region.settings.summary
        return self._locate(summary.polygons if summary else None, "summary.polygons")

    @cached_property
    def domain(self) -> UPath | None:
        """The file of `validation.domain`."""
        return self._locate(self.region.settings.validation.domain, "validation.domain")

    def get_legacy_files(self, target_name: str) -> dict[str, UPath]:
        """Return the files of a target's `legacy.path` and `legacy.legend`, by key."""
        legacy = self.region.settings.targets[target_name].legacy
        paths = {"path": legacy.path, "legend": legacy.legend} if legacy else {}
        return self._locate_all(paths, f"targets.{target_name}.legacy")

    def hash_all(self) -> dict[str, str]:
        """Return the hash of every source of the region, by its role."""
        hashes = self.hash_surveys()
        hashes |= self.hash_datasets(
            {
                "mask": self.mask,
                "domain": self.domain,
                "soil_depth": self.soil_depth,
                "areas": self.summary_polygons,
            }
        )
        hashes |= self.hash_layers()
        for name in self.region.settings.targets:
            hashes |= self.hash_datasets(self.get_legacy_files(name), f"{name} legacy.")
        hashes |= self.hash_datasets({"series_table": self.series_table})
        hashes |= self.hash_datasets(self.change_files, "change.")
        if self.archive:
            hashes["series"] = self.hash_scenes(self.archive.scenes)
        return hashes

    def hash_surveys(self) -> dict[str, str]:
        """Return the hash of each survey's file, as `points` or as `points 1`, `points 2`, ..."""
        hashes = [self.hash_dataset(path) for path in self.survey_paths]
        if len(hashes) == 1:
            return {"points": hashes[0]}
        return {f"points {number}": sha256 for number, sha256 in enumerate(hashes, 1)}

    def hash_layers(self) -> dict[str, str]:
        """Return the hash of each covariate layer, as `layer <name>`."""
        return {f"layer {layer.name}": self.hash_layer(layer) for layer in self.catalogue.layers}

    def hash_datasets(self, paths: Mapping[str, UPath | None], prefix: str = "") -> dict[str, str]:
        """Return the hash of each path that is not None, under `prefix` and its name."""
        return {prefix + name: self.hash_dataset(path) for name, path in paths.items() if path}

    def hash_file(self, path: UPath) -> str:
        """Return the SHA-256 of one file, and add the file to the snapshot."""
        if path not in self.file_hashes:
            self._fingerprints[path] = get_file_fingerprint(path)
            self.file_hashes[path] = self.store.hash_file(path)
        return self.file_hashes[path]

    def hash_layer(self, layer: SourceLayer) -> str:
        """Return one hash for a layer's files and the way that they are read."""
        hashes = [sha256 for path in layer.files for sha256 in self._hash_dataset_files(path)]
        return hash_json([hashes, layer.header, layer.categorical])

    def hash_scenes(self, scenes: Iterable[Scene]) -> str:
        """Return one hash for the files, dates and conversions of `scenes`."""
        return hash_json([self._hash_scene(scene) for scene in scenes])

    def hash_dataset(self, path: UPath) -> str:
        """Return one hash for the dataset at `path` and every file that it refers to."""
        if path not in self._dataset_hashes:  # the many slices of a cube share its many files
            self._dataset_hashes[path] = hash_json(self._hash_dataset_files(path))
        return self._dataset_hashes[path]

    def _locate(self, path: str | None, setting: str) -> UPath | None:
        return self.region.resolve_existing_path(path, setting) if path else None

    def _locate_all(self, paths: Mapping[str, str | None], section: str) -> dict[str, UPath]:
        return {
            key: self.region.resolve_existing_path(path, f"{section}.{key}")
            for key, path in paths.items()
            if path
        }

    def _hash_scene(self, scene: Scene) -> str:
        if id(scene) not in self._scene_hashes:
            planes = [
                [self.hash_dataset(plane.path), plane.header]
                for plane in (scene.plane, scene.quality)
                if plane
            ]
            description = [scene.day, scene.variable, astuple(scene.conversion), planes]
            self._scene_hashes[id(scene)] = hash_json(description)
        return self._scene_hashes[id(scene)]

    def _hash_dataset_files(self, path: UPath) -> list[str]:
        if path not in self._dataset_file_hashes:
            try:
                files = self._scanner.list_files(path)
                file_hashes = {file: self.hash_file(file) for file in files.content_files}
                hashes = list(file_hashes.values())
                for dataset, sidecar in files.sidecars:
                    if sha256 := self._snapshot_sidecar(dataset, sidecar).sha256:
                        hashes.append(hash_json([file_hashes.get(dataset), sha256]))
            except OSError as error:
                raise InputError(f"{error.filename or path}: {error.strerror or error}.") from None
            if files.member_names:
                hashes.append(hash_json(files.member_names))
            self._dataset_file_hashes[path] = hashes
        return self._dataset_file_hashes[path]

    def _snapshot_sidecar(self, dataset: UPath, path: UPath) -> SidecarSnapshot:
        if (dataset, path) not in self._sidecars:
            fingerprint = get_optional_fingerprint(path)
            sha256 = hash_sidecar(dataset, path)
            self._sidecars[dataset, path] = SidecarSnapshot(dataset, path, fingerprint, sha256)
        return self._sidecars[dataset, path]
