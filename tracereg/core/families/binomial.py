"""Shares of successes in m trials, with the mean μ = expit η.

The variance is μ(1 − μ)(1 + ρ(m − 1)) / m, where ρ is the correlation of two trials, as in the
beta-binomial distribution. The estimate is Williams', by quasi-likelihood.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, expit, log_expit, logit, xlogy

from tracereg.core.families.family import (
    LARGEST_LINK,
    Derivatives,
    Steps,
    averaged,
    by_moments,
    quantile_in,
    steps_in,
)
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks

# Within this of 0 or 1, the beta functions of a correlation lose their digits.
_LEAST_CORRELATION = 1e-7


@dataclass(frozen=True, eq=False)
class Binomial:
    weights: Array
    trials: Array
    dispersion: Array

    def link(self, mean: Array) -> Array:
        return logit(mean)

    def mean(self, eta: Array) -> Array:
        return expit(eta)

    def probabilities(self, eta: Array) -> Array:
        return np.stack([expit(-eta), expit(eta)], axis=-1)

    def variance(self, eta: Array) -> Array:
        return expit(eta) * expit(-eta) * self._inflation / self.trials

    def observed(self, y: Array) -> Array:
        return y

    def derivatives(
        self, y: Array, eta: Array, smoothing: Array | float, expected: bool = False
    ) -> Derivatives:
        mean = expit(np.clip(eta, -LARGEST_LINK, LARGEST_LINK))
        weights = self._effective_trials
        score = weights * (y - mean)
        made_up = self.weights * smoothing
        return Derivatives(score + made_up * (0.5 - mean), (weights + made_up) * mean * (1 - mean))

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        return self.weights * _log_chances(y * self.trials, self.trials, eta, self.dispersion)

    def deviance(self, y: Array, eta: Array) -> Array:
        half = xlogy(y, y) + xlogy(1 - y, 1 - y) - log_expit(eta) + (1 - y) * eta
        return 2 * self._effective_trials * np.maximum(half, 0)

    def steps(self, y: Array, eta: Array) -> Steps:
        def steps(chances: Array, successes: Array) -> Array:
            return np.stack(steps_in(chances, successes), axis=-1)

        both = self._from_chances(steps, eta, self.dispersion, y * self.trials)
        return Steps(both[..., 0], both[..., 1])

    def quantile(self, level: Array | float, eta: Array, variance: Array) -> Array:
        """Of the beta-binomial with the same mean and variance."""
        mean = averaged(expit, eta, variance)
        spread = averaged(lambda x: expit(x) * expit(-x), eta, variance)
        spread_of_mean = np.maximum(mean * (1 - mean), np.finfo(float).tiny)
        correlation = 1 - (1 - self.dispersion) * np.minimum(spread / spread_of_mean, 1)
        successes = self._from_chances(quantile_in, logit(mean), correlation, level)
        return np.minimum(successes / self.trials, 1)

    def excess(self, eta: Array) -> Array:
        """What ρ multiplies in the variance over the binomial's."""
        return np.broadcast_to(np.maximum(self.trials - 1, 0), eta.shape)

    def by_dispersion(self, y: Array, eta: Array, leverage: Array | float) -> Derivatives:
        eta = np.clip(eta, -LARGEST_LINK, LARGEST_LINK)
        squares = (y - expit(eta)) ** 2 / self.variance(eta)
        return by_moments(squares, self.weights * self.excess(eta) / self._inflation, leverage)

    @property
    def _inflation(self) -> Array:
        return 1 + self.dispersion * np.maximum(self.trials - 1, 0)

    @property
    def _effective_trials(self) -> Array:
        return self.weights * self.trials / self._inflation

    def _from_chances(
        self,
        read: Callable[[Array, Array], Array],
        eta: Array,
        correlation: Array,
        argument: Array | float,
    ) -> Array:
        """Reads the chances of every number of successes, for a few cells at a time."""
        cells = np.broadcast_arrays(np.ceil(self.trials), eta, correlation, argument)
        trials, links, correlations, arguments = (np.ravel(x) for x in cells)
        successes = np.arange(trials.max(initial=0) + 1)
        found = []
        for part in list(chunks(len(trials), len(successes))) or [slice(0)]:
            most = trials[part, None]
            logs = _log_chances(
                np.minimum(successes, most), most, links[part, None], correlations[part, None]
            )
            found.append(read(np.exp(logs) * (successes <= most), arguments[part]))
        whole = np.concatenate(found)
        return whole.reshape(eta.shape + whole.shape[1:])


def _log_chances(successes: Array, trials: Array, eta: Array, correlation: Array) -> Array:
    failures = trials - successes
    ways = -np.log1p(trials) - betaln(successes + 1, failures + 1)
    eta = np.clip(eta, -LARGEST_LINK, LARGEST_LINK)
    independent = trials * log_expit(eta) - failures * eta
    if not np.any((correlation > _LEAST_CORRELATION) & (trials > 1)):
        return ways + independent
    size = 1 / np.clip(correlation, _LEAST_CORRELATION, 1 - _LEAST_CORRELATION) - 1
    a = size * expit(eta)
    b = size * expit(-eta)
    correlated = betaln(successes + a, failures + b) - betaln(a, b)
    return ways + np.where(correlation > _LEAST_CORRELATION, correlated, independent)
