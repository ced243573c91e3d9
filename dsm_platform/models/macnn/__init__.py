"""The multi-attention 1D CNN for soil types, and its two ablations."""
