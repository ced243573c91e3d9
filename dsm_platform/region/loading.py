"""Reads a region file, and derives its partitions."""

import glob
import os
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from charset_normalizer import from_bytes
from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from upath import UPath

from dsm_platform.errors import InputError
from dsm_platform.region.schema import METRICS_BY_KIND, Depth, ModelSettings, RegionFile, Target
from dsm_platform.region.section import Section

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The supported text encodings, in order of preference."""


@dataclass(frozen=True)
class Partition:
    """One map: a target of a region, at one depth interval."""

    key: str
    target_name: str
    target: Target
    model: ModelSettings
    depth: Depth | None = None

    @property
    def label(self) -> str:
        """The display name, such as "soc 0–30 cm"."""
        return self.target_name + (" {:g}–{:g} cm".format(*self.depth) if self.depth else "")

    @property
    def is_classification(self) -> bool:
        """Whether the target has `kind: classes`."""
        return self.target.kind == "classes"

    @property
    def is_continuous(self) -> bool:
        """Whether the target has `kind: continuous`."""
        return self.target.kind == "continuous"

    @property
    def metric(self) -> str:
        """The name of the metric that the hyperparameter search optimises."""
        return str(self.model.metric)

    @property
    def unit(self) -> str:
        """The target's unit. It defaults to "t/ha" for a stock and to "%" for a composition."""
        if self.target.unit:
            return self.target.unit
        if self.target.stock:
            return "t/ha"
        return "%" if self.target.columns else ""


@dataclass(frozen=True)
class Region:
    """A snapshot of a parsed region file."""

    name: str
    file: Path
    settings: RegionFile

    def resolve_path(self, path: str) -> UPath:
        """Resolve `path` against the region file's directory. Reject a URL with credentials."""
        if "://" in path:
            url = urlsplit(path)
            if url.password or "=" in url.query:
                raise InputError(
                    f"{self.file.name}: a path on {url.hostname} holds credentials, which "
                    "would be stored with the maps. Use the standard AWS settings instead."
                )
            return UPath(path)
        return UPath(
            os.path.normpath(self.file.parent / Path(path.replace("\\", "/")).expanduser())
        )

    def resolve_existing_path(self, path: str, setting: str) -> UPath:
        """Resolve `path`, or raise an `InputError` that names `setting` if it does not exist."""
        resolved_path = self.resolve_path(path)
        if not resolved_path.exists():
            raise InputError(
                f"{self.file.name}: {setting}: there is no file {resolved_path}. Relative paths "
                "start at the region file's directory."
            )
        return resolved_path

    def format_relative_path(self, path: UPath) -> str:
        """Return `path` relative to the region file, so that it stays valid if both are moved.

        A URL, or a path on another drive, is returned unchanged.
        """
        if path.protocol or path.anchor != self.file.anchor:
            return str(path)
        return Path(os.path.relpath(path.path, self.file.parent)).as_posix()

    def expand_pattern(self, pattern: str) -> list[UPath]:
        """Return the sorted paths that match `pattern`, a literal path or else a glob pattern."""
        path = self.resolve_path(pattern)
        if path.exists():
            return [path]
        if "://" in pattern:
            matches = sorted(path.fs.glob(path.path))
            return [path.with_segments(path.fs.unstrip_protocol(match)) for match in matches]
        # The directory's name may contain brackets, so it must not be part of the pattern.
        local_pattern = str(Path(pattern.replace("\\", "/")).expanduser())
        matches = glob.glob(local_pattern, root_dir=self.file.parent, recursive=True)  # noqa: PTH207
        return [self.resolve_path(match) for match in sorted(matches)]

    @property
    def partitions(self) -> dict[str, Partition]:
        """The partitions by key: one for each target and depth interval."""
        partitions = {}
        for name, target in self.settings.targets.items():
            overrides = target.model.model_dump(exclude_unset=True) if target.model else {}
            model = self.settings.model.model_copy(update=overrides)
            if model.metric not in METRICS_BY_KIND[target.kind]:
                model = model.model_copy(update={"metric": METRICS_BY_KIND[target.kind][0]})
            depths: list[Depth | None] = [*sorted(set(target.depths))]
            for depth in depths or [None]:
                key = f"{self.name}__{name}" + ("_{:g}-{:g}cm".format(*depth) if depth else "")
                if key in partitions:
                    raise InputError(
                        f"{self.file.name}: two targets have the partition key {key}. Rename one."
                    )
                partitions[key] = Partition(key, name, target, model, depth)
        return partitions


def parse_region_name(name: str) -> str:
    """Return the region name in `name`: a partition key, `<region>__<target>` or a region name."""
    return name.partition("__")[0]


def load_region(name: str, file: Path) -> Region:
    """Parse and validate the region file `file`, or the one that it refers to with `link:`."""
    file = file.resolve()
    content = _read_yaml(file)
    if set(content) == {"link"}:
        file = (file.parent / str(content["link"])).resolve()
        content = _read_yaml(file)
    try:
        return Region(name, file, RegionFile.model_validate(content))
    except ValidationError as error:
        message = format_validation_error(error)
        if not isinstance(content.get("points"), list):
            message = message.replace("points.0", "points")
        raise InputError(
            "\n".join(f"{file.name}: {line}" for line in message.splitlines())
        ) from None


def format_validation_error(error: ValidationError) -> str:
    """Return one line for each invalid setting in `error`: its path, the problem and its value."""
    lines = []
    for details in error.errors():
        config_path = ".".join(str(part) for part in details["loc"] if part != "[key]")
        if details["type"] == "too_short" and len(error.errors()) > 1:
            continue  # the collection is empty because its items are invalid, and they have errors
        if details["type"] == "missing":
            message = "is required"
        elif details["type"] == "value_error":
            message = str(details["ctx"]["error"])
        else:
            message = f"{details['msg']}, not {details['input']!r}"
        lines.append(f"{config_path}: {message}" if config_path else message)
    return "\n".join(lines)


def normalize_name(name: str) -> str:
    """Return `name` in lower case with whitespace collapsed, for comparing names."""
    return " ".join(name.split()).lower()


def decode_text(data: bytes, file_name: str) -> str:
    """Decode the content of a user's text file with the first of `ENCODINGS` that fits."""
    # The library's ranking is not used, because it takes symbol-heavy UTF-8 for Windows-1252.
    matches = from_bytes(data, cp_isolation=ENCODINGS, threshold=inf, preemptive_behaviour=False)
    best = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if best is None:
        raise InputError(f"{file_name}: this is not a text file. Save it as UTF-8.")
    return str(best)


def _read_yaml(file: Path) -> dict[Any, Any]:
    try:
        content = YAML(typ="safe", pure=True).load(decode_text(file.read_bytes(), file.name))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from None
    except MarkedYAMLError as error:
        raise InputError(
            f"{file.name}, line {error.problem_mark.line + 1}: {error.problem}. Indent with "
            "spaces, and put single quotes around text that contains %, *, : or a backslash."
        ) from None
    except YAMLError as error:
        raise InputError(f"{file.name}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{file.name}: a region file needs points, covariates and targets.")
    return content


def override_settings[S: Section](section: S, overrides: dict[str, Any], error_prefix: str) -> S:
    """Return a copy of `section` with `overrides`, validated like the values in a region file."""
    try:
        return section.model_validate(section.model_dump(exclude_unset=True) | overrides)
    except ValidationError as error:
        raise InputError(f"{error_prefix}: {format_validation_error(error)}") from None
