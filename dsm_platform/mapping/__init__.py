"""Computes map bands from models and a stack: extent, tile prediction, probe and output files."""
