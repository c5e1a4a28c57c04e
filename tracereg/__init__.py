"""R-style low-rank modelling: write a formula, call ``fit()``, read ``summary()``."""

from tracereg import datasets
from tracereg.bilinear.convergence import ConvergenceWarning
from tracereg.results import load

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "datasets",
    "load",
]
