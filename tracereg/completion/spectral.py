"""Klopp's closed form: hard thresholding of the singular values of the rescaled observations."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tracereg.arguments import check_size
from tracereg.completion.additive import (
    Decomposition,
    remove_effects,
    start_regression,
    without_covariates,
)
from tracereg.completion.cells import Cells
from tracereg.completion.estimate import Coefficients, Estimate, Fit, Query, Side
from tracereg.completion.grid import Grid
from tracereg.completion.options import Options
from tracereg.linalg.arrays import EPS, Array
from tracereg.linalg.lowrank import LowRank, rank_at, svd

_FIRST_TRIPLETS = 8
# A full decomposition beats Lanczos iterations on a well-filled table up to this width.
_NARROW = 200


def fit_spectral(cells: Cells, options: Options) -> Fit:
    grid, within = cells.grid, start_regression(cells, options.effects)
    values = without_covariates(cells, within, within.coefficients)
    additive = remove_effects(cells, values, options.effects)
    row_root = _root(options.row_probabilities, grid.shape[0])
    column_root = _root(options.column_probabilities, grid.shape[1])
    # What the effects leave of a purely additive table is rounding, which has no rank.
    exact = np.linalg.norm(additive.rest) <= 1e4 * EPS * np.linalg.norm(values - additive.level)
    rescaled = additive.rest * cells.weight * (np.prod(grid.shape) / cells.weight.sum()) * ~exact
    rescaled /= row_root[grid.row] * column_root[grid.column]
    noise_level = plug_in_noise_level(grid, rescaled)
    threshold = noise_level if options.threshold is None else options.threshold
    if options.rank == "klopp":
        threshold = theorem_threshold(grid, additive.rest)
    found, rank, threshold = _thresholded(grid, rescaled, threshold, options.fixed_rank)
    kept = found.truncate(rank)
    factors = kept.left / row_root[:, None], kept.right * kept.values / column_root[:, None]
    unknown = np.full((len(within.kept),) * 2, np.nan)
    coefficients = Coefficients(within.kept, within.centre, within.coefficients, unknown)
    estimate = _estimate(cells, options, additive, factors, coefficients)
    return Fit(estimate, found.values, threshold, noise_level, np.full(rank, np.nan))


def _root(probabilities: Array | None, count: int) -> Array:
    """Square roots of the sampling probabilities relative to uniform ones."""
    return (
        np.ones(count) if probabilities is None else np.sqrt(probabilities / probabilities.mean())
    )


def plug_in_noise_level(grid: Grid, rescaled: Array) -> float:
    """The norm of a matrix of independent entries as large as the observed ones."""
    squares = rescaled**2
    return float(np.sqrt(grid.row_sums(squares).max()) + np.sqrt(grid.column_sums(squares).max()))


def theorem_threshold(grid: Grid, values: Array) -> float:
    """2 m1 m2 times the bound on Delta for bounded responses, failing 1 time in m1 + m2."""
    count, logs = len(values), 2 * np.log(sum(grid.shape))
    rate = max(np.sqrt(logs / (min(grid.shape) * count)), 2 * logs / count)
    return float(4 * np.abs(values).max() * rate * grid.shape[0] * grid.shape[1])


def _thresholded(
    grid: Grid, rescaled: Array, threshold: float, rank: int | None
) -> tuple[LowRank, int, float]:
    """Enough singular triplets to see the cut, with the rank and the threshold that make it."""
    count = _FIRST_TRIPLETS if rank is None else rank + _FIRST_TRIPLETS // 2
    found = _leading(grid, rescaled, count)
    if rank is not None:
        return found, rank, float(found.values[rank - 1]) if rank else np.inf
    while rank_at(found.values, threshold) == found.rank < min(grid.shape):
        found = _leading(grid, rescaled, 2 * found.rank)
    return found, rank_at(found.values, threshold), threshold


def _leading(grid: Grid, values: Array, count: int) -> LowRank:
    """At least ``count`` leading singular triplets, or all that there are."""
    count = min(count, *grid.shape)
    check_size(sum(grid.shape), 3 * count, "The singular vectors", "Raise the threshold.")
    if not values.any():
        return LowRank(np.eye(grid.shape[0], count), np.zeros(count), np.eye(grid.shape[1], count))
    if grid.dense and min(grid.shape) <= _NARROW:
        return svd(np.asarray(grid.matrix(values)))
    size = np.abs(values).max()
    found = _sparse_leading(grid.csr(values / size), count)
    return replace(found, values=found.values * size)


def _sparse_leading(matrix: Any, count: int) -> LowRank:
    from scipy.sparse.linalg import svds

    if 2 * count >= min(matrix.shape):  # The singular vectors are about as large as the matrix.
        return svd(matrix.toarray())
    start = np.random.default_rng(0).standard_normal(min(matrix.shape))
    left, values, right = svds(matrix, count, v0=start)
    order = np.argsort(-values)
    return LowRank(left[:, order], values[order], right[order].T)


def _estimate(
    cells: Cells,
    options: Options,
    additive: Decomposition,
    factors: tuple[Array, Array],
    coefficients: Coefficients,
) -> Estimate:
    grid, width = cells.grid, cells.grid.shape[1] + 1
    rows, row_shift = _side(additive.rows, factors[0], grid.row_counts, options, 1)
    columns, column_shift = _side(additive.columns, factors[1], grid.column_counts, options, 0)
    centre = np.full(width, additive.level + row_shift + column_shift)
    estimate = Estimate(rows, columns, centre, np.ones(width), np.zeros(width), coefficients)
    resid = cells.value - estimate.predict(Query.of(cells))
    return replace(estimate, noise=np.full(width, np.mean(cells.weight * resid**2)))


def _side(
    effects: Array, factors: Array, counts: Array, options: Options, position: int
) -> tuple[Side, float]:
    """Vectors with the centred effects at ``position``, and the mean that they gave up."""
    shift, empty = effects[counts > 0].mean(), np.append(counts == 0, True)
    mean = np.zeros((len(empty), factors.shape[1] + 2))
    mean[:, 1 - position], mean[:-1, 2:] = 1, factors
    mean[~empty, position] = effects[counts > 0] - shift
    return Side(mean, None, -empty.astype(int), empty & (not options.effects.intercept)), shift
