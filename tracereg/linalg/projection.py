"""Partialling out and projecting: the least-squares geometry that every fit starts from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from tracereg.linalg.aliasing import column_norms, independent_columns, negligible
from tracereg.linalg.arrays import Array, Indices, divide_or_zero
from tracereg.linalg.columns import chunks
from tracereg.linalg.factor import Factor, cross_products
from tracereg.linalg.lowrank import LowRank, left_singular
from tracereg.linalg.threads import parallel_map, pieces, serial_blas

# Residuals below this share of each response's norm make a perfect fit.
_PERFECT_FIT = 1e-6
# The first columns of a wide design can be a poor basis, which magnifies rounding errors. The
# tolerance for aliasing is multiplied by this there.
_WIDE_SLACK = 100
# Responses are judged by a tolerance this many times finer than that for aliasing.
_RESPONSE_PRECISION = 100
# The share of a column of ones that the design must explain in order to have an intercept in it.
_SPANNED = 1 - 1e-10


class Layout(NamedTuple):
    """The numbers of unpenalised columns Z and of predictors X, which precede the responses."""

    intercept: bool
    covariates: int
    predictors: int

    @property
    def width(self) -> int:
        return self.covariates + self.predictors


class RowProducts(NamedTuple):
    """``R @ R.T`` for the projected and then the residual rows R, as they are and standardized.

    For very many responses this is all that is kept of the residuals.
    """

    plain: Array
    standardized: Array


@dataclass(frozen=True, eq=False)
class Projection:
    """``[Z X Y]`` in an orthonormal basis that spans Z, then X, and then the residuals.

    ``design`` and ``response`` hold the coordinates in the first two parts. ``kept`` are the
    columns of ``[Z X]`` that are not aliased; ``design[:, kept]`` is triangular. ``norms`` are
    those of all the centred columns, and zero for constants. ``by_cluster`` has each
    cluster's share of `projected`. ``row_covariance`` is that of the noise's coordinates for the
    intercept, Z and X, if it is not the identity. ``constant`` has the coordinates of a column of
    ones, if there is no intercept but the other columns span one.
    """

    layout: Layout
    count: int
    weight: float
    log_weight: float
    mean: Array
    norms: Array
    kept: Indices
    design: Array
    response: Array
    residual: Array | RowProducts
    residual_norms: Array
    by_cluster: Array | None = None
    row_covariance: Array | None = None
    constant: Array | None = None

    @cached_property
    def covariate_rank(self) -> int:
        return int(np.count_nonzero(self.kept < self.layout.covariates))

    @property
    def rank(self) -> int:
        """k, the dimension that the predictors add."""
        return len(self.kept) - self.covariate_rank

    @property
    def is_wide(self) -> bool:
        """Whether predictors outnumber rows, so that dropping aliased ones would be arbitrary."""
        return self.layout.predictors > self.count - self.layout.intercept - self.covariate_rank

    @cached_property
    def df(self) -> int:
        """Residual degrees of freedom. A wide design that fits perfectly has none, even if
        repeated rows keep its rank below the number of rows."""
        if self.is_wide and (self.residual_norms <= _PERFECT_FIT * self.response_norms).all():
            return 0
        return self.count - self.layout.intercept - len(self.kept)

    @property
    def predictors(self) -> Array:
        """X with Z partialled out, k x p."""
        return self.design[self.covariate_rank :, self.layout.covariates :]

    @property
    def unit_predictors(self) -> Array:
        """The same, of predictors that had unit length before that; 0 for a constant."""
        return divide_or_zero(
            self.predictors, self.norms[self.layout.covariates : self.layout.width]
        )

    @property
    def projected(self) -> Array:
        """PY, k x q."""
        return self.response[self.covariate_rank :]

    @property
    def response_norms(self) -> Array:
        return self.norms[self.layout.width :]

    @cached_property
    def residual_products(self) -> Array:
        """A matrix with the eigenvalues of the residuals' cross-products, from the shorter side."""
        if isinstance(self.residual, RowProducts):
            return self.residual.plain[self.rank :, self.rank :]
        return cross_products(self.residual.T)

    @cached_property
    def response_floor(self) -> Array:
        """The size below which part of each response is rounding error."""
        offsets = np.sqrt(self.weight) * np.abs(self.mean[self.layout.width :])
        return negligible(self.response_norms / _RESPONSE_PRECISION, offsets)

    @property
    def deviations(self) -> Array:
        """The standard deviations of the predictors."""
        return self.norms[self.layout.covariates : self.layout.width] / np.sqrt(self.weight)

    def rescaled(self, deviations: Array | float) -> LowRank:
        """The SVD of the predictors at these deviations, with ``right`` back in their own units."""
        factors = divide_or_zero(deviations, self.deviations)
        scaled = self.predictors * factors
        left, values = left_singular(scaled)
        to_right = left.T / values[:, None]

        def overwrite(part: slice) -> None:
            for columns in chunks(part.stop, 4 * len(left), least=64, start=part.start):
                np.multiply(to_right @ scaled[:, columns], factors[columns], out=scaled[:, columns])

        parallel_map(overwrite, pieces(len(factors), len(left) * scaled.size, most=2))
        return LowRank(left, values, scaled.T)

    @cached_property
    def standardized(self) -> LowRank:
        return self.rescaled(1.0)

    def solve(self, fitted: Array) -> Array:
        """Coefficients that give these fitted values: zero if aliased, or shortest if wide."""
        if self.is_wide:
            parts = self.standardized
            return parts.right @ (parts.left.T @ fitted / parts.values[:, None])
        kept = self.kept[self.covariate_rank :] - self.layout.covariates
        return _solve(self.predictors, kept, fitted)

    def on_covariates(self, coordinates: Array) -> Array:
        """The coefficients of Z in the regression of some columns on Z alone."""
        rank = self.covariate_rank
        return _solve(
            self.design[:rank, : self.layout.covariates], self.kept[:rank], coordinates[:rank]
        )


@serial_blas()
def _solve(columns: Array, kept: Indices, targets: Array) -> Array:
    solution = np.zeros((columns.shape[1], targets.shape[1]))
    if targets.size:
        triangle = columns if len(kept) == columns.shape[1] else columns[:, kept]
        solution[kept] = solve_triangular(triangle, targets, check_finite=False)
    return solution


def project(factor: Factor, layout: Layout) -> Projection:
    sums = factor.weight * factor.mean
    if not layout.intercept:
        factor = factor.about_zero()
    root = factor.root
    width = layout.width
    norms = column_norms(root)
    tolerances = negligible(norms, np.sqrt(factor.weight) * np.abs(factor.mean))
    max_rank = factor.count - layout.intercept
    slack = _WIDE_SLACK if width > max_rank else 1
    kept = independent_columns(root[:width, :width], slack * tolerances[:width], max_rank)
    if (kept != np.arange(len(kept))).any():
        root = root.copy()
        root[:width] = np.linalg.qr(root[:width, kept], mode="complete")[0].T @ root[:width]
    residual = root[len(kept) :, width:] if max_rank > len(kept) else root[:0, width:]
    constant = None
    if not layout.intercept and len(kept):
        constant = solve_triangular(root[: len(kept), kept], sums[kept], "T", check_finite=False)
        constant = constant if constant @ constant > _SPANNED * factor.weight else None
    return Projection(
        layout=layout,
        count=factor.count,
        weight=factor.weight,
        log_weight=factor.log_weight,
        mean=factor.mean,
        norms=np.where(norms > tolerances, norms, 0.0),
        kept=kept,
        design=root[: len(kept), :width],
        response=root[: len(kept), width:],
        residual=residual,
        residual_norms=column_norms(residual),
        constant=constant,
    )
