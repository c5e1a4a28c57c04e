"""Reduced-rank regression: project the responses on the predictors, and cut the SVD."""
