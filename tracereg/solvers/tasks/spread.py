"""Noise that grows with a predictor, which would otherwise pass for slopes that differ by task.

The variance is a constant plus squared distances of some columns from their mean or their ends,
with positive weights. It is fitted to the squared residuals by weighted least squares. Its normal
equations then say that the reweighted scores for the slopes have the variance that the evidence
for a component assumes, even if the function is not the true one.
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr

from tracereg.core.estimate import Estimate, VarianceFunction
from tracereg.core.goodness import MOST_LEVERAGE
from tracereg.core.rows import Block, weighted
from tracereg.core.solver import as_observed
from tracereg.estimates.tasks import TaskDetail
from tracereg.linalg.arrays import Array, divide_or_zero

# The chance that equal noise is taken for unequal, and the least ratio of variances that matters.
_LEVEL = 0.01
_LEAST_RATIO = 1.15
_SAMPLE = 5000
_MOST_COLUMNS = 8
_STEPS = 4
# No row is taken to have less than this share of the mean variance.
_LEAST_SHARE = 0.05


def variance_function(
    estimate: Estimate[TaskDetail], block: Block, independent: Block
) -> VarianceFunction | None:
    """From the residuals of a fit with equal noise in each task, if they show any.

    The residuals are those of the ``independent`` rows, which are the block's after any filter.
    """
    from scipy.optimize import nnls

    positions = np.arange(0, len(block), 1 + len(block) // _SAMPLE)
    sample = independent.take(positions)
    weights = as_observed(sample).value_weights
    fitted = estimate.detail.predict(estimate.matrix, estimate.coefficients, sample)[:, 0]
    noise = estimate.noise.variances(sample)[:, 0]
    squares = divide_or_zero(weighted(sample.response.dense()[:, 0] - fitted, weights) ** 2, noise)
    values = block.design.take(positions).dense()
    if not (squares.any() and values.size):
        return None

    # Each column rises above its mean and its least value, and falls below its mean and greatest.
    mean = values.mean(axis=0)
    knots = np.column_stack([mean, values.min(axis=0), mean, values.max(axis=0)])
    columns = np.repeat(np.arange(len(mean)), 4)
    signs = np.tile([1.0, 1.0, -1.0, -1.0], len(mean))
    terms = VarianceFunction(columns, knots.ravel(), signs, np.zeros(len(signs)), 1.0).terms(values)
    sizes = terms.mean(axis=0)
    terms = divide_or_zero(terms, sizes)
    scores = _scores(terms, squares / squares.mean())
    is_shown = ndtr(-scores) < _LEVEL / len(scores)
    if not is_shown.any():
        return None

    by_column = np.where(is_shown, scores, 0).reshape(-1, 4).max(axis=1)
    chosen = np.argsort(-by_column)[: min(np.count_nonzero(by_column), _MOST_COLUMNS)]
    used = np.flatnonzero(np.isin(columns, chosen))
    of_mean = estimate.variances(sample)
    assert of_mean is not None
    leverage = divide_or_zero(weighted(np.sqrt(of_mean[:, 0]), weights) ** 2, noise)
    squares /= 1 - np.minimum(leverage, MOST_LEVERAGE)
    squares /= squares.mean()
    design = np.column_stack([terms[:, used], np.ones(len(terms))])
    variances = np.ones(len(squares))
    for _ in range(_STEPS):
        found = nnls(design / variances[:, None], (squares - _LEAST_SHARE) / variances)[0]
        variances = _LEAST_SHARE + design @ found
    found /= variances.mean()
    return VarianceFunction(
        columns=columns[used],
        knots=knots.ravel()[used],
        signs=signs[used],
        weights=divide_or_zero(found[:-1], sizes[used]),
        constant=float(found[-1] + _LEAST_SHARE / variances.mean()),
    )


def _scores(terms: Array, squares: Array) -> Array:
    """Breusch and Pagan's test in Koenker's form, for terms and squares of mean 1; 0 where the
    difference is too small to matter. It uses the squares' roots, which are less skewed.
    """
    roots = np.sqrt(squares)
    roots -= roots.mean()
    errors = terms.std(axis=0) * np.linalg.norm(roots)
    matters = squares @ terms / len(squares) > _LEAST_RATIO
    return divide_or_zero(roots @ terms, errors) * matters
