"""Stage definitions, key resolution and execution. No module here knows a stage by name."""
