"""From the solution in its own coordinates to an `Estimate` in the user's units."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from tracereg.core.estimate import Coefficients, Estimate, Factors, FamilyFit, Noise, Status
from tracereg.core.families.deviance import fit_sums, null_deviances
from tracereg.core.goodness import share_explained
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows, in_chunks
from tracereg.estimates.glm import Posterior
from tracereg.estimates.regression import RegressionDetail, Shares, predictor_correlations
from tracereg.linalg.arrays import Array, divide_or_zero, row_squares
from tracereg.linalg.lowrank import svd
from tracereg.linalg.threads import serial_blas
from tracereg.solvers.glm import steps
from tracereg.solvers.glm.fitting import Problem
from tracereg.solvers.glm.passes import Point, links_at
from tracereg.solvers.glm.quadratic import Quadratic
from tracereg.solvers.glm.solver import Solution, solve
from tracereg.solvers.projection.assembly import aliased_in


@serial_blas()
def fit(rows: Rows, options: Options) -> Estimate[RegressionDetail]:
    solution = solve(rows, options)
    problem = solution.problem
    space = problem.space
    projection = space.projection
    quadratic = solution.errors.tangent.quadratic
    components = _components(solution)
    point = solution.fit.point.with_parameters(
        [x.parameters(components.dense()) for x in quadratic.groups]
    )

    deviances, log_likelihoods, pearson, at_ends = _fit_sums(rows, point)
    null = null_deviances(rows, point.distribution, problem.totals)
    before = _without_predictors(problem, point) if projection.covariate_rank else null
    by_covariates = share_explained(before.sum(), null.sum())
    rsquared = share_explained(deviances.sum(), null.sum()) - by_covariates
    by_response = (before - deviances) / np.where(null > 0, null, np.nan)
    parts = _shares_of_components(quadratic, components)
    by_rank = np.full(len(solution.selection.singular_values) + 1, np.nan)
    by_rank[: len(parts) + 1] = rsquared * np.cumsum(np.r_[0, parts])

    layout = projection.layout
    params = space.coordinates.of_params() @ point.coefficients.T
    weights = space.coordinates.transform[:, projection.covariate_rank :] @ components.right
    correlations = predictor_correlations(projection, weights[layout.covariates :])
    varying = int(np.count_nonzero(projection.deviations)) or 1
    detail = RegressionDetail(
        centre=space.coordinates.centre,
        level=point.coefficients[:, : layout.intercept].sum(axis=1),
        covariate_weights=weights[: layout.covariates],
        span=space.span,
        responses=problem.shape[0],
        unpenalised=space.own,
        holes=int(space.count * len(deviances) - problem.totals.cells.sum()),
        noise_df=0,
        ridge=problem.ridge,
        penalties=np.full(layout.predictors, problem.ridge),
        shrinkage=np.ones(len(parts)),
        folds=0,
        shares=Shares(
            by_covariates=by_covariates,
            by_response=by_response,
            of_responses=parts * (np.nanmean(by_response) if np.isfinite(by_response).any() else 0),
            of_predictors=row_squares(correlations.T) / varying,
            deviations=np.repeat(problem.link_units, problem.family.link_counts),
        ),
        covariance=None,
        projection=None,
        clusters=problem.rows.group_count("clusters"),
        overall_pvalue=solution.selection.figures["pvalue"][min(1, len(by_rank) - 1)],
        posterior=Posterior(
            coordinates=space.coordinates,
            links=[group.links for group in quadratic.groups],
            covariances=solution.errors.by_variable(),
            df=solution.df,
            used_df=solution.errors.tangent.used_df,
        ),
        is_wide=projection.is_wide,
    )
    figures = {**solution.selection.figures, "rsquared": by_rank}
    return Estimate(
        matrix=Factors(weights[layout.covariates :], _as_reported(quadratic, components.left)),
        coefficients=Coefficients(params[: layout.intercept + layout.covariates]),
        aliased=aliased_in(projection, is_ridge=False),
        selection=replace(solution.selection, figures=figures),
        noise=Noise(1.0, max(space.count - space.coordinates.width, 0)),
        status=Status(
            nobs=space.count,
            rsquared=rsquared,
            log_likelihood=float(log_likelihoods.sum()),
            converged=solution.fit.converged,
            iterations=solution.fit.iterations,
            unbounded=bool(at_ends.any()) and not options.shrinks,
        ),
        detail=detail,
        family=FamilyFit(point.distribution, deviances, null, pearson, options.ridge == "auto"),
    )


def _components(solution: Solution) -> Factors:
    """Orthonormal loadings, and directions whose scores are uncorrelated, the largest first."""
    spreads = solution.problem.space.spreads
    rank = solution.selection.rank
    slopes = solution.fit.slopes.dense()
    if not rank:
        return Factors(np.zeros((len(slopes), 0)), np.zeros((len(spreads), 0)))
    if rank < min(solution.fit.slopes.rank, len(slopes)):
        slopes = steps.truncated(slopes, rank, spreads, solution.metric.sizes, False).dense()
    found = svd((slopes * spreads).T).truncate(rank).oriented()
    return Factors(found.right, found.left * found.values / spreads[:, None])


def _as_reported(quadratic: Quadratic, loadings: Array) -> Array:
    reported = np.empty(loadings.shape)
    for group in quadratic.groups:
        reported[group.links] = group.scale @ loadings[group.links]
    return reported


def _fit_sums(rows: Rows, point: Point) -> Array:
    return rows.reduce(in_chunks(partial(_sums_in_block, point)), add)


def _sums_in_block(point: Point, block: Block) -> Array:
    eta = links_at(point.coordinates.of_rows(block.design), point.coefficients, block)
    return fit_sums(point.distribution, block, eta)


def _without_predictors(problem: Problem, point: Point) -> Array:
    """The deviances that the intercept and Z leave, at the dispersions of the fit."""
    held = replace(point.distribution, is_given=np.ones(len(point.learns), bool))
    problem = replace(problem, options=replace(problem.options, family=held))
    found = problem.at_rank_zero(problem.options.tol)
    return _fit_sums(problem.rows, found.point)[0]


def _shares_of_components(quadratic: Quadratic, components: Factors) -> Array:
    """In the variation of the links, with each cell weighed by its information."""
    each = np.einsum("jk,ak->kja", *components)
    sizes = np.einsum("kja,kja->k", each, quadratic.curvature_times(each))
    return divide_or_zero(sizes, sizes.sum())
