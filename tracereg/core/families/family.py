"""What a family provides. An instance stands for some cells, and holds their parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from tracereg.linalg.arrays import Array

# Beyond this, a probability cannot be told from 1.
LARGEST_LINK = 36.0
# A dispersion of 0 is computed as this, so that one formula serves with and without it.
LEAST_DISPERSION = 1e-12

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(5)


class Derivatives(NamedTuple):
    """Of each cell's log-likelihood by a parameter: the first, and the negative of the second."""

    score: Array
    information: Array


class Steps(NamedTuple):
    """The distribution function just ``below`` each observation, and ``at`` it."""

    below: Array
    at: Array


class Family(Protocol):
    """The arrays have one entry for each cell. ``y`` is finite even where the weight is 0."""

    def mean(self, eta: Array) -> Array: ...

    def variance(self, eta: Array) -> Array:
        """Of an observation about its mean."""

    def observed(self, y: Array) -> Array:
        """The observations on the scale of the mean."""

    def derivatives(
        self, y: Array, eta: Array, smoothing: Array | float, expected: bool = False
    ) -> Derivatives:
        """By η. Each cell also holds ``smoothing`` made-up observations, which keep η finite."""

    def log_likelihood(self, y: Array, eta: Array) -> Array: ...

    def deviance(self, y: Array, eta: Array) -> Array: ...

    def steps(self, y: Array, eta: Array) -> Steps: ...

    def quantile(self, level: Array | float, eta: Array, variance: Array) -> Array:
        """Of a new observation, as `observed` has it, if η is normal with this variance."""


def averaged(function: Callable[[Array], Array], eta: Array, variance: Array | None) -> Array:
    """The mean of a function of a normal η, by Gauss and Hermite's rule."""
    if variance is None:
        return function(eta)
    deviation = np.sqrt(variance)
    masses = _MASSES / _MASSES.sum()
    total = masses[0] * function(eta + _NODES[0] * deviation)
    for node, mass in zip(_NODES[1:], masses[1:], strict=True):
        total += mass * function(eta + node * deviation)
    return total


def by_moments(squares: Array, excess: Array, leverage: Array | float) -> Derivatives:
    """The derivatives by a dispersion, if the residuals were normal.

    ``squares`` are those of the Pearson residuals, and ``excess`` is the derivative of the log of
    their variance. A residual is expected to lack its ``leverage``.
    """
    return Derivatives(score=excess * (squares - 1 + leverage) / 2, information=excess**2 / 2)


def steps_in(probabilities: Array, outcome: Array) -> Steps:
    """For outcomes that count from 0, along the last axis of their probabilities."""
    position = np.rint(outcome).astype(np.intp)[..., None]
    at = np.take_along_axis(probabilities.cumsum(axis=-1), position, -1)[..., 0]
    return Steps(below=at - np.take_along_axis(probabilities, position, -1)[..., 0], at=at)


def quantile_in(probabilities: Array, level: Array | float) -> Array:
    """The first such outcome at which the distribution function reaches the level."""
    is_short = probabilities[..., :-1].cumsum(axis=-1) < np.asarray(level)[..., None]
    return np.where(np.isnan(probabilities[..., 0]), np.nan, is_short.sum(axis=-1))
