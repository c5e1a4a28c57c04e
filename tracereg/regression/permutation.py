"""Permutation tests of the model, its terms and its axes, with the F statistics of vegan.

Every hypothesis is a subspace of the predictors' span. What is permuted is the residual of the
model without that subspace (Freedman and Lane), so the strength of other terms does not affect a
test. One matrix product for each permutation serves all hypotheses.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tracereg.linalg.aliasing import RELATIVE_TOLERANCE, column_norms, independent_columns
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.factor import triangularize
from tracereg.linalg.lowrank import left_singular
from tracereg.progress import track
from tracereg.regression.projection import Projection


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


def sequential(projection: Projection, term_of: Array, terms: Sequence[int]) -> list[Hypothesis]:
    """Each term after those before it. ``term_of`` gives each predictor's term."""
    owners = term_of[projection.kept[projection.condition_rank :] - projection.layout.conditions]
    identity = np.eye(projection.rank)
    return [_whole(identity[:, owners == term]) for term in terms]


def marginal(projection: Projection, term_of: Array, terms: Sequence[int]) -> list[Hypothesis]:
    """Each term after all others."""
    predictors = projection.predictors
    if projection.rank == predictors.shape[1]:
        # The dual basis is orthogonal to every column but its own.
        dual = projection.solve(np.eye(projection.rank)).T
        return [_whole(np.linalg.qr(dual[:, term_of == term])[0]) for term in terms]
    norms = projection.deviations * np.sqrt(projection.weight)
    scaled = predictors / np.where(norms > 0, norms, np.inf)
    return [_whole(_complement(scaled[:, term_of != term])) for term in terms]


def _complement(columns: Array) -> Array:
    tolerances = np.full(columns.shape[1], RELATIVE_TOLERANCE)
    kept = independent_columns(triangularize(columns.copy()), tolerances, len(columns))
    return np.linalg.qr(columns[:, kept], mode="complete")[0][:, len(kept) :]


def axes(left: Array, count: int) -> list[Hypothesis]:
    """Each component, given the stronger ones."""
    basis = np.linalg.qr(left, mode="complete")[0]
    return [Hypothesis(basis[:, axis:], 1, largest=True) for axis in range(count)]


def _whole(span: Array) -> Hypothesis:
    return Hypothesis(span, span.shape[1])


def orders(strata: Array, count: int, width: int, rng: np.random.Generator) -> Iterator[Array]:
    """Batches of random permutations that keep each row within its stratum."""
    home = np.argsort(strata, kind="stable")
    for batch in chunks(count, len(strata) * width):
        keys = strata[home] + rng.random((batch.stop - batch.start, len(strata)))
        order = np.empty(keys.shape, np.intp)
        order[:, home] = home[np.argsort(keys, axis=1)]
        yield order


@dataclass(frozen=True)
class Tests:
    squares: Array
    statistics: Array
    pvalues: Array


def permutation_tests(
    basis: Array,
    response: Array,
    hypotheses: Sequence[Hypothesis],
    df: int,
    strata: Array,
    count: int,
    rng: np.random.Generator,
    progress: bool,
) -> Tests:
    """``basis`` is orthonormal, n x (intercept, Z, X); ``response`` is weighted, n x q."""
    if response.shape[1] > len(response):
        left, values = left_singular(response)
        response = left * values
    coordinates = basis.T @ response
    residual = response - basis @ coordinates
    first = basis.shape[1] - len(hypotheses[0].span)
    effects = [hypothesis.span.T @ coordinates[first:] for hypothesis in hypotheses]
    rss = np.sum(column_norms(residual) ** 2)
    # Rounding error is all that is left of a perfect fit, and must not be tested against.
    floor = 1e-24 * np.sum(coordinates[first:] ** 2)
    squares = np.array([x.squares(effect) for x, effect in zip(hypotheses, effects, strict=True)])
    ratios = _ratio(squares, rss, floor)

    shared = len(hypotheses) * response.shape[1] > response.shape[1] + basis.shape[1] - first
    if shared:
        moved = np.hstack([residual, basis[:, first:]])
    else:
        pairs = zip(hypotheses, effects, strict=True)
        moved = np.hstack([residual + basis[:, first:] @ (x.span @ effect) for x, effect in pairs])
    exceeded, q = np.zeros(len(hypotheses)), response.shape[1]
    batches = orders(strata, count, moved.shape[1], rng)
    total = len(list(chunks(count, len(strata) * moved.shape[1])))
    for order in track(batches, "Permuting", progress, total):
        products = basis.T @ moved[order]
        for number, (hypothesis, effect) in enumerate(zip(hypotheses, effects, strict=True)):
            if shared:
                permuted = products[..., :q] + products[..., q:] @ hypothesis.span @ effect
            else:
                permuted = products[..., number * q : (number + 1) * q]
            rest = rss + np.sum(effect**2) - np.einsum("bij,bij->b", permuted, permuted)
            found = hypothesis.squares(hypothesis.span.T @ permuted[:, first:])
            exceeded[number] += np.sum(_ratio(found, rest, floor) >= ratios[number] * (1 - 1e-9))
    statistics = ratios * df / np.array([hypothesis.df for hypothesis in hypotheses])
    pvalues = (1 + exceeded) / (1 + count) if count else np.full(len(hypotheses), np.nan)
    return Tests(squares, statistics, pvalues)


def _ratio(squares: Array, rss: Array, floor: float) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(squares > floor, squares / np.where(rss > floor, rss, 0.0), 0.0)
