"""The sampling variance of a reduced-rank fit, given its rank.

To first order the error is that of least squares inside the span of the intercept, Z and the kept
scores, and outside that span only the part of the noise along the kept loadings gets through.
Writing G₁ and G − G₁ for the two parts of (D'D)⁻¹, and K for the projection on the loadings,

    Cov(vec B) = Σ ⊗ G₁ + K'ΣK ⊗ (G − G₁).

Standard errors need only the diagonals of the factors, and no more is kept.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from tracereg.arguments import check_size
from tracereg.linalg.arrays import Array, Indices, row_squares
from tracereg.linalg.columns import Columns, chunks
from tracereg.linalg.projection import Projection
from tracereg.linalg.threads import serial_blas


class Basis(NamedTuple):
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
        return cls(
            unit=projection.layout.intercept / np.sqrt(projection.weight),
            centre=projection.mean[: projection.layout.width],
            kept=projection.kept,
            triangle=projection.design[:, projection.kept],
            scores=np.zeros((projection.rank, 0)) if scores is None else scores,
        )

    @serial_blas()
    def coordinates(self, centred: Array, constant: float = 1.0) -> Array:
        """Of rows of the design that have been centred."""
        result = np.empty((len(centred), 1 + len(self.kept)))
        result[:, 0] = self.unit * constant
        if len(self.kept):
            columns = centred[:, self.kept].T
            result[:, 1:] = solve_triangular(self.triangle, columns, "T", check_finite=False).T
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

    def leverages(self, coordinates: Array) -> Array:
        """The squared lengths inside and outside that span, as two columns."""
        inside = self.inside(coordinates)
        return np.column_stack([row_squares(inside), row_squares(coordinates - inside)])


@dataclass(frozen=True, eq=False)
class Covariance:
    """K is ``weights @ loadings.T``, and ``noise`` has the diagonals of Σ and K'ΣK as its rows.

    ``full`` holds the coordinates of the full-rank fit, whose residuals estimate the noise.
    """

    basis: Basis
    weights: Array
    loadings: Array
    noise: Array
    full: Array
    response_mean: Array

    def variances(self, coordinates: Array) -> Array:
        """Of the predictions at these coordinates, for noise that is alike in all rows."""
        check_size(len(coordinates), self.noise.shape[1], "The variances", "Use fewer responses.")
        return self.basis.leverages(coordinates) @ self.noise

    def variances_at(self, design: Columns) -> Array:
        pieces = chunks(design.length, design.width, least=256)
        leverages = [self.basis.leverages(self.basis.of_rows(design, rows)) for rows in pieces]
        return np.vstack([np.empty((0, 2)), *leverages]) @ self.noise

    def of_params(self, noise_cov: Array) -> Array:
        """The whole of Cov(vec B), given Σ."""
        coordinates = self.basis.of_params()
        inside = self.basis.inside(coordinates)
        outside = coordinates - inside
        through_loadings = self.along_loadings(self.along_loadings(noise_cov).T)
        cov = np.kron(noise_cov, inside @ inside.T) + np.kron(through_loadings, outside @ outside.T)
        return np.asarray(cov, float)

    def residuals(self, coordinates: Array, response: Array) -> Array:
        return response - self.response_mean - coordinates[:, 1:] @ self.full

    def along_loadings(self, residuals: Array) -> Array:
        return residuals @ self.weights @ self.loadings.T
