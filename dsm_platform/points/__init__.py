"""Soil samples: reading, location on the grid, depth harmonisation and quality control."""
