"""R-style low-rank modelling."""

__version__ = "0.1.0"
