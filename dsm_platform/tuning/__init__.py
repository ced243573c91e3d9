"""Hyperparameter search, selection and blending. It runs no fit itself and reads no test label."""
