"""Coefficients of ordinary covariates, estimated jointly with the effects and the factors.

Alternating between coefficients and factors crawls where the two overlap, and passes the factors'
shrinkage on to the coefficients as bias. So the residuals are regressed on what is left of the
covariates once the factors have absorbed all they can (partial residuals, as in a partly linear
model), and the factors give up their share in the same step.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tracereg.bilinear.packed import PackedGaussians, unpack
from tracereg.completion.additive import Within
from tracereg.completion.posterior import COLUMN_EFFECT, State, Table
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array

_PASSES = 3
_RIDGE = 1e-13


@dataclass(frozen=True)
class Step:
    """A change of coefficients, their covariance, and the change's length in standard errors."""

    change: Array
    cov: Array
    length: float


def covariate_step(table: Table, within: Within, state: State) -> tuple[Step, State]:
    grid, scale = table.cells.grid, table.units.scale
    weight = table.cells.weight / state.noise[grid.column]
    rest, absorbed = _absorb(table, state, within.exog / scale[grid.column, None], weight)
    absorbed[:, COLUMN_EFFECT] += within.column_parts / scale[:, None]
    root = np.sqrt(weight)[:, None]
    sizes = column_norms(root * within.exog / scale[grid.column, None])
    scaled = root * rest / sizes
    inverse = np.linalg.inv(scaled.T @ scaled + _RIDGE * np.eye(len(sizes)))
    score = scaled.T @ (root[:, 0] * state.resid)
    change, cov = inverse @ score / sizes, inverse / np.outer(sizes, sizes)
    columns = PackedGaussians.of(state.columns.mean - absorbed @ change, state.columns.cov)
    moved = replace(state, columns=columns, resid=state.resid - rest @ change)
    return Step(change, cov, float(np.sqrt(abs(score @ inverse @ score)))), moved


def _absorb(table: Table, state: State, exog: Array, weight: Array) -> tuple[Array, Array]:
    """Regress each covariate on both sides in turn: what is left, and the columns' coefficients."""
    grid, rows, columns = table.cells.grid, state.rows.mean, state.columns.mean
    row_cov, column_cov = unpack(state.rows.cov), unpack(state.columns.cov)
    rest, absorbed = exog.T.copy(), np.zeros((exog.shape[1], *columns.shape))
    for left, taken in zip(rest, absorbed, strict=True):
        for _ in range(_PASSES):
            by_row = np.einsum("gij,gj->gi", row_cov, grid.matrix(weight * left) @ columns)
            left -= grid.products(by_row, columns)
            by_column = np.einsum("gij,gj->gi", column_cov, grid.matrix(weight * left).T @ rows)
            left -= grid.products(rows, by_column)
            taken += by_column
    return rest.T, np.moveaxis(absorbed, 0, -1)
