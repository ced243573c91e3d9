"""Whole commands, composed from stages and tasks. No module here imports Dagster."""
