"""Low-rank regression on matrix predictors, by Gauss-Newton steps with learned shrinkage.

Model
    y_i = <X_i, Σ_k a_k b_k'> + e_i, with e_i ~ N(0, σ²). Every entry of the two vectors of
    component k has the prior N(0, σ² / λ_k).
Objective
    Let θ hold all the vectors, J be the derivatives of the fitted values by θ, and Λ have each
    entry's λ_k on its diagonal. Laplace's approximation to −2 log evidence is

        n log(rss + θ'Λθ) + log det(J'J + Λ) − log det Λ.

    With a known σ the first term is (rss + θ'Λθ) / σ². Without shrinkage it is n log rss alone.
Updates
    θ ← θ + (J'J + 2Λ)⁻¹ (J'r − 2Λθ), for the residuals r, shortened until the loss falls.
        Λ counts twice because the determinant also grows with θ. On an isotropic design this gives
        Gavish and Donoho's optimal shrinker.
    λ_k ← σ² γ_k / |θ_k|², where γ_k is the component's share of tr (J'J + Λ)⁻¹ J'J, its effective
        degrees of freedom. This is MacKay's update. It is capped at the value that halves the
        component's least-squares size.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, lapack

from tracereg.core.estimate import Factors
from tracereg.core.options import Options
from tracereg.core.search import MAX_UNKNOWNS, relative_tolerance
from tracereg.linalg.arrays import Array, Indices, row_squares
from tracereg.linalg.edges import white_edge
from tracereg.linalg.factor import cross_products
from tracereg.linalg.jacobian import coordinates
from tracereg.linalg.lowrank import LowRank, svd, svd_of_product
from tracereg.solvers.matrices.stack import Sample, Stack

# Tuned on the simulations of benchmarks.trace_accuracy.
# The change of the deviance at which a fit has converged, as a multiple of m1 + m2.
_TOLERANCE_PER_ENTRY = 1e-3
_LEAST_SQUARES_TOLERANCE = 1e-8
# Noise gives a component a squared t of about 2 (m1 + m2). One with more than this many times
# m1 + m2 is kept without trying the fit that lacks it.
_SIGNIFICANT = 10
# A gradient is plain noise if its largest singular value is below this upper quantile, and its sum
# of squares is within this many standard deviations. Smaller matrices say too little for that.
_NOISE_TAIL = 0.02
_NOISE_DEVIATIONS = 2.5
_LEAST_SIDE = 24
# The simulated noise vectors with which the residuals are compared otherwise.
_NOISE_DRAWS = 24
# The lengths that a step is tried at.
_STEP_LENGTHS = 0.4 ** np.arange(8)

# The least ridge, relative to the curvature: the factors of a product are not unique.
_LEAST_RIDGE = 1e-12
# Residuals below this share of the response's sum of squares are rounding error.
_EXACT = 1e-20
# A step may raise the loss by this share, which is rounding error.
_LOSS_ROUNDING = 1e-9


def misfit(loss: Array | float, total: float, dof: int, scale: float | None) -> Array:
    """The deviance's first term, for a response whose sum of squares is ``total``."""
    if not total:
        return np.zeros_like(loss)
    if scale is not None:
        return np.divide(loss, max(scale, _EXACT * total))
    return dof * np.log(np.maximum(loss / total, _EXACT))


@dataclass(frozen=True)
class LinearizedFit:
    """A coefficient matrix, and the ridge regression that the model is near it.

    ``gram`` is J'J and ``gradient`` is J'r. The posterior covariance of θ is ``root @ root.T``
    times the noise variance. ``ridges`` are the λ_k, and ``next_ridges`` their updates.
    """

    stack: Stack
    dof: int
    matrix: LowRank
    resid: Array
    gram: Array
    root: Array
    gradient: Array
    ridges: Array
    next_ridges: Array
    used_dof: float
    deviance: float

    @property
    def rank(self) -> int:
        return self.matrix.rank

    @property
    def rss(self) -> float:
        return float(self.resid @ self.resid)

    @cached_property
    def matrix_gradient(self) -> Array:
        """Σ r_i X_i: the direction in which the matrix would lower the residuals fastest."""
        return self.stack.gradient(self.resid)

    @cached_property
    def outside_gradient(self) -> LowRank:
        """The part of the gradient outside the row and column spaces of the fit."""
        left = self.matrix.left
        right = self.matrix.right
        outside = self.matrix_gradient - left @ (left.T @ self.matrix_gradient)
        outside -= (outside @ right) @ right.T
        return svd(outside).truncate(min(outside.shape) - self.rank)

    def looks_like_noise(self, variance: float) -> bool:
        """Whether that part is what independent entries and noise of this variance would give."""
        rows, columns = (side - self.rank for side in self.stack.shape)
        if min(rows, columns) < _LEAST_SIDE:
            return False
        squares = self.outside_gradient.values**2
        found = squares.sum() / (rows * columns)
        expected = self.stack.typical_squares * variance
        edge = white_edge(rows, columns).quantile(_NOISE_TAIL, np.inf) * min(found, expected)
        excess = _NOISE_DEVIATIONS * np.sqrt(2 / (rows * columns))
        return bool(squares[0] < edge and found < expected * (1 + excess))

    def leaves_signal(self) -> bool:
        """Whether the residuals follow the predictors more closely than pure noise would."""
        if self.looks_like_noise(self.rss / self.dof):
            return False
        rng = np.random.default_rng(0)
        noise = self.stack.partialled(rng.standard_normal((len(self.resid), _NOISE_DRAWS)))
        derivatives = self.stack.jacobian(*balanced_factors(self.matrix))
        noise -= derivatives @ (self.root @ (self.root.T @ (derivatives.T @ noise)))
        of_noise = np.sum(self.stack.gradient(noise.T) ** 2, axis=(1, 2)) / np.sum(noise**2, axis=0)
        found = np.sum(self.matrix_gradient**2) / self.rss
        return bool(found > of_noise.mean() + _NOISE_DEVIATIONS * of_noise.std())


class _Point(NamedTuple):
    """A matrix, with J and the residuals there."""

    matrix: LowRank
    derivatives: Array
    resid: Array


@dataclass(frozen=True)
class GaussNewton:
    """The `Moves` of a rank search, for a sample of ``dof`` independent rows."""

    sample: Sample
    dof: int
    options: Options
    start: LowRank | None = None
    shrink: bool = True

    @property
    def max_rank(self) -> int:
        return min(*self._stack.shape, MAX_UNKNOWNS // self._entries_per_component)

    @property
    def tolerance(self) -> float:
        shrunk = _TOLERANCE_PER_ENTRY * self._entries_per_component
        default = shrunk if self.shrink else _LEAST_SQUARES_TOLERANCE
        return default * relative_tolerance(self.options)

    @property
    def _stack(self) -> Stack:
        return self.sample.stack

    @property
    def _entries_per_component(self) -> int:
        return sum(self._stack.shape)

    @cached_property
    def _total(self) -> float:
        return float(self.sample.y @ self.sample.y)

    def empty(self) -> LinearizedFit:
        m1, m2 = self._stack.shape
        return LinearizedFit(
            stack=self._stack,
            dof=self.dof,
            matrix=LowRank(np.zeros((m1, 0)), np.zeros(0), np.zeros((m2, 0))),
            resid=self.sample.y,
            gram=np.zeros((0, 0)),
            root=np.zeros((0, 0)),
            gradient=np.zeros(0),
            ridges=np.zeros(0),
            next_ridges=np.zeros(0),
            used_dof=0.0,
            deviance=self._misfit(self._total),
        )

    def resume(self) -> LinearizedFit | None:
        start = self.start
        if start is None or not (0 < start.rank <= self.max_rank and start.values.all()):
            return None
        point = self._linearized(start)
        return self._started(point, self._variance(float(point.resid @ point.resid), self.dof))

    def grow(self, fit: LinearizedFit) -> LinearizedFit | None:
        new = fit.outside_gradient.truncate(1)
        is_negligible = new.values[0] <= _LEAST_RIDGE * np.linalg.norm(fit.matrix_gradient)
        if self._is_exact(fit) or is_negligible:
            return None
        if self.options.rank_is_free and fit.looks_like_noise(self._variance(fit.rss, self.dof)):
            return None
        # The new component starts at its least-squares size, given the others.
        regressor = self._stack.times(new.dense() / new.values[0])
        values = np.append(fit.matrix.values, new.values / (regressor @ regressor))
        order = np.argsort(-values, kind="stable")
        left = np.hstack([fit.matrix.left, new.left])
        right = np.hstack([fit.matrix.right, new.right])
        grown = LowRank(left[:, order], values[order], right[:, order])
        return self._started(self._linearized(grown), self._residual_variance(fit))

    def drop(self, fit: LinearizedFit) -> LinearizedFit | None:
        # A singular value's gradient by θ is its own two vectors.
        weakest = _theta(fit.matrix) * (_component_of(fit.matrix) == fit.rank - 1)
        variance = np.sum((weakest @ fit.root) ** 2) * self._residual_variance(fit)
        is_significant = (
            fit.matrix.values[-1] ** 2 > _SIGNIFICANT * self._entries_per_component * variance > 0
        )
        if is_significant and not self._is_exact(fit):
            return None
        smaller = self._linearized(fit.matrix.truncate(fit.rank - 1))
        return self._started(smaller, self._residual_variance(fit))

    def step(self, fit: LinearizedFit) -> LinearizedFit:
        if not fit.rank:
            return fit
        ridge = 2 * fit.next_ridges[_component_of(fit.matrix)]
        theta = _theta(fit.matrix)
        gradient = fit.gradient - ridge * theta
        move = cho_solve(cho_factor(fit.gram + np.diag(ridge), check_finite=False), gradient)
        loss = float(fit.rss + ridge @ theta**2)
        # The predicted fall of the deviance decides whether a pass over the data is needed.
        gain = (move @ gradient) / self._variance(loss, self.dof)
        if self.shrink:
            gain += fit.used_dof * np.mean(np.log(fit.next_ridges / fit.ridges) ** 2) / 2
        if gain < self.tolerance:
            return fit
        for length in _STEP_LENGTHS:
            matrix = _matrix_at(theta + length * move, like=fit.matrix)
            if matrix.values[-1] <= _LEAST_RIDGE * matrix.values[0]:
                continue
            point = self._linearized(matrix)
            # In balanced factors, |θ_k|² is twice the singular value.
            new_loss = point.resid @ point.resid + 4 * fit.next_ridges @ matrix.values
            if new_loss <= loss * (1 + _LOSS_ROUNDING):
                return self._fit_at(point, fit.next_ridges)
        return fit

    def _linearized(self, matrix: LowRank) -> _Point:
        derivatives = self._stack.jacobian(*balanced_factors(matrix))
        # The fitted values are linear in each factor, so Jθ counts them twice.
        return _Point(matrix, derivatives, self.sample.y - derivatives @ _theta(matrix) / 2)

    def _started(self, point: _Point, variance: float) -> LinearizedFit:
        """A fit whose ridges are half of MacKay's, for a guess at the degrees of freedom."""
        dof_each = min(self._entries_per_component, self.dof / (2 * point.matrix.rank))
        ridges = self.shrink * variance * dof_each / (4 * point.matrix.values)
        return self._fit_at(point, ridges)

    def _fit_at(self, point: _Point, ridges: Array) -> LinearizedFit:
        matrix, derivatives, resid = point
        gram = cross_products(derivatives)
        gradient = derivatives.T @ resid
        least = _LEAST_RIDGE * gram.diagonal().max()
        ridges = np.maximum(ridges, least)
        component = _component_of(matrix)
        ridge = ridges[component]
        triangle = cholesky(gram + np.diag(ridge), check_finite=False)
        root = lapack.dtrtri(triangle)[0]
        effective_df = np.bincount(component, 1 - ridge * row_squares(root))
        used_dof = float(effective_df.sum())
        rss = float(resid @ resid)
        if self.shrink:
            loss = float(rss + ridge @ _theta(matrix) ** 2)
            deviance = self._misfit(loss) + np.log(triangle.diagonal() ** 2 / ridge).sum()
            # Both estimates of the noise settle at the same value. The first gets there in fewer
            # steps, but is unstable when the fit uses most of the rows.
            if 2 * used_dof < self.dof:
                variance = self._variance(rss, self.dof - used_dof)
            else:
                variance = self._variance(loss, self.dof)
            updated = variance * effective_df / (2 * matrix.values)
            capped = np.minimum(updated, _halving_ridges(matrix, gram, gradient))
            next_ridges = np.maximum(capped, least)
        else:
            deviance = self._misfit(rss)
            next_ridges = np.full(matrix.rank, least)
        return LinearizedFit(
            stack=self._stack,
            dof=self.dof,
            matrix=matrix,
            resid=resid,
            gram=gram,
            root=root,
            gradient=gradient,
            ridges=ridges,
            next_ridges=next_ridges,
            used_dof=used_dof,
            deviance=deviance,
        )

    @property
    def _scale(self) -> float | None:
        """A known scale plays no part in least squares."""
        return self.options.scale if self.shrink else None

    def _variance(self, squares: float, df: float) -> float:
        return squares / df if self._scale is None else max(self._scale, _EXACT * self._total)

    def _residual_variance(self, fit: LinearizedFit) -> float:
        return self._variance(fit.rss, max(self.dof - fit.used_dof, 1))

    def _is_exact(self, fit: LinearizedFit) -> bool:
        return fit.rss <= _EXACT * self._total

    def _misfit(self, loss: float) -> float:
        return float(misfit(loss, self._total, self.dof, self._scale))


def balanced_factors(matrix: LowRank) -> Factors:
    root = np.sqrt(matrix.values)
    return Factors(matrix.left * root, matrix.right * root)


def _theta(matrix: LowRank) -> Array:
    return coordinates(*balanced_factors(matrix))


def _component_of(matrix: LowRank) -> Indices:
    """The component to which each entry of θ belongs."""
    each = np.arange(matrix.rank)
    return np.concatenate([np.tile(each, len(matrix.left)), np.repeat(each, len(matrix.right))])


def _matrix_at(theta: Array, like: LowRank) -> LowRank:
    left, right = np.split(theta, [like.left.size])
    return svd_of_product(left.reshape(-1, like.rank), right.reshape(like.rank, -1).T)


def _halving_ridges(matrix: LowRank, gram: Array, gradient: Array) -> Array:
    """The ridges that halve each component's least-squares size.

    Past them MacKay's update runs away to a component of size 0. The evidence, not the update,
    is to decide whether a component stays.
    """
    # J times a column of this is one component's fitted values, which Jθ counts twice.
    own = np.eye(matrix.rank)[_component_of(matrix)] * _theta(matrix)[:, None] / 2
    return (np.sum(own * (gram @ own), axis=0) + gradient @ own) / (4 * matrix.values)
