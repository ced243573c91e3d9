"""Statistics of a map over polygons: totals, trajectories and tests of change."""
