"""Ridge regression on the flattened matrices: the alternative to a low-rank fit.

With the prior vec A ~ N(0, σ² I / λ) and the eigenvalues s_j of X'X, the deviance is

    n log(rss + λ |A|²) + Σ_j log(1 + s_j / λ),

which is on the scale of the low-rank fit's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracereg.core.covariates import Covariates
from tracereg.linalg.arrays import EPS, Array
from tracereg.solvers.matrices.gauss_newton import misfit

# The grid of penalties, which reaches past the eigenvalues by these factors.
_PENALTIES = 80
_BELOW_LEAST = 1e3
_ABOVE_LARGEST = 1e2


@dataclass(frozen=True)
class RidgeFit:
    """The fit at the chosen penalty, and the best deviance and left-out error of any penalty.

    The fit keeps the shares ``kept`` of least squares along the orthonormal columns v_j of
    ``X.T @ combinations``. Its covariance is ``(I − Σ_j kept_j v_j v_j') σ² / penalty``.
    """

    coefficients: Array
    penalty: float
    kept: Array
    combinations: Array
    deviance: float
    left_out_error: float

    @property
    def used_dof(self) -> float:
        return float(self.kept.sum())


def tuned_ridge(X: Array, y: Array, covariates: Covariates, scale: float | None) -> RidgeFit:
    """For (n, p) predictors and a response from which the covariates are partialled out."""
    axes, eigenvalues = _principal_axes(X)
    along = axes.T @ y
    total = float(y @ y)
    lowest = eigenvalues.min() / _BELOW_LEAST
    penalties = np.geomspace(lowest, eigenvalues.max() * _ABOVE_LARGEST, _PENALTIES)
    kept = eigenvalues[:, None] / (eigenvalues[:, None] + penalties)
    resid = y[:, None] - axes @ (kept * along[:, None])
    leverages = covariates.leverage[:, None] + axes**2 @ kept
    errors = np.mean((resid / np.maximum(1 - leverages, np.sqrt(EPS))) ** 2, axis=0)
    losses = np.maximum(total - along**2 @ kept, EPS * total)
    log_determinants = np.log1p(eigenvalues[:, None] / penalties).sum(axis=0)
    deviances = misfit(losses, total, covariates.dof, scale) + log_determinants
    # Leave-one-out is noisy and the evidence trusts its prior; their sum does better than either.
    best = np.argmin(deviances + covariates.dof * np.log(np.maximum(errors, EPS**2 * total)))
    return RidgeFit(
        coefficients=(axes @ (along / (eigenvalues + penalties[best]))) @ X,
        penalty=float(penalties[best]),
        kept=kept[:, best],
        combinations=axes / np.sqrt(eigenvalues),
        deviance=float(deviances.min()),
        left_out_error=float(errors.min()),
    )


class _Eigen(NamedTuple):
    vectors: Array
    values: Array


def _principal_axes(X: Array) -> _Eigen:
    """Eigenvectors (n, k) and non-zero eigenvalues of ``X @ X.T``, from the smaller side."""
    is_wide = X.shape[0] <= X.shape[1]
    values, vectors = np.linalg.eigh(X @ X.T if is_wide else X.T @ X)
    is_real = values > len(values) * EPS * values[-1]
    values = values[is_real]
    vectors = vectors[:, is_real]
    return _Eigen(vectors if is_wide else X @ (vectors / np.sqrt(values)), values)
