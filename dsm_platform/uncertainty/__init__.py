"""Prediction intervals, prediction sets and the area of applicability."""
