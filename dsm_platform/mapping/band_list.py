"""The names, descriptions and units of a map's bands."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.mapping.texture import TEXTURE_PARTS
from dsm_platform.region.schema import RegionFile
from dsm_platform.uncertainty.kinds import IntervalKind

DEFAULT_BANDS = ("prediction", "lower90", "upper90", "di", "aoa")
DROPOUT_BAND = "mc_dropout_sd"
LEGACY_BAND = "legacy_disagreement"
TEXTURE_BAND = "texture_class"
SOIL_BAND = "soil_share"
SET_SIZE_PREFIX = "set_size"
CLASS_VALUED_BANDS = ("prediction", "runner_up")
"""The bands of a class map whose values are classes."""
SHARED_DESCRIPTIONS = {
    "di": "Dissimilarity to the nearest training sample",
    "aoa": "1 inside the area of applicability, 0 outside",
    SOIL_BAND: "The share of the depth interval that lies above bedrock",
    TEXTURE_BAND: "The USDA class of the predicted parts, for sand that begins at 50 µm",
}
QUANTITY_DESCRIPTIONS = {
    DROPOUT_BAND: "The sd over 100 Monte Carlo dropout passes; no measure of the map's error",
    "prediction": "The estimate of the mean",
    **SHARED_DESCRIPTIONS,
} | {
    f"ensemble_{name}": f"The {name} across seeds; no measure of the map's error"
    for name in ("median", "mean", "sd", "mad", "min", "max")
}
CLASS_DESCRIPTIONS = {
    "prediction": "The class that is mapped",
    "runner_up": "The class that comes second",
    "entropy": "Shannon's entropy of the probabilities",
    LEGACY_BAND: "1 where the class is none of those in the old map's unit, else 0",
    **SHARED_DESCRIPTIONS,
}


@dataclass(frozen=True)
class BandList:
    """The bands of one map, in output order."""

    names: tuple[str, ...]
    interval: IntervalKind
    """The kind of the 90% interval or set, and the default for options that a band name omits."""
    classes: tuple[str, ...] = ()
    """The class names, for a class map."""
    parts: tuple[str, ...] = ()
    """The part names, for a composition."""

    @classmethod
    def from_settings(cls, settings: RegionFile, has_calibration_set: bool = False) -> Self:
        """Return the bands of a quantity. Requesting one bound of an interval adds both."""
        options = settings.intervals
        method = options.resolve_method(has_calibration_set)
        interval = IntervalKind(method, options.width, options.weighting)
        names = list(DEFAULT_BANDS)
        target_kinds = {target.kind for target in settings.targets.values()}
        for name in settings.map.bands:
            if name in (SOIL_BAND, TEXTURE_BAND):  # added automatically where they apply
                continue
            side, _ = interval.parse_band_name(name) or ("", None)
            is_class_band = side == SET_SIZE_PREFIX or name in CLASS_DESCRIPTIONS
            is_quantity_band = side in ("lower", "upper") or name in QUANTITY_DESCRIPTIONS
            if not (is_class_band or is_quantity_band):
                examples = ("lower80", "upper95_cv_plus", "lower90_split_constant_block")
                hint = format_suggestion(name, [*QUANTITY_DESCRIPTIONS, *examples, "set_size80"])
                raise InputError(f"map.bands: there is no band '{name}'. {hint}")
            if target_kinds == {"classes"}:
                is_applicable = is_class_band
            else:
                is_applicable = is_quantity_band or "classes" in target_kinds
            if not is_applicable:
                required_kind = "classes" if is_class_band else "a quantity"
                raise InputError(
                    f"map.bands: {name} is for {required_kind}, which no target here maps."
                )
            if side in ("lower", "upper"):
                suffix = name.removeprefix(side)
                names += [f"lower{suffix}", f"upper{suffix}"]
            elif is_quantity_band:
                names.append(name)
        return cls(tuple(dict.fromkeys(names)), interval)

    def with_classes(
        self, requested_bands: Sequence[str], classes: Sequence[str], has_legacy: bool
    ) -> Self:
        """Return the bands of a class map. `has_legacy` adds the legacy disagreement band."""
        class_bands = replace(self, classes=tuple(classes))
        set_sizes = [name for name in requested_bands if name.startswith(SET_SIZE_PREFIX)]
        names = [
            *CLASS_VALUED_BANDS,
            *class_bands.probability_bands,
            *("entropy", f"{SET_SIZE_PREFIX}90", *set_sizes, "di", "aoa"),
        ]
        if has_legacy:
            names.append(LEGACY_BAND)
        return replace(class_bands, names=tuple(dict.fromkeys(names)))

    def with_parts(self, parts: Sequence[str]) -> Self:
        """Return the bands of a composition, with the texture class for sand, silt and clay."""
        names = [*parts, *(f"{part}_{bound}" for part in parts for bound in self.bounds)]
        if sorted(map(str.casefold, parts)) == sorted(TEXTURE_PARTS):
            names.append(TEXTURE_BAND)
        return replace(self, names=(*names, "di", "aoa"), parts=tuple(parts))

    def get_part_bounds(self, part: str) -> dict[str, tuple[str, IntervalKind]]:
        """Return the side and kind of each interval band of `part`, by band name."""
        prefix = f"{part}_"
        part_bands = (name for name in self.names if name.startswith(prefix))
        parsed = {
            name: self.interval.parse_band_name(name.removeprefix(prefix)) for name in part_bands
        }
        return {name: bound for name, bound in parsed.items() if bound}

    @property
    def probability_bands(self) -> dict[str, str]:
        """The class of each probability band. Slugs are numbered if any is repeated or empty."""
        slugs = [re.sub(r"[\W_]+", "_", name.casefold())[:40].strip("_") for name in self.classes]
        if "" in slugs or len(set(slugs)) < len(slugs):
            slugs = [f"{number}_{slug}".strip("_") for number, slug in enumerate(slugs, 1)]
        return {f"probability_{slug}": name for slug, name in zip(slugs, self.classes, strict=True)}

    @property
    def bounds(self) -> dict[str, tuple[str, IntervalKind]]:
        """The side and kind of each conformal band. For prediction sets, CV replaces CV+."""
        bounds: dict[str, tuple[str, IntervalKind]] = {}
        if self.parts:
            for part in self.parts:
                bounds |= self.get_part_bounds(part)
            return bounds
        for name in self.names:
            if parsed := self.interval.parse_band_name(name):
                side, kind = parsed
                if self.classes and kind.method == "cv_plus":
                    kind = replace(kind, method="cv")
                bounds[name] = (side, kind)
        return bounds

    @property
    def needs_fold_models(self) -> bool:
        """Whether a band uses CV+, which predicts with each fold's models."""
        return any(kind.method == "cv_plus" for _, kind in self.bounds.values())

    def get_description(self, name: str) -> str:
        """Return the description of band `name`."""
        if name in self.parts:
            return f"The estimate of the mean of {name}; the parts sum to 100"
        if not self.classes:
            if name in QUANTITY_DESCRIPTIONS:
                return QUANTITY_DESCRIPTIONS[name]
            side, kind = self.bounds[name]
            return f"The {side} bound of the {kind}"
        if name in self.bounds:
            return f"The number of classes in the {self.bounds[name][1].level:g}% prediction set"
        return CLASS_DESCRIPTIONS.get(name) or f"The probability of {self.probability_bands[name]}"

    def get_unit(self, name: str, target_unit: str) -> str:
        """Return the unit of band `name`; empty if it is dimensionless."""
        if name == "entropy":
            return "bits"
        return "" if name in SHARED_DESCRIPTIONS else target_unit

    def is_coded(self, name: str) -> bool:
        """Return whether band `name` has integer codes, which must not be averaged."""
        coded_bands = (*CLASS_VALUED_BANDS, LEGACY_BAND, *self.bounds) if self.classes else ()
        return name in ("aoa", TEXTURE_BAND, *coded_bands)
