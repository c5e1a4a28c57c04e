"""Best-subset regression: the diagonal design, in which rank counts the non-zero coefficients."""

from __future__ import annotations

import numpy as np
from scipy.special import stdtrit

from tracereg.bilinear.estimates import cut_of
from tracereg.bilinear.ranks import Candidates, Request
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array
from tracereg.trace.covariates import Covariates, TraceFit
from tracereg.trace.swaps import ROUNDING, LocalSearch, Subset

# The chance that any predictor without an effect is taken in.
FALSE_ALARMS = 0.01
# Up to this many predictors every subset is tried.
EXHAUSTIVE = 18
MAX_SIZE = 500


def fit_subset(X: Array, y: Array, covariates: Covariates, request: Request) -> TraceFit:
    """Least squares on the best subset of the (n, p) predictors."""
    (X, probes), (y, scores) = covariates.split(X), covariates.split(y)
    norms = column_norms(X)
    norms[norms == 0] = np.inf
    X /= norms
    chosen, candidates = _choose(X, y, covariates.dof, request)
    inverse = np.linalg.pinv(X[:, chosen])
    resid, coefficients = y - X[:, chosen] @ (inverse @ y), np.zeros(len(norms))
    coefficients[chosen] = inverse @ y / norms[chosen]
    leak = probes[:, chosen] / norms[chosen] @ inverse
    scores = scores - probes @ coefficients
    ordinary = covariates.estimate(scores, float(resid @ resid), len(chosen), leak @ leak.T)
    kept, rest = coefficients[chosen], np.delete(resid @ X / norms, chosen)
    kept, rest = (np.sort(np.abs(values))[::-1] for values in (kept, rest))
    capped = request.rank is None and len(chosen) == _most(X, covariates.dof) < X.shape[1]
    return TraceFit(coefficients, ordinary, cut_of(kept, rest, candidates, capped=capped))


def _most(X: Array, dof: int) -> int:
    """With more predictors than rows, large subsets fit anything."""
    return min(X.shape[1] if X.shape[1] < dof else dof // 2, MAX_SIZE)


def _choose(X: Array, y: Array, dof: int, request: Request) -> tuple[list[int], Candidates]:
    total = float(y @ y)
    most = _most(X, dof) if request.rank is None else request.rank
    charges = _charges(X.shape[1], dof, most)

    def score(subset: Subset) -> float:
        size = len(subset.columns)
        if request.rank is not None or request.penalty is not None:
            return total * subset.unexplained + (request.penalty or 0) * size
        return dof * (np.log(subset.unexplained) + charges[size])

    if not total:
        best = [Subset(1.0, ())]
    elif X.shape[1] <= EXHAUSTIVE:
        best = every_subset(X, y / np.sqrt(total))[: most + 1]
    else:
        best = LocalSearch(X, y / np.sqrt(total)).path(most, score, request.progress)
    criterion = np.array([score(subset) for subset in best])
    rss = total * np.array([subset.unexplained for subset in best])
    candidates = Candidates(np.arange(len(best)), rss, criterion)
    return sorted(best[np.argmin(criterion)].columns), candidates


def _charges(predictors: int, dof: int, most: int) -> Array:
    """For each size, the fall in log RSS that the best of the useless predictors rarely reaches."""
    taken = np.arange(most)
    df = np.maximum(dof - taken - 1, 1)
    quantiles = stdtrit(df, FALSE_ALARMS / 2 / (predictors - taken))
    return np.r_[0, np.cumsum(np.log1p(quantiles**2 / df))]


def every_subset(X: Array, y: Array) -> list[Subset]:
    """The best subset of each size, for columns of unit length.

    Each predictor in turn doubles a stack of Gram matrices: one copy ignores it, and the other has
    it partialled out. They lose a row as they double, so that the work is a few times 2**p.
    """
    both = np.column_stack([X, y])
    grams, sizes = (both.T @ both)[None], np.zeros(1)
    for _ in range(X.shape[1]):
        pivots, rows, rest = grams[:, 0, 0], grams[:, 0, 1:], grams[:, 1:, 1:]
        usable = pivots > ROUNDING
        ratios = rows / np.where(usable, pivots, np.inf)[:, None]
        grams = np.concatenate([rest, rest - ratios[:, :, None] * rows[:, None, :]])
        sizes = np.concatenate([sizes, np.where(usable, sizes + 1, -np.inf)])
    # Rounded, so that of equal fits the one with the earliest columns wins.
    left = np.maximum(grams[:, 0, 0].round(14), ROUNDING)
    winners = (
        np.argmin(np.where(sizes == size, left, np.inf)) for size in range(int(sizes.max()) + 1)
    )
    bits = 1 << np.arange(X.shape[1])
    return [Subset(left[index], tuple(np.flatnonzero(index & bits))) for index in winners]
