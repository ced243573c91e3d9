"""The names of the terrain layers. With the DEM, they include GPTransCNN's 17 covariates."""

from dsm_platform.errors import InputError, format_suggestion
from dsm_platform.region.inputs import Terrain

LOCAL_LAYERS = (
    *("slope", "aspect", "eastness", "northness", "hillshade", "profile_curvature"),
    *("plan_curvature", "convergence", "ruggedness", "undulation", "tpi"),
)
FLOW_LAYERS = (
    *("catchment_area", "twi", "ls_factor", "channel_base_level", "channel_distance"),
    *("valley_depth", "relative_slope_position"),
)


def list_terrain_layers(settings: Terrain) -> list[str]:
    """Return the names in `settings.layers` in canonical order, or all names if it is empty."""
    available = [
        *LOCAL_LAYERS,
        *(f"tpi_{window}" for window in settings.position_windows),
        *FLOW_LAYERS,
    ]
    for name in settings.layers:
        if name not in available:
            hint = format_suggestion(name, available)
            raise InputError(f"covariates.terrain.layers: there is no layer '{name}'. {hint}")
    return [name for name in available if name in settings.layers or not settings.layers]
