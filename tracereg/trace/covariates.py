"""The ordinary covariates: partialled out before the fit, and estimated after it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.bilinear.estimates import Cut, Ordinary
from tracereg.linalg.aliasing import column_norms, negligible
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.whitening import orthonormalizer


@dataclass(frozen=True)
class TraceFit:
    """The coefficients of the rank-penalized term, shaped as one observation of it."""

    coefficients: Array
    ordinary: Ordinary
    cut: Cut


@dataclass(frozen=True)
class Covariates:
    """An orthonormal basis (n, k) of the covariates, and the map from it to their coefficients."""

    basis: Array
    axes: Array
    intercept: bool

    @classmethod
    def of(cls, Z: Array, intercept: bool) -> Covariates:
        """Z does not hold the intercept, whose coefficient will come first."""
        centred, mean = centre(Z, intercept)
        tolerances = negligible(column_norms(centred), np.abs(mean) * np.sqrt(len(Z)))
        axes = orthonormalizer(centred, tolerances)
        basis = centred @ axes
        if intercept:
            constant = len(Z) ** -0.5
            basis = np.column_stack([np.full(len(Z), constant), basis])
            axes = np.block([[constant, -mean @ axes], [np.zeros((len(axes), 1)), axes]])
        return cls(basis, axes, intercept)

    @property
    def dof(self) -> int:
        return len(self.basis) - self.basis.shape[1]

    @property
    def leverage(self) -> Array:
        return np.sum(self.basis**2, axis=1)

    def split(self, values: Array) -> tuple[Array, Array]:
        """What the covariates leave of (n, ...) values, as a copy, and the (k, ...) scores."""
        flat = values.reshape(len(values), -1)
        rest, mean = centre(flat, self.intercept)
        others, level = self.basis[:, self.intercept :], mean * np.sqrt(len(rest))
        scores = others.T @ rest
        for rows in chunks(*rest.shape) if others.size else ():
            rest[rows] -= others[rows] @ scores
        rest[:, column_norms(rest) <= negligible(column_norms(scores), np.abs(level))] = 0
        scores = np.vstack([level, scores]) if self.intercept else scores
        return rest.reshape(values.shape), scores.reshape(len(scores), *values.shape[1:])

    def estimate(self, scores: Array, rss: float, used_dof: float, leaked: Array) -> Ordinary:
        """From the scores of the response less the low-rank term.

        `leaked` is the covariance, at unit noise, that this term's own error adds to those scores.
        """
        df_resid = max(self.dof - used_dof, 0.0)
        scale = rss / df_resid if df_resid > 0 else np.nan
        cov = scale * self.axes @ (np.eye(len(scores)) + leaked) @ self.axes.T
        return Ordinary(self.axes @ scores, cov, scale, df_resid)


def centre(values: Array, intercept: bool) -> tuple[Array, Array]:
    """A copy of the columns less their means, and the means, which are 0 without an intercept."""
    if not intercept:
        return values.astype(float, order="C"), np.zeros(values.shape[1])
    # Subtracting a row first makes a constant column exactly zero.
    centred = np.subtract(values, values[0], dtype=float, order="C")
    mean = centred.mean(axis=0)
    centred -= mean
    return centred, mean + values[0]
