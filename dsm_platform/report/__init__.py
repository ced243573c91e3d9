"""The HTML report of a release, with its figures and tables."""
