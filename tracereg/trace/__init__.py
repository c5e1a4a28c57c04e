"""Trace regression with matrix predictors, column masks and diagonal designs."""

from tracereg.trace.model import TraceRegression
from tracereg.trace.multitask import MultiTaskRegression
from tracereg.trace.multitask_results import MultiTaskResults
from tracereg.trace.results import DiagonalResults, TraceResults

__all__ = [
    "DiagonalResults",
    "MultiTaskRegression",
    "MultiTaskResults",
    "TraceRegression",
    "TraceResults",
]
