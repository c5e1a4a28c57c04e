"""The rows as the search sees them: weighted, free of the conditions, and about independent."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from tracereg.core.rows import Block, weighted
from tracereg.linalg.aliasing import column_norms, negligible
from tracereg.linalg.arrays import Array, Indices, divide_or_zero, row_squares
from tracereg.linalg.factor import triangularize
from tracereg.linalg.lowrank import left_singular
from tracereg.solvers.selection.subset import Candidates, candidates

# Directions whose singular values are below this, among columns of unit length, are rounding error.
_ROUNDING = 1e-7
# There are at least so many rows for each axis of the responses.
_ROWS_PER_AXIS = 3
# No row's responses may have more than this many times the mean sum of squares.
_LOUDEST = 4.0
_QUIETING_ROUNDS = 5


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
