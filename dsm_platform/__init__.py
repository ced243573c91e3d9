"""Digital soil mapping: from samples and rasters to maps that can be defended."""
