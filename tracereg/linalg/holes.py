"""The distribution of a table's holes given its other cells, under a Gaussian autoregression.

Line t and the L lines before it form a window x_t, latest first, and the density of the table is

    exp(−Σ_t w_t (x_t' G x_t − 2 g' x_t) / 2),    t = L, L + 1, ...

times a Gaussian one for the first L lines. With L = 0 the lines are
independent. Two holes meet only if they share a window, so in reading order their precision matrix
has a narrow envelope. Its Cholesky factor stays within that, and so does the part of its inverse
that is needed (Takahashi's recursion). The work is about the cube of the holes in a window.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.compiled import compiled


@dataclass(frozen=True, eq=False)
class Holes:
    """The ``line`` of each hole and its ``place`` in that, in reading order."""

    line: Indices
    place: Indices
    shape: tuple[int, int]
    lags: int

    @classmethod
    def of(cls, is_hole: Mask, lags: int) -> Holes:
        line, place = np.divmod(np.flatnonzero(is_hole), is_hole.shape[1])
        return cls(line, place, (len(is_hole), is_hole.shape[1]), lags)

    @cached_property
    def starts(self) -> Indices:
        """The first hole of each line."""
        return np.searchsorted(self.line, np.arange(self.shape[0] + 1))

    @cached_property
    def first(self) -> Indices:
        """The first hole that shares a window with each."""
        return self.starts[np.maximum(self.line - self.lags, 0)]

    @cached_property
    def diagonal(self) -> Indices:
        """Where each row of the envelope ends. Entry (h, k) is at ``diagonal[h] - h + k``."""
        return np.cumsum(np.arange(len(self.line)) - self.first + 1) - 1

    @property
    def work(self) -> float:
        return float(np.sum((np.arange(len(self.line)) - self.first + 1.0) ** 2))

    def factor(self, precision: Array, weights: Array, initial: Array) -> HoleFactor:
        """``precision`` is G, and ``weights`` has a w_t for each window. ``initial`` is the
        precision of the first L lines, latest first."""
        entries = np.zeros(self.diagonal[-1] + 1 if len(self.line) else 0)
        add_windows = compiled(_add_windows)
        add_windows(*self.windows, np.ascontiguousarray(precision), weights, entries)
        if self.lags:
            add_windows(*self.windows, np.ascontiguousarray(initial), np.ones(1), entries)
        precisions = entries[self.diagonal]
        compiled(_cholesky)(self.first, self.diagonal, entries)
        return HoleFactor(self, entries, precisions)

    @property
    def windows(self) -> tuple[Indices, Indices, Indices, Indices, int]:
        """What the loops over windows need."""
        return self.starts, self.line, self.place, self.diagonal, self.shape[1]


class Spread(NamedTuple):
    """With C_t the covariance of window t: each hole's variance, Σ s_t C_t, and each tr(G C_t)."""

    variances: Array
    scatter: Array
    traces: Array


@dataclass(frozen=True, eq=False)
class HoleFactor:
    """The lower Cholesky factor of the holes' precision, and the diagonal of that."""

    holes: Holes
    entries: Array
    precisions: Array

    def solve(self, shift: Array, noise: Array | float = 0.0) -> Array:
        """The covariance times ``shift``. Standard normal ``noise`` adds a draw of the error."""
        values = np.array(shift, float)
        compiled(_forward)(self.holes.first, self.holes.diagonal, self.entries, values)
        values += noise
        compiled(_backward)(self.holes.first, self.holes.diagonal, self.entries, values)
        return values

    def variances(self) -> Array:
        return self._cov()[self.holes.diagonal]

    def _cov(self) -> Array:
        cov = self.entries.copy()
        compiled(_invert)(self.holes.first, self.holes.diagonal, cov)
        return cov

    def spread(self, precision: Array, shares: Array) -> Spread:
        """``shares`` are the s_t."""
        holes = self.holes
        cov = self._cov()
        lower = np.zeros(precision.shape)
        traces = np.zeros(len(shares))
        compiled(_sum_windows)(
            *holes.windows, np.ascontiguousarray(precision), shares, cov, lower, traces
        )
        return Spread(cov[holes.diagonal], lower + lower.T - np.diag(lower.diagonal()), traces)


def _add_windows(
    starts: Indices,
    line: Indices,
    place: Indices,
    diagonal: Indices,
    width: int,
    precision: Array,
    weights: Array,
    entries: Array,
) -> None:
    lags = len(precision) // width - 1
    for window in range(len(weights)):
        last = window + lags
        for h in range(starts[window], starts[last + 1]):
            of_hole = precision[(last - line[h]) * width + place[h]]
            row = entries[diagonal[h] - h + starts[window] : diagonal[h] + 1]
            for step in range(len(row)):
                k = starts[window] + step
                row[step] += weights[window] * of_hole[(last - line[k]) * width + place[k]]


def _sum_windows(
    starts: Indices,
    line: Indices,
    place: Indices,
    diagonal: Indices,
    width: int,
    precision: Array,
    shares: Array,
    cov: Array,
    scatter: Array,
    traces: Array,
) -> None:
    """Each pair of holes is added to ``scatter`` once, on either side of its diagonal."""
    lags = len(precision) // width - 1
    for window in range(len(shares)):
        last = window + lags
        total = 0.0
        for h in range(starts[window], starts[last + 1]):
            i = (last - line[h]) * width + place[h]
            row = cov[diagonal[h] - h + starts[window] : diagonal[h] + 1]
            for step in range(len(row)):
                k = starts[window] + step
                j = (last - line[k]) * width + place[k]
                scatter[i, j] += shares[window] * row[step]
                total += 2 * precision[i, j] * row[step]
            total -= precision[i, i] * row[-1]
        traces[window] = total


def _cholesky(first: Indices, diagonal: Indices, entries: Array) -> None:
    for h in range(len(first)):
        row = entries[diagonal[h] - h + first[h] : diagonal[h] + 1]
        for step in range(len(row)):
            other = entries[diagonal[first[h] + step] - step : diagonal[first[h] + step] + 1]
            rest = row[step]
            for j in range(step):
                rest -= row[j] * other[j]
            if step < len(row) - 1:
                row[step] = rest / other[step]
            else:  # Rounding can leave nothing of a pivot.
                row[step] = np.sqrt(max(rest, 1e-15 * row[step]))


def _forward(first: Indices, diagonal: Indices, entries: Array, values: Array) -> None:
    for h in range(len(first)):
        rest = values[h]
        for k in range(first[h], h):
            rest -= entries[diagonal[h] - h + k] * values[k]
        values[h] = rest / entries[diagonal[h]]


def _backward(first: Indices, diagonal: Indices, entries: Array, values: Array) -> None:
    for h in range(len(first) - 1, -1, -1):
        values[h] /= entries[diagonal[h]]
        for k in range(first[h], h):
            values[k] -= entries[diagonal[h] - h + k] * values[h]


def _invert(first: Indices, diagonal: Indices, entries: Array) -> None:
    """From the last column of the factor to the first, each becomes that of the inverse."""
    longest = 0
    for h in range(len(first)):
        longest = max(longest, h - first[h])
    below = np.empty(longest)
    product = np.empty(longest)
    last = len(first) - 1
    for h in range(len(first) - 1, -1, -1):
        while first[last] > h:
            last -= 1
        pivot = entries[diagonal[h]]
        for i in range(last - h):
            below[i] = entries[diagonal[h + 1 + i] - i - 1] / pivot
            row = entries[diagonal[h + 1 + i] - i : diagonal[h + 1 + i] + 1]
            own = below[i]
            total = row[i] * own
            for j in range(i):
                total += row[j] * below[j]
                product[j] += row[j] * own
            product[i] = total
        variance = 1 / pivot**2
        for i in range(last - h):
            entries[diagonal[h + 1 + i] - i - 1] = -product[i]
            variance += below[i] * product[i]
        entries[diagonal[h]] = variance
