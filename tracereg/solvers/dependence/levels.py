"""Chained draws of a table's categories, each given all other columns as they were drawn.

With x a row's other numbers, z_k the numbers of code k and v_k the votes for it,

    log P(k | x) = log share_k + a_k + x' B z_k + c v_k + constant.

That is a multinomial regression, or one of adjacent categories if the levels are ordered. If the
rows are in order, x also has the mean of the two neighbouring rows, and that of the category
itself in the rows beyond them. The regression is fitted to the rows in which it was observed,
and its holes are then drawn from it.

Each table has its own random weights for the rows (a Bayesian bootstrap), and its own random centre
for the prior, so that a coefficient of which the rows say nothing varies as much as its prior.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from tracereg.core.families.family import quantile_in
from tracereg.estimates.categories import Category
from tracereg.linalg.arrays import Array, Indices, divide_or_zero
from tracereg.solvers.dependence.draws import prior_lines

_ROUNDS = 3
# In a series, a level is told by so many rows on either side.
_REACH = 8
# What one row of two even levels tells about their log odds.
_INFORMATION_PER_ROW = 0.25
# A fit stops within about this many standard errors of its optimum.
_SETTLED = 0.1


@dataclass(frozen=True, eq=False)
class Link:
    """A ``category`` with holes. ``votes`` are (codes, rows)."""

    category: Category
    known: Indices
    holes: Indices
    votes: Array

    @classmethod
    def of(cls, category: Category, observed: Array) -> Link:
        """The votes rest on observed cells alone, as a fill would give away its row's level."""
        codes = category.codes_in(observed)
        is_given = ~np.isnan(observed)
        means = divide_or_zero(np.nansum(observed, axis=0), is_given.sum(axis=0))
        votes = category.votes(np.where(is_given, observed, means), codes, np.arange(len(codes)))
        return cls(category, np.flatnonzero(codes >= 0), np.flatnonzero(codes < 0), votes.T)


def chained(
    table: Array, links: Sequence[Link], order: Indices | None, rng: np.random.Generator
) -> list[Indices]:
    """The codes in each link's holes. ``table`` is coded, has a first draw in all its holes, and
    is changed in place. ``order`` has its rows in their order, if that matters."""
    weights = rng.exponential(size=len(table))
    regressions = [_Regression(link, table, order, weights, rng) for link in links]
    # Neighbours are drawn in turn, so that each sees the other's new level.
    is_odd = np.zeros(len(table), bool)
    if order is not None:
        is_odd[order[1::2]] = True
    for _ in range(_ROUNDS):
        for link, regression in zip(links, regressions, strict=True):
            regression.refit(table)
            for rows in (link.holes[is_odd[link.holes]], link.holes[~is_odd[link.holes]]):
                chances = regression.probabilities(table, rows)
                codes = quantile_in(chances, rng.random(len(rows))).astype(np.intp)
                table[rows, link.category.columns] = link.category.numbers[codes]
    return [link.category.codes_in(table[link.holes]) for link in links]


class _Regression:
    """Its ``values`` are a, B and c end to end, each in units of its rough standard error. B is
    for the principal axes of the standardized x, so that few steps find the optimum."""

    def __init__(
        self,
        link: Link,
        table: Array,
        order: Indices | None,
        weights: Array,
        rng: np.random.Generator,
    ) -> None:
        category = link.category
        count = len(link.known)
        self.link = link
        self.neighbours = None if order is None else _neighbours(order)
        self.weights = weights[link.known]
        self.codes = category.codes_in(table[link.known])
        self.numbers = category.numbers - category.shares @ category.numbers

        predictors = self._predictors(table, np.arange(len(table)))
        scale = divide_or_zero(1.0, predictors.std(axis=0))
        self.mean = predictors[link.known].mean(axis=0)
        standardized = (predictors[link.known] - self.mean) * scale
        squares, axes = np.linalg.eigh(standardized.T @ standardized)
        self.axes = scale[:, None] * axes

        of_slopes = np.outer(category.shares @ self.numbers**2, np.maximum(squares, 0))
        of_votes = category.shares @ link.votes[:, link.known] ** 2
        information = np.concatenate([count * category.shares, of_slopes.ravel(), [of_votes.sum()]])
        precision = np.full(len(information), _INFORMATION_PER_ROW * prior_lines(count, len(scale)))
        precision[: len(category.shares)] = 0
        self.units = 1 / np.sqrt(information + precision)
        self.precision = precision * self.units**2
        self.prior_gradient = np.sqrt(self.precision) * rng.standard_normal(len(precision))
        self.values = np.zeros(len(precision))

    def refit(self, table: Array) -> None:
        known = self.link.known
        design = self._design(table, known)
        votes = self.link.votes[:, known]
        events = self.codes, np.arange(len(known))

        def loss_and_gradient(values: Array) -> tuple[float, Array]:
            logs = self._log_probabilities(values, design, votes)
            residuals = np.exp(logs)
            residuals[events] -= 1
            residuals *= self.weights
            of_slopes = self.numbers.T @ (residuals @ design)
            parts = [residuals.sum(axis=1), of_slopes.ravel(), [np.sum(residuals * votes)]]
            penalty = values @ (self.precision * values / 2 + self.prior_gradient)
            of_penalty = self.precision * values + self.prior_gradient
            loss = penalty - self.weights @ logs[events]
            return loss, self.units * np.concatenate(parts) + of_penalty

        options = {"gtol": _SETTLED, "ftol": 0.0}
        found = minimize(
            loss_and_gradient, self.values, jac=True, method="L-BFGS-B", options=options
        )
        self.values = found.x

    def probabilities(self, table: Array, rows: Indices) -> Array:
        """(rows, codes)."""
        design = self._design(table, rows)
        return np.exp(self._log_probabilities(self.values, design, self.link.votes[:, rows])).T

    def _log_probabilities(self, values: Array, design: Array, votes: Array) -> Array:
        """(codes, rows)."""
        size, contrasts = self.numbers.shape
        coefficients = self.units * values
        intercepts = np.log(self.link.category.shares) + coefficients[:size]
        slopes = self.numbers @ coefficients[size:-1].reshape(contrasts, design.shape[1])
        logs = intercepts[:, None] + slopes @ design.T + coefficients[-1] * votes
        logs -= logs.max(axis=0)
        return logs - np.log(np.exp(logs).sum(axis=0))

    def _design(self, table: Array, rows: Indices) -> Array:
        return (self._predictors(table, rows) - self.mean) @ self.axes

    def _predictors(self, table: Array, rows: Indices) -> Array:
        others = np.delete(table[rows], self.link.category.columns, axis=1)
        if self.neighbours is None:
            return others
        near = self.neighbours[:, rows]
        own = table[:, self.link.category.columns]
        return np.hstack([others, table[near[:2]].mean(axis=0), own[near[2:]].mean(axis=0)])


def _neighbours(order: Indices) -> Indices:
    """(neighbours, rows), nearest first. Beyond an end, those of the other side stand in."""
    steps = np.outer(np.arange(1, _REACH + 1), [-1, 1]).reshape(-1, 1)
    places = np.arange(len(order))
    is_inside = (places + steps >= 0) & (places + steps < len(order))
    neighbours = np.empty(is_inside.shape, np.intp)
    neighbours[:, order] = order.take(places + np.where(is_inside, steps, -steps), mode="clip")
    return neighbours
