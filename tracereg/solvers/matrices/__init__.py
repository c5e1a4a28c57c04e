"""Regression on matrix predictors: Gauss-Newton steps on both factors."""
