"""The mean squared error of a reduced-rank fit.

To first order the error is that of least squares inside the span of the intercept, Z and the kept
scores, and outside that span only the part of the noise along the kept loadings gets through.
Writing G₁ and G − G₁ for the two parts of (D'D)⁻¹, and K for the projection on the loadings,

    Cov(vec B) = Σ ⊗ G₁ + K'ΣK ⊗ (G − G₁).

Standard errors need only the diagonals of the factors, and no more is kept.

Where the data chose the rank, what was cut may hold signal, which is then an error of the estimate.
Its mean square is added to the variance: see `Doubt`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from tracereg.arguments import check_size
from tracereg.linalg.arrays import Array, Indices, row_squares
from tracereg.linalg.columns import Columns, chunks
from tracereg.linalg.projection import Projection
from tracereg.linalg.threads import serial_blas

# A row with 1 − leverage below this is fitted exactly, whatever its response.
_LEAST_RESIDUAL_SHARE = 1e-10
# The weights in `Doubt`.
_NEXT = 1.5
_BLUR = 0.5


def residual_shares(coordinates: Array) -> Array:
    """1 − leverage, from the rows' weighted coordinates; 0 for a row that is fitted exactly."""
    shares = 1 - row_squares(coordinates)
    return np.where(shares > _LEAST_RESIDUAL_SHARE, shares, 0.0)


class Doubt(NamedTuple):
    """The ``share`` of signal that is expected in what was cut.

    It is likeliest to lie in the next component, whose scores have this ``direction``, but noise
    blurs that. So an estimate's error gains the mean square

        share · (3/2 its part of the next component² + ½ its part of the mean square of the cut).

    The two weights were tuned on benchmarks.regression_accuracy, with and without weak components.
    """

    share: float
    direction: Array


class _Doubtful(NamedTuple):
    """What the next component would add to predictions, and their coordinates beyond the fit."""

    following: Array
    outside: Array


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal coordinates for the intercept, Z and X, in that order.

    ``unit`` is the coordinate of the constant 1, or 0 without an intercept. ``scores`` spans the
    kept components within the part of X.
    """

    unit: float
    centre: Array
    kept: Indices
    triangle: Array
    scores: Array

    @classmethod
    def of(cls, projection: Projection, scores: Array | None = None) -> Basis:
        """By default with no components kept."""
        is_whole = len(projection.kept) == projection.layout.width
        return cls(
            unit=projection.layout.intercept / np.sqrt(projection.weight),
            centre=projection.mean[: projection.layout.width],
            kept=projection.kept,
            triangle=projection.design if is_whole else projection.design[:, projection.kept],
            scores=np.zeros((projection.rank, 0)) if scores is None else scores,
        )

    @cached_property
    @serial_blas()
    def inverse(self) -> Array:
        """Of the triangle. Multiplying by it is several times faster than solving."""
        return lapack.dtrtri(np.triu(self.triangle))[0] if len(self.kept) else self.triangle

    @serial_blas()
    def coordinates(self, centred: Array, constant: float = 1.0) -> Array:
        """Of rows of the design that have been centred."""
        result = np.empty((len(centred), 1 + len(self.kept)), order="F")
        result[:, 0] = self.unit * constant
        columns = centred if len(self.kept) == centred.shape[1] else centred[:, self.kept]
        np.matmul(columns, self.inverse, out=result[:, 1:])
        return result

    def of_rows(self, design: Columns, rows: slice = slice(None)) -> Array:
        return self.coordinates(design.read(rows, self.centre))

    def of_params(self) -> Array:
        """Of the rows whose predictions are the coefficients themselves."""
        slopes = self.coordinates(np.eye(len(self.centre)), 0.0)
        return np.vstack([self.coordinates(-self.centre[None]), slopes]) if self.unit else slopes

    def inside(self, coordinates: Array) -> Array:
        """The part within the span of the intercept, Z and the kept scores."""
        inside = coordinates.copy()
        first = coordinates.shape[1] - len(self.scores)
        inside[:, first:] = coordinates[:, first:] @ self.scores @ self.scores.T
        return inside


@dataclass(frozen=True, eq=False)
class Covariance:
    """K is ``weights @ loadings.T``, and ``noise`` has the diagonals of Σ and K'ΣK as its rows.

    ``full`` holds the coordinates of the full-rank fit, whose residuals estimate the noise.
    ``row_covariance`` is that of the noise's coordinates, where predictions are to allow for it.
    Where this is the covariance of a more efficient fit than the estimate, ``shift`` has the
    coordinates of their difference, which is then nearly all of the estimate's further error.
    """

    basis: Basis
    weights: Array
    loadings: Array
    noise: Array
    full: Array
    response_mean: Array
    doubt: Doubt | None = None
    shift: Array | None = None
    row_covariance: Array | None = None

    def variances(self, coordinates: Array) -> Array:
        """Of the predictions at these coordinates, given the rank."""
        check_size(len(coordinates), self.noise.shape[1], "The variances", "Use fewer responses.")
        inside = self.basis.inside(coordinates)
        outside = coordinates - inside
        if self.row_covariance is None:
            return np.column_stack([row_squares(inside), row_squares(outside)]) @ self.noise
        pairs = [(inside, inside), (outside, outside), (2 * inside, outside)]
        products = [np.einsum("ij,ij->i", a @ self.row_covariance, b) for a, b in pairs]
        # In a whitened fit, the diagonal of ΣK is that of K'ΣK, which is the smaller.
        noise = np.vstack([self.noise, self.noise.min(axis=0)])
        return np.maximum(np.column_stack(products) @ noise, 0)

    def allowance(self, coordinates: Array) -> Array | float:
        """What the `doubt` and the ``shift`` add to those variances."""
        added: Array | float = 0.0 if self.shift is None else (coordinates @ self.shift) ** 2
        if self.doubt is None:
            return added
        following, outside = self._doubtful(coordinates)
        blur = np.outer(row_squares(outside), self._cut_squares)
        return added + self.doubt.share * (_NEXT * following**2 + _BLUR * blur)

    def allowance_of_params(self) -> Array | float:
        """What they add to the whole of Cov(vec B)."""
        coordinates = self.basis.of_params()
        added: Array | float = 0.0 if self.shift is None else _outer(coordinates @ self.shift)
        if self.doubt is None:
            return added
        following, outside = self._doubtful(coordinates)
        blur = np.asarray(np.kron(self._cut.T @ self._cut, outside @ outside.T), float)
        return added + self.doubt.share * (_NEXT * _outer(following) + _BLUR * blur)

    def _doubtful(self, coordinates: Array) -> _Doubtful:
        assert self.doubt is not None
        direction = self.doubt.direction
        outside = (coordinates - self.basis.inside(coordinates))[:, -len(direction) :]
        component = direction @ self.full[-len(direction) :]
        return _Doubtful(np.outer(outside @ direction, component), outside)

    @cached_property
    def _cut(self) -> Array:
        """What was cut, over the root of the number of its rows."""
        scores = self.basis.scores
        projected = self.full[len(self.full) - len(scores) :]
        cut = projected - scores @ (scores.T @ projected)
        return cut / np.sqrt(len(scores) - scores.shape[1])

    @cached_property
    def _cut_squares(self) -> Array:
        return row_squares(self._cut.T)

    def variances_at(self, design: Columns) -> Array:
        """With the allowance."""
        check_size(design.length, self.noise.shape[1], "The variances", "Pass fewer rows.")
        variances = np.empty((design.length, self.noise.shape[1]))
        for rows in chunks(design.length, design.width, least=256):
            coordinates = self.basis.of_rows(design, rows)
            variances[rows] = self.variances(coordinates) + self.allowance(coordinates)
        return variances

    def of_params(self, noise_cov: Array) -> Array:
        """The whole of Cov(vec B), given Σ."""
        coordinates = self.basis.of_params()
        inside = self.basis.inside(coordinates)
        outside = coordinates - inside
        through_loadings = self.along_loadings(self.along_loadings(noise_cov).T)
        cov = np.kron(noise_cov, inside @ inside.T) + np.kron(through_loadings, outside @ outside.T)
        return np.asarray(cov, float)

    def with_residuals_of(self, projection: Projection) -> Covariance:
        """For the leverages and residuals of another full-rank fit, and nothing else."""
        return replace(
            self,
            basis=Basis.of(projection),
            noise=projection.residual_norms[None] ** 2 / projection.df,
            full=projection.response,
            response_mean=projection.mean[projection.layout.width :],
        )

    def residuals(self, coordinates: Array, response: Array) -> Array:
        return response - self.response_mean - coordinates[:, 1:] @ self.full

    def along_loadings(self, residuals: Array) -> Array:
        return residuals @ self.weights @ self.loadings.T


def _outer(by_term: Array) -> Array:
    """The products of all entries, by response and then term."""
    return np.outer(by_term.T, by_term.T)
