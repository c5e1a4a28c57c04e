"""Reduced-rank multivariate regression."""

from tracereg.regression.model import ReducedRankRegression, rsc
from tracereg.regression.results import RegressionResults

__all__ = ["ReducedRankRegression", "RegressionResults", "rsc"]
