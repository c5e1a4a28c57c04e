"""Counts of mean μ = exp η and variance μ + αμ²: negative binomial, or Poisson at α = 0."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, digamma, xlogy

from tracereg.core.families.family import LARGEST_LINK, LEAST_DISPERSION, Derivatives, Steps
from tracereg.linalg.arrays import Array

# Below this α, the digamma functions in its score cancel, and the score's limit is used.
_NEARLY_POISSON = 1e-4
# The relative change of α over which the change of its score is measured.
_NUDGE = 0.01
# The observed information can be negative, so this share of a rough expected one is mixed in.
_EXPECTED_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Counts:
    weights: Array
    dispersion: Array

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, 2 * LARGEST_LINK))

    def variance(self, eta: Array) -> Array:
        mean = self.mean(eta)
        return mean + self.dispersion * mean**2

    def observed(self, y: Array) -> Array:
        return y

    def derivatives(
        self, y: Array, eta: Array, smoothing: Array | float, expected: bool = False
    ) -> Derivatives:
        mean = self.mean(eta)
        y = y + smoothing / 2
        damping = 1 / (1 + self.dispersion * mean)
        weights = self.weights * damping
        information = weights * mean
        if not expected:
            information *= damping * (1 + self.dispersion * y)
        return Derivatives(weights * (y - mean), information)

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        size = 1 / self._alpha
        odds = self._alpha * self.mean(eta)
        ways = -np.log(y + size) - betaln(size, y + 1)
        return self.weights * (ways + xlogy(y, odds) - (y + size) * np.log1p(odds))

    def deviance(self, y: Array, eta: Array) -> Array:
        alpha = self._alpha
        mean = self.mean(eta)
        ratio = np.log1p(alpha * y) - np.log1p(alpha * mean)
        half = xlogy(y, y) - y * eta - (y + 1 / alpha) * ratio
        return 2 * self.weights * np.maximum(half, 0)

    def steps(self, y: Array, eta: Array) -> Steps:
        from scipy.stats import nbinom  # Slower to import than most fits are to run.

        law = nbinom(1 / self._alpha, 1 / (1 + self._alpha * self.mean(eta)))
        return Steps(law.cdf(y - 1), law.cdf(y))

    def quantile(self, level: Array | float, eta: Array, variance: Array) -> Array:
        """Of the negative binomial with the same mean and variance."""
        from scipy.stats import nbinom

        variance = np.minimum(variance, LARGEST_LINK / 2)
        alpha = np.maximum((1 + self.dispersion) * np.exp(variance) - 1, _NEARLY_POISSON**2)
        return nbinom.ppf(level, 1 / alpha, 1 / (1 + alpha * self.mean(eta + variance / 2)))

    def excess(self, eta: Array) -> Array:
        """What α multiplies in the variance over the Poisson's."""
        return self.mean(eta)

    def by_dispersion(self, y: Array, eta: Array, leverage: Array | float) -> Derivatives:
        """Of the likelihood, with Cox and Reid's allowance for the fitted means."""
        mean = self.mean(eta)
        alpha = self.dispersion
        excess = mean / (1 + alpha * mean)
        score = _alpha_score(y, mean, alpha)
        step = _NUDGE * np.maximum(alpha, _NEARLY_POISSON / 2)
        change = (score - _alpha_score(y, mean, alpha + step)) / step
        of_fit = (self.weights > 0) * leverage * excess / 2
        observed = self.weights * change + of_fit * excess
        expected = self.weights * excess**2 / (2 + 2 * alpha)
        information = _EXPECTED_SHARE * expected + (1 - _EXPECTED_SHARE) * observed
        return Derivatives(self.weights * score + of_fit, information)

    @property
    def _alpha(self) -> Array:
        return np.maximum(self.dispersion, LEAST_DISPERSION)


def _alpha_score(y: Array, mean: Array, alpha: Array) -> Array:
    spread = 1 + alpha * mean
    is_exact = alpha > _NEARLY_POISSON
    limit = 0.0 if is_exact.all() else ((y - mean) ** 2 / spread - y) / (2 * spread)
    size = 1 / np.maximum(alpha, _NEARLY_POISSON)
    exact = size**2 * (np.log1p(alpha * mean) - _digamma_gain(y, size)) + size * (y - mean) / spread
    return np.where(is_exact, exact, limit)


def _digamma_gain(y: Array, size: Array) -> Array:
    """ψ(size + y) − ψ(size). Small counts in long columns are looked up."""
    most = int(y.max(initial=0)) + 1
    if len(size) > 1 or 2 * most > len(y):
        return digamma(size + y) - digamma(size)
    table = digamma(size + np.arange(most + 1)[:, None]) - digamma(size)
    return np.take_along_axis(table, np.rint(y).astype(np.intp), axis=0)
