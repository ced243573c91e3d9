"""The twelve texture classes of the USDA's Soil Survey Manual."""

import numpy as np

from dsm_platform.arrays import FloatArray, IntArray
from dsm_platform.mapping.palette import Palette

TEXTURE_PARTS = ("sand", "silt", "clay")
TEXTURE_COLOURS = {
    "sand": "fdf0a6",
    "loamy sand": "f6d374",
    "sandy loam": "e8a94f",
    "loam": "a3a847",
    "silt loam": "6dbb8a",
    "silt": "b5e2cf",
    "sandy clay loam": "d97748",
    "clay loam": "96704e",
    "silty clay loam": "3f8fa3",
    "sandy clay": "b23a48",
    "silty clay": "4a55a2",
    "clay": "5e2b5f",
}


def build_texture_palette() -> Palette:
    """Return the palette of the texture classes, with codes from 1."""
    colours = tuple((r, g, b) for r, g, b in map(bytes.fromhex, TEXTURE_COLOURS.values()))
    return Palette(tuple(range(1, len(TEXTURE_COLOURS) + 1)), tuple(TEXTURE_COLOURS), colours)


def classify_texture(sand: FloatArray, silt: FloatArray, clay: FloatArray) -> IntArray:
    """Return class indices into `TEXTURE_COLOURS`, from percentages. The first match applies."""
    rules = {
        "sand": silt + 1.5 * clay < 15,
        "loamy sand": silt + 2 * clay < 30,
        "sandy clay": (clay >= 35) & (sand > 45),
        "silty clay": (clay >= 40) & (silt >= 40),
        "clay": clay >= 40,
        "silty clay loam": (clay >= 27) & (sand <= 20),
        "clay loam": (clay >= 27) & (sand <= 45),
        "sandy clay loam": (clay >= 20) & (silt < 28) & (sand > 45),
        "silt": (silt >= 80) & (clay < 12),
        "silt loam": silt >= 50,
        "loam": (clay >= 7) & (sand <= 52),
    }
    class_names = list(TEXTURE_COLOURS)
    indices = [class_names.index(name) for name in rules]
    return np.select(list(rules.values()), indices, default=class_names.index("sandy loam"))
