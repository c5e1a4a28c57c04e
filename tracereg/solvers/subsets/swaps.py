"""A search among subsets of many predictors, by adding, dropping and swapping one at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.progress import track

# Shares of a sum of squares below this are rounding error.
ROUNDING = 1e-12
# Correlated predictors can be worth nothing alone and much together, so look this far ahead.
# Tuned on the subsets of benchmarks.trace_accuracy.
_LOOK_AHEAD = 12

Support = tuple[int, ...]


@dataclass(frozen=True)
class Subset:
    """Columns, and the share of the response's sum of squares that they leave."""

    unexplained: float
    columns: Support


@dataclass(frozen=True)
class _Visited(Subset):
    """A subset with its best neighbours. One that does not exist, or is no better, is None."""

    added: Support | None
    dropped: Support
    swapped: Support | None


class LocalSearch:
    """For a response and columns of unit length. Only the rows of X'X that it meets are formed."""

    def __init__(self, X: Array, y: Array) -> None:
        self._X = X
        self._cross = y @ X
        self._present = X.any(axis=0)
        self._products: dict[int, Array] = {}

    def path(self, most: int, score: Callable[[Subset], float], progress: bool) -> list[Subset]:
        """Good subsets of each size, up to `most` or a little beyond the one of least score."""
        best = [self._visit(())]
        for size in track(range(1, most + _LOOK_AHEAD + 1), "Trying sizes", progress):
            if best[-1].added is None or best[-1].unexplained <= ROUNDING:
                break
            best.append(self._improved(best[-1].added))
            self._step_back(best)
            if size >= np.argmin([score(subset) for subset in best[: most + 1]]) + _LOOK_AHEAD:
                break
        return list(best[: most + 1])

    def _step_back(self, best: list[_Visited]) -> None:
        """Let the newest subset improve the smaller ones, for as long as it does."""
        for size in range(len(best) - 2, 0, -1):
            columns = best[size + 1].dropped
            if set(columns) == set(best[size].columns):
                return
            smaller = self._improved(columns)
            if smaller.unexplained >= best[size].unexplained:
                return
            best[size] = smaller

    def _improved(self, columns: Support) -> _Visited:
        """Swap for as long as that lowers the sum of squares."""
        here = self._visit(columns)
        while here.swapped:
            there = self._visit(here.swapped)
            if there.unexplained >= here.unexplained:
                break
            here = there
        return here

    def _rows(self, columns: Support) -> Array:
        for column in set(columns) - self._products.keys():
            self._products[column] = self._X[:, column] @ self._X
        return np.array([self._products[c] for c in columns]).reshape(-1, len(self._cross))

    def _visit(self, columns: Support) -> _Visited:
        """Fit these columns, and find what every single change would gain from that one fit."""
        inside = list(columns)
        rows = self._rows(columns)
        inverse = np.linalg.inv(rows[:, inside])
        coefficients = inverse @ self._cross[inside]
        # Each predictor's regression on the subset, the sum of squares that this leaves of it, and
        # its product with the residuals.
        slopes = inverse @ rows
        left_over = self._present - np.sum(slopes * rows, axis=0)
        left_over[inside] = -np.inf
        gradient = self._cross - coefficients @ rows
        gains = _gains(gradient, left_over)
        added = (*columns, int(gains.argmax())) if gains.max() >= 0 else None
        if not columns:
            return _Visited(1.0, (), added=added, dropped=(), swapped=None)
        # The same after each member of the subset in turn is dropped.
        costs = coefficients**2 / inverse.diagonal()
        freed = slopes / inverse.diagonal()[:, None]
        gains = _gains(gradient + freed * coefficients[:, None], left_over + freed * slopes)
        swaps = gains - costs[:, None]
        out, into = divmod(int(swaps.argmax()), len(left_over))
        return _Visited(
            unexplained=max(1 - float(coefficients @ self._cross[inside]), ROUNDING),
            columns=columns,
            added=added,
            dropped=_without(columns, int(costs.argmin())),
            swapped=(*_without(columns, out), into) if swaps.max() > ROUNDING else None,
        )


def _gains(gradient: Array, left_over: Array) -> Array:
    """The fall in the sum of squares from adding each column; -1 if it is aliased."""
    is_free = left_over > 100 * ROUNDING
    return np.divide(gradient**2, left_over, out=np.full(left_over.shape, -1.0), where=is_free)


def _without(columns: Support, position: int) -> Support:
    return columns[:position] + columns[position + 1 :]
