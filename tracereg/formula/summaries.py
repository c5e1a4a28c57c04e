"""What a stateful transform needs to know of the training rows, in a form that merges.

patsy shows a transform its chunks one after another. Partitions on Dask are read side by side
instead, so each is summarised, and the transform is shown the merged summary.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tracereg.data.types import UserData
from tracereg.linalg.arrays import Array

MAX_DISTINCT = 1_000_000
# The most values that stand for the rows of several partitions.
_MAX_SAMPLE = 5_000_000


def finite_numbers(x: UserData) -> Array:
    values = np.asarray(x, dtype=float)
    if not np.isfinite(values).all():
        raise ValueError("it was given missing or infinite values")
    return values


@dataclass(frozen=True)
class Moments:
    count: int
    mean: Array
    squares: Array

    @classmethod
    def of(cls, x: UserData) -> Self:
        values = finite_numbers(x)
        return cls(len(values), values.mean(axis=0), len(values) * values.var(axis=0))

    def merge(self, other: Moments) -> Moments:
        count = self.count + other.count
        gap = other.mean - self.mean
        between = gap**2 * (self.count * other.count / count)
        mean = self.mean + gap * (other.count / count)
        return Moments(count, mean, self.squares + other.squares + between)


@dataclass(frozen=True)
class Distribution:
    """Distinct values in increasing order, and how often each occurs.

    ``largest_part`` is the number of rows in the largest partition.
    """

    values: Array
    counts: Array
    largest_part: int

    @classmethod
    def of(cls, x: UserData) -> Self:
        column = finite_numbers(x)
        if column.size != len(column):
            raise ValueError("it takes one column")
        values, counts = np.unique(column, return_counts=True)
        return cls(values, counts.astype(float), len(column))

    def merge(self, other: Distribution) -> Distribution:
        values, slot = np.unique(np.r_[self.values, other.values], return_inverse=True)
        counts = np.asarray(np.bincount(slot, np.r_[self.counts, other.counts]), float)
        if len(values) > MAX_DISTINCT:
            # Neighbours are pooled so that memory stays bounded. The extremes stay exact.
            starts = np.r_[0, 1 : len(values) - 1 : 2, len(values) - 1]
            values = values[starts]
            counts = np.add.reduceat(counts, starts)
        return Distribution(values, counts, max(self.largest_part, other.largest_part))

    def sample(self) -> Array:
        """All the values in order or, if those are too many, evenly spaced ones."""
        ends = np.cumsum(self.counts)
        size = min(int(ends[-1]), max(self.largest_part, _MAX_SAMPLE))
        ranks = np.linspace(0, ends[-1] - 1, size).round()
        return self.values[np.searchsorted(ends, ranks, "right")]


class Call(NamedTuple):
    arguments: tuple[UserData, ...]
    keywords: dict[str, UserData]


@dataclass(frozen=True)
class Chunks:
    """Every partition's arguments as they are, for a transform about which nothing is known."""

    calls: list[Call]

    def merge(self, other: Chunks) -> Chunks:
        return Chunks(self.calls + other.calls)
