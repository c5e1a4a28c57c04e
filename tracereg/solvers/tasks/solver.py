"""Column masks: many regressions whose slopes are the columns of one low-rank matrix.

The rows are read once, into each task's cross-products about its own means. The slopes come from
the iterations in `sweep` or from the closed form in `spectral`,
and then come the `averages` over the tasks and their `intercepts`. If the noise shows a `spread`,
the rows are reweighted and all of that is done once more. Serial rows are filtered after that
reweighting, as the spread is a function of the predictors as they are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tracereg.core.estimate import Estimate, Factors, Noise, Selection, VarianceFunction
from tracereg.core.goodness import assess, residual_scale
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.core.search import rank_limit
from tracereg.core.solver import Working, WorkingRule, as_observed
from tracereg.estimates.tasks import Population, TaskCovariance, TaskDetail, covariate_values
from tracereg.linalg.aliasing import Aliases, shifted
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.edges import coloured_edge
from tracereg.linalg.threads import blas_for
from tracereg.linalg.whitening import gram_aliases
from tracereg.solvers.series.filtering import filtered, with_filter
from tracereg.solvers.tasks.averages import Averages, Errors, by_task, effects_root
from tracereg.solvers.tasks.covariance import JointCovariance, joint_covariance, remainder_root
from tracereg.solvers.tasks.intercepts import Tasks
from tracereg.solvers.tasks.moments import TaskMoments
from tracereg.solvers.tasks.population import population_of
from tracereg.solvers.tasks.spectral import threshold_tasks
from tracereg.solvers.tasks.spread import variance_function
from tracereg.solvers.tasks.sweep import Start, SweepFit, search_ranks

# Eigenvalues of a new task's normal equations below this share of the largest are rounding error.
_SINGULAR = 1e-13


@dataclass(frozen=True)
class _Slopes:
    """What either method finds within the tasks."""

    matrix: Factors
    params: Array
    errors: Errors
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
    with blas_for(block.layout.width):
        solve = with_filter(_estimate)
        estimate = solve(block, lambda _: asked, options, start)
        if not options.shrinks or options.sigma is not None:
            return estimate
        function = variance_function(estimate, block, filtered(block, asked, options))
        if function is None:
            return estimate
        estimate = solve(block, lambda _: _reweighted(asked, function, block), options)
    return replace(estimate, noise=replace(estimate.noise, by_design=function))


def _reweighted(working: Working, function: VarianceFunction, block: Block) -> Working:
    weights = 1.0 if working.weights is None else working.weights
    return replace(working, weights=weights / function.at(block))


def _estimate(
    rows: Rows, working: WorkingRule, options: Options, start: Estimate[TaskDetail] | None = None
) -> Estimate[TaskDetail]:
    block = rows.in_memory("MultiTaskRegression")
    asked = working(block)
    tasks = Tasks.of(block, asked)
    if options.is_spectral:
        slopes = _closed_form(block, asked, tasks, options)
    else:
        warm = None
        if start is not None:
            warm = Start(start.matrix, covariate_values(start.coefficients, block))
        slopes = _iterated(tasks, options, warm)

    noise = slopes.noise
    own_noise = noise.by_column
    if own_noise is None:
        own_noise = np.full(block.shape[1], noise.sigma**2)
    averages = Averages.of(
        tasks,
        slopes.matrix,
        slopes.params,
        slopes.population,
        slopes.errors,
        np.nan_to_num(own_noise),
    )
    levels = averages.levels if options.shrinks else averages.levels._replace(variance=np.inf)
    coefficients = by_task(slopes.matrix, covariate_values(averages.coefficients, block))
    intercepts = tasks.intercepts(levels, coefficients, own_noise, averages.prior_errors)
    covariance = None
    remainder = None if slopes.covariance is None else slopes.covariance.remainder
    if slopes.covariance is not None:
        covariance = TaskCovariance(
            root=slopes.covariance.root,
            gains=slopes.covariance.gains,
            score_covs=slopes.covariance.score_covs,
            pivots=intercepts.pivots,
            pivot_variances=intercepts.pivot_variances * options.inflation,
            remainder=None if remainder is None else remainder.expected,
        )
    detail = TaskDetail(
        intercepts=intercepts.values,
        counts=tasks.counts,
        population=slopes.population,
        levels=levels,
        covariance=covariance,
        has_average_slopes=slopes.has_average_slopes,
        effects_root=effects_root(
            averages,
            slopes.matrix,
            slopes.population,
            None if remainder is None else remainder.estimate,
        ),
    )
    fitted = detail.predict(slopes.matrix, averages.coefficients, block)[:, 0]
    variances = options.scale if noise.by_column is None else noise.by_column[block.column_codes]
    status = assess(asked.values, fitted, asked.value_weights, block.intercept, variances)
    aliased = _aliased(tasks.moments, options)
    return Estimate(
        matrix=slopes.matrix,
        coefficients=averages.coefficients,
        aliased={column: on for column, on in aliased.items() if column not in averages.added},
        selection=slopes.selection,
        noise=noise,
        status=replace(
            status, converged=slopes.converged, iterations=slopes.iterations, capped=slopes.capped
        ),
        detail=detail,
    )


def _closed_form(block: Block, working: Working, tasks: Tasks, options: Options) -> _Slopes:
    found = threshold_tasks(block, working, tasks, options)
    moments = tasks.moments
    # The design is taken to be independent of the covariates, so the error of the matrix acts on
    # them as more noise, and it is in the residuals.
    df_resid = float(moments.dof.sum() - np.count_nonzero(found.unscaled_cov.diagonal()))
    scale = residual_scale(moments.rss(by_task(found.matrix, found.params)), df_resid, options)
    return _Slopes(
        matrix=found.matrix,
        params=found.params,
        errors=Errors.of_free_scores(found.matrix, scale * found.unscaled_cov, df_resid),
        selection=found.selection,
        noise=Noise(float(np.sqrt(scale)), df_resid),
        population=population_of(found.matrix.right),
    )


def _iterated(tasks: Tasks, options: Options, warm: Start | None) -> _Slopes:
    moments = tasks.moments
    p = moments.predictors
    count = len(tasks.counts)
    penalty = options.penalty(tasks.weights.sum(), mu=np.sqrt(count))
    outcome = search_ranks(moments, options, penalty, warm)
    best = outcome.best

    df_resid = _df_resid(best, options.shrinks)
    scale = residual_scale(best.rss, df_resid, options)
    variances = 1 / best.precisions if options.shrinks else None
    covariance = joint_covariance(best, options.shrinks, scale)
    # An unfiltered fit of serial rows is handed the rank that the filtered ones chose.
    if options.shrinks and (options.rank_is_free or not options.filters_estimate):
        remainder = remainder_root(best, covariance.gains, options.sigma is not None)
        covariance = covariance._replace(remainder=remainder)
    covariance = covariance._replace(
        root=covariance.root * np.sqrt(options.inflation),
        score_covs=covariance.score_covs * options.inflation,
    )
    covariate_root = covariance.root[p:, -1]
    cov = covariate_root @ covariate_root.T
    df = df_resid if options.sigma is None else np.inf
    if options.shrinks:
        errors = Errors.of_sweeps(best, covariance.gains, cov, df)
    else:
        errors = Errors.of_free_scores(best.matrix, cov, df)
    values = _singular_values(best)
    noise_level = _noise_level(best, np.full(count, scale) if variances is None else variances)
    at_limit = best.rank == rank_limit(moments.cross.shape[1], 0, spare=1) < len(values)
    return _Slopes(
        matrix=best.matrix,
        params=best.params,
        errors=errors,
        selection=outcome.selection(options, values, noise_level),
        noise=Noise(float(np.sqrt(scale)), df_resid, variances),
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
    estimate: Estimate[TaskDetail], block: Block, options: Options, working: Working
) -> Estimate[TaskDetail]:
    """The estimate with more tasks, each from its own rows and the population of the others."""
    if estimate.noise.by_design is not None:
        working = _reweighted(working, estimate.noise.by_design, block)
    if options.filters_estimate:
        block = filtered(block, working, options)
        working = as_observed(block)
    tasks = Tasks.of(block, working)
    detail = estimate.detail
    loadings = estimate.matrix.left
    params = covariate_values(estimate.coefficients, block)
    scale = float(np.nan_to_num(estimate.noise.sigma**2))
    mean, root = detail.population
    count = len(tasks.counts)

    directions = np.pad(loadings @ root, [(0, len(params)), (0, 0)])
    cross_products = directions.T @ tasks.moments.gram
    # Without noise, a task with few rows leaves the equations singular.
    precision = cross_products @ directions + scale * np.eye(root.shape[1])
    inverse = root @ np.linalg.pinv(precision, _SINGULAR, hermitian=True)
    at_mean = by_task(Factors(loadings, np.tile(mean, (count, 1))), params)
    gradient = tasks.moments.gradient(at_mean) @ directions
    scores = mean + np.einsum("tkl,tl->tk", inverse, gradient)
    coefficients = by_task(Factors(loadings, scores), params)
    intercepts = tasks.intercepts(detail.levels, coefficients, scale, detail.levels.mean_variance)

    covariance = detail.covariance
    if covariance is not None:
        score_covs = options.inflation * scale * inverse @ root.T
        pivot_variances = options.inflation * intercepts.pivot_variances
        covariance = replace(
            covariance,
            gains=np.concatenate([covariance.gains, inverse @ cross_products]),
            score_covs=np.concatenate([covariance.score_covs, score_covs]),
            pivots=np.concatenate([covariance.pivots, intercepts.pivots]),
            pivot_variances=np.r_[covariance.pivot_variances, pivot_variances],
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
