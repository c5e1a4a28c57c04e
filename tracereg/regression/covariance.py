"""The sampling variance of a reduced-rank fit, given its rank.

To first order the error is that of least squares inside the span of the intercept, Z and the kept
scores, and outside that span only the part of the noise along the kept loadings gets through.
Writing G₁ and G − G₁ for the two parts of (D'D)⁻¹, and K for the projection on the loadings,

    Cov(vec B) = Σ ⊗ G₁ + K'ΣK ⊗ (G − G₁).

Only the diagonals of the factors are ever formed.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from tracereg.arguments import check_size
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns, chunks
from tracereg.linalg.threads import serial_blas
from tracereg.linalg.whitening import r_factor
from tracereg.records import record
from tracereg.regression.estimator import Solution
from tracereg.regression.projection import Projection


@record("regression_basis")
class Basis:
    """Orthonormal coordinates for the intercept, Z and X, in that order.

    ``unit`` is the coordinate of the constant 1, or 0 without an intercept. ``scores`` spans the
    kept components within the part of X.
    """

    unit: float
    centre: Array
    kept: Array
    triangle: Array
    scores: Array

    @serial_blas()
    def coordinates(self, centred: Array, constant: Array | float = 1.0) -> Array:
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
        inside, first = coordinates.copy(), coordinates.shape[1] - len(self.scores)
        inside[:, first:] = coordinates[:, first:] @ self.scores @ self.scores.T
        return inside

    def leverages(self, coordinates: Array) -> Array:
        """The squared lengths inside and outside that span, as two columns."""
        inside = self.inside(coordinates)
        return np.column_stack([column_norms(x.T) ** 2 for x in (inside, coordinates - inside)])


@record("regression_covariance")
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

    def residuals(self, coordinates: Array, response: Array) -> Array:
        return response - self.response_mean - coordinates[:, 1:] @ self.full

    def along_loadings(self, residuals: Array) -> Array:
        return residuals @ self.weights @ self.loadings.T


def basis_of(projection: Projection) -> Basis:
    """With no components kept."""
    return Basis(
        projection.layout.intercept / np.sqrt(projection.weight),
        projection.mean[: projection.layout.width],
        projection.kept,
        projection.design[:, projection.kept],
        np.zeros((projection.rank, 0)),
    )


def covariance_of(solution: Solution) -> Covariance | None:
    """None where the formula does not apply."""
    spectrum, loadings = solution.spectrum, solution.coefficients.loadings
    projection = spectrum.projection
    if spectrum.ridge or not projection.df or projection.is_wide:
        return None
    basis = replace(basis_of(projection), scores=spectrum.left[:, : solution.choice.rank])
    rank, weights = solution.choice.rank, loadings
    if spectrum.scaling_name:
        weights = spectrum.scaling.weights(spectrum.right(rank) * solution.signs)
    through = r_factor(spectrum.residual_along(rank) * solution.signs) @ loadings.T
    noise = np.stack([projection.residual_norms, column_norms(through)]) ** 2 / projection.df
    mean = solution.coefficients.response_mean
    return Covariance(basis, weights, loadings, noise, projection.response, mean)
