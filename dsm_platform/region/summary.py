"""The `summary` section of a region file."""

from dsm_platform.region.section import Section


class Summary(Section):
    """The settings for means and totals over areas."""

    polygons: str | None = None
    """The path of the areas to summarise, in addition to the whole map."""
    layer: str | None = None
    """The layer to read, if the GeoPackage has several."""
    label: str | None = None
    """The attribute that names the areas. Default: the first text attribute."""
    total: bool = False
    """Whether to require totals. They are always reported if the unit is an amount per area."""
