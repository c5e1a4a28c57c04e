"""Transforms that learn from the training rows: centring, scaling, polynomials and splines.

Each is a pair of functions. The first turns a summary of the training values into plain data, and
the second applies that to any values. Summaries merge, so partitions can be summarised apart.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import patsy

from tracereg.arguments import check_integer, check_size
from tracereg.linalg.arrays import Array

MAX_DISTINCT = 1_000_000


@dataclass(frozen=True)
class Moments:
    count: int
    mean: Array
    squares: Array

    @classmethod
    def of(cls, values: Array) -> Moments:
        return cls(len(values), values.mean(axis=0), len(values) * values.var(axis=0))

    def merge(self, other: Moments) -> Moments:
        count, gap = self.count + other.count, other.mean - self.mean
        between = gap**2 * (self.count * other.count / count)
        mean = self.mean + gap * (other.count / count)
        return Moments(count, mean, self.squares + other.squares + between)


@dataclass(frozen=True)
class Distribution:
    """Distinct values in increasing order, and how often each occurs."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, values: Array) -> Distribution:
        if values.ndim != 1:
            raise ValueError("it takes one column")
        return cls(*np.unique(values, return_counts=True))

    def merge(self, other: Distribution) -> Distribution:
        values, slot = np.unique(np.r_[self.values, other.values], return_inverse=True)
        counts = np.bincount(slot, np.r_[self.counts, other.counts])
        if len(values) <= MAX_DISTINCT:
            return Distribution(values, counts)
        # Neighbours are pooled so that memory stays bounded. The extremes stay exact.
        starts = np.r_[0, 1 : len(values) - 1 : 2, len(values) - 1]
        pooled = np.add.reduceat(counts, starts)
        return Distribution(values[starts], pooled)

    def quantiles(self, shares: Array) -> Array:
        """As R's default, type 7."""
        ends = np.cumsum(self.counts)
        rank = shares * (ends[-1] - 1)
        low, high = (
            self.values[np.searchsorted(ends, side(rank), "right")] for side in (np.floor, np.ceil)
        )
        return low + (rank % 1) * (high - low)


@dataclass(frozen=True)
class Transform:
    summarize: Callable[[Array], Any]
    learn: Callable[..., dict[str, Any]]
    apply: Callable[..., Array]


def _learn_scale(seen: Moments, center: Any = True, scale: Any = True, ddof: int = 1) -> dict:
    shift = seen.mean if center is True else np.asarray(center, float)
    if scale is not True:
        return {"shift": shift, "unit": np.asarray(scale or 1, float)}
    squares = seen.squares + seen.count * (seen.mean - shift) ** 2
    unit = np.sqrt(squares / max(seen.count - ddof, 1))
    # A constant column stays constant, and is then reported like any other.
    return {"shift": shift, "unit": np.where(unit > 1e-14 * np.abs(seen.mean), unit, np.inf)}


def _apply_scale(x: Array, shift: Array, unit: Array) -> Array:
    return (x - shift) / unit


def _learn_poly(seen: Distribution, degree: int = 1, raw: bool = False) -> dict:
    """The three-term recurrence of the polynomials that are orthonormal on the training values."""
    check_integer("degree", degree, 1)
    if raw:
        return {"means": np.zeros(degree), "norms": None}
    if degree >= len(seen.values):
        raise ValueError(f"degree {degree} needs more than {len(seen.values)} distinct values")
    x, weight = seen.values, seen.counts
    means, norms = [], [np.sqrt(weight.sum())]
    before, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(degree):
        means.append(weight @ (x * current**2))
        following = (x - means[-1]) * current - norms[-1] * before
        norms.append(np.sqrt(weight @ following**2))
        before, current = current, following / norms[-1]
    return {"means": np.array(means), "norms": np.array(norms)}


def _apply_poly(x: Array, means: Array, norms: Array | None) -> Array:
    if norms is None:
        return x[:, None] ** np.arange(1, len(means) + 1)
    basis = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for mean, last, norm in zip(means, norms, norms[1:], strict=False):
        basis.append(((x - mean) * basis[-1] - last * basis[-2]) / norm)
    return np.column_stack(basis[2:])


def _knots(seen: Distribution, df: int | None, spent: int, knots: Any, bounds: Any) -> Array:
    """Boundary and inner knots. The latter are quantiles, one for each df beyond ``spent``."""
    low, high = seen.values[[0, -1]] if bounds is None else bounds
    if not low < high:
        raise ValueError("a spline needs at least two distinct values")
    if knots is None:
        inner = 0 if df is None else check_integer("df", df, spent) - spent
        inside = (low <= seen.values) & (seen.values <= high)
        within = Distribution(seen.values[inside], seen.counts[inside])
        knots = within.quantiles(np.linspace(0, 1, inner + 2)[1:-1])
    knots = np.sort(np.atleast_1d(knots))
    if not ((low < knots) & (knots < high)).all():
        raise ValueError(f"the knots {knots} must lie strictly between {low} and {high}; lower df")
    return np.r_[low, knots, high]


def _learn_bs(
    seen: Distribution,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    Boundary_knots: Any = None,
) -> dict:
    knots = _knots(seen, df, check_integer("degree", degree, 0) + intercept, knots, Boundary_knots)
    return {"knots": knots, "degree": degree, "intercept": intercept}


def _b_splines(knots: Array, degree: int, rows: int) -> Any:
    from scipy.interpolate import BSpline

    check_size(max(rows, len(knots)), len(knots), "The spline", "Lower df.")
    padded = np.pad(knots, degree, mode="edge")
    return BSpline(padded, np.eye(len(padded) - degree - 1), degree)


def _apply_bs(x: Array, knots: Array, degree: int, intercept: bool) -> Array:
    """Beyond the boundary knots the outermost polynomial pieces continue."""
    return _b_splines(knots, degree, len(x))(x)[:, not intercept :]


def _learn_ns(
    seen: Distribution,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = None,
) -> dict:
    return {"knots": _knots(seen, df, 1 + intercept, knots, Boundary_knots), "intercept": intercept}


def _apply_ns(x: Array, knots: Array, intercept: bool) -> Array:
    """Cubic splines without curvature at the boundary knots, and straight beyond them."""
    splines, kept = _b_splines(knots, 3, len(x)), slice(int(not intercept), None)
    inside = np.clip(x, knots[0], knots[-1])
    basis = splines(inside)
    beyond = inside != x
    basis[beyond] += (x - inside)[beyond, None] * splines(inside[beyond], 1)
    curvature = splines(knots[[0, -1]], 2)[:, kept]
    return basis[:, kept] @ np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]


def _learn_cubic(spent: int, seen: Distribution, df: int | None = None, knots: Any = None) -> dict:
    """patsy's cr and cc place their knots among the distinct values."""
    distinct = Distribution(seen.values, np.ones(len(seen.values)))
    return {"knots": _knots(distinct, df, spent, knots, None)}


def _apply_cubic(spline: Callable, x: Array, knots: Array) -> Array:
    return spline(x, knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1])


TRANSFORMS = {
    "center": Transform(Moments.of, partial(_learn_scale, scale=False), _apply_scale),
    "scale": Transform(Moments.of, _learn_scale, _apply_scale),
    "standardize": Transform(Moments.of, partial(_learn_scale, ddof=0), _apply_scale),
    "poly": Transform(Distribution.of, _learn_poly, _apply_poly),
    "bs": Transform(Distribution.of, _learn_bs, _apply_bs),
    "ns": Transform(Distribution.of, _learn_ns, _apply_ns),
    "cr": Transform(Distribution.of, partial(_learn_cubic, 2), partial(_apply_cubic, patsy.cr)),
    "cc": Transform(Distribution.of, partial(_learn_cubic, 1), partial(_apply_cubic, patsy.cc)),
}
