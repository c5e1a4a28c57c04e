"""A table's categories as numbers, and the way back from fitted numbers to levels.

An ordered or binary column is coded by the positions of its levels. Any other is coded by
contrasts, each of which sets one level against all that are more frequent. They are uncorrelated,
so a category makes no rank by itself. Rare levels share a code.

The table's model predicts those numbers, which moves the log odds of each code by a *score*, to
first order. A multinomial regression on the scores turns them into probabilities, as in Platt's
scaling.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from tracereg.core.families.family import quantile_in
from tracereg.linalg.arrays import Array, Indices, divide_or_zero

# Other levels share one code, as little could be learned about them.
_FEWEST_CELLS = 3
_MOST_CODES = 30


@dataclass(frozen=True, eq=False)
class Category:
    """``start`` is its first column in the coded table. ``counts`` and ``codes`` are by level.

    ``calibration`` has the intercept and the slope for each code, once they are learned.
    """

    start: int
    is_ordered: bool
    counts: Indices
    codes: Indices
    calibration: Array | None = None

    @classmethod
    def of(cls, start: int, counts: Indices, is_ordered: bool) -> Category:
        if is_ordered or len(counts) <= 2:
            return cls(start, True, counts, np.arange(len(counts)))
        common = np.argsort(-counts, kind="stable")[: _MOST_CODES - 1]
        common = common[(counts[common] >= _FEWEST_CELLS) | (np.arange(len(common)) == 0)]
        groups = np.full(len(counts), len(common))
        groups[common] = np.arange(len(common))
        rarest_first = np.argsort(np.bincount(groups, counts), kind="stable")
        return cls(start, False, counts, np.argsort(rarest_first)[groups])

    @cached_property
    def shares(self) -> Array:
        """Of each code."""
        return np.bincount(self.codes, self.counts) / max(self.counts.sum(), 1)

    @cached_property
    def numbers(self) -> Array:
        """(codes, columns of the coded table)."""
        size = len(self.shares)
        if self.is_ordered:
            return np.arange(size, dtype=float)[:, None]
        among_rest = self.shares / self.shares[::-1].cumsum()[::-1]
        return (np.eye(size) - np.tri(size) * among_rest)[:, :-1]

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.numbers.shape[1])

    def scores(self, numbers: Array) -> Array:
        """(cells, codes), for these numbers of some cells."""
        mean = self.shares @ self.numbers
        centred = self.numbers - mean
        return divide_or_zero(numbers - mean, self.shares @ centred**2) @ centred.T

    def code_probabilities(self, scores: Array, calibration: Array) -> Array:
        intercepts, slopes = calibration
        return softmax(np.log(self.shares) + intercepts + slopes * scores, axis=1)

    def probabilities(self, numbers: Array) -> Array:
        """Of each level, from the predicted numbers of some cells."""
        assert self.calibration is not None
        chances = self.code_probabilities(self.scores(numbers), self.calibration)
        within_code = self.counts / np.bincount(self.codes, self.counts)[self.codes]
        return chances[:, self.codes] * within_code

    def codes_of(self, numbers: Array) -> Indices:
        """Of observed cells."""
        distances = np.sum(self.numbers**2, axis=1) - 2 * numbers @ self.numbers.T
        return np.argmin(distances, axis=1)

    def drawn(self, probabilities: Array, uniforms: Array, rng: np.random.Generator) -> Indices:
        """Levels with these probabilities, in step with a uniform number for each coded column."""
        if self.is_ordered:
            return quantile_in(probabilities, uniforms[:, 0]).astype(np.intp)
        of_codes = probabilities @ np.eye(len(self.shares))[self.codes]
        among_rest = divide_or_zero(of_codes, of_codes[:, ::-1].cumsum(axis=1)[:, ::-1])
        is_taken = np.column_stack([1 - uniforms < among_rest[:, :-1], np.ones(len(uniforms))])
        within = (self.codes == is_taken.argmax(axis=1)[:, None]) * self.counts
        within = within / within.sum(axis=1, keepdims=True)
        return quantile_in(within, rng.random(len(within))).astype(np.intp)
