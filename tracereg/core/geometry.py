"""Correspondence analysis and distance-based analysis, as transforms of the responses.

After either, redundancy analysis of the result is the analysis that was wanted, and its
eigenvalues are sums of squares over n − 1.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import Array, divide_or_zero, row_squares

# An eigenvalue below this share of the largest is rounding error.
NEGLIGIBLE_EIGENVALUE = 1e-12
_GRID_POINTS = 200


@dataclass(frozen=True, eq=False)
class Geometry:
    """``name`` and ``residual_name`` are what vegan calls the two kinds of axis.

    ``masses`` are the columns' shares of the total, in correspondence analysis. ``shift`` is what
    was added to the sum of squares of every direction among the rows, to make a ``metric``
    Euclidean. It changes no constrained axis, and is taken off every sum of squares that is shown.
    ``chance`` has two rows: numbers of predictors, and the `effective_df` of those.
    """

    name: str = "RDA"
    residual_name: str = "PC"
    masses: Array | None = None
    metric: str = ""
    shift: float = 0.0
    chance: Array | None = None

    def effective_df(self, df: float) -> float:
        """So many random predictors explain this number over n − 1 of the variance."""
        return df if self.chance is None else float(np.interp(df, *self.chance))


class Transformed(NamedTuple):
    geometry: Geometry
    response: Array
    weights: Array | None = None


def chi_square(counts: Array) -> Transformed:
    """Each row's profile less the average one, over the root of that. No margin may be 0."""
    totals = counts.sum(axis=1)
    masses = counts.sum(axis=0) / totals.sum()
    response = (counts / totals[:, None] - masses) / np.sqrt(masses)
    weights = totals / totals.sum() * (len(counts) - 1)
    chance = _chance(weights, weights * row_squares(response))
    return Transformed(Geometry("CCA", "CA", masses, chance=chance), response, weights)


def _chance(weights: Array, squares: Array) -> Array:
    """Random predictors fit the heavy rows best, and those may hold most of the ``squares``.

    A row's expected leverage is about wt / (1 + wt), where t makes the leverages add up to the
    number of columns. The first column is the intercept, which has been taken out already.
    """
    count = len(weights)
    grid = np.geomspace(1 / (2 * count), count / weights.min(), _GRID_POINTS)
    columns, explained = np.transpose(
        [(h.sum(), h @ squares) for h in (weights * t / (1 + weights * t) for t in grid)]
    )
    of_intercept = np.interp(1, columns, explained)
    shares = divide_or_zero(explained - of_intercept, np.array(squares.sum() - of_intercept))
    return np.array([np.r_[columns, count] - 1, np.r_[shares, 1] * (count - 1)])


def principal_coordinates(distances: Array, metric: str) -> Transformed:
    """With Lingoes' constant, which lifts the least eigenvalue to 0."""
    count = len(distances)
    # The reflection that turns the constant into the first axis. Dropping that axis centres.
    mirror = np.full(count, count**-0.5)
    mirror[0] -= 1
    mirror *= np.sqrt(2 / (mirror @ mirror))

    def reflected(rows: Array) -> Array:
        return rows - np.outer(mirror, mirror @ rows)

    products = reflected(reflected(distances**2).T)[1:, 1:] * (1 - count) / 2
    values, vectors = np.linalg.eigh(products)
    floor = NEGLIGIBLE_EIGENVALUE * values[-1]
    shift = -values[0] if values[0] < -floor else 0.0
    kept = np.flatnonzero(values + shift > floor)[::-1]
    coordinates = reflected(np.pad(vectors[:, kept], [(1, 0), (0, 0)]))
    geometry = Geometry("dbRDA", "MDS", metric=metric, shift=float(shift))
    return Transformed(geometry, coordinates * np.sqrt(values[kept] + shift))
