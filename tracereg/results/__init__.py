"""What the results of all models share."""

from tracereg.results.base import Results, components, load
from tracereg.results.bootstrap import Bootstrap
from tracereg.results.coefficients import CoefficientInference
from tracereg.results.prediction import Prediction

__all__ = ["Bootstrap", "CoefficientInference", "Prediction", "Results", "components", "load"]
