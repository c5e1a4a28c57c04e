"""What holds over all tasks: the intercept, the covariates' coefficients, and their errors.

A covariate that is constant in each task, such as a trial's arm, is estimated `between` them, from
their levels. An average slope varies with the tasks that happened to be drawn, also in directions
too weak for the rank to keep. So the errors of both are summed over the tasks, as in a sandwich
estimator, and have the tasks' degrees of freedom. The other covariates keep the model's errors.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracereg.core.between import Between
from tracereg.core.estimate import Coefficients, Factors
from tracereg.core.goodness import MOST_LEVERAGE
from tracereg.estimates.tasks import Levels, Population
from tracereg.linalg.aliasing import RELATIVE_TOLERANCE, independent_columns
from tracereg.linalg.arrays import EPS, Array, Indices, divide_or_zero
from tracereg.linalg.whitening import gram_aliases, r_factor, whitener
from tracereg.solvers.tasks.intercepts import Tasks
from tracereg.solvers.tasks.moments import TaskMoments
from tracereg.solvers.tasks.sweep import SweepFit

# A covariate is an average slope if the predictors explain more than this share of it.
_AVERAGE_SHARE = 0.5
_MOST_FLATTENING = 0.5
_NEGLIGIBLE = RELATIVE_TOLERANCE**0.5


class Errors(NamedTuple):
    """Of the mean coefficients of ``[predictors, covariates]``: each task's share in them, the
    covariance of what is left, and the degrees of freedom of each covariate's."""

    by_task: Array
    rest: Array
    df: Array

    @classmethod
    def of_free_scores(cls, matrix: Factors, cov: Array, df: float) -> Errors:
        """Where the scores were not shrunk, so that their mean is a plain average."""
        slopes = (matrix.right - matrix.right.mean(axis=0)) @ matrix.left.T
        count, p = slopes.shape
        by_task = np.pad(slopes, [(0, 0), (0, len(cov))]) / np.sqrt(count * max(count - 1, 1))
        return cls(by_task, np.pad(cov, (p, 0)), np.full(len(cov), df))

    @classmethod
    def of_sweeps(cls, fit: SweepFit, gains: Array, cov: Array, df: float) -> Errors:
        """``cov`` is that of the covariates' coefficients under the model."""
        tasks = fit.tasks
        moments = tasks.moments
        p = moments.predictors
        loadings = tasks.axes @ fit.loadings.mean[:, :-1]
        basis = tasks.axes[:, tasks.predictors :]
        if not tasks.centred:
            basis = np.hstack([loadings, basis])
        # Each task's information, with its scores integrated out.
        weighted = fit.precisions[:, None, None] * (basis.T @ moments.gram)
        information = weighted @ basis - (weighted @ loadings) @ (gains @ basis)
        inverse = np.linalg.pinv(information.sum(axis=0), RELATIVE_TOLERANCE, hermitian=True)
        of_columns = fit.precisions[:, None] * moments.gradient(fit.coefficients)
        gradients = of_columns @ basis
        leverage = np.einsum("ij,tji->t", inverse, information) / max(len(inverse), 1)
        # What a task's scores do not take up makes it seem noisier, which flattens the likelihood.
        unabsorbed = gradients - np.einsum("tk,tkj->tj", of_columns @ loadings, gains @ basis)
        flattening = 2 * (unabsorbed.T / (fit.noise_df + moments.dof)) @ unabsorbed @ inverse
        largest = np.linalg.eigvals(flattening).real.max(initial=0)
        flattening *= _MOST_FLATTENING / max(largest, _MOST_FLATTENING)
        by_task = gradients @ inverse @ np.linalg.inv(np.eye(len(inverse)) - flattening) @ basis.T
        by_task /= np.sqrt(1 - np.clip(leverage, 0, MOST_LEVERAGE))[:, None]

        is_average = _share_of_predictors(moments) > _AVERAGE_SHARE
        is_average &= np.count_nonzero(moments.dof) > 1
        on_averages = cov[:, is_average] @ np.linalg.pinv(cov[np.ix_(is_average, is_average)])
        by_task[:, p:] = by_task[:, p:][:, is_average] @ on_averages.T
        rest = cov - on_averages @ cov[is_average]
        rest[is_average] = rest[:, is_average] = 0
        effective_tasks = float(divide_or_zero(leverage.sum() ** 2, leverage @ leverage))
        dfs = np.where(is_average, min(max(effective_tasks - 1, 1.0), df), df)
        return cls(by_task, np.pad(rest, (p, 0)), dfs)


def _share_of_predictors(moments: TaskMoments) -> Array:
    """In each covariate's variation within the tasks."""
    gram = moments.gram.sum(axis=0)
    p = moments.predictors
    explained = np.sum((whitener(gram[:p, :p]).T @ gram[:p, p:]) ** 2, axis=0)
    return divide_or_zero(explained, gram.diagonal()[p:])


@dataclass(frozen=True, eq=False)
class Averages:
    """``coefficients`` begin with any intercept. ``added`` are the covariates estimated between the
    tasks. ``residuals`` are the tasks' levels less that regression, whose variances at each task
    are ``prior_errors``."""

    coefficients: Coefficients
    levels: Levels
    added: Indices
    residuals: Array
    prior_errors: Array

    @classmethod
    def of(
        cls,
        tasks: Tasks,
        matrix: Factors,
        params: Array,
        population: Population,
        errors: Errors,
        noise: Array,
    ) -> Averages:
        """``params`` were found within the tasks, whose variances are ``noise``."""
        p = len(matrix.left)
        count = len(tasks.counts)
        within_cov = errors.by_task.T @ errors.by_task + errors.rest
        centre = tasks.weights @ tasks.means[:, :-1] / tasks.weights.sum()
        if not tasks.intercept:
            coefficients = Coefficients(params[:, None], within_cov[p:, p:], errors.df)
            none = np.zeros(count)
            return cls(coefficients, Levels(centre, 0.0, 0.0), np.empty(0, np.intp), none, none)

        present = tasks.counts > 0
        apart = tasks.means[:, :-1] - centre
        directions, added = _between_directions(tasks, apart[present])
        design = np.column_stack([np.ones(count), apart @ directions])
        levels = tasks.levels(by_task(matrix, params), centre)
        between = Between.of(
            design[present], levels[present], noise[present] / tasks.weights[present]
        )
        found = between.mapping @ levels[present]
        residuals = (levels - design @ found) * present

        # The intercept and all coefficients, as linear functions of both regressions' results.
        of_between = np.block([[1, -centre @ directions], [np.zeros((len(centre), 1)), directions]])
        of_within = np.vstack([-centre, np.eye(len(centre))])
        values = of_between @ found + of_within @ np.r_[matrix.left @ population.mean, params]
        of_within -= of_between @ between.mapping @ apart[present]
        mapping = of_between @ between.mapping
        shares = (mapping * residuals[present]).T + errors.by_task[present] @ of_within.T
        # A residual is smaller than its error by its leverage, and the model makes up for that.
        leverage = np.einsum("tk,kt->t", design[present], between.mapping)
        cov = shares.T @ shares + (mapping * leverage / between.precisions) @ mapping.T
        cov += of_within @ errors.rest @ of_within.T

        df = np.r_[between.df or errors.df.min(initial=np.inf), errors.df]
        df[1 + added] = between.df
        reported = np.r_[0, 1 + p : len(values)]
        return cls(
            coefficients=Coefficients(values[reported, None], cov[np.ix_(reported, reported)], df),
            levels=Levels(centre, float(found[0]), between.variance, float(between.cov[0, 0])),
            added=added,
            residuals=residuals,
            prior_errors=np.einsum("tk,kl,tl->t", design, between.cov, design),
        )


def by_task(matrix: Factors, params: Array) -> Array:
    """Each task's coefficients of [predictors, covariates]."""
    return np.hstack([matrix.dense().T, np.tile(params, (len(matrix.right), 1))])


class _Directions(NamedTuple):
    directions: Array
    added: Indices


def _between_directions(tasks: Tasks, apart: Array) -> _Directions:
    """The combinations of covariates that vary only between the tasks, each of which begins at a
    covariate that is ``added``. ``apart`` has the tasks' means less their centre."""
    p = tasks.moments.predictors
    gram = tasks.moments.gram.sum(axis=0)[p:, p:]
    absorbed = np.array(sorted(gram_aliases(gram)), np.intp)
    axes = whitener(gram)
    directions = (np.eye(len(gram)) - axes @ axes.T @ gram)[:, absorbed]
    sizes = np.linalg.norm(apart[:, p:], axis=0)
    sizes += EPS / _NEGLIGIBLE * np.linalg.norm(tasks.means[:, p:-1], axis=0)
    design = apart[:, p:] @ directions
    tolerances = _NEGLIGIBLE * sizes @ np.abs(directions)
    found = absorbed[:0]
    if len(absorbed):
        found = independent_columns(r_factor(design - design.mean(axis=0)), tolerances, len(design))
    if len(found) >= len(design) - 1:  # They are then the tasks' intercepts over again.
        found = found[:0]
    return _Directions(np.pad(directions[:, found], [(p, 0), (0, 0)]), absorbed[found])


def effects_root(
    averages: Averages, matrix: Factors, population: Population, remainder: Array | None
) -> Array:
    """A root of the covariance, over the tasks, of ``[intercept, slopes]``.

    A task's level is tied to its scores by their regression, which their shrinkage does not bias.
    """
    loadings, scores = matrix
    levels = averages.levels
    on_scores = np.linalg.lstsq(scores - population.mean, averages.residuals, rcond=None)[0]
    tied = on_scores @ population.root
    if tied @ tied > levels.variance:
        tied *= np.sqrt(levels.variance / (tied @ tied))
    beyond = np.empty((len(loadings), 0)) if remainder is None else remainder[: len(loadings)]
    slopes = np.hstack([loadings @ population.root, beyond, np.zeros((len(loadings), 1))])
    free = np.sqrt(max(levels.variance - tied @ tied, 0))
    level = np.r_[tied, np.zeros(beyond.shape[1]), free]
    return np.vstack([level - levels.centre[: len(loadings)] @ slopes, slopes])
