"""What the tasks have in common: the distributions of their scores and their noise variances."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from tracereg.estimates.tasks import Population
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.whitening import covariance_root
from tracereg.solvers.tasks.gaussians import Gaussians, posteriors

# Degrees of freedom of the prior on a task's noise variance, from nearly free to fully pooled.
_PRIOR_DF = np.array([4.0, 10, 30, 100, 1e6])[:, None]
_EM_STEPS = 8


class Equations(NamedTuple):
    """Each task's normal equations for its scores: ``precision @ v = shift``."""

    precision: Array
    shift: Array

    def misfit(self, scores: Gaussians) -> Array:
        """Each task's expected ``v' precision v - 2 shift' v``."""
        quadratic = np.einsum("tij,tij->t", self.precision, scores.second_moments())
        return quadratic - 2 * np.einsum("ti,ti->t", self.shift, scores.mean)


class Scores(NamedTuple):
    """The tasks' ``posteriors`` under a ``population``, and twice their divergence from it."""

    population: Population
    posteriors: Gaussians
    divergence: float


def population_with(mean: Array, cov: Array) -> Population:
    return Population(mean, covariance_root(cov))


def population_of(scores: Array) -> Population:
    """The mean and covariance of scores that are taken as known."""
    mean = scores.mean(axis=0)
    return population_with(mean, (scores - mean).T @ (scores - mean) / len(scores))


def scores_given(population: Population, equations: Equations) -> Scores:
    mean, root = population
    size = root.shape[1]
    standard = posteriors(
        np.eye(size) + root.T @ equations.precision @ root,
        (equations.shift - equations.precision @ mean) @ root,
    )
    log_det_cov = np.linalg.slogdet(standard.cov)[1].sum()
    divergence = np.trace(standard.scatter()) - size * len(equations.shift) - log_det_cov
    deviations = standard.mapped(root.T)
    return Scores(population, Gaussians(deviations.mean + mean, deviations.cov), float(divergence))


def learn_population(prior: Population, equations: Equations, centred: bool) -> Scores:
    """The scores under a likelier population, whose mean is zero if ``centred``.

    EM never lowers the likelihood, but is slow where a variance is near zero. Fisher scoring is
    fast there, but can overshoot. One step of each is tried, and the better is taken.
    """
    current = scores_given(prior, equations)
    steps = [_em_step(current.posteriors, centred), _scoring_step(current, equations, centred)]
    return min(
        (scores_given(step, equations) for step in steps),
        key=lambda scores: equations.misfit(scores.posteriors).sum() + scores.divergence,
    )


def _em_step(scores: Gaussians, centred: bool) -> Population:
    mean = scores.mean.mean(axis=0) * (not centred)
    scatter = Gaussians(scores.mean - mean, scores.cov).scatter()
    return population_with(mean, scatter / len(scores.cov))


def _scoring_step(current: Scores, equations: Equations, centred: bool) -> Population:
    precision, shift = equations
    prior = current.population
    tasks, rank = shift.shape
    # Each task's information about the mean, and its gradient, with its scores integrated out.
    marginal = precision - precision @ current.posteriors.cov @ precision
    gradients = shift - np.einsum("tij,tj->ti", precision, current.posteriors.mean)
    move = np.linalg.lstsq(marginal.sum(axis=0), gradients.sum(axis=0), rcond=None)[0]
    move *= not centred
    gradients = gradients - marginal @ move
    # The same for the covariance. Its information is the sum of marginal ⊗ marginal.
    flat = marginal.reshape(tasks, rank**2)
    products = (flat.T @ flat).reshape(rank, rank, rank, rank)
    information = products.transpose(0, 2, 1, 3).reshape(rank**2, -1)
    gradient = gradients.T @ gradients - marginal.sum(axis=0)
    change = np.linalg.lstsq(information, gradient.ravel(), rcond=None)[0].reshape(rank, rank)
    return population_with(prior.mean + move, prior.root @ prior.root.T + change)


class TaskNoise(NamedTuple):
    """Each task's expected noise precision, the deviance of the residuals, and the degrees of
    freedom of the precisions' prior."""

    precisions: Array
    deviance: float
    prior_df: float = np.inf


def learn_noise(squares: Array, dof: Indices) -> TaskNoise:
    """From each task's expected residual sum of squares.

    The variances have a scaled inverse chi-square prior. Its scale is found by EM, and its degrees
    of freedom are the likeliest of a few, so that they are pooled as far as they agree.
    """
    typical = np.full(_PRIOR_DF.shape, squares.sum() / dof.sum())
    for _ in range(_EM_STEPS):
        precisions = (_PRIOR_DF + dof) / (_PRIOR_DF * typical + squares)
        typical = typical * (precisions @ squares / dof.sum())[:, None]
    prior_squares = _PRIOR_DF * typical
    constants = gammaln((_PRIOR_DF + dof) / 2) - gammaln(_PRIOR_DF / 2)
    misfits = (_PRIOR_DF + dof) * np.log1p(squares / prior_squares)
    deviances = np.sum(misfits + dof * np.log(prior_squares) - 2 * constants, axis=1)
    best = np.argmin(deviances)
    precisions = (_PRIOR_DF[best] + dof) / (prior_squares[best] + squares)
    return TaskNoise(precisions, float(deviances[best]), float(_PRIOR_DF[best, 0]))
