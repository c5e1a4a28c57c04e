"""Column masks: many regressions whose slopes are the columns of one low-rank matrix.

The rows are read once, into each task's cross-products about its own means. The slopes come from
the iterations in `sweep` or from the closed form in `spectral`, and then the `intercepts` follow.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tracereg.core.estimate import Coefficients, Estimate, Factors, Noise, Selection
from tracereg.core.goodness import assess, residual_scale
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.core.search import rank_limit
from tracereg.core.solver import Working, WorkingRule
from tracereg.estimates.tasks import Population, TaskCovariance, TaskDetail
from tracereg.linalg.aliasing import Aliases, shifted
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.edges import coloured_edge
from tracereg.linalg.threads import blas_for
from tracereg.linalg.whitening import gram_aliases
from tracereg.solvers.tasks.covariance import JointCovariance, joint_covariance, remainder_root
from tracereg.solvers.tasks.intercepts import Tasks
from tracereg.solvers.tasks.moments import TaskMoments
from tracereg.solvers.tasks.population import population_of
from tracereg.solvers.tasks.spectral import threshold_tasks
from tracereg.solvers.tasks.sweep import Start, SweepFit, search_ranks

# Eigenvalues of a new task's normal equations below this share of the largest are rounding error.
_SINGULAR = 1e-13


@dataclass(frozen=True)
class _Slopes:
    """What either method finds within the tasks."""

    matrix: Factors
    coefficients: Coefficients
    selection: Selection
    noise: Noise
    population: Population
    covariance: JointCovariance | None = None
    has_average_slopes: bool = False
    converged: bool = True
    iterations: int = 0
    capped: bool = False


def fit(
    rows: Rows, working: WorkingRule, options: Options, start: Estimate[TaskDetail] | None = None
) -> Estimate[TaskDetail]:
    block = rows.in_memory("MultiTaskRegression")
    asked = working(block)
    if not options.is_spectral:
        rank_limit(block.layout.width, options.fixed_rank, spare=1)
    tasks = Tasks.of(block, asked)
    with blas_for(block.layout.width):
        if options.is_spectral:
            slopes = _closed_form(block, asked, tasks, options)
        else:
            slopes = _iterated(tasks, options, start)

    noise = slopes.noise
    scale = noise.sigma**2
    coefficients = _by_task(slopes.matrix, slopes.coefficients.values[:, 0])
    levels = tasks.learn_levels(coefficients, scale if options.shrinks else 0)
    own_noise = scale if noise.by_column is None else noise.by_column
    intercepts = tasks.intercepts(levels, coefficients, scale, own_noise)
    covariance = None
    if slopes.covariance is not None:
        covariance = TaskCovariance(
            root=slopes.covariance.root,
            gains=slopes.covariance.gains,
            score_covs=slopes.covariance.score_covs,
            pivots=intercepts.pivots,
            pivot_variances=intercepts.pivot_variances,
            remainder=slopes.covariance.remainder,
        )
    detail = TaskDetail(
        intercepts=intercepts.values,
        counts=tasks.counts,
        population=slopes.population,
        levels=levels,
        covariance=covariance,
        has_average_slopes=slopes.has_average_slopes,
    )
    fitted = detail.predict(slopes.matrix, slopes.coefficients, block)[:, 0]
    variances = options.scale if noise.by_column is None else noise.by_column[block.column_codes]
    status = assess(asked.values, fitted, asked.value_weights, block.intercept, variances)
    return Estimate(
        matrix=slopes.matrix,
        coefficients=slopes.coefficients,
        aliased=_aliased(tasks.moments, options),
        selection=slopes.selection,
        noise=noise,
        status=replace(
            status, converged=slopes.converged, iterations=slopes.iterations, capped=slopes.capped
        ),
        detail=detail,
    )


def _by_task(matrix: Factors, params: Array) -> Array:
    """Each task's coefficients of [predictors, covariates]."""
    return np.hstack([matrix.dense().T, np.tile(params, (len(matrix.right), 1))])


def _closed_form(block: Block, working: Working, tasks: Tasks, options: Options) -> _Slopes:
    found = threshold_tasks(block, working, tasks, options)
    moments = tasks.moments
    # The design is taken to be independent of the covariates, so the error of the matrix acts on
    # them as more noise, and it is in the residuals.
    df_resid = float(moments.dof.sum() - np.count_nonzero(found.unscaled_cov.diagonal()))
    scale = residual_scale(moments.rss(_by_task(found.matrix, found.params)), df_resid, options)
    return _Slopes(
        matrix=found.matrix,
        coefficients=Coefficients(found.params[:, None], scale * found.unscaled_cov),
        selection=found.selection,
        noise=Noise(float(np.sqrt(scale)), df_resid),
        population=population_of(found.matrix.right),
    )


def _iterated(tasks: Tasks, options: Options, start: Estimate[TaskDetail] | None) -> _Slopes:
    moments = tasks.moments
    p = moments.predictors
    count = len(tasks.counts)
    penalty = options.penalty(tasks.weights.sum(), mu=np.sqrt(count))
    warm = None if start is None else Start(start.matrix, start.coefficients.values[:, 0])
    outcome = search_ranks(moments, options, penalty, warm)
    best = outcome.best

    df_resid = _df_resid(best, options.shrinks)
    scale = residual_scale(best.rss, df_resid, options)
    by_task = 1 / best.precisions if options.shrinks else None
    covariance = joint_covariance(best, options.shrinks, scale)
    if options.shrinks and options.rank_is_free:
        remainder = remainder_root(best, covariance.gains, options.sigma is not None)
        covariance = covariance._replace(remainder=remainder)
    covariate_root = covariance.root[p:, -1]
    values = _singular_values(best)
    noise_level = _noise_level(best, np.full(count, scale) if by_task is None else by_task)
    at_limit = best.rank == rank_limit(moments.cross.shape[1], 0, spare=1) < len(values)
    return _Slopes(
        matrix=best.matrix,
        coefficients=Coefficients(best.params[:, None], covariate_root @ covariate_root.T),
        selection=outcome.selection(options, values, noise_level),
        noise=Noise(float(np.sqrt(scale)), df_resid, by_task),
        population=best.population if options.shrinks else population_of(best.scores.mean),
        covariance=covariance,
        has_average_slopes=best.tasks.centred,
        converged=outcome.converged,
        iterations=outcome.iterations,
        capped=options.fixed_rank is None and at_limit,
    )


def _df_resid(best: SweepFit, shrunk: bool) -> float:
    tasks = best.tasks
    dof = tasks.moments.dof.sum()
    sides = tasks.predictors + np.count_nonzero(tasks.moments.dof)
    df_resid = dof - best.rank * (sides - best.rank) - (tasks.width - tasks.predictors)
    if shrunk:
        # With these degrees of freedom, rss / df is the posterior's expected mean square.
        return float(max(df_resid, dof * best.rss / best.expected_rss))
    return float(df_resid)


def _singular_values(best: SweepFit) -> Array:
    """Those of the estimate plus one least-squares step along the gradient, in the paper's norm.

    The step undoes the shrinkage and the cut, so they hardly depend on the rank of the fit. For
    predictors of equal variance in tasks of equal size they are in the units of the matrix.
    """
    tasks = best.tasks
    slopes = best.scores.mean @ best.loadings.mean[: tasks.predictors, :-1].T
    roots = np.sqrt(np.maximum(tasks.sizes, 0))[:, None]
    data = roots * slopes + divide_or_zero(best.whitened_gradient, roots)
    values = np.zeros(min(tasks.moments.predictors, len(slopes)))
    values[: min(data.shape)] = np.linalg.svd(data, compute_uv=False) / _unit(best)
    return values


def _noise_level(best: SweepFit, variances: Array) -> float:
    """The largest singular value that the same matrix is expected to have if it is all noise."""
    variances = variances[best.tasks.sizes > 0]
    if not np.any(variances > 0):
        return np.nan if np.isnan(variances).any() else 0.0
    return float(np.sqrt(coloured_edge(best.tasks.predictors, variances).edge.mean) / _unit(best))


def _unit(best: SweepFit) -> float:
    """The norm of a typical predictor in a typical task."""
    moments = best.tasks.moments
    variances = best.tasks.pooled.diagonal()[: moments.predictors]
    variance = variances.sum() / max(np.count_nonzero(variances), 1)
    return float(np.sqrt(variance * moments.dof.mean())) or 1.0


def _aliased(moments: TaskMoments, options: Options) -> Aliases:
    """The closed form takes the distribution of the predictors as known, and leaves none out."""
    gram = moments.gram.sum(axis=0)
    p = moments.predictors
    predictors = {} if options.is_spectral else gram_aliases(gram[:p, :p])
    return gram_aliases(gram[p:, p:]) | shifted(predictors, moments.shared)


def with_new_tasks(
    estimate: Estimate[TaskDetail], block: Block, working: Working
) -> Estimate[TaskDetail]:
    """The estimate with more tasks, each from its own rows and the population of the others."""
    tasks = Tasks.of(block, working)
    detail = estimate.detail
    loadings = estimate.matrix.left
    params = estimate.coefficients.values[:, 0]
    scale = float(np.nan_to_num(estimate.noise.sigma**2))
    mean, root = detail.population
    count = len(tasks.counts)

    directions = np.pad(loadings @ root, [(0, len(params)), (0, 0)])
    cross_products = directions.T @ tasks.moments.gram
    # Without noise, a task with few rows leaves the equations singular.
    precision = cross_products @ directions + scale * np.eye(root.shape[1])
    inverse = root @ np.linalg.pinv(precision, _SINGULAR, hermitian=True)
    at_mean = _by_task(Factors(loadings, np.tile(mean, (count, 1))), params)
    gradient = tasks.moments.gradient(at_mean) @ directions
    scores = mean + np.einsum("tkl,tl->tk", inverse, gradient)
    coefficients = _by_task(Factors(loadings, scores), params)
    intercepts = tasks.intercepts(detail.levels, coefficients, scale, scale)

    covariance = detail.covariance
    if covariance is not None:
        covariance = replace(
            covariance,
            gains=np.concatenate([covariance.gains, inverse @ cross_products]),
            score_covs=np.concatenate([covariance.score_covs, scale * inverse @ root.T]),
            pivots=np.concatenate([covariance.pivots, intercepts.pivots]),
            pivot_variances=np.r_[covariance.pivot_variances, intercepts.pivot_variances],
        )
    noise = estimate.noise
    if noise.by_column is not None:
        noise = replace(noise, by_column=np.r_[noise.by_column, np.full(count, scale)])
    return replace(
        estimate,
        matrix=Factors(loadings, np.vstack([estimate.matrix.right, scores])),
        noise=noise,
        detail=replace(
            detail, intercepts=np.r_[detail.intercepts, intercepts.values], covariance=covariance
        ),
    )
