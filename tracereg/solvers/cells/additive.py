"""Least squares for row effects, column effects and covariates, with no low-rank part."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.aliasing import Aliases, aliases, independent_columns, negligible
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.lazy import columns_of, held, linewise, side_by_side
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
    level = cells.mean(values) if effects.intercept else 0.0
    rows = np.zeros(grid.shape[0])
    columns: Array = np.zeros(grid.shape[1])
    rest = values - level
    row_weights = np.where(cells.row_weights > 0, cells.row_weights, np.inf)
    if effects.rows and effects.columns:
        columns = _column_effects_given_rows(cells, rest, row_weights)
    elif effects.columns:
        columns = cells.column_means(rest)
    rest -= grid.at_columns(columns)
    if effects.rows:
        rows = grid.row_sums(cells.weight * rest) / row_weights
        rest -= grid.at_rows(rows)
    return Decomposition(level, rows, columns, held(rest))


def _column_effects_given_rows(cells: Cells, values: Array, row_weights: Array) -> Array:
    """Solve the normal equations from which the row effects have been eliminated."""
    from scipy.sparse.linalg import LinearOperator, cg

    grid = cells.grid
    weighted = cells.weight * values
    links = grid.matrix(cells.weight)
    root = np.sqrt(np.where(cells.column_weights > 0, cells.column_weights, 1.0))

    def through_rows(sums: Array) -> Array:
        """What the row effects with these sums add to each column's sum."""
        return np.asarray(links.T @ (sums / row_weights[:, None]))[:, 0]

    def normal(x: Array) -> Array:
        return x - through_rows(links @ (x / root)[:, None]) / root

    target = grid.column_sums(weighted) - through_rows(grid.row_sums(weighted)[:, None])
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
    parts = [remove_effects(cells, covariate, effects) for covariate in columns_of(cells.exog)]
    centre = np.array([part.level for part in parts])
    response = remove_effects(cells, cells.value, effects).rest
    rests = side_by_side([*(part.rest for part in parts), response])
    root = np.sqrt(cells.weight)[:, None]
    sizes = np.sqrt(cells.weight @ (cells.exog - centre) ** 2)
    offsets = np.abs(centre) * np.sqrt(cells.column_weights.sum())
    tolerances = negligible(sizes, offsets) + ABSORBED * sizes
    whole = r_factor(root * rests)
    triangle = whole[: len(parts), :-1]
    kept = independent_columns(triangle, tolerances, len(root))
    scaled = whole[:, kept] / sizes[kept]
    coefficients = np.linalg.lstsq(scaled, whole[:, -1], rcond=None)[0] / sizes[kept]
    column_parts = np.column_stack([part.columns for part in parts])
    return Within(
        kept=kept,
        centre=centre[kept],
        column_parts=column_parts[:, kept],
        exog=held(linewise(lambda band: band[:, kept], rests)),
        coefficients=coefficients,
        aliased=aliases(triangle, kept, tolerances),
    )


def without_covariates(cells: Cells, within: Within, coefficients: Array) -> Array:
    """The values less the part that the centred covariates explain."""
    if not len(coefficients):
        return cells.value
    to_all = np.eye(cells.exog.shape[1])[:, within.kept]
    return cells.value - cells.explained(to_all @ coefficients, to_all @ within.centre)
