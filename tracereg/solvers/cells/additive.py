"""Least squares for row effects, column effects and covariates, with no low-rank part."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.aliasing import Aliases, aliases, column_norms, independent_columns, negligible
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.whitening import r_factor
from tracereg.solvers.cells.cells import Cells, Effects

# Conjugate gradients leave this much of what the effects absorb, relative to its size.
_SOLVED = 1e-13
# A covariate of which the effects leave less than this share is absorbed by them.
ABSORBED = 1e-8


@dataclass(frozen=True)
class Decomposition:
    """Values as ``level + rows[i] + columns[j] + rest``."""

    level: float
    rows: Array
    columns: Array
    rest: Array


def remove_effects(cells: Cells, values: Array, effects: Effects) -> Decomposition:
    """Weighted least squares; the effects of empty rows and columns are zero."""
    grid = cells.grid
    level = float(np.average(values, weights=cells.weight)) if effects.intercept else 0.0
    rows = np.zeros(grid.shape[0])
    columns: Array = np.zeros(grid.shape[1])
    rest = values - level
    row_weights = grid.row_sums(cells.weight)
    row_weights[row_weights == 0] = np.inf
    if effects.rows and effects.columns:
        columns = _column_effects_given_rows(cells, rest, row_weights)
    elif effects.columns:
        columns = cells.column_means(rest)
    rest -= columns[grid.column]
    if effects.rows:
        rows = grid.row_sums(cells.weight * rest) / row_weights
        rest -= rows[grid.row]
    return Decomposition(level, rows, columns, rest)


def _column_effects_given_rows(cells: Cells, values: Array, row_weights: Array) -> Array:
    """Solve the normal equations from which the row effects have been eliminated."""
    from scipy.sparse.linalg import LinearOperator, cg

    grid = cells.grid
    weighted = cells.weight * values
    links = grid.csr(cells.weight)
    root = np.sqrt(np.where(cells.column_weights > 0, cells.column_weights, 1.0))

    def normal(x: Array) -> Array:
        return x - links.T @ (links @ (x / root) / row_weights) / root

    target = grid.column_sums(weighted) - links.T @ (grid.row_sums(weighted) / row_weights)
    operator = LinearOperator((len(root),) * 2, normal, dtype=float)
    tolerance = _SOLVED * np.sqrt(weighted @ values)
    return cg(operator, target / root, rtol=0, atol=tolerance)[0] / root


@dataclass(frozen=True)
class Within:
    """The covariates at positions ``kept``, which the effects and earlier ones do not determine.

    They are ``centre + row part + column_parts[j] + exog``, and ``coefficients`` are least squares.
    """

    kept: Indices
    centre: Array
    column_parts: Array
    exog: Array
    coefficients: Array
    aliased: Aliases


def within_regression(cells: Cells, effects: Effects) -> Within:
    """The regression of a fixed-effects panel model."""
    if not cells.exog.shape[1]:
        return Within(
            kept=np.empty(0, int),
            centre=np.empty(0),
            column_parts=np.empty((cells.grid.shape[1], 0)),
            exog=cells.exog,
            coefficients=np.empty(0),
            aliased={},
        )
    parts = [remove_effects(cells, covariate, effects) for covariate in cells.exog.T]
    centre = np.array([part.level for part in parts])
    exog = np.column_stack([part.rest for part in parts])
    root = np.sqrt(cells.weight)[:, None]
    sizes = column_norms(root * (cells.exog - centre))
    tolerances = negligible(sizes, np.abs(centre) * np.linalg.norm(root)) + ABSORBED * sizes
    triangle = r_factor(root * exog)
    kept = independent_columns(triangle, tolerances, len(root))
    response = root[:, 0] * remove_effects(cells, cells.value, effects).rest
    scaled = root * exog[:, kept] / sizes[kept]
    coefficients = np.linalg.lstsq(scaled, response, rcond=None)[0] / sizes[kept]
    column_parts = np.column_stack([part.columns for part in parts])
    return Within(
        kept=kept,
        centre=centre[kept],
        column_parts=column_parts[:, kept],
        exog=exog[:, kept],
        coefficients=coefficients,
        aliased=aliases(triangle, kept, tolerances),
    )


def without_covariates(cells: Cells, within: Within, coefficients: Array) -> Array:
    """The values less the part that the centred covariates explain."""
    if not len(coefficients):
        return cells.value
    return cells.value - (cells.exog[:, within.kept] - within.centre) @ coefficients
