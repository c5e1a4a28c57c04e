"""The rows as the search sees them: weighted, free of the conditions, and about independent."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tracereg.core.rows import Block, weighted
from tracereg.linalg.aliasing import column_norms, negligible
from tracereg.linalg.arrays import Array, Indices, divide_or_zero, row_squares
from tracereg.linalg.factor import triangularize
from tracereg.linalg.lowrank import left_singular, svd
from tracereg.solvers.selection.evidence import LEAST_RESIDUAL
from tracereg.solvers.selection.search import Candidates, Subset, candidates

# Directions whose singular values are below this, among columns of unit length, are rounding error.
_ROUNDING = 1e-7
# There are at least so many rows for each axis of the responses.
_ROWS_PER_AXIS = 3
# A variance counts as inflated if it is so many of its standard errors too large.
_STANDARD_ERRORS = 2.0
# No row's responses may have more than this many times the mean sum of squares.
_LOUDEST = 4.0
_QUIETING_ROUNDS = 5
# Tails are examined if one row has this share of a term, and count if they inflate it this much.
_FEW_ROWS_SHARE = 0.02
_NOTICEABLE = 1.2


class LeftOut(NamedTuple):
    """Along the components and then the other axes, with the ``variances`` that rows which were
    all alike would give them."""

    errors: Array
    variances: Array


@dataclass(frozen=True, eq=False)
class Table:
    """``predictors`` had unit length before the conditions were taken out. ``axes`` are the
    principal components of the standardized responses. ``units`` sums rows by cluster."""

    predictors: Array
    axes: Array
    conditions: Array
    starts: Indices
    units: sparse.csr_array

    @classmethod
    def of(cls, block: Block, response: Array, term_of: Indices) -> Table:
        block = _quieted(block, response)
        count = len(block)
        roots = weighted(np.ones(count), block.weights)
        codes = np.arange(count) if block.clusters is None else block.clusters
        units = sparse.csr_array((np.ones(count), (codes, np.arange(count))))
        covariates, predictors, responses = (
            _standardized(x, block)
            for x in (block.covariates.array(), block.predictors.array(), response)
        )
        ones = roots[:, None] / np.sqrt(roots @ roots)
        conditions = _span(np.hstack([ones[:, : block.intercept], covariates]))
        if block.clusters is not None:
            shared = _shared_parts(_beyond(conditions, responses), units * roots)
            conditions, predictors, responses = (
                x - shared.T @ (shared @ x) for x in (conditions, predictors, responses)
            )
            conditions = _span(conditions)
        most = max((count - conditions.shape[1]) // _ROWS_PER_AXIS, 1)
        return cls(
            predictors=_beyond(conditions, predictors),
            axes=_span(_beyond(conditions, responses))[:, :most],
            conditions=conditions,
            starts=np.r_[np.flatnonzero(np.diff(term_of, prepend=-1)), len(term_of)],
            units=units,
        )

    @property
    def rows(self) -> int:
        return len(self.axes) - self.conditions.shape[1]

    @cached_property
    def candidates(self) -> Candidates:
        """A tall table is compressed, so that no step of the search has to read its rows."""
        width = self.predictors.shape[1]
        if len(self.axes) <= 2 * (width + self.axes.shape[1]):
            return candidates(self.predictors, self.starts, self.axes, self.rows)
        root = triangularize(np.hstack([self.predictors, self.axes]))[:width]
        return candidates(root[:, :width], self.starts, root[:, width:], self.rows)

    def null_inflation(self, axes: int) -> float:
        """That of the average predictor if none matters. No choice of terms can bias it."""
        loudness = row_squares(self.axes[:, :axes])
        return max(
            float(np.average(loudness / loudness.mean(), weights=row_squares(self.predictors))), 1
        )

    def by_row(self, subset: Subset) -> Subset:
        """The same terms, with a basis that has an entry for each row."""
        chosen = np.concatenate([np.arange(*self.starts[x : x + 2]) for x in subset.terms])
        starts = np.r_[0, np.cumsum(np.diff(self.starts)[list(subset.terms)])]
        data = candidates(self.predictors[:, chosen], starts, self.axes, self.rows)
        return reduce(Subset.plus, range(len(subset.terms)), Subset.empty(data, subset.axes))

    def _left_out(self, fit: Subset) -> LeftOut:
        """Each row's errors in the fit without it. A loud row cannot hide those behind a predictor
        that picks it out."""
        response = self.axes[:, : fit.axes] @ fit.whitening
        residuals = response - fit.basis.T @ (fit.fitted @ fit.whitening)
        spare = 1 - row_squares(fit.basis.T) - row_squares(self.conditions)
        is_exact = spare < _ROUNDING
        errors = residuals / np.where(is_exact, 1, spare)[:, None]
        errors[is_exact] = response[is_exact]
        squares = np.maximum(np.mean(residuals**2, axis=0), LEAST_RESIDUAL)
        return LeftOut(errors, squares / spare.mean() ** 2)

    def tail_inflations(self, fit: Subset) -> Array:
        """For each term of a fit `by_row`, how far the normal law overstates its significance.

        The truth is taken from Chernoff's bound, with the residuals that the term would leave drawn
        at random for its rows. That matters where a rare allele meets a rare outcome.
        """
        response = self.axes[:, : fit.axes] @ fit.whitening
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

    def inflations(self, fit: Subset) -> Array:
        """For each term of a fit `by_row`, the sandwich variance of its effects over the one that
        the evidence assumes; or 1, if chance could explain their difference."""
        rank = max(fit.rank, 1)
        errors, variances = self._left_out(fit)
        inflations = np.ones(len(fit.terms))
        for number, own in enumerate(fit.own_directions):
            lines = own[own.any(axis=1)] @ fit.basis
            if not len(lines):
                continue
            found = sum(np.sum((self.units @ (x[:, None] * errors[:, :rank])) ** 2) for x in lines)
            ratio = found / len(lines) / variances[:rank].sum()
            shares = self.units @ np.mean(lines**2, axis=0)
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


def _quieted(block: Block, response: Array) -> Block:
    """With the loudest rows weighted down, as a few predictors could pick those out by chance."""
    errors = _standardized(response, block)
    factors = np.ones(len(block))
    for _ in range(_QUIETING_ROUNDS):
        scaled = weighted(errors, factors)
        squares = row_squares(divide_or_zero(scaled, column_norms(scaled)))
        most = _LOUDEST * squares.mean()
        if squares.max() <= most:
            break
        factors *= most / np.maximum(squares, most)
    return replace(block, weights=factors if block.weights is None else factors * block.weights)


def _standardized(values: Array, block: Block) -> Array:
    """Weighted, centred if there is an intercept, and of unit length unless constant."""
    weights = np.ones(len(block)) if block.weights is None else block.weights
    centre = block.intercept * weights @ values / weights.sum()
    values = values - centre
    values *= np.sqrt(weights)[:, None]
    norms = column_norms(values)
    offsets = np.sqrt(weights.sum()) * np.abs(centre)
    values /= np.where(norms > negligible(norms, offsets), norms, np.inf)
    return values


def _span(columns: Array) -> Array:
    """The left singular vectors that are more than rounding error."""
    left, values = left_singular(columns)
    return left[:, values > _ROUNDING]


def _beyond(basis: Array, columns: Array) -> Array:
    rest = basis @ -(basis.T @ columns)
    rest += columns
    return rest


def _shared_parts(residuals: Array, members: sparse.csr_array) -> sparse.csr_array:
    """S, such that I − S'S whitens noise with a random effect of each cluster.

    ``members`` has the roots of the weights of each cluster's rows. Any signal that the clusters
    share is taken for noise here, which costs a little power and invents nothing.
    """
    weights = (members**2).sum(axis=1)
    between = divide_or_zero(row_squares(members @ residuals), weights)
    clusters = np.count_nonzero(weights)
    within = (np.sum(residuals**2) - between.sum()) / max(len(residuals) - clusters, 1)
    effects = max(between.sum() - clusters * within, 0) / weights.sum()
    ratio = effects / within if within > _ROUNDING * effects else 0.0
    removed = 1 - 1 / np.sqrt(1 + ratio * weights)
    return sparse.csr_array(members * np.sqrt(divide_or_zero(removed, weights))[:, None])
