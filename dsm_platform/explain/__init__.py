"""Variable importance and effects for any function of samples, independent of family and store."""
