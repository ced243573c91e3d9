"""Keep each class's code and colour the same in every release of a partition."""

from collections.abc import Sequence

from dsm_platform.catalog.ledger_view import Release
from dsm_platform.mapping.palette import Colour, Palette, generate_colours
from dsm_platform.points.classes import ClassLegend, normalize_label
from dsm_platform.store.artifacts import Store


def read_palettes(store: Store, releases: Sequence[Release]) -> list[Palette]:
    """Return the releases' class palettes: the current one's, then the others from the newest."""
    ranked = sorted(releases, key=lambda release: (release.state != "current", -release.number))
    manifests = filter(None, (store.find_manifest(release.key) for release in ranked))
    stored = (manifest.summary["palettes"].get("prediction") for manifest in manifests)
    return [Palette(**palette) for palette in stored if palette]


def assign_palette(legend: ClassLegend, earlier: Sequence[Palette]) -> Palette:
    """Return the palette of `legend`, in its order.

    A class keeps its code and colour from `earlier`, where the first palette wins a conflict. A
    new class gets a code and a colour that no class has had. A label that is a whole number is
    always equal to its code.
    """
    codes = {
        normalize_label(name): code
        for name, code in zip(legend.names, legend.codes, strict=True)
        if name == str(code)
    }
    colours: dict[str, Colour] = {}
    for palette in earlier:
        for name, code, colour in zip(palette.names, palette.codes, palette.colours, strict=True):
            red, green, blue = colour
            if code not in codes.values():
                codes.setdefault(normalize_label(name), code)
            if (red, green, blue) not in colours.values():
                colours.setdefault(normalize_label(name), (red, green, blue))
    keys = [normalize_label(name) for name in legend.names]
    unused_colours = (colour for colour in generate_colours() if colour not in colours.values())
    for key in keys:
        if key not in codes:
            codes[key] = max(codes.values(), default=0) + 1
        if key not in colours:
            colours[key] = next(unused_colours)
    return Palette(tuple(codes[k] for k in keys), legend.names, tuple(colours[k] for k in keys))
