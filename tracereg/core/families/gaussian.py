"""Measurements beside responses of other families, with the mean ``centre + unit * η``."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from tracereg.core.families.family import Derivatives, Steps, by_moments
from tracereg.linalg.arrays import Array, divide_or_zero


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The ``dispersion`` is the variance on the scale of η."""

    weights: Array
    dispersion: Array
    centre: Array
    unit: Array

    def link(self, mean: Array) -> Array:
        return (mean - self.centre) / self.unit

    def mean(self, eta: Array) -> Array:
        return self.centre + self.unit * eta

    def variance(self, eta: Array) -> Array:
        return np.zeros_like(eta) + divide_or_zero(self.unit**2 * self.dispersion, self.weights)

    def observed(self, y: Array) -> Array:
        return y

    def derivatives(
        self, y: Array, eta: Array, smoothing: Array | float, expected: bool = False
    ) -> Derivatives:
        precisions = np.broadcast_to(self.weights / self.dispersion, eta.shape)
        return Derivatives(precisions * (self.link(y) - eta), precisions)

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        variances = np.where(self.weights > 0, 2 * np.pi * self.variance(eta), 1.0)
        return -(np.log(variances) + self.deviance(y, eta)) / 2

    def deviance(self, y: Array, eta: Array) -> Array:
        """Scaled, so that it adds to those of other families whatever the unit."""
        return self.weights * (self.link(y) - eta) ** 2 / self.dispersion

    def steps(self, y: Array, eta: Array) -> Steps:
        level = ndtr(divide_or_zero(y - self.mean(eta), np.sqrt(self.variance(eta))))
        return Steps(level, level)

    def quantile(self, level: Array | float, eta: Array, variance: Array) -> Array:
        return self.mean(eta) + ndtri(level) * np.sqrt(self.variance(eta) + self.unit**2 * variance)

    def excess(self, eta: Array) -> Array:
        """All of the variance is the dispersion's."""
        return np.full(eta.shape, np.inf)

    def by_dispersion(self, y: Array, eta: Array, leverage: Array | float) -> Derivatives:
        excess = np.broadcast_to((self.weights > 0) / self.dispersion, eta.shape)
        return by_moments(self.deviance(y, eta), excess, leverage)
