"""Transforms that learn from the training rows. All follow patsy's protocol for them.

The splines ``bs``, ``cr``, ``cc`` and ``te`` are patsy's, and so may be the user's own. Written
here are only R's ``scale``, ``poly`` and ``ns``, and R's way of calling and extending ``bs``.
patsy's ``center`` and ``standardize`` are cases of ``scale``, whose state merges across partitions.

The state of a transform is its attributes, which are plain data.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, TypeAlias

import numpy as np
import patsy
from numpy.polynomial import polynomial
from numpy.typing import ArrayLike
from patsy.mgcv_cubic_splines import CubicRegressionSpline
from patsy.splines import BS

from tracereg.arguments import check_integer, check_size
from tracereg.data.types import UserData
from tracereg.formula.summaries import Call, Chunks, Distribution, Moments, finite_numbers
from tracereg.linalg.arrays import Array

MAX_DF = 5_000

State: TypeAlias = dict[str, object]


class Transform(Protocol):
    memorize_chunk: Callable[..., None]
    memorize_finish: Callable[[], None]
    transform: Callable[..., UserData]


class Scale:
    """R's ``scale``. It also takes the arguments of patsy's ``standardize``."""

    def learn(
        self,
        seen: Moments,
        center: bool | ArrayLike = True,
        scale: bool | ArrayLike = True,
        ddof: int = 1,
        rescale: bool = True,
    ) -> None:
        self.shift = seen.mean if center is True else np.asarray(center, float)
        if scale is True and rescale:
            squares = seen.squares + seen.count * (seen.mean - self.shift) ** 2
            unit = np.sqrt(squares / max(seen.count - ddof, 1))
            # A constant column stays constant, and is then reported like any other.
            self.unit = np.where(unit > 1e-14 * np.abs(seen.mean), unit, np.inf)
        else:
            self.unit = np.asarray(1 if isinstance(scale, bool) else scale, float)

    def transform(self, x: UserData, *arguments: object, **keywords: object) -> Array:
        return (finite_numbers(x) - self.shift) / self.unit


class Center(Scale):
    def learn(self, seen: Moments) -> None:  # type: ignore[override]
        super().learn(seen, scale=False)


class Standardize(Scale):
    def learn(  # type: ignore[override]
        self, seen: Moments, center: bool = True, rescale: bool = True, ddof: int = 0
    ) -> None:
        """Unlike R, patsy measures the spread about the mean even if it does not centre."""
        super().learn(seen, scale=bool(rescale), ddof=ddof)
        self.shift = self.shift * bool(center)


class Polynomial:
    """R's ``poly``: the three-term recurrence of polynomials that are orthonormal on the rows."""

    def learn(self, seen: Distribution, degree: int = 1, raw: bool = False) -> None:
        self.means = np.zeros(check_integer("degree", degree, 1))
        self.norms: Array | None = None
        if raw:
            return
        if degree >= len(seen.values):
            raise ValueError(f"degree {degree} needs more than {len(seen.values)} distinct values")
        x = seen.values
        norms = [np.sqrt(seen.counts.sum())]
        before = np.zeros_like(x)
        current = np.full_like(x, 1 / norms[0])
        for power in range(degree):
            self.means[power] = seen.counts @ (x * current**2)
            following = (x - self.means[power]) * current - norms[-1] * before
            norms.append(np.sqrt(seen.counts @ following**2))
            before = current
            current = following / norms[-1]
        self.norms = np.array(norms)

    def transform(self, x: UserData, *arguments: object, **keywords: object) -> Array:
        values = finite_numbers(x).ravel()
        if self.norms is None:
            return values[:, None] ** np.arange(1, len(self.means) + 1)
        basis = [np.zeros_like(values), np.full_like(values, 1 / self.norms[0])]
        for mean, last, norm in zip(self.means, self.norms, self.norms[1:], strict=False):
            basis.append(((values - mean) * basis[-1] - last * basis[-2]) / norm)
        return np.column_stack(basis[2:])


class NaturalSpline:
    """R's ``ns``: cubic splines without curvature at the boundary knots, and straight beyond."""

    def learn(
        self,
        seen: Distribution,
        df: int | None = None,
        knots: ArrayLike | None = None,
        intercept: bool = False,
        Boundary_knots: ArrayLike | None = None,
    ) -> None:
        low, high = seen.values[[0, -1]] if Boundary_knots is None else np.ravel(Boundary_knots)
        if not low < high:
            raise ValueError("a spline needs at least two distinct values")
        if knots is None:
            count = 0 if df is None else check_integer("df", df, 1 + intercept) - 1 - intercept
            x = seen.sample()
            knots = np.quantile(x[(low <= x) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
        inner = np.sort(np.ravel(knots))
        _check_knots(inner, low, high)
        self.knots = np.r_[low, inner, high]
        self.intercept = intercept

    def transform(self, x: UserData, *arguments: object, **keywords: object) -> Array:
        from scipy.interpolate import BSpline

        values = finite_numbers(x).ravel()
        splines = BSpline(np.pad(self.knots, 3, mode="edge"), np.eye(len(self.knots) + 2), 3)
        inside = np.clip(values, self.knots[0], self.knots[-1])
        basis = splines(inside)
        beyond = inside != values
        basis[beyond] += (values - inside)[beyond, None] * splines(inside[beyond], 1)
        kept = slice(int(not self.intercept), None)
        curvature = splines(self.knots[[0, -1]], 2)[:, kept]
        return basis[:, kept] @ np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]


class BSpline(BS):
    """patsy's ``bs``, which also takes R's arguments, and goes on past its boundary knots."""

    def memorize_chunk(self, x: Array, *arguments: UserData, **keywords: UserData) -> None:
        options = _bs_options(*arguments, **keywords)
        low = -np.inf if options["lower_bound"] is None else options["lower_bound"]
        high = np.inf if options["upper_bound"] is None else options["upper_bound"]
        super().memorize_chunk(x[(low <= x) & (x <= high)], **options)

    def memorize_finish(self) -> None:
        super().memorize_finish()
        knots = self._all_knots
        inner = knots[self._degree + 1 : len(knots) - self._degree - 1]
        # Here patsy and the versions of R all give different bases.
        _check_knots(inner, knots[0], knots[-1])

    def transform(self, x: UserData, *arguments: UserData, **keywords: UserData) -> Array:
        options = _bs_options(*arguments, **keywords)
        values = finite_numbers(x).ravel()
        knots = np.unique(self._all_knots)
        basis: Array = super().transform(np.clip(values, knots[0], knots[-1]), **options)
        for beyond, piece in (values < knots[0], knots[:2]), (values > knots[-1], knots[-2:]):
            if beyond.any():
                # The outermost polynomial is found from its values at as many points as it needs.
                shares = np.linspace(0, 1, self._degree + 3)[1:-1]
                known = super().transform(piece[0] + shares * np.ptp(piece), **options)
                coefficients = polynomial.polyfit(shares, known, self._degree)
                wanted = (values[beyond] - piece[0]) / np.ptp(piece)
                basis[beyond] = polynomial.polyval(wanted, coefficients).T
        return basis


def _check_knots(inner: Array, low: float, high: float) -> None:
    """Quantiles of a variable with many ties can fall on its boundary."""
    if not ((low < inner) & (inner < high)).all():
        raise ValueError(
            f"the knots {inner} must lie strictly between {low} and {high}. Lower df, or give knots"
        )


def _bs_options(
    df: int | None = None,
    knots: ArrayLike | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    intercept: bool = False,
    Boundary_knots: ArrayLike | None = None,
) -> dict[str, UserData]:
    """patsy's arguments, from its own or R's. R needs neither df nor knots, and knots win."""
    if Boundary_knots is not None:
        lower_bound, upper_bound = np.ravel(Boundary_knots)
    by_df = knots is None and df is not None
    return {
        "df": df if by_df else None,
        "knots": None if by_df else np.ravel([] if knots is None else knots),
        "degree": degree,
        "include_intercept": include_intercept or intercept,
        "lower_bound": lower_bound,
        "upper_bound": upper_bound,
    }


TRANSFORMS: dict[str, object] = {
    "center": patsy.stateful_transform(Center),
    "scale": patsy.stateful_transform(Scale),
    "standardize": patsy.stateful_transform(Standardize),
    "poly": patsy.stateful_transform(Polynomial),
    "ns": patsy.stateful_transform(NaturalSpline),
    "bs": patsy.stateful_transform(BSpline),
    "cr": patsy.cr,
    "cc": patsy.cc,
    "te": patsy.te,
}


@dataclass(frozen=True)
class Lesson:
    """A summary of one transform's first argument, and a call with only its first row."""

    summary: Moments | Distribution | Chunks
    example: Call

    @classmethod
    def of(cls, transform: object, call: Call) -> Lesson:
        if not call.arguments or not isinstance(transform, Scale | _OF_DISTRIBUTIONS):
            return cls(Chunks([call]), Call((), {}))
        x, *others = call.arguments
        example = Call((finite_numbers(x)[:1].copy(), *others), call.keywords)
        if isinstance(transform, Scale):
            return cls(Moments.of(x), example)
        for size in (*others[:1], call.keywords.get("df"), call.keywords.get("degree")):
            if isinstance(size, int | float):
                check_integer("df", int(size), 0, MAX_DF)
                check_size(len(x), int(size), "The basis", "Lower df.")
        return cls(Distribution.of(x), example)

    def merge(self, other: Lesson) -> Lesson:
        return replace(self, summary=self.summary.merge(other.summary))  # type: ignore[arg-type]

    def teach(self, transform: Transform) -> State:
        summary = self.summary
        others = self.example.arguments[1:]
        if isinstance(summary, Chunks):
            for call in summary.calls:
                transform.memorize_chunk(*call.arguments, **call.keywords)
        elif hasattr(transform, "learn"):
            transform.learn(summary, *others, **self.example.keywords)
            return vars(transform)
        elif isinstance(summary, Distribution):
            transform.memorize_chunk(summary.sample(), *others, **self.example.keywords)
        transform.memorize_finish()
        return vars(transform)


# These depend on nothing but the distribution of their first argument.
_OF_DISTRIBUTIONS = Polynomial | NaturalSpline | BSpline | CubicRegressionSpline
