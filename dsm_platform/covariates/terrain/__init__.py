"""Terrain layers from a DEM, computed on the DEM's grid with ground distances in metres."""
