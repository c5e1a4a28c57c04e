"""Times at which nothing was observed, filled in each unit from its own neighbouring times.

The fill lies on the straight line between them, or repeats the nearest one beyond the ends. With
γ(k) the unit's mean squared change over k steps, a time that is a steps after one neighbour and b
before the other has the weight w = b / (a + b) for the first, and the variance of the error is

    w γ(a) + (1 − w) γ(b) − w (1 − w) γ(a + b).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from tracereg.linalg.arrays import Array, Indices, Mask


@dataclass(frozen=True, eq=False)
class Blanks:
    """``cells`` are flat positions in the table, as are the neighbours ``before`` and ``after``."""

    cells: Indices
    before: Indices
    after: Indices
    weights: Array
    variances: Array

    @classmethod
    def of(cls, completed: Array, positions: Indices, is_blank: Mask) -> Blanks:
        """``positions`` are flat, (units, times)."""
        series = np.where(is_blank, np.nan, completed.take(positions))
        times = np.flatnonzero(is_blank)
        known = np.flatnonzero(~is_blank)
        following = np.searchsorted(known, times)
        before = known[np.maximum(following - 1, 0)]
        after = known[np.minimum(following, len(known) - 1)]
        weights = np.where(before == after, 1.0, (after - times) / np.maximum(after - before, 1))

        @cache
        def variogram(steps: int) -> Array:
            return _mean_squared_changes(series, known, steps)

        variances = np.empty((len(series), len(times)))
        for blank, (time, first, last) in enumerate(zip(times, before, after, strict=True)):
            share = weights[blank]
            own = share * variogram(abs(time - first)) + (1 - share) * variogram(abs(last - time))
            # A straight series has no error by this formula, which no estimate should claim.
            least = share * (1 - share) * variogram(1)
            across = share * (1 - share) * variogram(last - first)
            variances[:, blank] = np.maximum(own - across, least / len(known))
        return cls(
            cells=positions[:, times].ravel(),
            before=positions[:, before].ravel(),
            after=positions[:, after].ravel(),
            weights=np.tile(weights, len(series)),
            variances=variances.ravel(),
        )

    def between(self, table: Array) -> Array:
        return self.weights * table.take(self.before) + (1 - self.weights) * table.take(self.after)


def _mean_squared_changes(series: Array, known: Indices, steps: int) -> Array:
    """From the pairs of known times that are nearest to so many steps apart, as if they drifted.

    A unit that never changes gets the least of the others, since it is not certain to stay so.
    """
    later = known[np.minimum(np.searchsorted(known, known + steps), len(known) - 1)]
    gaps = later - known
    is_pair = gaps >= min(steps, gaps.max())
    changes = series[:, later[is_pair]] - series[:, known[is_pair]]
    squares = np.sum((changes * steps / np.maximum(gaps[is_pair], 1)) ** 2, axis=1)
    pairs = np.count_nonzero(is_pair)
    least = squares[squares > 0].min(initial=squares.max())
    return np.maximum(squares, least) / pairs
