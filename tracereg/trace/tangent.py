"""Low-rank regression on matrix predictors, by Gauss-Newton steps with learned shrinkage.

Component k of the coefficient matrix is ``a_k b_k'``, with a Gaussian prior of its own on the two
vectors. Linearised in all of them at once, the model is a ridge regression, which gives the step,
Laplace's approximation to the evidence, and MacKay's update of the priors.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, lapack

from tracereg.bilinear.gradient import beyond, with_components
from tracereg.bilinear.ranks import MAX_UNKNOWNS
from tracereg.linalg.arrays import Array
from tracereg.linalg.edges import white_edge
from tracereg.linalg.factor import cross_products
from tracereg.linalg.lowrank import LowRank, svd_of_product
from tracereg.trace.stack import Stack

# The least ridge, relative to the curvature: the factors of a product are not unique.
_LEAST_RIDGE = 1e-12
# Residuals below this share of the response's sum of squares are rounding error.
_EXACT = 1e-20
# Noise gives a component a squared t of about twice m1 + m2. This many times m1 + m2 is clear.
_CLEAR = 10
_LEAST_SIDE = 24


@dataclass(frozen=True)
class TangentFit:
    """A coefficient matrix, and the ridge regression that the model is near it.

    The posterior covariance of its coordinates is ``root @ root.T`` times the noise variance.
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
    def pull(self) -> Array:
        """The direction in which the coefficient matrix would lower the residuals fastest."""
        return self.stack.pull(self.resid)

    @cached_property
    def unfitted(self) -> LowRank:
        return beyond(self.pull, self.matrix)

    def looks_like_noise(self) -> bool:
        """Whether the pull outside the fit is what independent entries and pure noise would give.

        Trying another component is then futile. Small matrices say too little for this shortcut.
        """
        rows, columns = (side - self.rank for side in self.stack.shape)
        if min(rows, columns) < _LEAST_SIDE:
            return False
        squares = self.unfitted.values**2
        found, expected = (
            squares.sum() / (rows * columns),
            self.stack.typical_squares * self.rss / self.dof,
        )
        edge = white_edge(rows, columns).quantile(0.02, np.inf) * min(found, expected)
        return squares[0] < edge and found < expected * (1 + 2.5 * np.sqrt(2 / (rows * columns)))

    def covariance(self) -> Array:
        """Posterior covariance of the products with the stack's probes, at unit noise."""
        spread = self.stack.probe_slopes(*_factors(self.matrix)) @ self.root
        return spread @ spread.T


@dataclass(frozen=True)
class TangentSolver:
    """The moves of a rank search for ``y = <X, A> + noise``, with `dof` independent rows.

    It ``may_skip`` a component that is plainly noise, unless a rank or a penalty asks for it.
    """

    stack: Stack
    y: Array
    dof: int
    may_skip: bool
    shrink: bool = True

    @property
    def max_rank(self) -> int:
        return min(*self.stack.shape, MAX_UNKNOWNS // sum(self.stack.shape))

    @property
    def tolerance(self) -> float:
        return 1e-3 * sum(self.stack.shape) if self.shrink else 1e-8

    def empty(self) -> TangentFit:
        m1, m2 = self.stack.shape
        none, empty = np.zeros(0), np.zeros((0, 0))
        matrix = LowRank(np.zeros((m1, 0)), none, np.zeros((m2, 0)))
        deviance = self._misfit(self.y @ self.y)
        return TangentFit(
            self.stack, self.dof, matrix, self.y, empty, empty, none, none, none, 0.0, deviance
        )

    def grow(self, fit: TangentFit) -> TangentFit | None:
        new = fit.unfitted.truncate(1)
        if self._exact(fit) or new.values[0] <= _LEAST_RIDGE * np.linalg.norm(fit.pull):
            return None
        if self.may_skip and fit.looks_like_noise():
            return None
        image = self.stack.times(new.dense() / new.values[0])
        matrix = with_components(fit.matrix, new, new.values / (image @ image))
        return self._started(matrix, fit)

    def drop(self, fit: TangentFit) -> TangentFit | None:
        # A singular value's gradient in the coordinates is its own two vectors.
        weakest = _coordinates(fit.matrix) * (_components(fit.matrix) == fit.rank - 1)
        variance = np.sum((weakest @ fit.root) ** 2) * fit.rss / max(self.dof - fit.used_dof, 1)
        if fit.matrix.values[-1] ** 2 > _CLEAR * sum(
            self.stack.shape
        ) * variance > 0 and not self._exact(fit):
            return None
        return self._started(fit.matrix.truncate(fit.rank - 1), fit)

    def step(self, fit: TangentFit) -> TangentFit:
        if not fit.rank:
            return fit
        # Twice the prior's ridge: the evidence also charges for the volume that a larger
        # component spans. On an isotropic design this gives Gavish and Donoho's optimal shrinker.
        ridge = 2 * fit.next_ridges[_components(fit.matrix)]
        position = _coordinates(fit.matrix)
        system = cho_factor(fit.gram + np.diag(ridge), check_finite=False)
        move = cho_solve(system, pull := fit.gradient - ridge * position)
        loss = fit.rss + ridge @ position**2
        # The step's gain is known before the pass over the data that it would cost.
        drift = fit.used_dof * np.mean(np.log(fit.next_ridges / fit.ridges) ** 2) / 2
        if self.dof * (move @ pull) / loss + drift * self.shrink < self.tolerance:
            return fit
        for length in 0.4 ** np.arange(8):
            moved = position + length * move
            matrix = _product(moved, fit.matrix)
            if matrix.values[-1] <= _LEAST_RIDGE * matrix.values[0]:
                continue
            slopes, resid = self._linearized(matrix)
            if resid @ resid + 4 * fit.next_ridges @ matrix.values <= loss * (1 + 1e-9):
                return self._assessed(matrix, slopes, resid, fit.next_ridges)
        return fit

    def _started(self, matrix: LowRank, parent: TangentFit) -> TangentFit:
        variance = parent.rss / max(self.dof - parent.used_dof, 1)
        dof_each = min(sum(self.stack.shape), self.dof / (2 * matrix.rank))
        ridges = self.shrink * variance * dof_each / (4 * matrix.values)
        return self._assessed(matrix, *self._linearized(matrix), ridges)

    def _linearized(self, matrix: LowRank) -> tuple[Array, Array]:
        slopes = self.stack.slopes(*_factors(matrix))
        return slopes, self.y - slopes @ _coordinates(matrix) / 2

    def _assessed(self, matrix: LowRank, slopes: Array, resid: Array, ridges: Array) -> TangentFit:
        gram, gradient = cross_products(slopes), slopes.T @ resid
        component, position = _components(matrix), _coordinates(matrix)
        least = _LEAST_RIDGE * gram.diagonal().max()
        ridges = np.maximum(ridges, least)
        ridge = ridges[component]
        root = cholesky(gram + np.diag(ridge), check_finite=False)
        inverse = lapack.dtrtri(root)[0]
        used = np.bincount(component, 1 - ridge * np.einsum("ij,ij->i", inverse, inverse))
        if self.shrink:
            loss = resid @ resid + ridge @ position**2
            deviance = self._misfit(loss) + np.log(root.diagonal() ** 2 / ridge).sum()
            # Both estimates of the noise settle at the same value. The first gets there in fewer
            # steps, but is unstable when the fit uses most of the rows.
            spare = self.dof - used.sum()
            variance = resid @ resid / spare if 2 * spare > self.dof else loss / self.dof
            wanted = variance * used / (2 * matrix.values)
            ceiling = _halving_ridges(matrix, gram, gradient)
            next_ridges = np.maximum(np.minimum(wanted, ceiling), least)
        else:
            deviance, next_ridges = self._misfit(resid @ resid), np.full(matrix.rank, least)
        return TangentFit(
            self.stack,
            self.dof,
            matrix,
            resid,
            gram,
            inverse,
            gradient,
            ridges,
            next_ridges,
            used.sum(),
            deviance,
        )

    def _exact(self, fit: TangentFit) -> bool:
        return fit.rss <= _EXACT * float(self.y @ self.y)

    def _misfit(self, loss: float | Array) -> float:
        total = self.y @ self.y
        return self.dof * float(np.log(max(loss / total, _EXACT))) if total else 0.0


def leaves_signal(fit: TangentFit, draws: int = 24) -> bool:
    """Whether the residuals follow the predictors more closely than those of pure noise would."""
    if fit.looks_like_noise():
        return False
    noise = fit.stack.partialled(np.random.default_rng(0).standard_normal((len(fit.resid), draws)))
    slopes = fit.stack.slopes(*_factors(fit.matrix))
    noise -= slopes @ (fit.root @ (fit.root.T @ (slopes.T @ noise)))
    pulls = np.sum(fit.stack.pull(noise.T) ** 2, axis=(1, 2)) / np.sum(noise**2, axis=0)
    return bool(np.sum(fit.pull**2) / fit.rss > pulls.mean() + 2.5 * pulls.std())


def _halving_ridges(matrix: LowRank, gram: Array, gradient: Array) -> Array:
    """The ridges that halve each component. Stopping there keeps the rank that was asked for."""
    # Stretching both of its vectors stretches a component twice over.
    own = np.eye(matrix.rank)[_components(matrix)] * _coordinates(matrix)[:, None] / 2
    return (np.sum(own * (gram @ own), axis=0) + gradient @ own) / (4 * matrix.values)


def _factors(matrix: LowRank) -> tuple[Array, Array]:
    root = np.sqrt(matrix.values)
    return matrix.left * root, matrix.right * root


def _coordinates(matrix: LowRank) -> Array:
    """Both factors as one vector, in the order of `Stack.slopes`."""
    left, right = _factors(matrix)
    return np.concatenate([left.ravel(), right.T.ravel()])


def _components(matrix: LowRank) -> Array:
    """The component to which each coordinate belongs."""
    each = np.arange(matrix.rank)
    return np.concatenate([np.tile(each, len(matrix.left)), np.repeat(each, len(matrix.right))])


def _product(coordinates: Array, like: LowRank) -> LowRank:
    left, right = np.split(coordinates, [like.left.size])
    return svd_of_product(left.reshape(-1, like.rank), right.reshape(like.rank, -1).T)
