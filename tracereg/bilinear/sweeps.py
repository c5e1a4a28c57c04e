"""Alternating regressions for tasks whose coefficients share a few directions.

Task t has coefficients ``U @ v_t``, and the covariates have ``g``. Both are one product,
``[[U, 0], [0, g]] @ [v_t, 1]``, whose first factor is called the loadings and whose second the
scores. Variational Bayes gives each a Gaussian posterior; least squares has no priors.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve

from tracereg.bilinear.gaussians import Gaussians
from tracereg.bilinear.population import Population, learn_population, misfit, noise_weights
from tracereg.bilinear.ranks import MAX_UNKNOWNS, UNRATED
from tracereg.bilinear.rotation import Rotation, alive, rotation
from tracereg.bilinear.tasks import WhitenedTasks
from tracereg.linalg.arrays import EPS, Array

# Sums of squares that are found by subtraction are rounding error below this share of the total.
_ROUNDING = 1e-13
# The precision of a prior that only keeps singular equations solvable, relative to the data's.
_VAGUE = 1e-11


@dataclass(frozen=True)
class Loadings:
    """The mean (p, rank + 1), the covariance of its entries, and its log determinant."""

    mean: Array
    cov: Array
    log_volume: float = 0.0

    @classmethod
    def at(cls, mean: Array) -> Loadings:
        return cls(mean, np.zeros(mean.shape * 2))

    def moment(self) -> Array:
        return self.cov + np.multiply.outer(self.mean, self.mean)

    def scatter(self, predictors: int) -> Array:
        """The average of E[u u'] over the predictors, (rank, rank)."""
        own = self.mean[:predictors, :-1]
        spread = np.einsum("ikil->kl", self.cov[:predictors, :-1, :predictors, :-1])
        return (own.T @ own + spread) / max(predictors, 1)

    def divergence(self, predictors: int) -> float:
        """Twice the divergence from the prior that suits them best, up to a constant."""
        return predictors * np.linalg.slogdet(self.scatter(predictors))[1] - self.log_volume


@dataclass(frozen=True)
class SweepFit:
    tasks: WhitenedTasks
    loadings: Loadings
    scores: Gaussians
    population: Population
    weights: Array
    expected_rss: float
    deviance: float
    collapsed: bool = False

    @property
    def rank(self) -> int:
        return self.scores.mean.shape[1]

    @cached_property
    def coefficients(self) -> Array:
        """Each task's coefficients, covariates included, in the original coordinates."""
        return with_one(self.scores).mean @ (self.tasks.axes @ self.loadings.mean).T

    @cached_property
    def rss(self) -> float:
        return self.tasks.moments.rss(self.coefficients)


@dataclass(frozen=True)
class SweepSolver:
    """The moves of a rank search over tasks."""

    tasks: WhitenedTasks
    shrink: bool = True

    @property
    def max_rank(self) -> int:
        informative = int(np.count_nonzero(self.tasks.moments.dof))
        most = MAX_UNKNOWNS // max(self.tasks.moments.cross.shape[1], 1) - 1
        return min(self.tasks.predictors, informative, most)

    @property
    def tolerance(self) -> float:
        return 1e-2 + 1e-5 * len(self.tasks.cross) if self.shrink else 1e-8

    @cached_property
    def _mean_square(self) -> float:
        moments = self.tasks.moments
        return float(moments.squares.sum() / moments.dof.sum()) or 1.0

    def empty(self) -> SweepFit:
        weights = np.full(len(self.tasks.cross), 1 / self._mean_square)
        nothing = Population(np.zeros(0), np.zeros((0, 0)))
        fit = self.started(np.zeros((self.tasks.width, 1)), nothing, weights)
        return self.step(self.step(self.step(fit)))

    def grow(self, fit: SweepFit) -> SweepFit | None:
        exact = fit.rss <= 10 * _ROUNDING * self.tasks.moments.squares.sum()
        if exact or fit.collapsed or fit.rank == self.max_rank:
            return None
        new = np.zeros(self.tasks.width)
        new[: self.tasks.predictors] = next_direction(fit)
        if not new.any():
            return None
        prior = Population(np.append(fit.population.mean, 0), block_diag(fit.population.root, 1))
        return self.started(np.insert(fit.loadings.mean, fit.rank, new, axis=1), prior, fit.weights)

    def drop(self, fit: SweepFit) -> SweepFit:
        turn = self._rotation(fit).select(np.arange(fit.rank - 1))
        mean = fit.loadings.mean @ block_diag(turn.right, 1)
        prior = fit.population.mapped(turn.left)
        return self.started(mean, Population.of(prior.mean, prior.root @ prior.root.T), fit.weights)

    def step(self, fit: SweepFit) -> SweepFit:
        turn = self._rotation(fit)
        scores = fit.scores.mapped(turn.left)
        own = fit.loadings.mean[: self.tasks.predictors, :-1] @ turn.right
        if fit.rank and not alive(scores.mean, own, turn.variances).all():
            return replace(fit, collapsed=True)
        loadings = self._loadings(with_one(scores), fit.weights, turn.variances)
        moved = self._scored(loadings, fit.population.mapped(turn.left), fit.weights)
        # Where the noise is tiny, rounding alone would keep the deviance from settling.
        rounding = 4 * EPS * moved.weights @ self.tasks.moments.squares
        still = abs(moved.deviance - fit.deviance) < rounding
        return replace(moved, deviance=fit.deviance) if still else moved

    def started(self, loadings: Array, prior: Population, weights: Array) -> SweepFit:
        """A fit from bare loadings. Its deviance means nothing until it has taken a step."""
        return self._scored(Loadings.at(loadings), prior, weights, learn=False)

    def _rotation(self, fit: SweepFit) -> Rotation:
        scatter = fit.scores.scatter() / len(fit.weights)
        scatter += _ROUNDING * max(np.trace(scatter), 1) * np.eye(fit.rank)
        return rotation(scatter, fit.loadings.scatter(self.tasks.predictors))

    def _loadings(self, scores: Gaussians, weights: Array, variances: Array) -> Loadings:
        """Regress on the scores."""
        free = free_entries(self.tasks, len(variances))
        if not free.any():
            return Loadings.at(np.zeros(free.shape))
        precision = self.tasks.across(weights[:, None, None] * scores.second_moments())
        precision = precision[np.ix_(free.ravel(), free.ravel())]
        prior = np.broadcast_to(np.append(self.shrink / variances, 0), free.shape)[free]
        precision += np.diag(np.maximum(prior, _VAGUE * precision.diagonal().max()))
        root = cho_factor(precision, check_finite=False)
        mean = np.zeros(free.shape)
        mean[free] = cho_solve(root, (self.tasks.cross.T @ (weights[:, None] * scores.mean))[free])
        if not self.shrink:
            return Loadings.at(mean)
        cov = np.zeros((free.size, free.size))
        cov[np.ix_(free.ravel(), free.ravel())] = cho_solve(root, np.eye(len(precision)))
        return Loadings(mean, cov.reshape(free.shape * 2), -2 * np.log(root[0].diagonal()).sum())

    def _scored(
        self, loadings: Loadings, prior: Population, weights: Array, learn: bool = True
    ) -> SweepFit:
        """Regress each task on the loadings, and learn the priors and the noise."""
        moments, rank = self.tasks.moments, len(prior.mean)
        gram, cross = self.tasks.within(loadings.moment()), self.tasks.cross @ loadings.mean
        precision = weights[:, None, None] * gram[:, :-1, :-1]
        shift = weights[:, None] * (cross[:, :-1] - gram[:, :-1, -1])
        if not self.shrink:
            scores, divergence = _least_squares(precision, shift), 0.0
        elif learn and rank:
            prior, scores, divergence = learn_population(
                prior, precision, shift, self.tasks.centred
            )
        else:
            scores, divergence = prior.posterior(precision, shift)
        squares = moments.squares + misfit(with_one(scores), gram, cross)
        squares = np.maximum(squares, _ROUNDING * self._mean_square * moments.dof)
        deviance = moments.dof.sum() * np.log(squares.sum()) if learn else UNRATED
        if learn and self.shrink:
            weights, deviance = noise_weights(squares, moments.dof)
            deviance += divergence + loadings.divergence(self.tasks.predictors)
        return SweepFit(self.tasks, loadings, scores, prior, weights, squares.sum(), deviance)


def free_entries(tasks: WhitenedTasks, rank: int) -> Array:
    """Which entries of the loadings are not structural zeros."""
    return (np.arange(tasks.width) < tasks.predictors)[:, None] == (np.arange(rank + 1) < rank)


def next_direction(fit: SweepFit) -> Array:
    """The loading, outside those of the fit, along which the residuals pull hardest."""
    tasks, p = fit.tasks, fit.tasks.predictors
    pull = tasks.moments.scores(fit.coefficients) @ tasks.axes[:, :p]
    known = np.linalg.qr(fit.loadings.mean[:p, :-1])[0]
    pull -= pull @ known @ known.T
    dof = np.maximum(tasks.moments.dof, 1)
    pooled = fit.weights @ pull
    # A pull that all tasks share stands out of the noise far sooner than one that varies.
    together = np.sqrt(len(dof) / p) * np.outer(pooled, pooled) / (fit.weights @ dof)
    direction = np.linalg.eigh((pull.T * (fit.weights / dof)) @ pull + together)[1][:, -1]
    return direction * np.linalg.norm(pull @ direction) / np.linalg.norm(dof)


def _least_squares(precision: Array, shift: Array) -> Gaussians:
    ridge = _VAGUE * np.diag(np.einsum("tii->i", precision) / len(shift))
    mean = np.linalg.solve(precision + ridge, shift[:, :, None])[:, :, 0]
    return Gaussians(mean, np.zeros_like(precision))


def with_one(scores: Gaussians) -> Gaussians:
    tasks, rank = scores.mean.shape
    cov = np.zeros((tasks, rank + 1, rank + 1))
    cov[:, :-1, :-1] = scores.cov
    return Gaussians(np.column_stack([scores.mean, np.ones(tasks)]), cov)
