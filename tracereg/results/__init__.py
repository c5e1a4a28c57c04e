"""What ``fit`` returns: one `Results` class with all that the models share, and a subclass each."""

from tracereg.results.base import Results
from tracereg.results.bootstrap import Bootstrap
from tracereg.results.completion import MatrixCompletionResults
from tracereg.results.loading import load
from tracereg.results.multitask import MultiTaskResults
from tracereg.results.pooling import pool
from tracereg.results.prediction import Prediction
from tracereg.results.regression import RegressionResults
from tracereg.results.trace import TraceResults

__all__ = [
    "Bootstrap",
    "MatrixCompletionResults",
    "MultiTaskResults",
    "Prediction",
    "RegressionResults",
    "Results",
    "TraceResults",
    "load",
    "pool",
]
