"""The codes, colours and names with which a GIS displays a class band."""

from collections.abc import Iterator
from colorsys import hsv_to_rgb
from dataclasses import dataclass
from itertools import count
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

Colour = tuple[int, int, int]
# The raster attribute table's fields: name, GDAL's type (0 integer, 2 string) and GDAL's usage.
ATTRIBUTE_TABLE_FIELDS = (
    ("Value", 0, 5),
    ("Class", 2, 2),
    ("Red", 0, 6),
    ("Green", 0, 7),
    ("Blue", 0, 8),
)
# Matplotlib's tab20, dark shades first. Listed here because keys are resolved without Matplotlib.
DISTINCT_COLOURS = (
    "1f77b4", "ff7f0e", "2ca02c", "d62728", "9467bd", "8c564b", "e377c2", "7f7f7f", "bcbd22",
    "17becf", "aec7e8", "ffbb78", "98df8a", "ff9896", "c5b0d5", "c49c94", "f7b6d2", "c7c7c7",
    "dbdb8d", "9edae5",
)  # fmt: skip


def generate_colours() -> Iterator[Colour]:
    """Yield 20 distinct colours, then an infinite sequence of well-spaced hues."""
    for channels in map(bytes.fromhex, DISTINCT_COLOURS):
        yield channels[0], channels[1], channels[2]
    for index in count():
        rgb = hsv_to_rgb(index * 0.618034 % 1, 0.45 + 0.25 * (index % 3), 0.95 - 0.3 * (index % 2))
        yield round(255 * rgb[0]), round(255 * rgb[1]), round(255 * rgb[2])


@dataclass(frozen=True)
class Palette:
    """The code, name and RGB colour of each class, in legend order."""

    codes: tuple[int, ...]
    names: tuple[str, ...]
    colours: tuple[Colour, ...]

    @property
    def storage_type(self) -> tuple[str, int]:
        """The smallest data type that represents the codes, and its nodata value."""
        for dtype in ("uint8", "uint16"):
            if min(self.codes) >= 0 and max(self.codes) < np.iinfo(dtype).max:
                return dtype, int(np.iinfo(dtype).max)
        return "int32", int(np.iinfo("int32").min)

    @property
    def colour_table(self) -> dict[int, Colour] | None:
        """The GeoTIFF colour table; None for 32-bit codes, which use the attribute table."""
        if self.storage_type[0] == "int32":
            return None
        return dict(zip(self.codes, self.colours, strict=True))

    def to_aux_xml(self) -> bytes:
        """Return the `.aux.xml` content from which GDAL and QGIS read the class names."""
        root = Element("PAMDataset")
        band = SubElement(root, "PAMRasterBand", band="1")
        if self.colour_table:
            categories = SubElement(band, "CategoryNames")
            names_by_code = dict(zip(self.codes, self.names, strict=True))
            for code in range(max(self.codes) + 1):
                SubElement(categories, "Category").text = names_by_code.get(code)
        table = SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
        for index, field in enumerate(ATTRIBUTE_TABLE_FIELDS):
            definition = SubElement(table, "FieldDefn", index=str(index))
            for tag, value in zip(("Name", "Type", "Usage"), field, strict=True):
                SubElement(definition, tag).text = str(value)
        for index, (code, name) in enumerate(zip(self.codes, self.names, strict=True)):
            row = SubElement(table, "Row", index=str(index))
            for value in (code, name, *self.colours[index]):
                SubElement(row, "F").text = str(value)
        return tostring(root, encoding="utf-8")
