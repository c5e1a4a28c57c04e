"""The singular values of the projected response, with or without a ridge penalty."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracereg.core.estimate import Factors
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array
from tracereg.linalg.factor import cross_products
from tracereg.linalg.lowrank import left_singular
from tracereg.linalg.projection import Projection, RowProducts
from tracereg.solvers.projection.ridge import Ridge
from tracereg.solvers.projection.scaling import Scaling, scaling_for


@dataclass(frozen=True)
class Spectrum:
    """All that a rank rule may look at.

    ``target`` is the matrix whose singular values are cut, in the scaled responses. ``values`` that
    are rounding error are zero.
    """

    projection: Projection
    scaling_name: str | None
    scaling: Scaling
    ridge: Ridge | None
    target: Array
    left: Array
    values: Array

    @property
    def k(self) -> int:
        """The rank of the predictors."""
        return self.projection.rank

    @cached_property
    def q(self) -> int:
        """The number of responses that vary."""
        varying = np.count_nonzero(self.projection.response_norms)
        return max(min(self.target.shape[1], int(varying)), 1)

    @property
    def df(self) -> int:
        return self.projection.df

    @property
    def cells(self) -> int:
        """nq, where n counts the rows less the unpenalised columns."""
        return (self.k + self.df) * self.q

    @property
    def usable(self) -> int:
        """The highest rank that the data can give."""
        return int(np.count_nonzero(self.values))

    @cached_property
    def floor(self) -> float:
        """The size below which a singular value is rounding error."""
        return _floor(self.projection, self.scaling)

    @property
    def has_noise(self) -> bool:
        """Whether there are residuals beyond rounding error."""
        return bool(self.df and self.rss[-1] > self.floor**2)

    @cached_property
    def rss(self) -> Array:
        """The residual sum of squares of the least-squares fit of each rank from 0."""
        tails = np.r_[np.cumsum(self.values[::-1] ** 2)[::-1], 0]
        return self.scaling.residual_squares(self.projection) + tails

    @cached_property
    def _residual(self) -> Array:
        """The scaled residual rows or, for very many responses, their rows of the products."""
        kept = self.projection.residual
        if not isinstance(kept, RowProducts):
            return self.scaling.apply(kept)
        return (kept.standardized if self.scaling_name else kept.plain)[self.k :]

    @cached_property
    def residual_products(self) -> Array:
        """The projection's, for the scaled responses."""
        if not self.scaling_name:
            return self.projection.residual_products
        if isinstance(self.projection.residual, RowProducts):
            return self._residual[:, self.k :]
        return cross_products(self._residual.T)

    @property
    def is_whitened(self) -> bool:
        """Whether the scaling was taken from the covariance of the residuals."""
        return self.scaling.forward is not None and self.scaling.forward.ndim == 2

    @cached_property
    def axes(self) -> Array:
        """The right singular vectors, and then the other directions of the scaled responses."""
        return np.asarray(np.linalg.qr(self.right(self.usable), mode="complete")[0])

    @cached_property
    def rotated_noise(self) -> Array:
        """The covariance of the scaled residuals along the `axes`."""
        residual = self._residual @ self.axes
        return residual.T @ residual / self.df

    def optimism(self, kept: int) -> float:
        """Whitening fits the residuals themselves. New noise along the kept components has about
        this many times their standard deviation."""
        if not self.is_whitened:
            return 1.0
        return 1 / (1 - min(self.rotated_noise[kept:, kept:].trace(), self.df - 1) / self.df)

    def residual_products_beyond(self, kept: int) -> Array:
        """Those of the residuals outside the kept components. Never write to them."""
        if not kept:
            return self.residual_products
        inside = self.residual_along(kept)
        # BLAS is several times slower at the product of a thin matrix with itself.
        products = inside @ -inside.T
        products += self.residual_products
        return products

    def residual_along(self, stop: int, start: int = 0) -> Array:
        """The residual rows times right singular vectors of a least-squares fit."""
        if isinstance(self.projection.residual, RowProducts):
            return self._residual[:, : self.k] @ self.left[:, start:stop] / self.values[start:stop]
        return self._residual @ self.right(stop, start)

    def right(self, stop: int, start: int = 0) -> Array:
        """Right singular vectors, made on demand because there may be very many responses."""
        return (self.left[:, start:stop].T @ self.target).T / self.values[start:stop]

    def coefficients(self, rank: int) -> Array:
        """The p x rank coefficients of the leading components."""
        fitted = self.left[:, :rank] * self.values[:rank]
        if not self.ridge:
            return self.projection.solve(fitted)
        basis = self.ridge.basis
        return basis.right @ (fitted / np.sqrt(basis.values**2 + self.ridge.penalty)[:, None])

    def scores(self, rank: int) -> Array:
        """The predictors times those, k x rank."""
        fitted = self.damping[:, None] * self.left[:, :rank] * self.values[:rank]
        return self.ridge.basis.left @ fitted if self.ridge else fitted

    @property
    def damping(self) -> Array:
        """What the ridge penalty multiplies each row of the target by."""
        return self.ridge.damping if self.ridge else np.ones(self.k)


class SumsOfSquares(NamedTuple):
    """Each response's, and how far the covariates and then each component in turn lower it.

    ``lost`` is by how much the intercept and covariates fall short of least squares with a mean.
    """

    total: Array
    by_covariates: Array
    by_component: Array
    lost: Array | float = 0.0


class Unpenalised(NamedTuple):
    """The intercept and the covariates' slopes given the matrix, and what Z adds to the scores."""

    intercept: Array
    slopes: Array
    covariate_weights: Array


def unpenalised(projection: Projection, matrix: Factors) -> Unpenalised:
    centre, level = np.split(projection.mean, [projection.layout.width])
    z = projection.layout.covariates
    covariate_weights = -projection.on_covariates(projection.design[:, z:] @ matrix.left)
    slopes = projection.on_covariates(projection.response) + covariate_weights @ matrix.right.T
    intercept = level - centre[:z] @ slopes - centre[z:] @ matrix.left @ matrix.right.T
    return Unpenalised(intercept, slopes, covariate_weights)


@dataclass(frozen=True)
class Components:
    """The kept components, which are singular vectors times ``signs`` and ``shrinkage``.

    The unpenalised coefficients are those of the responses in ``projection``, given the matrix.
    """

    projection: Projection
    matrix: Factors
    squares: SumsOfSquares
    shrinkage: Array
    signs: Array
    converged: bool = True
    iterations: int = 0


def decompose(
    projection: Projection, scaling_name: str | None, penalty: float = 0.0, adapted: bool = False
) -> Spectrum:
    scaling = scaling_for(projection, scaling_name)
    ridge = None
    target = scaling.apply(projection.projected)
    if penalty:
        ridge = Ridge.of(projection, scaling, penalty, adapted)
        target = ridge.damping[:, None] * (ridge.basis.left.T @ target)
    left, values = left_singular(target)
    if (values <= _floor(projection, scaling)).any():
        values[_numerical_rank(projection) :] = 0
    return Spectrum(projection, scaling_name, scaling, ridge, target, left, values)


def _floor(projection: Projection, scaling: Scaling) -> float:
    floors = projection.response_floor
    if scaling.forward is not None:
        floors = floors * column_norms(scaling.forward.reshape(len(floors), -1).T)
    return float(np.sqrt(floors @ floors))


def _numerical_rank(projection: Projection) -> int:
    """Judged on standardized responses, so that one in tiny units still counts."""
    standard = scaling_for(projection, "standardize")
    values = left_singular(standard.apply(projection.projected)).values
    return int(np.count_nonzero(values > _floor(projection, standard)))
