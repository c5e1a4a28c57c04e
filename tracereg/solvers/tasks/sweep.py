"""Alternating regressions for tasks whose coefficients share a few directions.

Model
    y_t = X_t U v_t + Z_t g + e_t for task t, with e_t ~ N(0, I / w_t) and whitened columns.
    The loadings have rows u_j ~ N(0, Λ), the scores are v_t ~ N(m, Ω), and g has a flat prior.
    Both parts are one product, L ṽ_t, with L = [[U, 0], [0, g]] and ṽ_t = [v_t, 1].
Objective
    −2 times the variational bound on the log evidence, for a posterior q(L) Π q(v_t):

        Σ_t (w_t E|y_t − [X_t Z_t] L ṽ_t|² − n_t log w_t) + 2 KL(q(L)) + 2 Σ_t KL(q(v_t)).

    Where the w_t are learned, they are integrated out under their own prior. Without shrinkage
    there are no priors, and the objective is n log rss.
Updates
    With G_t and h_t the task's cross-products, each posterior is Gaussian:

        L:    precision Σ_t w_t G_t ⊗ E[ṽ_t ṽ_t'] + I ⊗ Λ⁻¹,   shift Σ_t w_t h_t ⊗ E[ṽ_t]
        v_t:  precision w_t E[U' G_t U] + Ω⁻¹,   shift w_t E[U'(h_t − G_t g)] + Ω⁻¹ m

    Each sweep begins with the `rotation` that also sets Λ, and ends by learning m, Ω and the w_t.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve

from tracereg.core.estimate import Factors
from tracereg.core.options import Options
from tracereg.core.search import MAX_UNKNOWNS, UNRATED, Outcome, relative_tolerance, solve
from tracereg.estimates.tasks import Population
from tracereg.linalg.arrays import EPS, Array, Mask
from tracereg.linalg.rotation import Rotation, rotation
from tracereg.solvers.tasks.gaussians import Gaussians
from tracereg.solvers.tasks.moments import TaskMoments, WhitenedTasks
from tracereg.solvers.tasks.population import (
    Equations,
    Scores,
    TaskNoise,
    learn_noise,
    learn_population,
    population_of,
    population_with,
    scores_given,
)

# Tuned on the simulations of benchmarks.trace_accuracy.
# A component has collapsed on its prior when its means carry less than this share of its variance.
_COLLAPSED = 1e-3
# The change of the deviance at which a fit has converged: a constant, plus so much for each task.
_TOLERANCE = 1e-2
_TOLERANCE_PER_TASK = 1e-5
_LEAST_SQUARES_TOLERANCE = 1e-8
# The sweeps at rank 0, in which only the covariates and the noise variances alternate.
_RANK_ZERO_SWEEPS = 3

# Sums of squares that are found by subtraction are rounding error below this share of the total.
_ROUNDING = 1e-13
# A fit that leaves less than this share is exact.
_EXACT = 10 * _ROUNDING
# The precision of a prior that only keeps singular equations solvable, relative to the data's.
_VAGUE = 1e-11


class Start(NamedTuple):
    """A warm start: the matrix, and the coefficients of the covariates."""

    matrix: Factors
    params: Array


def search_ranks(
    moments: TaskMoments, options: Options, penalty: float | None = None, start: Start | None = None
) -> Outcome[SweepFit]:
    """A rank that is asked for is lowered until none of its components collapses."""
    moves = partial(Sweeps, WhitenedTasks.of(moments), options, start)
    outcome = solve(moves, options, penalty)
    while outcome.best.collapsed:
        outcome = solve(moves, replace(options, rank=outcome.best.rank - 1), penalty)
    return outcome


@dataclass(frozen=True)
class Loadings:
    """The mean of L, (columns, rank + 1), its entries' covariance, and log det of that."""

    mean: Array
    cov: Array
    log_det_cov: float = 0.0

    @classmethod
    def at(cls, mean: Array) -> Loadings:
        return cls(mean, np.zeros(mean.shape * 2))

    def second_moments(self) -> Array:
        return self.cov + np.multiply.outer(self.mean, self.mean)

    def scatter(self, predictors: int) -> Array:
        """The average of E[u u'] over the predictors, (rank, rank)."""
        means = self.mean[:predictors, :-1]
        covs = np.einsum("ikil->kl", self.cov[:predictors, :-1, :predictors, :-1])
        return (means.T @ means + covs) / max(predictors, 1)

    def divergence(self, predictors: int) -> float:
        """Twice the divergence from the prior that suits them best, up to a constant."""
        log_det_prior = predictors * np.linalg.slogdet(self.scatter(predictors))[1]
        return float(log_det_prior - self.log_det_cov)


@dataclass(frozen=True)
class SweepFit:
    """``precisions`` are the w_t, whose prior has ``noise_df``."""

    tasks: WhitenedTasks
    loadings: Loadings
    scores: Gaussians
    population: Population
    precisions: Array
    expected_rss: float
    deviance: float
    noise_df: float
    collapsed: bool = False

    @property
    def rank(self) -> int:
        return self.scores.mean.shape[1]

    @property
    def matrix(self) -> Factors:
        """In the original coordinates, as are `params` and `coefficients`."""
        return Factors(self._unwhitened[: self.tasks.moments.predictors, :-1], self.scores.mean)

    @property
    def params(self) -> Array:
        return self._unwhitened[self.tasks.moments.predictors :, -1]

    @cached_property
    def coefficients(self) -> Array:
        """Each task's coefficients, covariates included."""
        return with_one(self.scores).mean @ self._unwhitened.T

    @cached_property
    def rss(self) -> float:
        return self.tasks.moments.rss(self.coefficients)

    @property
    def whitened_gradient(self) -> Array:
        """Each task's X'(y − fitted values), (tasks, predictors)."""
        tasks = self.tasks
        return tasks.moments.gradient(self.coefficients) @ tasks.axes[:, : tasks.predictors]

    @property
    def _unwhitened(self) -> Array:
        return self.tasks.axes @ self.loadings.mean


@dataclass(frozen=True)
class Sweeps:
    """The `Moves` of a rank search over tasks."""

    tasks: WhitenedTasks
    options: Options
    start: Start | None = None
    shrink: bool = True

    @property
    def max_rank(self) -> int:
        informative = int(np.count_nonzero(self.tasks.moments.dof))
        affordable = MAX_UNKNOWNS // max(self.tasks.moments.cross.shape[1], 1) - 1
        return min(self.tasks.predictors, informative, affordable)

    @property
    def tolerance(self) -> float:
        shrunk = _TOLERANCE + _TOLERANCE_PER_TASK * len(self.tasks.cross)
        default = shrunk if self.shrink else _LEAST_SQUARES_TOLERANCE
        return default * relative_tolerance(self.options)

    @cached_property
    def _mean_square(self) -> float:
        moments = self.tasks.moments
        return float(moments.squares.sum() / moments.dof.sum()) or 1.0

    def empty(self) -> SweepFit:
        no_scores = Population(np.zeros(0), np.zeros((0, 0)))
        fit = self._started(np.zeros((self.tasks.width, 1)), no_scores, self._equal_precisions())
        for _ in range(_RANK_ZERO_SWEEPS):
            fit = self.step(fit)
        return fit

    def resume(self) -> SweepFit | None:
        if self.start is None or not 0 < self.start.matrix.left.shape[1] <= self.max_rank:
            return None
        loadings, scores = self.start.matrix
        mean = self.tasks.whitened(loadings, self.start.params)
        coefficients = with_one(Gaussians.at(scores)).mean @ (self.tasks.axes @ mean).T
        variance = self.tasks.moments.rss(coefficients) / self.tasks.moments.dof.sum()
        prior = population_of(scores)
        if self.tasks.centred:
            prior = Population(np.zeros_like(prior.mean), prior.root)
        return self._started(mean, prior, self._equal_precisions(variance))

    def grow(self, fit: SweepFit) -> SweepFit | None:
        is_exact = fit.rss <= _EXACT * self.tasks.moments.squares.sum()
        if is_exact or fit.collapsed or fit.rank == self.max_rank:
            return None
        new = np.zeros(self.tasks.width)
        new[: self.tasks.predictors] = _next_direction(fit)
        if not new.any():
            return None
        prior = Population(np.append(fit.population.mean, 0), block_diag(fit.population.root, 1))
        loadings = np.insert(fit.loadings.mean, fit.rank, new, axis=1)
        return self._started(loadings, prior, fit.precisions)

    def drop(self, fit: SweepFit) -> SweepFit:
        axes = self._rotation(fit).select(np.arange(fit.rank - 1))
        mean, root = fit.population.mapped(axes.left)
        loadings = fit.loadings.mean @ block_diag(axes.right, 1)
        return self._started(loadings, population_with(mean, root @ root.T), fit.precisions)

    def step(self, fit: SweepFit) -> SweepFit:
        axes = self._rotation(fit)
        scores = fit.scores.mapped(axes.left)
        directions = fit.loadings.mean[: self.tasks.predictors, :-1] @ axes.right
        if fit.rank and _has_collapsed(scores.mean, directions, axes.variances):
            return replace(fit, collapsed=True)
        loadings = self._update_loadings(with_one(scores), fit.precisions, axes.variances)
        moved = self._update_scores(loadings, fit.population.mapped(axes.left), fit.precisions)
        # Where the noise is tiny, rounding alone would keep the deviance from settling.
        rounding = 4 * EPS * moved.precisions @ self.tasks.moments.squares
        is_unchanged = abs(moved.deviance - fit.deviance) < rounding
        return replace(moved, deviance=fit.deviance) if is_unchanged else moved

    def _equal_precisions(self, estimate: float | None = None) -> Array:
        """At the scale that is given, or else at this estimate, or else with no signal at all."""
        scale = estimate if self.options.scale is None else self.options.scale
        scale = self._mean_square if scale is None else max(scale, _ROUNDING * self._mean_square)
        return np.full(len(self.tasks.cross), 1 / scale)

    def _started(self, loadings: Array, prior: Population, precisions: Array) -> SweepFit:
        """A fit from bare loadings. Its deviance means nothing until it has taken a step."""
        return self._update_scores(Loadings.at(loadings), prior, precisions, learn=False)

    def _rotation(self, fit: SweepFit) -> Rotation:
        scatter = fit.scores.scatter() / len(fit.precisions)
        scatter += _ROUNDING * max(np.trace(scatter), 1) * np.eye(fit.rank)
        return rotation(scatter, fit.loadings.scatter(self.tasks.predictors))

    def _update_loadings(self, scores: Gaussians, precisions: Array, variances: Array) -> Loadings:
        free = free_entries(self.tasks, len(variances))
        if not free.any():
            return Loadings.at(np.zeros(free.shape))
        free_pairs = np.ix_(free.ravel(), free.ravel())
        precision = self.tasks.across(precisions[:, None, None] * scores.second_moments())
        precision = precision[free_pairs]
        by_column = np.append(self.shrink / variances, 0)  # Λ⁻¹, and a flat prior for g.
        prior = np.broadcast_to(by_column, free.shape)[free]
        precision += np.diag(np.maximum(prior, _VAGUE * precision.diagonal().max()))
        shift = self.tasks.cross.T @ (precisions[:, None] * scores.mean)
        root = cho_factor(precision, check_finite=False)
        mean = np.zeros(free.shape)
        mean[free] = cho_solve(root, shift[free])
        if not self.shrink:
            return Loadings.at(mean)
        cov = np.zeros((free.size, free.size))
        cov[free_pairs] = cho_solve(root, np.eye(len(precision)))
        log_det_cov = -2 * np.log(root[0].diagonal()).sum()
        return Loadings(mean, cov.reshape(free.shape * 2), log_det_cov)

    def _update_scores(
        self, loadings: Loadings, prior: Population, precisions: Array, learn: bool = True
    ) -> SweepFit:
        """Regress each task on the loadings. With ``learn``, update the priors and the noise."""
        moments = self.tasks.moments
        gram = self.tasks.within(loadings.second_moments())
        cross = self.tasks.cross @ loadings.mean
        equations = Equations(
            precision=precisions[:, None, None] * gram[:, :-1, :-1],
            shift=precisions[:, None] * (cross[:, :-1] - gram[:, :-1, -1]),
        )
        if not self.shrink:
            scores = Scores(prior, _least_squares(equations), divergence=0.0)
        elif learn and len(prior.mean):
            scores = learn_population(prior, equations, self.tasks.centred)
        else:
            scores = scores_given(prior, equations)
        squares = moments.squares + Equations(gram, cross).misfit(with_one(scores.posteriors))
        squares = np.maximum(squares, _ROUNDING * self._mean_square * moments.dof)

        if not learn:
            noise = TaskNoise(precisions, UNRATED)
        elif not self.shrink:
            noise = TaskNoise(precisions, float(moments.dof.sum() * np.log(squares.sum())))
        elif self.options.scale is not None:
            noise = TaskNoise(precisions, float(precisions @ squares))
        else:
            noise = learn_noise(squares, moments.dof)
        divergence = 0.0
        if learn and self.shrink:
            divergence = scores.divergence + loadings.divergence(self.tasks.predictors)
        return SweepFit(
            tasks=self.tasks,
            loadings=loadings,
            scores=scores.posteriors,
            population=scores.population,
            precisions=noise.precisions,
            expected_rss=float(squares.sum()),
            deviance=noise.deviance + divergence,
            noise_df=noise.prior_df,
        )


def free_entries(tasks: WhitenedTasks, rank: int) -> Mask:
    """Which entries of L belong to U or g, and so are not structural zeros."""
    is_predictor = np.arange(tasks.width) < tasks.predictors
    is_component = np.arange(rank + 1) < rank
    return np.equal.outer(is_predictor, is_component)


def with_one(scores: Gaussians) -> Gaussians:
    """The distributions of ṽ_t."""
    tasks, rank = scores.mean.shape
    cov = np.zeros((tasks, rank + 1, rank + 1))
    cov[:, :-1, :-1] = scores.cov
    return Gaussians(np.column_stack([scores.mean, np.ones(tasks)]), cov)


def _has_collapsed(scores: Array, loadings: Array, variances: Array) -> bool:
    """Whether any component has collapsed, given the means of both factors after the rotation."""
    in_means = np.mean(scores**2, axis=0) * np.mean(loadings**2, axis=0)
    return not np.all((in_means > _COLLAPSED * variances) & (variances > 0))


def _next_direction(fit: SweepFit) -> Array:
    """The loading, outside those of the fit, along which the tasks' gradients are largest."""
    p = fit.tasks.predictors
    gradients = fit.whitened_gradient
    known = np.linalg.qr(fit.loadings.mean[:p, :-1])[0]
    gradients -= gradients @ known @ known.T
    dof = np.maximum(fit.tasks.moments.dof, 1)
    varying = (gradients.T * (fit.precisions / dof)) @ gradients
    # A gradient that all tasks share is detectable at a far smaller size than one that varies.
    total = fit.precisions @ gradients
    shared = np.sqrt(len(dof) / p) * np.outer(total, total) / (fit.precisions @ dof)
    direction = np.linalg.eigh(varying + shared)[1][:, -1]
    return direction * np.linalg.norm(gradients @ direction) / np.linalg.norm(dof)


def _least_squares(equations: Equations) -> Gaussians:
    precision, shift = equations
    ridge = _VAGUE * np.diag(np.einsum("tii->i", precision) / len(shift))
    return Gaussians.at(np.linalg.solve(precision + ridge, shift[:, :, None])[:, :, 0])
