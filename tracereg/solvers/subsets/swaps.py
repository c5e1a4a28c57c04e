"""A search among subsets of many predictors, by adding, dropping and swapping one at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.progress import track

# Shares of a sum of squares below this are rounding error.
ROUNDING = 1e-12
# A column of which a subset leaves less than this share is aliased with it.
_ALIASED = 100 * ROUNDING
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
class _WithNeighbours(Subset):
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

    def path(self, max_size: int, score: Callable[[Subset], float], progress: bool) -> list[Subset]:
        """Good subsets of each size, up to ``max_size`` or a little past the least score."""
        best = [self._evaluate(())]
        for size in track(range(1, max_size + _LOOK_AHEAD + 1), "Trying sizes", progress):
            if best[-1].added is None or best[-1].unexplained <= ROUNDING:
                break
            best.append(self._improved(best[-1].added))
            self._step_back(best)
            best_size = np.argmin([score(subset) for subset in best[: max_size + 1]])
            if size >= best_size + _LOOK_AHEAD:
                break
        return list(best[: max_size + 1])

    def _step_back(self, best: list[_WithNeighbours]) -> None:
        """Let the newest subset improve the smaller ones, for as long as it does."""
        for size in range(len(best) - 2, 0, -1):
            columns = best[size + 1].dropped
            if set(columns) == set(best[size].columns):
                return
            smaller = self._improved(columns)
            if smaller.unexplained >= best[size].unexplained:
                return
            best[size] = smaller

    def _improved(self, columns: Support) -> _WithNeighbours:
        """Swap for as long as that lowers the sum of squares."""
        current = self._evaluate(columns)
        while current.swapped:
            neighbour = self._evaluate(current.swapped)
            if neighbour.unexplained >= current.unexplained:
                break
            current = neighbour
        return current

    def _gram_rows(self, columns: Support) -> Array:
        for column in set(columns) - self._products.keys():
            self._products[column] = self._X[:, column] @ self._X
        return np.array([self._products[c] for c in columns]).reshape(-1, len(self._cross))

    def _evaluate(self, columns: Support) -> _WithNeighbours:
        """Fit these columns, and find what every single change would gain from that one fit."""
        inside = list(columns)
        rows = self._gram_rows(columns)
        inverse = np.linalg.inv(rows[:, inside])
        coefficients = inverse @ self._cross[inside]
        # Each predictor's regression on the subset, the sum of squares that this leaves of it, and
        # its product with the residuals.
        slopes = inverse @ rows
        unspanned = self._present - np.sum(slopes * rows, axis=0)
        unspanned[inside] = -np.inf
        gradient = self._cross - coefficients @ rows
        gains = _gains(gradient, unspanned)
        added = (*columns, int(gains.argmax())) if gains.max() >= 0 else None
        if not columns:
            return _WithNeighbours(1.0, (), added=added, dropped=(), swapped=None)
        # The same after each member of the subset in turn is dropped.
        costs = coefficients**2 / inverse.diagonal()
        per_dropped = slopes / inverse.diagonal()[:, None]
        gains = _gains(
            gradient + per_dropped * coefficients[:, None], unspanned + per_dropped * slopes
        )
        swaps = gains - costs[:, None]
        out, into = divmod(int(swaps.argmax()), len(unspanned))
        return _WithNeighbours(
            unexplained=max(1 - float(coefficients @ self._cross[inside]), ROUNDING),
            columns=columns,
            added=added,
            dropped=_without(columns, int(costs.argmin())),
            swapped=(*_without(columns, out), into) if swaps.max() > ROUNDING else None,
        )


def _gains(gradient: Array, unspanned: Array) -> Array:
    """The fall in the sum of squares from adding each column; -1 if it is aliased."""
    is_free = unspanned > _ALIASED
    return np.divide(gradient**2, unspanned, out=np.full(unspanned.shape, -1.0), where=is_free)


def _without(columns: Support, position: int) -> Support:
    return columns[:position] + columns[position + 1 :]
