"""The geo-positional transformer with a 1D CNN, and its six ablations, from shared parts."""
