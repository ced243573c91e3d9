"""The map grid and its covariate layers. This package does not depend on samples or targets."""
