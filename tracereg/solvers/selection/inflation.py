"""How far the evidence for some terms is overstated, if the rows are not normal and alike."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import Array, row_squares
from tracereg.linalg.lowrank import svd
from tracereg.solvers.selection.evidence import LEAST_RESIDUAL
from tracereg.solvers.selection.subset import Subset, candidates
from tracereg.solvers.selection.table import Table

# A row with less of 1 − leverage than this is fitted exactly.
_LEAST_SPARE = 1e-7
# A variance counts as inflated if it is so many of its standard errors too large.
_STANDARD_ERRORS = 2.0
# Tails are examined if one row has this share of a term, and count if they inflate it this much.
_FEW_ROWS_SHARE = 0.02
_NOTICEABLE = 1.2


class LeftOut(NamedTuple):
    """Along the components and then the other axes, with the ``variances`` that rows which were
    all alike would give them."""

    errors: Array
    variances: Array


def null_inflation(table: Table, axes: int) -> float:
    """That of the average predictor if none matters. No choice of terms can bias it."""
    loudness = row_squares(table.axes[:, :axes])
    weights = row_squares(table.predictors)
    return max(float(np.average(loudness, weights=weights) / loudness.mean()), 1)


def by_row(table: Table, subset: Subset) -> Subset:
    """The same terms, with a basis that has an entry for each row."""
    chosen = np.concatenate([np.arange(*table.starts[x : x + 2]) for x in subset.terms])
    starts = np.r_[0, np.cumsum(np.diff(table.starts)[list(subset.terms)])]
    data = candidates(table.predictors[:, chosen], starts, table.axes, table.rows)
    return reduce(Subset.plus, range(len(subset.terms)), Subset.empty(data, subset.axes))


def _left_out(table: Table, fit: Subset) -> LeftOut:
    """Each row's errors in the fit without it. A loud row cannot hide those behind a predictor
    that picks it out."""
    response = table.axes[:, : fit.axes] @ fit.whitening
    residuals = response - fit.basis.T @ (fit.fitted @ fit.whitening)
    spare = 1 - row_squares(fit.basis.T) - row_squares(table.conditions)
    is_exact = spare < _LEAST_SPARE
    errors = residuals / np.where(is_exact, 1, spare)[:, None]
    errors[is_exact] = response[is_exact]
    squares = np.maximum(np.mean(residuals**2, axis=0), LEAST_RESIDUAL)
    return LeftOut(errors, squares / spare.mean() ** 2)


def tail_inflations(table: Table, fit: Subset) -> Array:
    """For each term of a fit `by_row`, how far the normal law overstates its significance.

    The truth is taken from Chernoff's bound, with the residuals that the term would leave drawn
    at random for its rows. That matters where a rare allele meets a rare outcome.
    """
    response = table.axes[:, : fit.axes] @ fit.whitening
    residuals = response - fit.basis.T @ (fit.basis @ response)
    inflations = np.ones(len(fit.terms))
    for number, own in enumerate(fit.own_directions):
        effects = svd(own @ fit.basis @ response)
        line = effects.left[:, 0] @ own @ fit.basis
        if np.max(line**2) > _FEW_ROWS_SHARE:
            without = residuals @ effects.right[:, 0] + effects.values[0] * line
            ratio = _overstatement(line, without / np.sqrt(np.mean(without**2)))
            inflations[number] = ratio if ratio > _NOTICEABLE else 1.0
    return inflations


def sandwich_inflations(table: Table, fit: Subset) -> Array:
    """For each term of a fit `by_row`, the sandwich variance of its effects over the one that
    the evidence assumes; or 1, if chance could explain their difference."""
    rank = max(fit.rank, 1)
    errors, variances = _left_out(table, fit)
    inflations = np.ones(len(fit.terms))
    for number, own in enumerate(fit.own_directions):
        lines = own[own.any(axis=1)] @ fit.basis
        if not len(lines):
            continue
        found = sum(np.sum((table.units @ (x[:, None] * errors[:, :rank])) ** 2) for x in lines)
        ratio = found / len(lines) / variances[:rank].sum()
        shares = table.units @ np.mean(lines**2, axis=0)
        error = np.sqrt(2 * (shares @ shares) / rank)
        inflations[number] = ratio if ratio > 1 + _STANDARD_ERRORS * error else 1.0
    return inflations


def _overstatement(line: Array, errors: Array) -> float:
    """The normal law's log of the chance of ``line @ errors``, over that of the errors' own law."""
    found = line @ errors
    tilts = found * np.geomspace(0.02, 2, 15)
    grid = tilts[-1] * np.linspace(line.min(), line.max(), 30)
    grid = np.unique(np.r_[grid, grid / 10, 0])
    exponents = np.outer(grid, errors)
    largest = exponents.max(axis=1)
    cumulants = largest + np.log(np.exp(exponents - largest[:, None]).mean(axis=1))
    # Over the square, they are nearly constant, and so interpolate well.
    ratios = np.divide(cumulants, grid**2, out=np.full(len(grid), 0.5), where=grid != 0)
    tilted = np.outer(tilts, line)
    rate = np.max(tilts * found - np.sum(np.interp(tilted, grid, ratios) * tilted**2, axis=1))
    return float(found**2 / 2 / rate) if rate > 0 else 1.0
