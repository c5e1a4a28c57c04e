"""An inverse-Wishart prior for the covariance Σ of a line, learned from the lines' scatter S.

With the prior Σ ~ IW(ν, νT) and n lines, the estimate is (νT + S) / (ν + n): the target T counts
for ν lines. T is a sum of known matrices with positive weights. They are the single variances, or,
for entries in order, white noise, a common level, and rough and smooth serial correlations of
several ranges. The weights and ν are learned from the evidence,

    log p(S) = log Γ_p((ν + n)/2) − log Γ_p(ν/2) + (ν log|νT| − (ν + n) log|νT + S| − np log π) / 2.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigvalsh
from scipy.special import gammaln

from tracereg.linalg.arrays import Array, Indices

# The least weight in the target, for lines of about unit variance. It bounds the condition number.
_LEAST_WEIGHT = 1e-10
_STEPS = 3
_CANDIDATE_DFS = 16
# At this many times the number of lines, the prior leaves them no say.
_MOST_DF_PER_LINE = 50


def serial_kernels(positions: Indices) -> Array:
    """Exponential and Matérn correlations, whose ranges run from a step to beyond the whole."""
    distances = np.abs(positions[:, None] - positions)
    span = distances.max() + 1
    rough = distances / np.geomspace(1.5, 5 * span, 4)[:, None, None]
    smooth = distances / np.geomspace(2, 2 * span, 3)[:, None, None]
    plain = [np.eye(len(positions)), np.ones(distances.shape)]
    return np.concatenate([plain, np.exp(-rough), (1 + smooth) * np.exp(-smooth)])


@dataclass(frozen=True, eq=False)
class Wishart:
    """Without ``kernels``, the target is diagonal."""

    kernels: Array | None
    weights: Array
    df: float

    @classmethod
    def learned_from(cls, scatter: Array, count: float, kernels: Array | None) -> Wishart:
        variances = np.maximum(scatter.diagonal() / count, _LEAST_WEIGHT)
        weights = variances if kernels is None else np.full(len(kernels), variances.mean())
        prior = cls(kernels, weights / 2, df=len(scatter) + 5.0)
        for _ in range(_STEPS):
            prior = prior.improved(scatter, count)
        return prior

    @property
    def target(self) -> Array:
        if self.kernels is None:
            return np.diag(self.weights)
        return np.einsum("k,kij->ij", self.weights, self.kernels)

    def covariance(self, scatter: Array, count: float) -> Array:
        return (self.df * self.target + scatter) / (self.df + count)

    def evidence(self, scatter: Array, count: float) -> float:
        """Each weight that was learned is charged as in the Bayesian information criterion."""
        target = self.target
        ratios = np.maximum(eigvalsh(scatter, target, check_finite=False), 0)
        df = np.array([self.df])
        in_target_units = _log_evidence(ratios, count, df, df)[0]
        of_units = count * (np.linalg.slogdet(target)[1] + len(target) * np.log(np.pi))
        return float(in_target_units - (of_units + len(self.weights) * np.log(count)) / 2)

    def improved(self, scatter: Array, count: float) -> Wishart:
        prior = self
        for _ in range(_STEPS):
            prior = prior._with_better_weights(scatter, count)
        return prior._with_better_df(scatter, count)

    def _with_better_weights(self, scatter: Array, count: float) -> Wishart:
        """The gradient of the evidence is a difference of two traces. Their ratio is the step."""
        target = self.target
        inverses = np.linalg.inv([target, (self.df * target + scatter) / (self.df + count)])
        if self.kernels is None:
            traces = inverses.diagonal(axis1=1, axis2=2)
        else:
            traces = inverses.reshape(2, -1) @ self.kernels.reshape(len(self.weights), -1).T
        weights = self.weights * np.abs(traces[0] / traces[1])
        return replace(self, weights=np.maximum(weights, _LEAST_WEIGHT))

    def _with_better_df(self, scatter: Array, count: float) -> Wishart:
        """The average of many values of ν, each with the size of the target that suits it."""
        size = len(scatter)
        ratios = np.maximum(eigvalsh(scatter, self.target, check_finite=False), 0)
        excess = np.geomspace(1, _MOST_DF_PER_LINE * count, _CANDIDATE_DFS)
        dfs = size - 1 + excess
        scales = dfs.copy()
        for _ in range(2 * _STEPS):
            in_prior = np.sum(scales[:, None] / (scales[:, None] + ratios), axis=1)
            scales *= dfs * size / ((dfs + count) * in_prior)
        evidence = _log_evidence(ratios, count, dfs, scales)
        chances = np.exp(evidence - evidence.max())
        chances /= chances.sum()
        weights = self.weights * np.exp(chances @ np.log(scales / dfs))
        df = float(size - 1 + np.exp(chances @ np.log(excess)))
        return Wishart(self.kernels, np.maximum(weights, _LEAST_WEIGHT), df)


def _log_evidence(ratios: Array, count: float, dfs: Array, scales: Array) -> Array:
    """Under each prior IW(df, scale · I), for a scatter with these eigenvalues; without its π."""
    before = dfs[:, None]
    after = before + count
    steps = np.arange(len(ratios))
    terms = gammaln((after - steps) / 2) - gammaln((before - steps) / 2)
    terms += (before * np.log(scales[:, None]) - after * np.log(scales[:, None] + ratios)) / 2
    return terms.sum(axis=1)


def low_rank_evidence(
    scatter: Array, count: float, noise: Array, rank: int, is_free: bool
) -> float:
    """The same evidence for a covariance of this rank plus a multiple of the ``noise`` variances.

    Each direction pays, by Laplace's approximation, for how much the lines have narrowed it down,
    unless it ``is_free``.
    """
    size = len(scatter)
    variances = np.linalg.eigvalsh(scatter / np.sqrt(np.outer(noise, noise)))[::-1] / count
    rest = max(variances[rank:].mean(), _LEAST_WEIGHT)
    leading = np.maximum(variances[:rank], rest)
    log_det = np.log(leading).sum() + (size - rank) * np.log(rest) + np.log(noise).sum()
    log_likelihood = -count * (log_det + size * np.log(2 * np.pi * np.e)) / 2
    narrowing = np.log1p(count * (leading / rest - 1) / size)
    unknowns = size - np.arange(rank)
    return float(log_likelihood - ((not is_free) * unknowns @ narrowing + size * np.log(count)) / 2)
