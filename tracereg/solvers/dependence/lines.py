"""A Gaussian model for the lines of a table, fitted by EM with the holes integrated out exactly.

Model
    y_t − μ = Σ_l Φ_l (y_(t−l) − μ) + u_t,    u_t ~ N(0, Σ),    Σ ~ IW(ν, νT).

    Without lags the lines are independent. Σ has no limit on its rank, so that every regression of
    one entry on others is kept, as far as the prior lets it be.
Leverage
    A line has the share h = u'(νT + S)⁻¹u in its own fit. Its residuals and the variances of its
    holes are divided by 1 − h, which makes them those of a fit without it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tracereg.core.goodness import MOST_LEVERAGE
from tracereg.linalg.arrays import Array
from tracereg.linalg.holes import HoleFactor, Holes
from tracereg.solvers.cells.pooling import expected_variances
from tracereg.solvers.dependence.lags import Filter, autoregression
from tracereg.solvers.dependence.wishart import Wishart

# After this many steps the prior is held fixed. Its further changes would hardly move the holes.
_LEARNING_STEPS = 10


class Moments(NamedTuple):
    """The windows less their mean, and their scatter with that of the holes."""

    windows: Array
    mean: Array
    scatter: Array

    @property
    def df(self) -> int:
        return len(self.windows) - 1


@dataclass(frozen=True, eq=False)
class Lines:
    """The ``values``, with their expectations in the ``holes``, and the scatter about those."""

    holes: Holes
    values: Array
    hole_scatter: Array

    @classmethod
    def of(cls, holes: Holes, values: Array, variances: Array) -> Lines:
        """With holes that are independent, and have these variances."""
        totals = np.bincount(holes.place, variances, holes.shape[1])
        return cls(holes, values, np.diag(np.tile(totals, holes.lags + 1)))

    @property
    def in_holes(self) -> Array:
        return self.values[self.holes.line, self.holes.place]

    def with_holes(self, in_holes: Array) -> Lines:
        values = self.values.copy()
        values[self.holes.line, self.holes.place] = in_holes
        return replace(self, values=values)

    def moments(self, weights: Array | None = None) -> Moments:
        lags = self.holes.lags
        windows = np.hstack([self.values[lags - x : len(self.values) - x] for x in range(lags + 1)])
        weights = np.ones(len(windows)) if weights is None else weights
        mean = weights @ windows / weights.sum()
        windows -= mean
        return Moments(windows, mean, (windows.T * weights) @ windows + self.hole_scatter)


@dataclass(frozen=True, eq=False)
class LineFit:
    """``mean`` and ``precision`` are those of a window. ``squares`` has each window's squared
    innovation as if it were left out, and ``dfs`` how much of it is not in holes."""

    lines: Lines
    prior: Wishart
    mean: Array
    precision: Array
    initial: Array
    leverage: Array
    squares: Array
    dfs: Array
    change: float
    steps: int = 1

    def evidence(self, moments: Moments) -> float:
        """Of the lines with these moments."""
        found = autoregression(moments.scatter, moments.df, self.lines.holes.shape[1], self.prior)
        prior = self.prior.improved(found.scatter, moments.df)
        return prior.evidence(found.scatter, moments.df) - found.log_cost

    def noise_levels(self) -> Array:
        """Each window's variance over that in Σ, pooled as far as they are alike. It includes the
        error of the regressions that fill its holes."""
        return expected_variances(self.squares, self.dfs) / (1 - self.leverage)

    def factor(self, noise_levels: Array) -> HoleFactor:
        return self.lines.holes.factor(self.precision, 1 / noise_levels, self.initial)

    def towards_target(self, variances: Array) -> Array:
        """A change of the holes, for lines whose entries are in order.

        The regressions in Σ are extrapolated in a line that is unlike the others. Its holes move
        by its excess of leverage towards what its own series implies, and by at most a standard
        deviation of their noise.
        """
        holes = self.lines.holes
        if self.prior.kernels is None or holes.lags:
            return np.zeros(len(variances))
        precision = np.linalg.inv(self.prior.target)
        gradient = (self.lines.values - self.mean) @ precision
        factor = holes.factor(precision, np.ones(len(gradient)), self.initial)
        typical = np.median(self.leverage)
        excess = np.maximum(self.leverage - typical, 0) / (1 - typical)
        change = excess[holes.line] * factor.solve(-gradient[holes.line, holes.place])
        most = np.sqrt(variances * (1 - self.leverage[holes.line]))
        return np.clip(change, -most, most)


def first_fit(lines: Lines, kernels: Array | None) -> LineFit:
    """One step, under a prior that is learned from the lines as they are filled."""
    moments = lines.moments()
    found = autoregression(moments.scatter, moments.df, lines.holes.shape[1], prior=None)
    prior = Wishart.learned_from(found.scatter, moments.df, kernels)
    return _step(lines, prior, weights=None, learns=False)


def continued(fit: LineFit, maxiter: int, tol: float) -> LineFit:
    while fit.change > tol and fit.steps < maxiter:
        moved = _step(fit.lines, fit.prior, weights=None, learns=fit.steps < _LEARNING_STEPS)
        fit = replace(moved, steps=fit.steps + 1)
    return fit


def reweighted(fit: LineFit, weights: Array, maxiter: int, tol: float) -> LineFit:
    """The fit with these weights for the windows, as in a bootstrap, under the same prior."""
    for _ in range(maxiter):
        fit = _step(fit.lines, fit.prior, weights, learns=False)
        if fit.change <= tol:
            break
    return fit


def _step(lines: Lines, prior: Wishart, weights: Array | None, learns: bool) -> LineFit:
    holes = lines.holes
    size = holes.shape[1]
    moments = lines.moments(weights)
    weights = np.ones(len(moments.windows)) if weights is None else weights
    found = autoregression(moments.scatter, moments.df, size, prior)
    if learns:
        prior = prior.improved(found.scatter, moments.df)
    root = np.linalg.cholesky(prior.covariance(found.scatter, moments.df))
    whitener = found.matrix @ np.linalg.inv(root).T
    precision = whitener @ whitener.T + found.doubt

    by_window = moments.windows @ precision
    squares = np.einsum("ij,ij->i", by_window, moments.windows)
    leverage = np.minimum(weights * squares / (prior.df + moments.df), MOST_LEVERAGE)
    factor = holes.factor(precision, np.ones(len(weights)), found.initial)
    change = factor.solve(-_gradient(holes, moments, by_window, found))
    values = lines.with_holes(lines.in_holes + change).values
    spread = factor.spread(precision, weights / (1 - leverage))
    return LineFit(
        lines=Lines(holes, values, spread.scatter),
        prior=prior,
        mean=moments.mean,
        precision=precision,
        initial=found.initial,
        leverage=leverage,
        squares=squares / (1 - leverage),
        dfs=size - spread.traces,
        change=float(np.sqrt(np.sum(change**2 / spread.variances) / max(len(change), 1))),
    )


def _gradient(holes: Holes, moments: Moments, by_window: Array, found: Filter) -> Array:
    """Of half the deviance, in the holes. A line is part of several windows."""
    count, size = holes.shape
    lags = holes.lags
    gradient = np.zeros(holes.shape)
    for lag in range(lags + 1):
        gradient[lags - lag : count - lag] += by_window[:, lag * size : (lag + 1) * size]
    gradient[:lags] += (found.initial @ moments.windows[0, size:]).reshape(lags, size)[::-1]
    return gradient[holes.line, holes.place]
