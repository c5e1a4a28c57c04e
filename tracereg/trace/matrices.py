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
from tracereg.linalg.columns import chunks
from tracereg.linalg.lowrank import LowRank, svd, svd_of_product
from tracereg.linalg.whitening import r_factor
from tracereg.trace.covariates import Covariates, TraceFit
from tracereg.trace.ridge import RidgeFit, tuned_ridge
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
    """The data less the covariates, with the rows and columns of each matrix divided by scales."""

    X: Array
    y: Array
    probes: Array
    covariates: Covariates
    row_scales: Array
    column_scales: Array

    def in_units(self, matrix: LowRank) -> LowRank:
        left = matrix.left * matrix.values / self.row_scales[:, None]
        return svd_of_product(left, matrix.right / self.column_scales[:, None])

    def rescale(self, rows: Array, columns: Array) -> _Problem:
        """Divide further. X is a working copy, which is changed in place to save another."""
        for array in (self.X, self.probes):
            array *= 1 / np.outer(rows, columns)
        rows, columns = self.row_scales * rows, self.column_scales * columns
        return replace(self, row_scales=rows, column_scales=columns)


@dataclass(frozen=True)
class _Estimate:
    matrix: LowRank
    leaked: Array
    used_dof: float
    deviance: float
    candidates: Candidates
    converged: bool
    ridge_share: float = 0.0
    pruned: LowRank | None = None


def fit_matrices(X: Array, y: Array, covariates: Covariates, request: Request) -> TraceFit:
    """Fit ``y = covariates + <X, A> + noise`` for (n, m1, m2) predictors."""
    _, m1, m2 = X.shape
    limit = rank_limit(m1 + m2, request.rank)
    (X, probes), (y, scores) = covariates.split(X), covariates.split(y)
    problem, best = _best_scaling(
        _Problem(X, y, probes, covariates, np.ones(m1), np.ones(m2)), request
    )
    dense, matrix = best.matrix.dense(), problem.in_units(best.matrix)
    resid, units = y - np.tensordot(X, dense), np.outer(problem.row_scales, problem.column_scales)
    if best.pruned is None:
        gradient = np.tensordot(resid, X, 1) * units
        rest = residual_spectrum(
            matrix, gradient, lambda D: np.sum(np.tensordot(X, D * units) ** 2)
        )
    else:
        rest = problem.in_units(best.pruned).values
    cut = cut_of(
        matrix.values,
        rest,
        best.candidates,
        converged=best.converged,
        capped=request.rank is None and matrix.rank == limit < min(m1, m2),
        ridge_share=best.ridge_share,
    )
    scores = scores - np.tensordot(probes, dense)
    ordinary = covariates.estimate(scores, resid @ resid, best.used_dof, best.leaked)
    return TraceFit(dense / units, ordinary, cut)


def _best_scaling(problem: _Problem, request: Request) -> tuple[_Problem, _Estimate]:
    """Rows and columns of unequal spread may differ in units, or only in how much they vary.

    Shrinkage should treat them alike in the first case and not in the second: the evidence decides.
    """
    rows, columns = _balance(np.einsum("nij,nij->ij", problem.X, problem.X) / len(problem.y))
    problem = problem.rescale(rows, columns)
    balanced = _estimate(problem, request)
    spread = np.ptp(np.log(rows)) + np.ptp(np.log(columns))
    if not request.shrinks or spread < np.log(2) or spread > np.log(1e6):
        return problem, balanced
    problem = problem.rescale(1 / rows, 1 / columns)
    plain = _estimate(problem, request)
    if plain.deviance < balanced.deviance + MARGIN:
        return problem, plain
    return problem.rescale(rows, columns), balanced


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
    X, y = _shortened(problem.X, problem.y)
    found = solve(partial(TangentSolver, X, y, problem.covariates.dof), request)
    fit = found.best
    leaked, deviance = fit.covariance(problem.probes), request.score(fit)
    low = _Estimate(fit.matrix, leaked, fit.used_dof, deviance, found.candidates, found.converged)
    if request.rank is not None or not request.shrinks or not _ridge_is_worth_trying(problem, fit):
        return low
    flat, covariates = problem.X.reshape(len(problem.y), -1), problem.covariates
    probes = problem.probes.reshape(-1, flat.shape[1])
    ridge = tuned_ridge(flat, problem.y, covariates.dof, covariates.leverage, probes)
    return low if _stands(problem, found, ridge) else _averaged(problem, found, ridge)


def _shortened(X: Array, y: Array) -> tuple[Array, Array]:
    """Tall data as fewer rows with the same cross-products."""
    entries = X[0].size
    if len(y) < 4 * entries or entries > _CHEAP_RIDGE:
        return X, y
    factor = np.zeros((0, entries + 1))
    for rows in chunks(len(y), entries, least=8 * entries):
        block = np.column_stack([X[rows].reshape(-1, entries), y[rows]])
        factor = r_factor(np.vstack([factor, block]))
    return np.ascontiguousarray(factor[:, :-1]).reshape(-1, *X.shape[1:]), factor[:, -1].copy()


def _ridge_is_worth_trying(problem: _Problem, fit: TangentFit) -> bool:
    size = min(len(problem.y), problem.X[0].size)
    if not (problem.X.any() and problem.y.any()) or size > LARGEST_RIDGE:
        return False
    return size <= _CHEAP_RIDGE or leaves_signal(problem.X, problem.covariates.basis, fit)


def _stands(problem: _Problem, found: Search[TangentFit], ridge: RidgeFit) -> bool:
    """Whether the low-rank fit is to be taken as it is."""
    fit = found.best
    behind = fit.deviance - ridge.deviance
    if not fit.rank:
        return behind < MARGIN
    if 2 * fit.rank > min(problem.X.shape[1:]):
        # Near full rank the two differ in little but their priors, so a clear rank outweighs this.
        return 10 * behind < found.tried[fit.rank - 1].deviance - fit.deviance
    # Generalised cross-validation flatters the low-rank fit, so losing on it is telling.
    left_out_error = len(problem.y) * fit.rss / (problem.covariates.dof - fit.used_dof) ** 2
    return behind < 0 and left_out_error < ridge.left_out_error


def _averaged(problem: _Problem, found: Search[TangentFit], ridge: RidgeFit) -> _Estimate:
    """The average of both fits by their evidence, cut where components no longer matter."""
    low = min(found.tried.values(), key=lambda fit: fit.deviance)
    share = float(expit((low.deviance - ridge.deviance) / _TEMPERATURE))
    dense = ridge.coefficients.reshape(problem.X.shape[1:])
    matrix = svd(share * dense + (1 - share) * low.matrix.dense())
    used_dof = share * ridge.used_dof + (1 - share) * low.used_dof
    parts = np.einsum("nik,ik->nk", problem.X @ matrix.right, matrix.left * matrix.values)
    fitted = np.column_stack([np.zeros(len(parts)), parts.cumsum(axis=1)])
    rss = np.sum((problem.y[:, None] - fitted) ** 2, axis=0)
    scale = max(rss[-1] / max(problem.covariates.dof - used_dof, 1), EPS * rss[0])
    ranks = np.arange(matrix.rank + 1)
    criterion = np.sum((fitted - fitted[:, -1:]) ** 2, axis=0) / scale + _WORTH * ranks
    leaked = share * ridge.covariance + (1 - share) * low.covariance(problem.probes)
    deviance, candidates = min(low.deviance, ridge.deviance), Candidates(ranks, rss, criterion)
    rank = int(np.argmin(criterion))
    kept = matrix.truncate(rank)
    pruned = LowRank(matrix.left[:, rank:], matrix.values[rank:], matrix.right[:, rank:])
    return _Estimate(kept, leaked, used_dof, deviance, candidates, found.converged, share, pruned)
