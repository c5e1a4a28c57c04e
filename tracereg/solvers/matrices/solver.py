"""Regression on matrix predictors: ``y = covariates @ params + <X, A> + noise``.

The covariates are partialled out. The matrix then comes from `averaging`, which runs the
`gauss_newton` iterations, or from the closed form.
"""

from __future__ import annotations

import numpy as np

from tracereg.core.closed_form import Choice, InverseRoot, threshold_sum
from tracereg.core.covariates import Covariates
from tracereg.core.estimate import Estimate, Factors
from tracereg.core.goodness import residual_scale
from tracereg.core.options import Options
from tracereg.core.rows import Rows, weighted
from tracereg.core.search import rank_limit
from tracereg.core.solver import WorkingRule
from tracereg.estimates.trace import MatrixCovariance, TraceDetail
from tracereg.linalg.arrays import Array, Mask
from tracereg.linalg.columns import chunks
from tracereg.linalg.edges import white_edge
from tracereg.linalg.threads import blas_for
from tracereg.linalg.whitening import whitener
from tracereg.solvers.matrices.averaging import Candidate, best_candidate
from tracereg.solvers.matrices.gauss_newton import balanced_factors
from tracereg.solvers.matrices.stack import Sample, Stack
from tracereg.solvers.single_matrix import Term, complete_estimate

# A direction of which ridge keeps less than this share has its prior variance, to that accuracy.
_UNINFORMED = 1e-3


def fit(
    rows: Rows, working: WorkingRule, options: Options, start: Estimate[TraceDetail] | None = None
) -> Estimate[TraceDetail]:
    block = rows.in_memory("TraceRegression")
    asked = working(block)
    covariates = Covariates.of(block, asked.value_weights)
    X = block.predictors.array().reshape(len(block), *block.shape)
    y = covariates.partial_out(asked.values).rest
    with blas_for(min(len(block), sum(block.shape))):
        if options.is_spectral:
            term = _closed_form(X, y, covariates, options)
        else:
            term = _iterated(X, y, covariates, options, None if start is None else start.matrix)
    return complete_estimate(term, block, asked, covariates, options)


def _closed_form(X: Array, y: Array, covariates: Covariates, options: Options) -> Term:
    _, m1, m2 = X.shape
    left = InverseRoot.of(options.row_cov, m1)
    right = InverseRoot.of(options.column_cov, m2)
    response = weighted(y, covariates.weights)
    sums = np.zeros((m1, m2))
    squares = np.zeros((m1, m2))
    for part in chunks(len(y), m1 * m2):
        terms = left.times(right.times(response[part, None, None] * X[part], axis=2), axis=1)
        sums += terms.sum(axis=0)
        squares += np.einsum("nij,nij->ij", terms, terms)
    gain = options.mu**2 / covariates.total_weight
    matrix, selection = threshold_sum(
        gain * sums, gain**2 * squares, left, right, options.mu, options
    )
    return Term(matrix, selection, is_diagonal=False)


def _iterated(
    X: Array, y: Array, covariates: Covariates, options: Options, start: Factors | None
) -> Term:
    _, m1, m2 = X.shape
    limit = rank_limit(m1 + m2, options.fixed_rank)
    best = best_candidate(Sample(Stack.of(X, covariates), y), covariates, options, start)
    averaging = best.averaging
    stack = best.sample.stack
    matrix = _in_users_units(balanced_factors(best.matrix), stack)

    # Without averaging, the residuals and the gradient are known, perhaps on compressed rows.
    if averaging is None:
        measured = best.low_rank.stack
        resid = best.low_rank.resid
        gradient = best.low_rank.matrix_gradient
    else:
        measured = stack
        resid = y - stack.times(best.matrix.dense())
        gradient = stack.gradient(resid)
    scale = residual_scale(float(resid @ resid), covariates.dof - best.used_dof, options)
    spectrum = _Spectrum(measured)
    values = spectrum.values(matrix.dense(), gradient * stack.units)
    noise_level = spectrum.noise_level(scale)
    if averaging is None:
        selection = best.outcome.selection(options, values, noise_level)
    else:
        choice = Choice(best.matrix.rank, figures=averaging.figures)
        selection = choice.selection("pruning the average", values, noise_level)
    return Term(
        matrix=matrix,
        selection=selection,
        is_diagonal=False,
        used_dof=best.used_dof,
        covariance=_covariance(best, scale * options.inflation),
        on_basis=stack.on_basis.reshape(len(stack.on_basis), m1 * m2),
        ridge_share=0.0 if averaging is None else averaging.share,
        converged=best.outcome.converged,
        iterations=best.outcome.iterations,
        capped=options.fixed_rank is None and best.matrix.rank == limit < min(m1, m2),
    )


def _in_users_units(factors: Factors, stack: Stack) -> Factors:
    left = factors.left / stack.row_scales[:, None]
    return Factors(left, factors.right / stack.column_scales[:, None])


class _Spectrum:
    """The data's singular values in the paper's norm, with R and C estimated from the design.

    They are those of the estimate plus one least-squares step along the gradient. The step undoes
    the shrinkage and the cut, so they hardly depend on the rank of the fit. For independent entries
    of equal variance they are in the units of the matrix.
    """

    def __init__(self, stack: Stack) -> None:
        self._shape = stack.shape
        # Σ_i vec X_i vec X_i' is taken to be ``mean_squares`` times R ⊗ C.
        self._mean_squares = float(stack.squares.mean()) or 1.0
        rows, columns = stack.side_products()
        has_signal = stack.squares > 0
        self._row_cov = self._normalised(rows, np.any(has_signal, axis=1), len(columns))
        self._column_cov = self._normalised(columns, np.any(has_signal, axis=0), len(rows))
        self._left = whitener(self._row_cov)
        self._right = whitener(self._column_cov)

    def _normalised(self, products: Array, varies: Mask, others: int) -> Array:
        return products * np.outer(varies, varies) / (others * self._mean_squares)

    def values(self, matrix: Array, gradient: Array) -> Array:
        unwhitened = self._row_cov @ matrix @ self._column_cov + gradient / self._mean_squares
        data = self._left.T @ unwhitened @ self._right
        values = np.zeros(min(self._shape))
        values[: min(data.shape)] = np.linalg.svd(data, compute_uv=False)
        return values

    def noise_level(self, scale: float) -> float:
        """The largest value to expect if the data are all noise."""
        rows = self._left.shape[1]
        columns = self._right.shape[1]
        edge = white_edge(rows, columns).mean if rows and columns else 0.0
        return float(np.sqrt(scale * edge / self._mean_squares))


def _covariance(best: Candidate, scale: float) -> MatrixCovariance:
    """The posterior of the low-rank fit or, after averaging, the mixture of both posteriors."""
    stack = best.sample.stack
    low_rank = best.low_rank
    averaging = best.averaging
    share = 0.0 if averaging is None else averaging.share
    root = stack.coordinate_units(low_rank.rank)[:, None] * low_rank.root
    units = stack.units.ravel()
    directions = np.zeros((len(units), 0))
    weights = np.zeros(0)
    prior_variance = 0.0
    if averaging is not None:
        ridge = averaging.ridge
        informed = ridge.kept > _UNINFORMED
        prior_variance = share * scale / ridge.penalty
        between = ridge.coefficients - low_rank.matrix.dense().ravel()
        of_ridge = stack.flat().T @ ridge.combinations[:, informed]
        directions = np.column_stack([of_ridge, between, averaging.pruned.ravel()])
        weights = np.r_[-prior_variance * ridge.kept[informed], share * (1 - share), 1]
    return MatrixCovariance(
        factors=_in_users_units(balanced_factors(low_rank.matrix), stack),
        root=root * np.sqrt((1 - share) * scale),
        directions=directions / units[:, None],
        weights=weights,
        diagonal=prior_variance / units**2,
    )
