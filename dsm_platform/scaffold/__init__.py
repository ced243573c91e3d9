"""Generates region files: from a user's inputs for `dsm init`, and simulated for `dsm demo`."""
