"""Where the singular values of pure noise end: results from random matrix theory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from tracereg.linalg.arrays import Array

# The Tracy-Widom law for real matrices is very nearly a shifted gamma law.
_SHAPE = 46.446
_SCALE = 0.186054
_SHIFT = -9.84801
TRACY_WIDOM_MEAN = _SHAPE * _SCALE + _SHIFT
TRACY_WIDOM_VARIANCE = _SHAPE * _SCALE**2

_NEWTON_STEPS = 100
_NEWTON_TOLERANCE = 1e-9
_NEAR_1 = 1 - 1e-6
# A matrix with fewer entries is too far from the Marchenko-Pastur limit, and is simulated.
_LEAST_ENTRIES_FOR_LIMIT = 1000
_SIMULATIONS = 400


def tracy_widom_tail(z: float) -> float:
    return float(special.gammaincc(_SHAPE, max(z - _SHIFT, 0) / _SCALE))


@dataclass(frozen=True)
class Edge:
    """The mean and variance of the largest squared singular value of a noise matrix."""

    mean: float
    variance: float

    @classmethod
    def tracy_widom(cls, centre: float, scale: float) -> Edge:
        return cls(centre + TRACY_WIDOM_MEAN * scale, TRACY_WIDOM_VARIANCE * scale**2)

    @property
    def df(self) -> float:
        """Degrees of freedom of the scaled chi-square law with these two moments."""
        return 2 * self.mean**2 / self.variance

    def quantile(self, tail: float, df: float) -> float:
        """An upper quantile, in units of a variance estimated on ``df`` degrees of freedom."""
        if np.isinf(df):
            return self.mean * float(special.chdtri(self.df, tail)) / self.df
        return self.mean * float(special.fdtri(self.df, df, 1 - tail))

    def tail(self, value: float, df: float) -> float:
        return float(special.fdtrc(self.df, df, value / self.mean))


def white_edge(rows: int, columns: int) -> Edge:
    """For independent standard normal entries."""
    if min(rows, columns) == 1:
        return Edge(rows * columns, 2 * rows * columns)
    u = np.sqrt(rows - 0.5)
    w = np.sqrt(columns - 0.5)
    return Edge.tracy_widom((u + w) ** 2, (u + w) * np.cbrt(1 / u + 1 / w))


class ColouredEdge(NamedTuple):
    """``elasticities`` are the derivatives of the log of the edge by the logs of the variances."""

    edge: Edge
    elasticities: Array


def coloured_edge(rows: int, variances: Array) -> ColouredEdge:
    """For independent normal rows whose covariance has these eigenvalues λ_j (El Karoui's law).

    With n rows and t_j = c λ_j / (1 − c λ_j), let c solve Σ t_j² = n. The Tracy-Widom law then has
    the centre (n + Σ t_j) / c and the scale (n + Σ t_j³)^⅓ / c.
    """
    total = variances.sum()
    if min(rows, len(variances)) == 1:
        edge = Edge(rows * total, 2 * rows * float(variances @ variances))
        return ColouredEdge(edge, variances / total)
    top = variances.max()
    relative = variances / top
    # Newton's method on a convex function, from the side on which it cannot overshoot.
    c = np.sqrt(rows) / (1 + np.sqrt(rows))
    for _ in range(_NEWTON_STEPS):
        t = relative * c / (1 - relative * c)
        size = np.sqrt(t @ t)
        step = (size - np.sqrt(rows)) * size * c / (t**2 @ (1 + t))
        if abs(step) < _NEWTON_TOLERANCE * c:
            break
        c -= step
    centre = (rows + t.sum()) / c
    scale = np.cbrt(rows + (t**3).sum()) / c
    edge = Edge.tracy_widom(top * centre, top * scale)
    return ColouredEdge(edge, t * (1 + t) / (rows + t.sum()))


def largest_root_tail(ratio: float, hypothesis: int, responses: int, df: int) -> float:
    """The chance that noise gives a squared canonical correlation θ with θ/(1 − θ) >= ratio."""
    small, large = sorted((hypothesis, responses))
    if small == 1:
        error_df = df - responses + 1
        return float(special.fdtrc(large, error_df, ratio * error_df / large))
    if responses >= df:
        return 1.0
    # Johnstone's Tracy-Widom approximation to the logit of θ.
    total = hypothesis + df - 1
    gamma = 2 * np.arcsin(np.sqrt((small - 0.5) / total))
    phi = 2 * np.arcsin(np.sqrt((large - 0.5) / total))
    centre = 2 * np.log(np.tan((phi + gamma) / 2))
    scale = np.cbrt(16 / (total**2 * np.sin(phi + gamma) ** 2 * np.sin(phi) * np.sin(gamma)))
    return tracy_widom_tail((np.log(ratio) - centre) / scale) if ratio > 0 else 1.0


def largest_share_quantile(totals: Array, rows: int, n: int, tail: float) -> float:
    """An upper quantile of the largest eigenvalue that a random ``rows`` of n dimensions give a
    matrix with the eigenvalues ``totals``, and otherwise zeros.

    That eigenvalue exceeds θ just if Z' diag(totals − θ) Z has a positive one, where Z is normal.
    The law of `coloured_edge` holds for such variances of either sign (Fan and Johnstone). Small
    sizes get corrections of a half, as in `white_edge`.
    """
    from scipy.optimize import brentq  # Slower to import than most fits are to run.

    counts = np.r_[np.ones(len(totals)), n - len(totals)]
    relative = np.r_[totals / totals.max(), 0]
    wanted = _SHIFT + _SCALE * special.gammainccinv(_SHAPE, tail)
    size = rows - 0.5

    def excess(theta: float) -> float:
        variances = (relative - theta) / (1 - theta)
        c = brentq(lambda c: counts @ (c * variances / (1 - c * variances)) ** 2 - size, 0, _NEAR_1)
        t = c * variances / (1 - c * variances)
        centre = size + counts @ t - t.max() / 2
        return float(centre + wanted * np.cbrt(size + counts @ t**3))

    if excess(_NEAR_1) > 0:
        return float(totals.max())
    return float(totals.max() * brentq(excess, 0, _NEAR_1, xtol=1e-15, rtol=1e-10))


def expected_squares(rows: int, columns: int) -> Array:
    """The expected squared singular values of a standard normal matrix, largest first."""
    small, large = sorted((rows, columns))
    if small * large < _LEAST_ENTRIES_FOR_LIMIT:
        draws = np.random.default_rng(0).standard_normal((_SIMULATIONS, small, large))
        squares = np.linalg.eigvalsh(draws @ draws.transpose(0, 2, 1)).mean(axis=0)[::-1]
        return squares * (small * large / squares.sum())
    # Means over equal shares of the Marchenko-Pastur law, which is smooth in this angle.
    points = 50 * small + 2000
    angle = (np.arange(points) + 0.5) * (np.pi / points)
    position = small + large + 2 * np.sqrt(small * large) * np.cos(angle)
    mass = np.sin(angle) ** 2 / position
    mass /= mass.sum()
    cdf = np.r_[0, np.cumsum(mass)]
    partial_means = np.r_[0, np.cumsum(mass * position)]
    return small * np.diff(np.interp(np.linspace(0, 1, small + 1), cdf, partial_means))
