"""Best-subset regression: the diagonal design, in which rank counts the non-zero coefficients.

Model
    y = Z params + X b + e, where few entries of b are not zero.
Objective
    n log rss + Σ_{k < size} n log(1 + t_k² / df_k), where t_k is the quantile of Student's t that
    the best of the p − k useless predictors rarely reaches. With a known σ it is
    rss / σ² + Σ z_k², with normal quantiles, and with a threshold it is rss + penalty * size.
Search
    Over all subsets if the predictors are few, and otherwise by the `swaps` of a local search.
    Neither iterates on the coefficients, so neither has a use for a warm start.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri, stdtrit

from tracereg.arguments import check_integer
from tracereg.core.closed_form import Choice, cut, given_by
from tracereg.core.covariates import Covariates
from tracereg.core.estimate import Estimate, Factors
from tracereg.core.goodness import residual_scale
from tracereg.core.options import Options
from tracereg.core.rows import Rows, weighted
from tracereg.core.solver import WorkingRule
from tracereg.estimates.trace import MatrixCovariance, TraceDetail
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.threads import blas_for
from tracereg.linalg.whitening import r_factor
from tracereg.solvers.single_matrix import Term, complete_estimate
from tracereg.solvers.subsets.swaps import ROUNDING, LocalSearch, Subset

# The chance that any predictor without an effect is selected.
FAMILYWISE_ERROR = 0.01
# Up to this many predictors every subset is tried.
EXHAUSTIVE = 18
MAX_SIZE = 500
# Shares of a sum of squares that agree to this many decimals are tied.
_TIED_DECIMALS = 14


def fit(
    rows: Rows, working: WorkingRule, options: Options, start: Estimate[TraceDetail] | None = None
) -> Estimate[TraceDetail]:
    block = rows.in_memory("TraceRegression")
    asked = working(block)
    covariates = Covariates.of(block, asked.value_weights)
    y = covariates.partial_out(asked.values).rest
    method = _closed_form if options.is_spectral else _best_subset
    with blas_for(min(len(block), sum(block.shape))):
        term = method(block.predictors.array(), y, covariates, options)
    return complete_estimate(term, block, asked, covariates, options)


def _diagonal_matrix(size: int, chosen: Indices, values: Array) -> Factors:
    selector = np.zeros((size, len(chosen)))
    selector[chosen, np.arange(len(chosen))] = 1
    return Factors(selector * values, selector)


def _closed_form(X: Array, y: Array, covariates: Covariates, options: Options) -> Term:
    """Entrywise thresholding."""
    response = weighted(y, covariates.weights)
    gain = options.mu**2 / covariates.total_weight
    entries = gain * (response @ X)
    deviation = gain * np.sqrt(np.einsum("n,nj,nj->j", response**2, X, X).max())
    noise_level = float(-ndtri(FAMILYWISE_ERROR / 2 / len(entries)) * deviation)
    order = np.argsort(-np.abs(entries), kind="stable")
    selection = cut(np.abs(entries[order]), noise_level, options.mu, options)
    chosen = order[: selection.rank]
    return Term(_diagonal_matrix(len(order), chosen, entries[chosen]), selection, is_diagonal=True)


def _best_subset(predictors: Array, y: Array, covariates: Covariates, options: Options) -> Term:
    dof = covariates.dof
    X, on_basis = covariates.partial_out(predictors)
    p = X.shape[1]
    norms = column_norms(X)
    typical_norm = float(np.sqrt(np.mean(norms**2))) or 1.0
    norms[norms == 0] = np.inf
    X /= norms
    # With more predictors than rows, large subsets fit anything.
    max_size = min(p if p < dof else dof // 2, MAX_SIZE)
    if options.fixed_rank is not None:
        max_size = check_integer("rank", options.fixed_rank, 0, min(dof, MAX_SIZE))

    total = float(y @ y)
    score = _criterion(total, p, max_size, covariates, options)
    if not total:
        path = [Subset(1.0, ())]
    elif p <= EXHAUSTIVE:
        path = every_subset(X, y / np.sqrt(total))[: max_size + 1]
    else:
        path = LocalSearch(X, y / np.sqrt(total)).path(max_size, score, options.progress)
    rss = np.full(p + 1, np.nan)
    criterion = rss.copy()
    rss[: len(path)] = [total * subset.unexplained for subset in path]
    criterion[: len(path)] = [score(subset) for subset in path]
    chosen = np.array(sorted(path[np.nanargmin(criterion)].columns), np.intp)

    inverse = np.linalg.pinv(X[:, chosen])
    standardized = inverse @ y
    resid = y - X[:, chosen] @ standardized
    scale = residual_scale(float(resid @ resid), dof - len(chosen), options)
    # The coefficient that each predictor has, or would have if it alone were fitted to the rest.
    entries = resid @ X
    entries[chosen] += standardized
    values = np.sort(np.abs(entries))[::-1] / typical_norm
    # Blom's approximation to the expected largest of p absolute normal values.
    expected_largest = -ndtri((1 - 3 / 8) / (p + 1 / 4) / 2)
    noise_level = expected_largest * np.sqrt(scale) / typical_norm

    threshold = np.nan if options.threshold is None else options.threshold
    choice = Choice(len(chosen), threshold, {"rss": rss, "criterion": criterion})
    directions = np.zeros((p, len(chosen)))
    directions[chosen] = r_factor(inverse.T).T / norms[chosen, None]
    variances = np.full(len(chosen), scale * options.inflation)
    return Term(
        matrix=_diagonal_matrix(p, chosen, standardized / norms[chosen]),
        selection=choice.selection(given_by(options) or "the best subset", values, noise_level),
        is_diagonal=True,
        used_dof=len(chosen),
        covariance=MatrixCovariance(directions, variances, np.zeros(p)),
        on_basis=on_basis,
        capped=options.fixed_rank is None and len(chosen) == max_size < p,
    )


def _criterion(
    total: float, p: int, max_size: int, covariates: Covariates, options: Options
) -> Callable[[Subset], float]:
    """The objective, for a response whose sum of squares is ``total``."""
    if not options.rank_is_free:
        penalty = options.penalty(covariates.total_weight, options.mu) or 0.0
        return lambda subset: total * subset.unexplained + penalty * len(subset.columns)
    sizes_before = np.arange(max_size)
    tails = FAMILYWISE_ERROR / 2 / (p - sizes_before)
    if options.scale is not None:
        scale = max(options.scale, ROUNDING * total) or 1.0
        penalties = np.r_[0, np.cumsum(ndtri(tails) ** 2)]
        return lambda subset: total * subset.unexplained / scale + penalties[len(subset.columns)]
    dof = covariates.dof
    df = np.maximum(dof - sizes_before - 1, 1)
    penalties = np.r_[0, np.cumsum(np.log1p(stdtrit(df, tails) ** 2 / df))]
    return lambda subset: dof * (np.log(subset.unexplained) + penalties[len(subset.columns)])


def every_subset(X: Array, y: Array) -> list[Subset]:
    """The best subset of each size, for columns of unit length.

    Each predictor in turn doubles a stack of Gram matrices: one copy ignores it, and the other has
    it partialled out. They lose a row as they double, so that the work is a few times 2**p. A
    matrix's position in the stack spells its subset in binary.
    """
    both = np.column_stack([X, y])
    grams = (both.T @ both)[None]
    sizes = np.zeros(1)
    for _ in range(X.shape[1]):
        pivots = grams[:, 0, 0]
        rows = grams[:, 0, 1:]
        rest = grams[:, 1:, 1:]
        usable = pivots > ROUNDING
        ratios = rows / np.where(usable, pivots, np.inf)[:, None]
        grams = np.concatenate([rest, rest - ratios[:, :, None] * rows[:, None, :]])
        sizes = np.concatenate([sizes, np.where(usable, sizes + 1, -np.inf)])
    # Rounded, so that of equal fits the one with the earliest columns wins.
    unexplained = np.maximum(grams[:, 0, 0].round(_TIED_DECIMALS), ROUNDING)
    bits = 1 << np.arange(X.shape[1])
    best = []
    for size in range(int(sizes.max()) + 1):
        position = np.argmin(np.where(sizes == size, unexplained, np.inf))
        best.append(Subset(unexplained[position], tuple(np.flatnonzero(position & bits))))
    return best
