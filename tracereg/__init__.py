"""R-style low-rank modelling: write a formula, call ``fit()``, read ``summary()``."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tracereg import datasets
from tracereg.bilinear.convergence import ConvergenceWarning
from tracereg.records import ON_FIRST_USE
from tracereg.regression import ReducedRankRegression, RegressionResults, rsc
from tracereg.results import load

if TYPE_CHECKING:
    from tracereg import simulate
    from tracereg.completion import MatrixCompletion, MatrixCompletionResults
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


def __getattr__(name: str) -> Any:
    if name == "simulate":
        return import_module("tracereg.simulate")
    for module in map(import_module, ON_FIRST_USE if name in __all__ else ()):
        if name in module.__all__:
            return getattr(module, name)
    raise AttributeError(f"module 'tracereg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
