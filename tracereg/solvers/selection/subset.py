"""A set of terms with its `evidence`, and the sets that are one addition or removal away."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import Array, Indices, Mask, row_squares
from tracereg.linalg.columns import chunks
from tracereg.solvers.selection.evidence import (
    LEAST_RESIDUAL,
    Evidence,
    evidence,
    log_prior,
    squared_correlations,
)

# The moves of each kind that are scored exactly.
_MOVES = 6
# A column adds nothing if the others leave less than this share of its sum of squares.
_ALIASED = 1e-9
# The chosen columns and the axes take up no more than this share of the rows.
_MOST_OF_ROWS = 0.75


@dataclass(frozen=True, eq=False)
class Candidates:
    """The terms, and the principal axes of the responses, in one basis of the ``rows``.

    ``columns`` has a row for each column of the predictors, and those of a term are orthonormal or
    zero. Term j has those from ``starts[j]`` to ``starts[j + 1]``. ``responses`` is the part of the
    axes that lies in the basis.
    """

    columns: Array
    starts: Indices
    responses: Array
    rows: int

    @cached_property
    def products(self) -> Array:
        return self.columns @ self.responses

    @cached_property
    def widths(self) -> Indices:
        return np.diff(self.starts)

    @cached_property
    def squares(self) -> Array:
        return row_squares(self.columns)

    @cached_property
    def usable(self) -> Mask:
        """The terms that vary."""
        return np.add.reduceat(self.squares, self.starts[:-1]) > 0

    @cached_property
    def count(self) -> int:
        return int(self.usable.sum())

    def padded(self, terms: Indices) -> Indices:
        """(terms, most columns): the positions of their columns, and then -1."""
        steps = np.arange(self.widths[terms].max(initial=0))
        return np.where(steps < self.widths[terms, None], self.starts[terms, None] + steps, -1)


class Moves(NamedTuple):
    """Terms to add or to drop, the best first, with the scores of the sets that they lead to."""

    terms: Indices
    scores: Array


@dataclass(frozen=True, eq=False)
class Subset:
    """Some ``terms``, judged on the first ``axes`` of the responses.

    The rows of ``basis`` are orthonormal and span the terms. ``loadings`` has every column's
    coordinates in it. ``stages`` are the searches that found the terms, if it took several.
    """

    data: Candidates
    axes: int
    terms: tuple[int, ...]
    basis: Array
    loadings: Array
    stages: tuple[Subset, ...] = ()

    @classmethod
    def empty(cls, data: Candidates, axes: int) -> Subset:
        count, length = data.columns.shape
        return cls(data, axes, (), np.zeros((0, length)), np.zeros((0, count)))

    def on(self, axes: int) -> Subset:
        return Subset(self.data, axes, self.terms, self.basis, self.loadings)

    def plus(self, term: int) -> Subset:
        columns = self.data.columns[self.data.starts[term] : self.data.starts[term + 1]]
        for _ in range(2):  # The second round removes the rounding error of the first.
            columns = columns - columns @ self.basis.T @ self.basis
        added = _orthonormal(columns[None])[0]
        added = added[added.any(axis=1)]
        basis = np.vstack([self.basis, added])
        loadings = np.vstack([self.loadings, added @ self.data.columns.T])
        return Subset(self.data, self.axes, (*self.terms, term), basis, loadings)

    def minus(self, term: int) -> Subset:
        own = self.own_directions[self.terms.index(term)]
        own = own[own.any(axis=1)]
        rest = np.linalg.qr(own.T, mode="complete")[0][:, len(own) :].T
        terms = tuple(x for x in self.terms if x != term)
        return Subset(self.data, self.axes, terms, rest @ self.basis, rest @ self.loadings)

    @cached_property
    def fitted(self) -> Array:
        """The coordinates of the responses."""
        return self.basis @ self.data.responses[:, : self.axes]

    @cached_property
    def own_directions(self) -> Array:
        """For each term, orthonormal rows for what it adds to the others, padded with zeros."""
        positions = self.data.padded(np.array(self.terms, np.intp))
        coordinates = self.loadings.T[positions] * (positions >= 0)[..., None]
        if np.count_nonzero(self.data.squares[positions[positions >= 0]]) == len(self.basis):
            # The dual basis is orthogonal to every column but its own.
            is_used = (positions >= 0) & (self.data.squares[positions] > 0)
            dual = np.zeros(coordinates.shape)
            dual[is_used] = np.linalg.inv(coordinates[is_used]).T
            return _orthonormal(dual)
        own = coordinates.copy()
        for number in range(len(positions)):
            others = np.delete(coordinates, number, 0)
            span = _orthonormal(others.reshape(1, -1, len(self.basis)))[0]
            own[number] -= own[number] @ span.T @ span
        return _orthonormal(own)

    def evidence(self, inflation: float = 1.0) -> Evidence:
        squares = squared_correlations(self.fitted[None])
        return evidence(squares, np.array([len(self.basis)]), self.axes, self.data.rows, inflation)

    @cached_property
    def _evidence(self) -> Evidence:
        return self.evidence()

    @property
    def score(self) -> float:
        """The log of the posterior odds against no terms, but for `LOG_ODDS_AGAINST`."""
        return float(self._evidence.log_factors[0]) + log_prior(len(self.terms), self.data.count)

    @property
    def rank(self) -> int:
        return int(self._evidence.ranks[0])

    @cached_property
    def whitening(self) -> Array:
        """Gives the residuals of the axes unit length. Its columns follow the components."""
        squares, directions = np.linalg.eigh(self.fitted.T @ self.fitted)
        return (directions / np.sqrt(np.maximum(1 - squares, LEAST_RESIDUAL)))[:, ::-1]

    def additions(self, allowed: Mask, count: int = _MOVES) -> Moves:
        """Of the terms that promise most in the present components, in all axes, or in both."""
        data = self.data
        left = data.squares - np.einsum("ij,ij->j", self.loadings, self.loadings)
        products = data.products[:, : self.axes] - self.loadings.T @ self.fitted
        squares = (products @ self.whitening) ** 2
        is_inside = np.arange(self.axes) < max(self.rank, 1)
        parts = np.column_stack([is_inside, np.ones(self.axes)])
        gains = squares @ parts * (data.rows / np.where(left > _ALIASED, left, np.inf))[:, None]
        if len(data.widths) < len(gains):
            gains = np.add.reduceat(gains, data.starts[:-1])
        is_open = allowed & (gains[:, 1] > 0)
        is_open &= len(self.basis) + data.widths + self.axes <= _MOST_OF_ROWS * data.rows
        is_open[list(self.terms)] = False
        terms = np.flatnonzero(is_open)
        if len(terms) > 2 * count:
            # The prior charges a term about this much for each of its columns in each axis.
            gains = gains[terms] - 2 * data.widths[terms, None] * parts.sum(axis=0)
            terms = terms[np.unique(np.argpartition(-gains, count, axis=0)[:count])]
        if not len(terms):
            return Moves(terms, np.zeros(0))

        positions = data.padded(terms)
        columns = data.columns[positions] - self.loadings.T[positions] @ self.basis
        added = _orthonormal(columns * (positions >= 0)[..., None])
        kept = np.broadcast_to(self.fitted, (len(terms), *self.fitted.shape))
        fitted = np.concatenate([kept, added @ data.responses[:, : self.axes]], axis=1)
        return self._moves(terms, fitted, added.any(axis=2).sum(axis=1), step=1)

    def removals(self) -> Moves:
        """Of the terms that seem to do least."""
        own = self.own_directions
        lost = own @ self.fitted
        widths = own.any(axis=2).sum(axis=1)
        squares = np.sum((lost @ self.whitening[:, : max(self.rank, 1)]) ** 2, axis=(1, 2))
        least = np.argsort(squares / np.maximum(widths, 1), kind="stable")[:_MOVES]
        fitted = self.fitted - np.swapaxes(own[least], 1, 2) @ lost[least]
        return self._moves(np.array(self.terms)[least], fitted, -widths[least], step=-1)

    def _moves(self, terms: Indices, fitted: Array, growth: Indices, step: int) -> Moves:
        sizes = len(self.basis) + growth
        found = evidence(squared_correlations(fitted), sizes, self.axes, self.data.rows)
        scores = found.log_factors + log_prior(len(self.terms) + step, self.data.count)
        # Where no set has any evidence, the one that fits best is the likeliest to lead to some.
        order = np.lexsort([-np.sum(fitted**2, axis=(1, 2)), -scores])
        return Moves(terms[order], scores[order])


def _orthonormal(rows: Array) -> Array:
    """For each matrix in a stack, rows with the same span that are orthonormal or zero."""
    if rows.shape[1] == 1:
        squares = np.sum(rows**2, axis=2)
    else:
        squares, rotation = np.linalg.eigh(rows @ np.swapaxes(rows, 1, 2))
        rows = np.swapaxes(rotation, 1, 2) @ rows
    return rows / np.sqrt(np.where(squares > _ALIASED, squares, np.inf))[..., None]


def candidates(predictors: Array, starts: Indices, axes: Array, rows: int) -> Candidates:
    """No column of the ``predictors`` may be longer than 1."""
    columns = predictors.T.copy()
    widths = np.diff(starts)
    for width in np.unique(widths).tolist():
        positions = starts[:-1][widths == width, None] + np.arange(width)
        for part in chunks(len(positions), width * len(predictors)):
            columns[positions[part]] = _orthonormal(columns[positions[part]])
    return Candidates(columns, starts, axes, rows)
