"""Read the polygons that a summary has a row for."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import shapely

from dsm_platform.covariates.grid import Grid
from dsm_platform.covariates.lonlat_shapes import measure_areas_m2
from dsm_platform.covariates.polygons import get_attribute_column, project_polygons
from dsm_platform.covariates.vectors import Features, read_features
from dsm_platform.errors import InputError
from dsm_platform.stages.summary.config import AreaSource

MAX_IGNORED_OVERLAP = 1e-3
"""As a share of the smaller polygon's area."""


@dataclass(frozen=True)
class Areas:
    """Named polygons. `tree` has them in the cell coordinates of the map's grid."""

    features: Features | None
    tree: shapely.STRtree
    names: list[str]
    areas_m2: list[float]
    """The area of each whole polygon, including the parts that `tree` omits."""

    @classmethod
    def read(cls, source: AreaSource | None, grid: Grid) -> Self:
        """Return the polygons of `source`, and raise if none of them is on `grid`."""
        if not source:
            return cls(None, shapely.STRtree([]), [], [])
        features = read_features(source.path, source.layer)
        tree = project_polygons(features, source.path, grid).tree
        if not len(tree.query(shapely.box(0, 0, grid.width, grid.height))):
            raise InputError(
                f"{source.path.name}: no polygon lies on the map. Check its coordinate system."
            )
        areas_m2 = measure_areas_m2(features.shapes, str(features.crs))
        return cls(features, tree, _read_names(features, source), areas_m2.tolist())

    def list_geometry_notes(self) -> list[list[str]]:
        """Return, for each polygon, whether it is empty, was repaired or overlaps another."""
        if not self.features:
            return []
        overlapping = self._find_overlapping_indices()
        pairs = zip(self.tree.geometries, self.features.shapes, strict=True)
        notes_by_polygon = []
        for index, (projected, original) in enumerate(pairs):
            if projected is None or not projected.area:
                notes_by_polygon.append(["without an area"])
                continue
            notes = [] if original.is_valid else ["repaired"]
            if index in overlapping:
                notes.append("overlaps another")
            notes_by_polygon.append(notes)
        return notes_by_polygon

    def _find_overlapping_indices(self) -> set[int]:
        shapes = self.tree.geometries
        pairs = self.tree.query(shapes, "intersects")
        pairs = pairs[:, pairs[0] < pairs[1]]
        first, second = shapes[pairs]
        shared_areas = shapely.area(shapely.intersection(first, second))
        smaller_areas = np.minimum(shapely.area(first), shapely.area(second))
        return set(pairs[:, shared_areas > MAX_IGNORED_OVERLAP * smaller_areas].ravel().tolist())


def _read_names(features: Features, source: AreaSource) -> list[str]:
    """Return each polygon's name: by default its first text attribute, or else its number."""
    if source.name_attribute:
        names = get_attribute_column(features.attributes, source.name_attribute, source.path)
    else:
        text_columns = features.attributes.select(pl.col(pl.String)).get_columns()
        names = text_columns[0] if text_columns else pl.Series([None] * len(features.shapes))
    return [str(number if name is None else name) for number, name in enumerate(names, 1)]
