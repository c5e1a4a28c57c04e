"""Score tests of a rank, which hold however the responses are dispersed or correlated.

The gradient that a fit leaves is a sum over rows, or clusters. If the rank is right, their terms
have mean zero, and giving them random signs shows how large such a sum can be by chance. A sign
is shared by all responses of its row, which keeps their correlation (Hemerik, Goeman and Finos).

The gradient is a matrix, and is whitened on both sides. Its largest singular value tells of one
more component, and its sum of squares of several weak ones.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import TIED, Array, divide_or_zero
from tracereg.linalg.columns import chunks
from tracereg.linalg.lowrank import svd
from tracereg.solvers.glm.quadratic import Quadratic
from tracereg.solvers.glm.space import Space
from tracereg.solvers.glm.tangent import Slopes, Tangent

FLIPS = 299


@dataclass(frozen=True, eq=False)
class Metric:
    """The information about the slopes, taken as each link's size times one pooled matrix.

    ``whitener`` is that matrix's inverse root. It gets a ridge that grows with the predictors for
    each row, as a regression that fits anything cannot tell signs apart.
    """

    sizes: Array
    pooled: Array
    whitener: Array

    @classmethod
    def of(cls, quadratic: Quadratic, space: Space) -> Metric:
        sizes = quadratic.sizes(space.spreads)
        pooled = quadratic.pooled(sizes)
        variances, axes = np.linalg.eigh(pooled)
        crowding = space.span / max(space.count - space.own - space.span, 1)
        variances = np.maximum(variances, 0) + crowding * variances.sum() / max(space.span, 1)
        return cls(sizes, pooled, divide_or_zero(axes, np.sqrt(variances)))

    def whitened(self, gradients: Array) -> Array:
        return divide_or_zero(gradients @ self.whitener, np.sqrt(self.sizes)[:, None])

    def of_slopes(self, slopes: Array) -> Array:
        """In the same units."""
        return np.sqrt(self.sizes)[:, None] * slopes @ self.pooled @ self.whitener


class Statistics(NamedTuple):
    """The observed value of each, and then those of the random signs.

    ``gain`` is what slopes of variance 1 beyond the rank would add to the total.
    """

    largest: Array
    total: Array
    gain: float

    @property
    def pvalue(self) -> float:
        """Of the more telling statistic, allowing for the look at both."""
        tails = np.minimum(_tails(self.largest), _tails(self.total))
        return float(np.mean(tails <= tails[0]))


def _tails(values: Array) -> Array:
    """The share of the values that reach each one."""
    return 1 - np.searchsorted(np.sort(values), values * TIED) / len(values)


def between_runs(terms: Array) -> float:
    """The variance of the sum of successive runs' terms, over what independent runs would give.

    The end of one run is close to the start of the next. Random signs lose that covariance.
    """
    centred = terms - terms.mean(axis=0)
    products = np.sum(centred[1:] * centred[:-1])
    # Centring lowers the correlation by one over the count.
    correlation = divide_or_zero(products, np.sum(centred**2)) + 1 / len(terms)
    return max(1 + 2 * float(correlation), 1.0)


def flipped(
    quadratic: Quadratic,
    slopes: Slopes,
    metric: Metric,
    flips: int,
    rng: np.random.Generator,
    are_runs: bool = False,
) -> Statistics:
    """The quadratic is that at these slopes, with the gradients of its units."""
    observed = quadratic.gradient(slopes.dense())[None]
    terms = np.concatenate([observed, quadratic.unit_gradients])
    if not slopes.is_full:  # At full rank, the signs are to show the noise in all directions.
        # Without the prior, so that no part of the kept components' shrinkage is left.
        terms = Tangent.of(quadratic, slopes.without_prior()).beyond(terms)
    terms = metric.whitened(terms)
    if are_runs:
        # The leading combination of the links holds any further component. That is no noise, and
        # to enlarge it would cost the few runs most of their power.
        leading = svd(terms[0]).left[:, :1]
        rest = terms[1:] - leading @ (leading.T @ terms[1:])
        mean = terms[1:].mean(axis=0)
        terms[1:] = mean + np.sqrt(between_runs(rest)) * (terms[1:] - mean)

    signs = np.eye(1 + flips, len(terms))
    signs[1:, 1:] = rng.choice([-1.0, 1.0], (flips, len(terms) - 1))
    largest, total = np.empty((2, len(signs)))
    for part in chunks(len(signs), terms[0].size):
        sums = np.tensordot(signs[part], terms, 1)
        tall = sums if sums.shape[1] >= sums.shape[2] else sums.swapaxes(1, 2)
        squares = np.linalg.eigvalsh(tall.swapaxes(1, 2) @ tall)
        largest[part] = squares[:, -1]
        total[part] = squares.sum(axis=1)
    beyond = np.prod(1 - slopes.rank / np.array(quadratic.shape))
    gain = beyond * metric.sizes.sum() * np.sum((metric.pooled @ metric.whitener) ** 2)
    return Statistics(largest, total, float(gain))
