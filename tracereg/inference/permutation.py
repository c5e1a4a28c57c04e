"""Permutation tests of the model, its terms and its axes, with the F statistics of vegan.

Every hypothesis is a subspace of the predictors' span. What is permuted is the residual of the
model without that subspace (Freedman and Lane), so the strength of other terms does not affect a
test. One matrix product for each permutation serves all hypotheses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tracereg.linalg.aliasing import RELATIVE_TOLERANCE, column_norms, independent_columns
from tracereg.linalg.arrays import TIED, Array, Indices
from tracereg.linalg.columns import chunks
from tracereg.linalg.factor import triangularize
from tracereg.linalg.lowrank import left_singular
from tracereg.linalg.projection import Projection
from tracereg.progress import track

# A sum of squares below this share of the explained one is the rounding error of a perfect fit.
_ROUNDING = 1e-24
# This ridge keeps the cross-products of permuted unit columns invertible.
_LEAST_SQUARE = 1e-10
# Statistics within this share of each other are tied. That is more than the ridge can move them.
_TIE = 1e-7


@dataclass(frozen=True)
class Hypothesis:
    """``span`` has orthonormal columns in the k coordinates of the predictors.

    The statistic is the sum of squares in that span or, if ``largest``, along its best direction.
    """

    span: Array
    df: int
    largest: bool = False

    def squares(self, coordinates: Array) -> Array:
        """For coordinates in the span, with any leading axes."""
        if not self.largest:
            return np.einsum("...ij,...ij->...", coordinates, coordinates)
        if coordinates.shape[-2] > coordinates.shape[-1]:
            coordinates = np.swapaxes(coordinates, -1, -2)
        return np.linalg.eigvalsh(coordinates @ np.swapaxes(coordinates, -1, -2))[..., -1]


def overall(projection: Projection) -> Hypothesis:
    return Hypothesis(np.eye(projection.rank), projection.rank)


def sequential(projection: Projection, term_of: Indices, terms: Sequence[int]) -> list[Hypothesis]:
    """Each term after those before it. ``term_of`` gives each predictor's term."""
    owners = term_of[projection.kept[projection.covariate_rank :] - projection.layout.covariates]
    identity = np.eye(projection.rank)
    return [_all_directions(identity[:, owners == term]) for term in terms]


def marginal(projection: Projection, term_of: Indices, terms: Sequence[int]) -> list[Hypothesis]:
    """Each term after all others."""
    predictors = projection.predictors
    if projection.rank == predictors.shape[1]:
        # The dual basis is orthogonal to every column but its own.
        dual = projection.solve(np.eye(projection.rank)).T
        return [_all_directions(np.linalg.qr(dual[:, term_of == term])[0]) for term in terms]
    scaled = projection.unit_predictors
    others = (_independent(scaled[:, term_of != term]) for term in terms)
    return [_all_directions(complement(columns)) for columns in others]


def _independent(columns: Array) -> Array:
    """Those that are not aliased, by the tolerance of the fit itself."""
    tolerances = np.full(columns.shape[1], RELATIVE_TOLERANCE)
    return columns[:, independent_columns(triangularize(columns.copy()), tolerances, len(columns))]


def complement(columns: Array) -> Array:
    """An orthonormal basis for all that is orthogonal to some independent columns."""
    return np.linalg.qr(columns, mode="complete")[0][:, columns.shape[1] :]


def axes(left: Array, count: int) -> list[Hypothesis]:
    """Each component, given the stronger ones."""
    basis = np.linalg.qr(left, mode="complete")[0]
    return [Hypothesis(basis[:, axis:], 1, largest=True) for axis in range(count)]


def _all_directions(span: Array) -> Hypothesis:
    return Hypothesis(span, span.shape[1])


# Gives this many rearranged copies of some rows, stacked.
Shuffle: TypeAlias = Callable[[Array, int], Array]


def within_strata(strata: Indices, rng: np.random.Generator) -> Shuffle:
    by_stratum = np.argsort(strata, kind="stable")

    def shuffle(rows: Array, count: int) -> Array:
        order = np.empty((count, len(rows)), np.intp)
        keys = strata[by_stratum] + rng.random(order.shape)
        order[:, by_stratum] = by_stratum[np.argsort(keys, axis=1)]
        return rows.take(order, axis=0)

    return shuffle


def whole_plots(members: Indices, strata: Indices, rng: np.random.Generator) -> Shuffle:
    """``members`` has the rows of each plot, and ``strata`` each plot's stratum. The rows keep
    their order as a plot takes another's place."""
    of_plots = within_strata(strata, rng)
    places = np.argsort(members.ravel())

    def shuffle(rows: Array, count: int) -> Array:
        moved = of_plots(members.astype(float), count).astype(np.intp).reshape(count, -1)
        return rows.take(moved[:, places], axis=0)

    return shuffle


def by_cluster_signs(clusters: Indices, rng: np.random.Generator) -> Shuffle:
    """The rows of a cluster are dependent, so they stay in place and change sign together."""

    def shuffle(rows: Array, count: int) -> Array:
        signs = rng.choice([-1.0, 1.0], (count, clusters.max() + 1))
        return signs[:, clusters, None] * rows

    return shuffle


class PermutationTests:
    """``basis`` is orthonormal, n x (intercept, Z, X); ``response`` is weighted, n x q."""

    def __init__(self, basis: Array, response: Array, hypotheses: Sequence[Hypothesis]) -> None:
        if response.shape[1] > len(response):
            left, values = left_singular(response)
            response = left * values
        self._basis = basis
        self._hypotheses = hypotheses
        first = basis.shape[1] - len(hypotheses[0].span)
        self._first_predictor = first
        coordinates = basis.T @ response
        residual = response - basis @ coordinates
        self._effects = [hypothesis.span.T @ coordinates[first:] for hypothesis in hypotheses]
        self._rss = np.sum(column_norms(residual) ** 2)
        self._floor = _ROUNDING * np.sum(coordinates[first:] ** 2)
        pairs = list(zip(hypotheses, self._effects, strict=True))
        self.squares = np.array([hypothesis.squares(effect) for hypothesis, effect in pairs])
        self.ratios = self._ratio(self.squares, np.asarray(self._rss))
        # What is permuted is either each hypothesis's own residuals or, if that is narrower, the
        # full model's residuals and the predictors, from which all can be put together.
        self._shared = (len(pairs) - 1) * response.shape[1] > basis.shape[1] - first
        if self._shared:
            columns = [residual, basis[:, first:]]
        else:
            columns = [residual + basis[:, first:] @ (x.span @ effect) for x, effect in pairs]
        self._permuted_columns = np.hstack(columns)

    def pvalues(self, shuffle: Shuffle, count: int, progress: bool) -> Array:
        if not count:
            return np.full(len(self._hypotheses), np.nan)
        return (1 + self._reached(shuffle, count, progress)) / (1 + count)

    def _reached(self, shuffle: Shuffle, count: int, progress: bool) -> Array:
        """For each hypothesis, how many permutations reach its observed statistic."""
        reached = np.zeros(len(self._hypotheses))
        length, width = self._basis.shape
        narrow, wide = sorted([width, self._permuted_columns.shape[1]])
        size = narrow * max(length, wide)
        for batch in track(list(chunks(count, size)), "Permuting", progress):
            products = self._permuted_products(shuffle, batch.stop - batch.start)
            for number, observed in enumerate(self.ratios):
                ratios = self._permuted_ratios(products, number)
                reached[number] += np.sum(ratios >= observed * TIED)
        return reached

    def _permuted_products(self, shuffle: Shuffle, count: int) -> Array:
        """Moving the basis the other way gives the same products, and is cheaper if it is the
        narrower of the two, as it is by far beside principal coordinates."""
        basis = self._basis
        columns = self._permuted_columns
        length, width = basis.shape
        if columns.shape[1] <= width:
            return basis.T @ shuffle(columns, count)
        signed = shuffle(np.arange(1.0, length + 1)[:, None], count)
        sources = np.abs(signed[..., 0]).astype(np.intp) - 1
        moved = np.empty((count, width, length))
        moved[np.arange(count)[:, None], :, sources] = np.sign(signed) * basis
        return (moved.reshape(-1, length) @ columns).reshape(count, width, -1)

    def _permuted_ratios(self, products: Array, number: int) -> Array:
        hypothesis = self._hypotheses[number]
        effect = self._effects[number]
        q = effect.shape[1]
        coordinates: Array
        if self._shared:
            coordinates = products[..., :q] + products[..., q:] @ hypothesis.span @ effect
        else:
            coordinates = products[..., number * q : (number + 1) * q]
        rss = self._rss + np.sum(effect**2) - np.einsum("bij,bij->b", coordinates, coordinates)
        in_span = hypothesis.span.T @ coordinates[:, self._first_predictor :]
        return self._ratio(hypothesis.squares(in_span), rss)

    def _ratio(self, squares: Array, rss: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = squares / np.where(rss > self._floor, rss, 0.0)
        return np.where(squares > self._floor, ratios, 0.0)


class PredictorPermutations(PermutationTests):
    """The same statistics where the ``weights`` are made of the responses, and must stay with them.

    What is permuted is the unweighted part of the predictors that a hypothesis adds (ter Braak and
    te Beest). Permuted responses would give far too many small p-values if the weights vary much.
    """

    def __init__(
        self, basis: Array, response: Array, hypotheses: Sequence[Hypothesis], weights: Array
    ) -> None:
        super().__init__(basis, response, hypotheses)
        self._response = response
        self._roots = np.sqrt(weights)[:, None]

    def _reached(self, shuffle: Shuffle, count: int, progress: bool) -> Array:
        numbers = track(range(len(self._hypotheses)), "Permuting", progress)
        return np.array([self._reached_for(number, shuffle, count) for number in numbers])

    def _reached_for(self, number: int, shuffle: Shuffle, count: int) -> int:
        hypothesis = self._hypotheses[number]
        first, predictors = np.hsplit(self._basis, [self._first_predictor])
        others = np.hstack([first, predictors @ complement(hypothesis.span)])
        residual = self._response - others @ (others.T @ self._response)
        total = np.sum(residual**2)
        tested = predictors @ hypothesis.span / self._roots
        fixed = np.hstack([others, residual]) * self._roots
        reached = 0
        for batch in chunks(count, tested.size):
            moved = np.swapaxes(shuffle(tested, batch.stop - batch.start), 1, 2)
            on_others, on_residual = np.split(moved @ fixed, [others.shape[1]], axis=2)
            moved = moved * self._roots.T
            products = moved @ np.swapaxes(moved, 1, 2) - on_others @ np.swapaxes(on_others, 1, 2)
            # A permutation can put a factor's level inside the other terms.
            products += _LEAST_SQUARE * np.eye(tested.shape[1])
            coordinates = np.linalg.inv(np.linalg.cholesky(products)) @ on_residual
            rss = total - np.einsum("bij,bij->b", coordinates, coordinates)
            ratios = self._ratio(hypothesis.squares(coordinates), rss)
            reached += int(np.sum(ratios >= self.ratios[number] * (1 - _TIE)))
        return reached
