"""Evaluate stored models on perturbed rows, for `calibration` and `explanations`."""
