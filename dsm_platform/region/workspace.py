"""The directory that holds the region files, the store and Dagster's home."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.region.loading import Partition, Region, load_region, parse_region_name
from dsm_platform.region.section import validate_name

REGION_FILE_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Workspace:
    """A workspace directory, and the path or URL of its store."""

    root: Path
    store_url: str

    @classmethod
    def open(cls, root: str | Path | None = None, store_url: str | None = None) -> Self:
        """Return the workspace at `root`, else at `DSM_WORKSPACE`, else at `./data`.

        Its store is at `store_url`, else at `DSM_STORE`, else in the subdirectory `store`.
        """
        directory = Path(root or os.environ.get("DSM_WORKSPACE") or "data").expanduser().resolve()
        store_url = store_url or os.environ.get("DSM_STORE") or str(directory / "store")
        if "://" not in store_url:
            store_url = str(Path(store_url).expanduser().resolve())
        return cls(directory, store_url)

    @property
    def regions_directory(self) -> Path:
        """The directory of the region files."""
        return self.root / "regions"

    @property
    def dagster_home(self) -> Path:
        """The directory of the Dagster instance."""
        return self.root / "dagster"

    def list_region_files(self) -> dict[str, Path]:
        """Return the path of each region file, keyed by region name."""
        return {
            file.stem: file
            for file in sorted(self.regions_directory.glob("[!.]*"))
            if file.suffix in REGION_FILE_SUFFIXES
        }

    def load_region(self, name: str) -> Region:
        """Load the region `name`, or raise `InputError` if it is missing or invalid."""
        files = self.list_region_files()
        if name not in files:
            hint = (
                format_suggestion(name, files) if files else "Create that file, or run `dsm demo`."
            )
            raise InputError(f"There is no {name}.yaml in {self.regions_directory}. {hint}")
        _require_valid_name(name)
        return load_region(name, files[name])

    def select_partitions(self, name: str) -> tuple[Region, list[Partition]]:
        """Return the region and the partitions that `name` selects.

        `name` is a region name, `<region>__<target>` for all depths of a target, or a partition
        key.
        """
        region = self.load_region(parse_region_name(name))
        partitions = region.partitions
        if name == region.name:
            return region, list(partitions.values())
        selected = [
            partition
            for partition in partitions.values()
            if name in (partition.key, f"{region.name}__{partition.target_name}")
        ]
        if not selected:
            raise InputError(
                f"{region.file.name} has no '{name}'. {format_suggestion(name, partitions)}"
            )
        return region, selected

    def select_partition(self, name: str) -> tuple[Region, Partition]:
        """Return the region and the only partition that `name` selects, or raise `InputError`."""
        region, partitions = self.select_partitions(name)
        if len(partitions) > 1:
            raise InputError(f"{name} has several maps. Name one, such as {partitions[0].key}.")
        return region, partitions[0]

    def get_new_region_path(self, name: str) -> Path:
        """Return the path for a new region `name`, or raise `InputError` if the name is in use."""
        _require_valid_name(name)
        if existing_file := self.list_region_files().get(name):
            raise InputError(f"{existing_file} exists already. Choose another name, or delete it.")
        return self.regions_directory / f"{name}.yaml"

    def link_region_file(self, file: Path) -> str:
        """Add a `link:` to the external region file `file`, and return the region's name."""
        _require_valid_name(file.stem)
        region = load_region(file.stem, file)
        if region.name not in self.list_region_files():
            self.regions_directory.mkdir(parents=True, exist_ok=True)
            content = f"link: {json.dumps(region.file.as_posix(), ensure_ascii=False)}\n"
            (self.regions_directory / f"{region.name}.yaml").write_text(content, encoding="utf-8")
        elif self.load_region(region.name).file != region.file:
            raise InputError(
                f"{self.regions_directory} already has another region called {region.name}. "
                f"Rename {file.name}, or use another workspace."
            )
        return region.name


def _require_valid_name(name: str) -> None:
    try:
        validate_name(name)
    except ValueError as error:
        raise InputError(f"{error}.") from None
