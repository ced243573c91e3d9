"""The region file and the workspace that holds it. This package opens no samples or rasters."""
