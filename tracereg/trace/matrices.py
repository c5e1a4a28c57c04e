"""The default fit for matrix predictors: low rank where the data bear it out, else near ridge."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from tracereg.bilinear.estimates import cut_of
from tracereg.bilinear.gradient import residual_spectrum
from tracereg.bilinear.ranks import MARGIN, Candidates, Request, Search, rank_limit, solve
from tracereg.linalg.arrays import EPS, Array
from tracereg.linalg.lowrank import LowRank, svd, svd_of_product
from tracereg.trace.covariates import Covariates, TraceFit
from tracereg.trace.ridge import RidgeFit, tuned_ridge
from tracereg.trace.stack import Stack
from tracereg.trace.tangent import TangentFit, TangentSolver, leaves_signal

# Ridge costs the cube of the smaller of rows and entries. Up to the first size it is always tried,
# up to the second only if the residuals hold signal, and beyond that never.
_CHEAP_RIDGE, LARGEST_RIDGE = 1_000, 5_000
# Deviances of different priors on real data are rough guides: this gap gives odds of e to 1.
_TEMPERATURE = 10.0
# The averaged fit keeps a component that moves the fitted values by this many noise variances.
_WORTH = 0.5


@dataclass(frozen=True)
class _Problem:
    """The data less the covariates."""

    stack: Stack
    y: Array
    covariates: Covariates

    def in_units(self, matrix: LowRank) -> LowRank:
        left = matrix.left * matrix.values / self.stack.row_scales[:, None]
        return svd_of_product(left, matrix.right / self.stack.column_scales[:, None])


@dataclass(frozen=True)
class _Estimate:
    """What lies ``beyond`` the matrix is in a fit's residuals, or is the components pruned."""

    matrix: LowRank
    leaked: Array
    used_dof: float
    deviance: float
    candidates: Candidates
    converged: bool
    beyond: TangentFit | LowRank
    ridge_share: float = 0.0


def fit_matrices(X: Array, y: Array, covariates: Covariates, request: Request) -> TraceFit:
    """Fit ``y = covariates + <X, A> + noise`` for (n, m1, m2) predictors."""
    _, m1, m2 = X.shape
    limit = rank_limit(m1 + m2, request.rank)
    y, scores = covariates.split(y)
    problem, best = _best_scaling(_Problem(Stack.of(X, covariates), y, covariates), request)
    stack, dense, matrix = problem.stack, best.matrix.dense(), problem.in_units(best.matrix)
    if isinstance(best.beyond, TangentFit):
        rss, fitted, units = best.beyond.rss, best.beyond.stack, stack.units
        pull = best.beyond.pull * units
        rest = residual_spectrum(matrix, pull, lambda D: np.sum(fitted.times(D * units) ** 2))
    else:
        rss, rest = np.sum((y - stack.times(dense)) ** 2), problem.in_units(best.beyond).values
    cut = cut_of(
        matrix.values,
        rest,
        best.candidates,
        converged=best.converged,
        capped=request.rank is None and matrix.rank == limit < min(m1, m2),
        ridge_share=best.ridge_share,
    )
    scores = scores - np.tensordot(stack.probes, dense)
    ordinary = covariates.estimate(scores, rss, best.used_dof, best.leaked)
    return TraceFit(dense / stack.units, ordinary, cut)


def _best_scaling(problem: _Problem, request: Request) -> tuple[_Problem, _Estimate]:
    """Rows and columns of unequal spread may differ in units, or only in how much they vary.

    Shrinkage should treat them alike in the first case and not in the second: the evidence decides.
    """
    rows, columns = _balance(problem.stack.squares / len(problem.y))
    scaled = replace(problem, stack=replace(problem.stack, row_scales=rows, column_scales=columns))
    balanced = _estimate(scaled, request)
    spread = np.ptp(np.log(rows)) + np.ptp(np.log(columns))
    if request.shrinks and np.log(2) <= spread <= np.log(1e6):
        plain = _estimate(problem, request)
        if plain.deviance < balanced.deviance + MARGIN:
            return problem, plain
    return scaled, balanced


def _balance(variances: Array) -> tuple[Array, Array]:
    """Row and column scales that give each row and each column a mean variance of 1."""
    rows, columns = np.ones(len(variances)), np.ones(variances.shape[1])
    for _ in range(30):
        rows = _typical_where_zero(np.mean(variances / columns, axis=1))
        columns = _typical_where_zero(np.mean(variances / rows[:, None], axis=0))
    return np.sqrt(rows), np.sqrt(columns)


def _typical_where_zero(values: Array) -> Array:
    return np.where(values > 0, values, np.median(values[values > 0]) if values.any() else 1)


def _estimate(problem: _Problem, request: Request) -> _Estimate:
    stack, y, covariates = problem.stack, problem.y, problem.covariates
    entries, is_free = stack.squares.size, request.rank is None and request.penalty is None
    is_tall = len(y) >= 4 * entries and entries <= _CHEAP_RIDGE
    data = stack.shortened(y) if is_tall else (stack, y)
    found = solve(partial(TangentSolver, *data, covariates.dof, is_free), request)
    fit = found.best
    ending = request.score(fit), found.candidates, found.converged
    low = _Estimate(fit.matrix, fit.covariance(), fit.used_dof, *ending, fit)
    if not (is_free and request.shrinks and _ridge_is_worth_trying(problem, fit)):
        return low
    probes = stack.probes.reshape(-1, entries)
    ridge = tuned_ridge(stack.flat(), y, covariates.dof, covariates.leverage, probes)
    return low if _stands(problem, found, ridge) else _averaged(problem, found, ridge)


def _ridge_is_worth_trying(problem: _Problem, fit: TangentFit) -> bool:
    size = min(len(problem.y), problem.stack.squares.size)
    if not (problem.stack.squares.any() and problem.y.any()) or size > LARGEST_RIDGE:
        return False
    return size <= _CHEAP_RIDGE or leaves_signal(fit)


def _stands(problem: _Problem, found: Search[TangentFit], ridge: RidgeFit) -> bool:
    """Whether the low-rank fit is to be taken as it is."""
    fit = found.best
    behind = fit.deviance - ridge.deviance
    if not fit.rank:
        return behind < MARGIN
    if 2 * fit.rank > min(problem.stack.shape):
        # Near full rank the two differ in little but their priors, so a clear rank outweighs this.
        return 10 * behind < found.tried[fit.rank - 1].deviance - fit.deviance
    # Generalised cross-validation flatters the low-rank fit, so losing on it is telling.
    left_out_error = len(problem.y) * fit.rss / (problem.covariates.dof - fit.used_dof) ** 2
    return behind < 0 and left_out_error < ridge.left_out_error


def _averaged(problem: _Problem, found: Search[TangentFit], ridge: RidgeFit) -> _Estimate:
    """The average of both fits by their evidence, cut where components no longer matter."""
    low = min(found.tried.values(), key=lambda fit: fit.deviance)
    share = float(expit((low.deviance - ridge.deviance) / _TEMPERATURE))
    dense = ridge.coefficients.reshape(problem.stack.shape)
    matrix = svd(share * dense + (1 - share) * low.matrix.dense())
    used_dof = share * ridge.used_dof + (1 - share) * low.used_dof
    by_left = problem.stack.slopes(matrix.left, matrix.right)[:, : matrix.left.size]
    parts = np.einsum(
        "nik,ik->nk", by_left.reshape(-1, *matrix.left.shape), matrix.left * matrix.values
    )
    fitted = np.column_stack([np.zeros(len(parts)), parts.cumsum(axis=1)])
    rss = np.sum((problem.y[:, None] - fitted) ** 2, axis=0)
    scale = max(rss[-1] / max(problem.covariates.dof - used_dof, 1), EPS * rss[0])
    ranks = np.arange(matrix.rank + 1)
    criterion = np.sum((fitted - fitted[:, -1:]) ** 2, axis=0) / scale + _WORTH * ranks
    leaked = share * ridge.covariance + (1 - share) * low.covariance()
    deviance, candidates = min(low.deviance, ridge.deviance), Candidates(ranks, rss, criterion)
    rank = int(np.argmin(criterion))
    kept = matrix.truncate(rank)
    pruned = LowRank(matrix.left[:, rank:], matrix.values[rank:], matrix.right[:, rank:])
    return _Estimate(kept, leaked, used_dof, deviance, candidates, found.converged, pruned, share)
