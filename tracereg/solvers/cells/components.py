"""Adding components that the residuals show, and dropping those that the data do not support."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from tracereg.core.estimate import Factors
from tracereg.estimates.table import FACTORS, ROW_EFFECT
from tracereg.linalg.arrays import Array, Mask
from tracereg.linalg.grid import Matrix
from tracereg.linalg.lazy import held
from tracereg.linalg.lowrank import rank_at, svd, svd_of_product
from tracereg.linalg.packed import PackedGaussians
from tracereg.linalg.rotation import Rotation, rotation
from tracereg.linalg.whitening import r_factor
from tracereg.solvers.cells.sweep import NOISE_FLOOR, State, Table

# Tuned on the tables of benchmarks.completion_accuracy.
_POWER_STEPS = 2
_SPARE_DIRECTIONS = 4
# A candidate's variance must exceed that of the noise by this share. A long table could show less,
# but only once its noise levels had converged far beyond any practical need.
_LEAST_EXCESS = 0.15
# The edge of the noise is the sum of the roots of both sides. Only this share of the shorter one's
# counts, as power iteration underestimates singular values and a poor candidate is soon dropped.
_SHORT_SHARE = 0.6
# With so few lines on the shorter side, the noise is too uncertain for a gap to be told.
_FEW_LINES = 20
# A strong component that is not yet fitted scatters sampling noise past the edge. So a candidate
# must also reach this share of the strongest, or else this multiple of the edge.
_SHARE_OF_STRONGEST = 1 / 3
_SURE_MULTIPLE = 1.5
# A component is dropped at this fraction of the least share of signal that can sustain it.
_COLLAPSED = 0.25
# The ratio of variances that counts as a gap in the spectrum.
_GAP = 8.0
# In a table without noise, a component can form around one row that the early sweeps fitted badly,
# and then it keeps that row's error in place. One that lies mostly in a single row is therefore
# dropped unless its variance exceeds this.
_LEAST_VARIANCE_IN_ONE_ROW = 1e-6
# It lies in one row if that has this share of its squares, and this many times an average row's.
_SHARE_IN_ONE_ROW = 0.5
_TIMES_AVERAGE_ROW = 10
# The share of the noise, and of the row effects' variance, with which a fit is `restarted`.
_FRESH_SHARE = 0.01
# Any large frequency turns the columns' norms into a start that looks random.
_START_FREQUENCY = 1000.0


class Directions(NamedTuple):
    values: Array
    right: Array


@dataclass(frozen=True)
class Residuals:
    """Residuals divided by their noise and rescaled for the cells seen in each row and column.

    ``diag(row_scale) @ A @ diag(column_scale)`` puts a standardised table A on the same scale.
    ``edge`` is the largest singular value that residuals of this size have if they are noise.
    """

    matrix: Matrix
    row_scale: Array
    column_scale: Array
    edge: float
    column_norms: Array

    @classmethod
    def of(cls, table: Table, state: State) -> Residuals:
        cells = table.cells
        grid = table.cells.grid
        rows = cells.row_weights
        columns = cells.column_weights
        row_scale = np.sqrt(rows / rows.mean())
        column_scale = np.sqrt(columns / columns.mean())
        row_units = rows.mean() / len(columns) * row_scale
        units = grid.at_rows(row_units) * grid.at_columns(column_scale * np.sqrt(state.noise))
        values = held(cells.weight * state.resid / units)
        norms = np.sqrt(grid.column_sums(values**2))
        # The residuals are smaller than the noise, but only in the directions that were fitted.
        by_column = np.asarray(table.weights.T @ row_units[:, None] ** -2.0)[:, 0]
        size = max(np.sqrt(by_column @ column_scale**-2.0), np.linalg.norm(norms))
        edge = size * (len(rows) ** -0.5 + len(columns) ** -0.5)
        return cls(
            matrix=grid.matrix(values),
            row_scale=row_scale,
            column_scale=column_scale / np.sqrt(state.noise),
            edge=float(edge),
            column_norms=norms,
        )

    def leading(self, count: int) -> Directions:
        """Approximate leading singular values and right vectors, by block power iteration."""
        width = min(count + _SPARE_DIRECTIONS, len(self.row_scale), len(self.column_scale))
        # Unlike a random start, one made from the data does not depend on the columns' order.
        phases = self.column_norms / (self.column_norms.mean() or 1.0)
        right = np.cos(np.outer(phases, _START_FREQUENCY * np.arange(1, width + 1)))
        # Only the span matters, and the shorter side is the cheaper one to keep orthonormal.
        is_wide = len(self.row_scale) < len(self.column_scale)
        for step in range(_POWER_STEPS + 1):
            left = self.matrix @ right
            right = self.matrix.T @ (np.linalg.qr(left)[0] if is_wide else left)
            if step == _POWER_STEPS or not is_wide:
                right = np.linalg.qr(np.asarray(right))[0]
        core = svd(r_factor(self.matrix @ right))
        return Directions(core.values[:count], right @ core.right[:, :count])


def grow(table: Table, state: State, max_count: int, min_count: int = 0) -> State:
    """Threshold the residuals' singular values, as the closed form does, and add what passes."""
    if not max_count:
        return state
    residuals = Residuals.of(table, state)
    found = residuals.leading(max_count)
    beside_strongest = min(_SHARE_OF_STRONGEST * found.values[0], _SURE_MULTIPLE * residuals.edge)
    short, long = np.sqrt(sorted(table.cells.grid.shape))
    # Below a gap, a component that does not stand out of the noise would be dropped in the end.
    least = (
        np.sqrt(1 + _LEAST_EXCESS) * long
        + (1.0 if stand_clear(table, state) else _SHORT_SHARE) * short
    )
    least *= residuals.edge / (long + short)
    count = max(rank_at(found.values, max(least, beside_strongest)), min_count)
    if not count:
        return state
    sizes = np.maximum(found.values[:count], np.sqrt(NOISE_FLOOR))
    factors = found.right[:, :count] * sizes / np.sqrt(len(residuals.row_scale))
    return _with_factors(state, factors / residuals.column_scale[:, None])


def stand_clear(table: Table, state: State) -> bool:
    """Whether a gap parts even the weakest component from what noise would give."""
    rows, columns = table.cells.grid.shape
    if not state.rank or min(rows, columns) <= _FEW_LINES:
        return False
    precision = table.cells.column_weights @ (1 / state.noise)
    weakest = principal_axes(state).variances.min() * precision
    return bool(weakest > _GAP * (np.sqrt(rows) + np.sqrt(columns)) ** 2)


def restarted(table: Table, state: State) -> State:
    """With one more component, and as if there were hardly any noise or row effects.

    In a small or narrow table these can hide a component and then keep it from growing.
    """
    rows = np.asarray(state.rows.mean) - state.priors.row_mean
    filled = rows[:, ROW_EFFECT:] @ np.asarray(state.columns.mean)[:, ROW_EFFECT:].T
    filled += table.cells.grid.table(state.resid)
    found = svd(filled).truncate(state.rank + 1)
    bare = restricted(state, principal_axes(state).select(np.empty(0, int)))
    priors = replace(bare.priors, row_cov=bare.priors.row_cov * [1, _FRESH_SHARE])
    bare = replace(bare, priors=priors, noise=bare.noise * _FRESH_SHARE)
    sizes = np.maximum(found.values, np.sqrt(NOISE_FLOOR)) / np.sqrt(len(filled))
    return _with_factors(bare, found.right * sizes)


def resumed(table: Table, state: State, start: Factors, max_count: int) -> State:
    """A state of rank 0 with the leading column factors of an earlier fit."""
    found = svd_of_product(start.left, start.right / table.units.scale[:, None])
    found = found.truncate(min(max_count, rank_at(found.values, np.sqrt(NOISE_FLOOR))))
    return _with_factors(state, found.right * found.values / np.sqrt(len(found.left)))


def _with_factors(state: State, factors: Array) -> State:
    """More column factors; the rows get theirs in the next sweep."""
    priors = state.priors
    added = factors.shape[1]
    priors = replace(
        priors,
        row_mean=np.concatenate([priors.row_mean, np.zeros(added)]),
        row_cov=block_diag(priors.row_cov, np.eye(added)),
        factor_mean=np.concatenate([priors.factor_mean, np.zeros(added)]),
        factor_cov=block_diag(priors.factor_cov, np.diag(np.mean(factors**2, axis=0))),
    )
    return replace(state, columns=state.columns.extended(factors), priors=priors)


def principal_axes(state: State) -> Rotation:
    return rotation(state.priors.row_cov[FACTORS, FACTORS], state.priors.factor_cov)


def not_collapsed(table: Table, state: State, axes: Rotation) -> Mask:
    """Which components still have means that are large for their second moments.

    In a full m1 x m2 table, no component at a fixed point has less than
    sqrt(m1 m2) / (sqrt(m1) + sqrt(m2))^2 of its second moment in its means.
    """
    if not state.rank:
        return np.empty(0, bool)
    grid = table.cells.grid
    left = (_row_factors(state) @ axes.left) ** 2
    right = (_column_factors(state) @ axes.right) ** 2
    least = np.sqrt(grid.shape[0] * grid.shape[1]) / np.sqrt(grid.shape).sum() ** 2
    signal = (grid.row_counts @ left) * (grid.column_counts @ right) / len(grid) ** 2
    share = max(_SHARE_IN_ONE_ROW, _TIMES_AVERAGE_ROW / len(left))
    in_one_row = left.max(axis=0) > share * left.sum(axis=0)
    floor = np.where(in_one_row, _LEAST_VARIANCE_IN_ONE_ROW, NOISE_FLOOR)
    return (signal > _COLLAPSED * least * axes.variances) & (axes.variances > floor)


def log_evidence(state: State, axes: Rotation) -> Array:
    """For each component, an approximate log Bayes factor given all the others.

    In coordinates in which both priors are standard normal, let m and v be the posterior means
    and variances of a component's entries. The longer side, whose posteriors depend on one another
    more, is integrated out exactly: by the Savage-Dickey ratio it gains Σ (m²/v + log v) / 2. The
    shorter side pays its divergence from the prior, which at convergence is −Σ log v / 2.
    """
    whitened = axes.right / np.sqrt(np.maximum(axes.variances, NOISE_FLOOR**2))
    row_variances = _variances(state.rows, axes.left)
    column_variances = _variances(state.columns, whitened)
    if len(row_variances) > len(column_variances):
        means = _row_factors(state) @ axes.left
        long = row_variances
        short = column_variances
    else:
        means = _column_factors(state) @ whitened
        long = column_variances
        short = row_variances
    gain = (means**2 / long + np.log(long)).sum(axis=0)
    return (gain + np.log(short).sum(axis=0)) / 2


def _variances(side: PackedGaussians, axes: Array) -> Array:
    directions = np.vstack([np.zeros((2, axes.shape[1])), axes])
    return np.maximum(side.variances(directions), NOISE_FLOOR**2)


def supported(state: State, axes: Rotation) -> Mask:
    """Which components to keep in the end.

    Those without evidence are noise if a gap parts them from the rest. Without a gap they
    continue a slowly decaying spectrum, and help to predict.
    """
    keep = log_evidence(state, axes) > 0
    if keep.any() and not keep.all():
        keep |= _GAP * axes.variances[~keep].max() > axes.variances[keep].min()
    return keep


def restricted(state: State, axes: Rotation, rows_too: bool = False) -> State:
    """The state on the given axes, with the columns' mean factors moved into the row effects.

    The rows are left as they are unless ``rows_too``, since a sweep begins by replacing them.
    """
    priors = state.priors
    left = block_diag(np.eye(2), axes.left)
    right = block_diag(np.eye(2), axes.right)
    left[FACTORS, ROW_EFFECT] = priors.factor_mean
    right[ROW_EFFECT, FACTORS] = -priors.factor_mean @ axes.right
    priors = replace(
        priors,
        row_mean=priors.row_mean @ left,
        row_cov=left.T @ priors.row_cov @ left,
        factor_mean=np.zeros(len(axes.variances)),
        factor_cov=np.diag(axes.variances),
    )
    rows = state.rows.mapped(left) if rows_too else state.rows
    return replace(state, rows=rows, columns=state.columns.mapped(right), priors=priors)


class TableSpectrum(NamedTuple):
    values: Array
    edge: float


def spectrum(table: Table, state: State) -> TableSpectrum:
    """Leading singular values of the low-rank part plus the residuals, and the noise's edge.

    Both are in units of the noise. Adding the residuals undoes the shrinkage of the components.
    """
    residuals = Residuals.of(table, state)
    left = _row_factors(state) * residuals.row_scale[:, None]
    right = np.asarray(_column_factors(state)) * residuals.column_scale[:, None]
    basis = np.linalg.qr(np.hstack([right, residuals.leading(_SPARE_DIRECTIONS).right]))[0]
    projected = left @ (right.T @ basis) + residuals.matrix @ basis
    return TableSpectrum(np.linalg.svd(r_factor(projected), compute_uv=False), residuals.edge)


def _row_factors(state: State) -> Array:
    return (state.rows.mean - state.priors.row_mean)[:, FACTORS]


def _column_factors(state: State) -> Array:
    columns = state.columns.mean
    return columns[:, FACTORS] - columns[:, ROW_EFFECT, None] * state.priors.factor_mean
