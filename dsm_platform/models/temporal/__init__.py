"""The transformer over monthly series of covariates."""
