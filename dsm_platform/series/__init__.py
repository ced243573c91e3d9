"""Time-series covariates: dated rasters and tables, smoothed to regular time steps."""
