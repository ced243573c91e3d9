"""Families that learn from one row of features for each cell."""
