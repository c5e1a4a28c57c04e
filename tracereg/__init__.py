"""R-style low-rank modelling: write a formula, call ``fit()``, read ``summary()``."""

from tracereg import datasets, simulate
from tracereg.core.convergence import ConvergenceWarning
from tracereg.models.completion import MatrixCompletion
from tracereg.models.dominance import DominantRowWarning
from tracereg.models.multitask import MultiTaskRegression
from tracereg.models.ordination import cca, dbrda
from tracereg.models.regression import ReducedRankRegression, rsc
from tracereg.models.trace import TraceRegression
from tracereg.results import (
    MatrixCompletionResults,
    MultiTaskResults,
    RegressionResults,
    TraceResults,
    load,
    pool,
)

__version__ = "0.2.0"

__all__ = [
    "ConvergenceWarning",
    "DominantRowWarning",
    "MatrixCompletion",
    "MatrixCompletionResults",
    "MultiTaskRegression",
    "MultiTaskResults",
    "ReducedRankRegression",
    "RegressionResults",
    "TraceRegression",
    "TraceResults",
    "cca",
    "datasets",
    "dbrda",
    "load",
    "pool",
    "rsc",
    "simulate",
]
