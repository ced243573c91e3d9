"""Timings against baselines, and long statistical studies. Run them with `make bench`."""
