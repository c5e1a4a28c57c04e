"""The closed form for sampled cells, after least squares has removed effects and covariates."""

from __future__ import annotations

import numpy as np

from tracereg.arguments import check_size
from tracereg.core.closed_form import InverseRoot, cut, plug_in_noise_level, threshold_for
from tracereg.core.estimate import Coefficients
from tracereg.core.options import Options
from tracereg.estimates.table import COLUMN_EFFECT, FACTORS, ROW_EFFECT, Side
from tracereg.linalg.arrays import EPS, Array, Indices
from tracereg.linalg.grid import Grid
from tracereg.linalg.lowrank import LowRank, rank_at, svd
from tracereg.solvers.cells.additive import remove_effects, within_regression, without_covariates
from tracereg.solvers.cells.cells import EFFECTS, Cells
from tracereg.solvers.cells.outcome import Slopes, TableFit

_FIRST_TRIPLETS = 8
# If the effects leave less than this share of the values, the rest is rounding and has no rank.
_ADDITIVE = 1e4 * EPS
# A full decomposition beats Lanczos iterations on a well-filled table up to this width.
_NARROW = 200


def threshold_cells(cells: Cells, options: Options) -> TableFit:
    grid = cells.grid
    m1, m2 = grid.shape
    effects = EFFECTS[options.effects]
    within = within_regression(cells, effects)
    values = without_covariates(cells, within, within.coefficients)
    additive = remove_effects(cells, values, effects)
    left = InverseRoot.of_chances(options.row_cov, m1)
    right = InverseRoot.of_chances(options.column_cov, m2)
    terms = additive.rest * cells.weight * (m1 * m2 / cells.weight.sum())
    terms *= left.root[grid.row] * right.root[grid.column]
    if np.linalg.norm(additive.rest) <= _ADDITIVE * np.linalg.norm(values - additive.level):
        terms[:] = 0

    noise_level = plug_in_noise_level(grid.row_sums(terms**2), grid.column_sums(terms**2))
    bound = _noise_bound(grid, additive.rest)
    found = _up_to_the_cut(grid, terms, options, threshold_for(options, noise_level, bound))
    selection = cut(found.values, noise_level, np.sqrt(m1 * m2), options, bound)
    kept = found.truncate(selection.rank)

    row_mean = additive.rows[grid.row_counts > 0].mean()
    column_mean = additive.columns[grid.column_counts > 0].mean()
    rows = _side(grid.row_counts, left.times(kept.left), effects.intercept)
    rows.mean[:, COLUMN_EFFECT] = 1
    rows.mean[:-1, ROW_EFFECT] = (additive.rows - row_mean) * (grid.row_counts > 0)
    columns = _side(grid.column_counts, right.times(kept.right * kept.values), effects.intercept)
    columns.mean[:, ROW_EFFECT] = 1
    columns.mean[:-1, COLUMN_EFFECT] = (additive.columns - column_mean) * (grid.column_counts > 0)
    to_all = np.eye(cells.exog.shape[1])[:, within.kept]
    return TableFit(
        rows=rows,
        columns=columns,
        centre=np.full(m2 + 1, additive.level + row_mean + column_mean),
        scale=np.ones(m2 + 1),
        slopes=Slopes(
            Coefficients(to_all @ within.coefficients), to_all @ within.centre, within.aliased
        ),
        selection=selection,
    )


def _noise_bound(grid: Grid, values: Array) -> float:
    """μ² times the bound on Δ for bounded responses, which fails 1 time in m1 + m2."""
    count = len(values)
    logs = 2 * np.log(sum(grid.shape))
    rate = max(np.sqrt(logs / (min(grid.shape) * count)), 2 * logs / count)
    return float(2 * np.abs(values).max() * rate * grid.shape[0] * grid.shape[1])


def _up_to_the_cut(grid: Grid, terms: Array, options: Options, threshold: float) -> LowRank:
    """The singular triplets that will be kept, and a few more."""
    if options.fixed_rank is not None:
        return _leading(grid, terms, options.fixed_rank + _FIRST_TRIPLETS // 2)
    found = _leading(grid, terms, _FIRST_TRIPLETS)
    while rank_at(found.values, threshold) == found.rank < min(grid.shape):
        found = _leading(grid, terms, 2 * found.rank)
    return found


def _leading(grid: Grid, values: Array, count: int) -> LowRank:
    """At least ``count`` leading singular triplets, or all that there are."""
    from scipy.sparse.linalg import svds

    count = min(count, *grid.shape)
    check_size(sum(grid.shape), 3 * count, "The singular vectors", "Raise the threshold.")
    if not values.any():
        return LowRank(np.eye(grid.shape[0], count), np.zeros(count), np.eye(grid.shape[1], count))
    if grid.dense and min(grid.shape) <= _NARROW:
        return svd(np.asarray(grid.matrix(values)))
    if 2 * count >= min(grid.shape):  # The singular vectors are about as large as the matrix.
        return svd(grid.csr(values).toarray())
    size = np.abs(values).max()
    start = np.random.default_rng(0).standard_normal(min(grid.shape))
    left, singular_values, right = svds(grid.csr(values / size), count, v0=start)
    order = np.argsort(-singular_values)
    return LowRank(left[:, order], size * singular_values[order], right[order].T)


def _side(counts: Indices, factors: Array, has_mean: bool) -> Side:
    """With the effects still to be filled in."""
    is_empty = np.append(counts == 0, True)
    mean = np.zeros((len(is_empty), factors.shape[1] + 2))
    mean[:-1, FACTORS] = factors
    return Side(mean, cov=None, block=-is_empty.astype(int), blank=is_empty & (not has_mean))
