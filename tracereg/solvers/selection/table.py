"""The rows as the search sees them: weighted, free of the conditions, and about independent."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from tracereg.core.rows import Block, weighted
from tracereg.linalg.aliasing import column_norms, negligible
from tracereg.linalg.arrays import Array, Indices, divide_or_zero, row_squares
from tracereg.linalg.factor import triangularize
from tracereg.linalg.lowrank import left_singular
from tracereg.solvers.selection.evidence import LEAST_RESIDUAL
from tracereg.solvers.selection.search import Candidates, Subset, candidates

# Directions whose singular values are below this, among columns of unit length, are rounding error.
_ROUNDING = 1e-7
# There are at least so many rows for each axis of the responses.
_ROWS_PER_AXIS = 3
# A variance counts as inflated if it is so many of its standard errors too large.
_STANDARD_ERRORS = 2.0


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
        count = len(block)
        roots = np.ones(count) if block.weights is None else np.sqrt(block.weights)
        codes = np.arange(count) if block.clusters is None else block.clusters
        units = sparse.csr_array((np.ones(count), (codes, np.arange(count))))
        covariates, predictors, responses = (
            _standardized(x, block)
            for x in (block.covariates.dense(), block.predictors.dense(), response)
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

    def inflations(self, subset: Subset) -> Array:
        """For each term, the sandwich variance of its effects over the one that the evidence
        assumes; or 1, if chance could explain their difference.

        A row's residual is that of the fit without it, so that a loud row cannot hide behind a
        predictor that picks it out.
        """
        chosen = np.concatenate([np.arange(*self.starts[x : x + 2]) for x in subset.terms])
        starts = np.r_[0, np.cumsum(np.diff(self.starts)[list(subset.terms)])]
        by_row = candidates(self.predictors[:, chosen], starts, self.axes, self.rows)
        fit = reduce(Subset.plus, range(len(subset.terms)), Subset.empty(by_row, subset.axes))
        components = fit.whitening[:, : max(fit.rank, 1)]
        response = self.axes[:, : fit.axes] @ components
        residuals = response - fit.basis.T @ (fit.fitted @ components)
        spare = 1 - row_squares(fit.basis.T) - row_squares(self.conditions)
        is_exact = spare < _ROUNDING
        left_out = residuals / np.where(is_exact, 1, spare)[:, None]
        left_out[is_exact] = response[is_exact]
        expected = max(np.sum(residuals**2), LEAST_RESIDUAL) / spare.mean() ** 2 / len(spare)

        inflations = np.ones(len(subset.terms))
        for number, own in enumerate(fit.own_directions):
            lines = own[own.any(axis=1)] @ fit.basis
            if not len(lines):
                continue
            found = sum(np.sum((self.units @ (x[:, None] * left_out)) ** 2) for x in lines)
            ratio = found / len(lines) / expected
            shares = self.units @ np.mean(lines**2, axis=0)
            error = np.sqrt(2 * (shares @ shares) / components.shape[1])
            inflations[number] = ratio if ratio > 1 + _STANDARD_ERRORS * error else 1.0
        return inflations


def _standardized(values: Array, block: Block) -> Array:
    """Weighted, centred if there is an intercept, and of unit length unless constant."""
    weights = np.ones(len(block)) if block.weights is None else block.weights
    centre = block.intercept * weights @ values / weights.sum()
    values = weighted(values - centre, block.weights)
    norms = column_norms(values)
    offsets = np.sqrt(weights.sum()) * np.abs(centre)
    values /= np.where(norms > negligible(norms, offsets), norms, np.inf)
    return values


def _span(columns: Array) -> Array:
    """The left singular vectors that are more than rounding error."""
    left, values = left_singular(columns)
    return left[:, values > _ROUNDING]


def _beyond(basis: Array, columns: Array) -> Array:
    return columns - basis @ (basis.T @ columns)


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
