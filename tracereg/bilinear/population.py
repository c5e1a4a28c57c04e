"""What the tasks have in common: the distributions of their scores and their noise variances."""

from __future__ import annotations

import numpy as np
from scipy.special import gammaln

from tracereg.bilinear.gaussians import Gaussians, posteriors
from tracereg.linalg.arrays import Array
from tracereg.records import record

# Degrees of freedom of the prior on a task's noise variance, from nearly free to fully pooled.
_POOLING = np.array([4.0, 10, 30, 100, 1e6])[:, None]


@record("task_population")
class Population:
    """The distribution of ``mean + root @ z`` for standard normal z, which may be degenerate."""

    mean: Array
    root: Array

    @classmethod
    def of(cls, mean: Array, cov: Array) -> Population:
        variances, axes = np.linalg.eigh(cov)
        return cls(mean, axes * np.sqrt(np.maximum(variances, 0)))

    def mapped(self, matrix: Array) -> Population:
        """The distribution of ``x @ matrix``."""
        return Population(self.mean @ matrix, matrix.T @ self.root)

    def posterior(self, precision: Array, shift: Array) -> tuple[Gaussians, float]:
        """Each task's posterior, from its normal equations, and twice their total divergence."""
        size = self.root.shape[1]
        standard = posteriors(
            np.eye(size) + self.root.T @ precision @ self.root,
            (shift - precision @ self.mean) @ self.root,
        )
        volume = np.linalg.slogdet(standard.cov)[1].sum()
        spread = standard.mapped(self.root.T)
        divergence = np.trace(standard.scatter()) - size * len(shift) - volume
        return Gaussians(spread.mean + self.mean, spread.cov), float(divergence)


def learn_population(
    prior: Population, precision: Array, shift: Array, centred: bool
) -> tuple[Population, Gaussians, float]:
    """A likelier population, of mean zero if `centred`, and its `Population.posterior`.

    EM is safe, but crawls where the tasks agree and a variance is near zero. Fisher scoring goes
    straight there, but can overshoot. Whichever does better is taken.
    """
    scores, _ = prior.posterior(precision, shift)
    steps = (_em(scores, centred), _scoring(prior, scores, precision, shift, centred))
    outcomes = [(step, *step.posterior(precision, shift)) for step in steps]
    return min(outcomes, key=lambda o: misfit(o[1], precision, shift).sum() + o[2])


def misfit(scores: Gaussians, precision: Array, shift: Array) -> Array:
    """Each task's expected ``v' precision v - 2 shift' v``."""
    quadratic = np.einsum("tij,tij->t", precision, scores.second_moments())
    return quadratic - 2 * np.einsum("ti,ti->t", shift, scores.mean)


def _em(scores: Gaussians, centred: bool) -> Population:
    mean = scores.mean.mean(axis=0) * (not centred)
    return Population.of(
        mean, Gaussians(scores.mean - mean, scores.cov).scatter() / len(scores.cov)
    )


def _scoring(
    prior: Population, scores: Gaussians, precision: Array, shift: Array, centred: bool
) -> Population:
    tasks, r = shift.shape
    marginal = precision - precision @ scores.cov @ precision
    pull = shift - (precision @ scores.mean[:, :, None])[:, :, 0]
    move = np.linalg.lstsq(marginal.sum(axis=0), pull.sum(axis=0), rcond=None)[0] * (not centred)
    pull = pull - marginal @ move
    flat = marginal.reshape(tasks, r * r)
    information = (flat.T @ flat).reshape(r, r, r, r).transpose(0, 2, 1, 3).reshape(r * r, r * r)
    slope = pull.T @ pull - marginal.sum(axis=0)
    change = np.linalg.lstsq(information, slope.ravel(), rcond=None)[0].reshape(r, r)
    return Population.of(prior.mean + move, prior.root @ prior.root.T + change)


def noise_weights(squares: Array, dof: Array) -> tuple[Array, float]:
    """Each task's expected noise precision given its residual sum of squares, and the deviance.

    The variances have a scaled inverse chi-square prior, which pools them as far as they agree.
    """
    typical = np.full(_POOLING.shape, squares.sum() / dof.sum())
    for _ in range(8):
        weights = (_POOLING + dof) / (_POOLING * typical + squares)
        typical = typical * (weights @ squares / dof.sum())[:, None]
    constants = gammaln((_POOLING + dof) / 2) - gammaln(_POOLING / 2)
    prior = _POOLING * typical
    deviances = (_POOLING + dof) * np.log1p(squares / prior) + dof * np.log(prior) - 2 * constants
    best = np.argmin(deviances.sum(axis=1))
    return (_POOLING[best] + dof) / (prior[best] + squares), float(deviances[best].sum())
