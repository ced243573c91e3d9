"""The settings that apply only to a target with `kind: classes`."""

from typing import Annotated, Literal

from pydantic import Field

from dsm_platform import limits
from dsm_platform.region.section import Positive, Section


class RareClasses(Section):
    """The handling of classes that have few training samples."""

    rule: Literal["keep", "merge", "drop"] = "keep"
    """`merge` combines the rare classes into one. `drop` excludes their samples from training."""
    below: Annotated[int, Field(ge=2)] = 5
    """A class is rare if it has fewer training samples than this."""
    into: str = "other"
    """The name of the class that the rare classes are merged into."""


class Legacy(Section):
    """A legacy soil map, used as a source of virtual samples and for comparison."""

    path: str
    """The path of the legacy map: polygons, or a raster of codes."""
    column: str | None = None
    """The polygon attribute that names the map unit."""
    layer: str | None = None
    """The layer to read, if the GeoPackage has several."""
    legend: str | None = None
    """The path of a table with the columns `unit`, `class` and, for mixed units, `proportion`.
    Default: each map unit is a class."""
    samples: Annotated[int, Field(ge=0, le=limits.MAX_VIRTUAL_SAMPLES)] = 2000
    """The number of virtual samples to draw, before filtering. With 0, the map is only compared."""
    similarity: Annotated[float, Field(gt=0, le=1)] = 0.9
    """A virtual sample is kept if it is as similar to its class as this fraction of the field
    samples are."""
    weight: Positive | None = None
    """The training weight of each virtual sample, where a field sample has 1.
    Default: their total weight is at most that of the field samples."""
