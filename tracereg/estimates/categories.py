"""A table's categories as numbers, and the way back from fitted numbers to levels.

An ordered or binary column is coded by the positions of its levels. Any other is coded by
contrasts, each of which sets one level against all that are more frequent. They are uncorrelated,
so a category makes no rank by itself. Rare levels share a code.

The table's model predicts those numbers, which moves the log odds of each code by a *score*, to
first order. A multinomial regression on the scores turns them into probabilities, as in Platt's
scaling. For the table's own holes it also has the *votes* of the most similar rows, which know what
no straight line does: curves, clusters and repeated units.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from tracereg.core.families.family import quantile_in
from tracereg.linalg.arrays import Array, Indices, divide_or_zero, row_squares, thinned
from tracereg.linalg.columns import chunks

# Other levels share one code, as little could be learned about them.
_FEWEST_CELLS = 3
_MOST_CODES = 30
# Set on the development tables of benchmarks.mixed_tables. The k-th nearest has the weight 1 / k.
_NEIGHBOURS = 15
_MOST_VOTERS = 2000


@dataclass(frozen=True, eq=False)
class Category:
    """``start`` is its first column in the coded table. ``counts`` and ``codes`` are by level.

    ``calibration`` has each code's intercept above its slope on the scores, once they are learned.
    ``with_votes`` has the same and a slope on the votes, unless the table is too wide for those.
    """

    start: int
    is_ordered: bool
    counts: Indices
    codes: Indices
    calibration: Array | None = None
    with_votes: Array | None = None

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

    def votes(self, table: Array, codes: Indices, rows: Indices) -> Array:
        """The log of each code's share among the neighbours of these rows, over its share in all.

        ``table`` is coded and has no holes. ``codes`` are -1 where this category had one. No row
        votes for itself.
        """
        voters = np.flatnonzero(codes >= 0)
        voters = thinned(voters, _MOST_VOTERS)
        ballots = np.eye(len(self.shares))[codes[voters]]
        others = np.nan_to_num(np.delete(table, self.columns, axis=1))
        others = divide_or_zero(others - others[voters].mean(axis=0), others[voters].std(axis=0))
        # A column counts in the squared distance by its correlation ratio with the category.
        by_code = divide_or_zero(ballots.T @ others[voters], ballots.sum(axis=0)[:, None])
        others *= (self.shares @ by_code**2) ** 0.25

        eligible = len(voters) - int(np.isin(rows, voters).any())
        weights = 1 / np.arange(1, min(_NEIGHBOURS, eligible) + 1)
        tallies = np.empty((len(rows), len(self.shares)))
        for part in chunks(len(rows), len(voters)):
            distances = row_squares(others[voters]) - 2 * others[rows[part]] @ others[voters].T
            distances[rows[part, None] == voters] = np.inf
            near = np.argpartition(distances, len(weights) - 1, axis=1)[:, : len(weights)]
            near = np.take_along_axis(near, np.take_along_axis(distances, near, 1).argsort(1), 1)
            tallies[part] = weights @ ballots[near]
        return np.log((tallies / self.shares + 0.5) / (weights.sum() + 0.5))

    def code_probabilities(self, features: list[Array], calibration: Array) -> Array:
        moves = np.einsum("fnk,fk->nk", np.array(features), calibration[1:])
        return softmax(np.log(self.shares) + calibration[0] + moves, axis=1)

    def probabilities(self, table: Array, rows: Indices, codes: Indices | None) -> Array:
        """Of each level in these rows of the filled table. The other rows vote with ``codes``."""
        features = [self.scores(table[rows, self.columns])]
        calibration = self.calibration
        if codes is not None and self.with_votes is not None:
            features.append(self.votes(table, codes, rows))
            calibration = self.with_votes
        assert calibration is not None
        chances = self.code_probabilities(features, calibration)
        within_code = self.counts / np.bincount(self.codes, self.counts)[self.codes]
        return chances[:, self.codes] * within_code

    def codes_in(self, observed: Array) -> Indices:
        """In a coded table with NaN in its holes, which get -1."""
        numbers = observed[:, self.columns]
        distances = row_squares(self.numbers) - 2 * np.nan_to_num(numbers) @ self.numbers.T
        return np.where(np.isnan(numbers[:, 0]), -1, np.argmin(distances, axis=1))

    def drawn(self, probabilities: Array, uniforms: Array, rng: np.random.Generator) -> Indices:
        """Levels with these probabilities, in step with a uniform number for each coded column."""
        if self.is_ordered:
            return quantile_in(probabilities, uniforms[:, 0]).astype(np.intp)
        of_codes = probabilities @ np.eye(len(self.shares))[self.codes]
        among_rest = divide_or_zero(of_codes, of_codes[:, ::-1].cumsum(axis=1)[:, ::-1])
        is_taken = np.column_stack([1 - uniforms < among_rest[:, :-1], np.ones(len(uniforms))])
        return self.levels_for(is_taken.argmax(axis=1), rng)

    def levels_for(self, codes: Indices, rng: np.random.Generator) -> Indices:
        """Levels that share a code are drawn by their counts."""
        within = (self.codes == codes[:, None]) * self.counts
        within = within / within.sum(axis=1, keepdims=True)
        return quantile_in(within, rng.random(len(within))).astype(np.intp)
