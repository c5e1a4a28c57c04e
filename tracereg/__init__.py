"""R-style low-rank modelling: write a formula, call ``fit()``, read ``summary()``."""

from tracereg import datasets, simulate
from tracereg.bilinear.convergence import ConvergenceWarning
from tracereg.completion import MatrixCompletion, MatrixCompletionResults
from tracereg.regression import ReducedRankRegression, RegressionResults, rsc
from tracereg.results import load
from tracereg.trace import MultiTaskRegression, MultiTaskResults, TraceRegression, TraceResults

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "MatrixCompletion",
    "MatrixCompletionResults",
    "MultiTaskRegression",
    "MultiTaskResults",
    "ReducedRankRegression",
    "RegressionResults",
    "TraceRegression",
    "TraceResults",
    "datasets",
    "load",
    "rsc",
    "simulate",
]
