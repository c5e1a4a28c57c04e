"""Ridge regression on the flattened matrices: the rival of a low-rank fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import EPS, Array


@dataclass(frozen=True)
class RidgeFit:
    """The fit at the chosen penalty, and the best deviance and left-out error of any penalty."""

    coefficients: Array
    deviance: float
    left_out_error: float
    used_dof: float
    covariance: Array


def tuned_ridge(X: Array, y: Array, dof: int, leverage: Array, probes: Array) -> RidgeFit:
    """Tune on (n, p) predictors from which covariates of the given leverages are partialled out.

    The covariance is that of ``probes @ coefficients`` under the ridge's prior, at unit noise.
    """
    axes, spread = _principal_axes(X)
    scores = axes.T @ y
    penalties = np.geomspace(spread.min() / 1e3, spread.max() * 1e2, 80)
    kept = spread[:, None] / (spread[:, None] + penalties)
    resid = y[:, None] - axes @ (kept * scores[:, None])
    left_out = resid / np.maximum(1 - leverage[:, None] - axes**2 @ kept, np.sqrt(EPS))
    errors = np.mean(left_out**2, axis=0)
    losses = np.maximum(1 - scores**2 @ kept / (y @ y), EPS)
    deviances = dof * np.log(losses) + np.log1p(spread[:, None] / penalties).sum(axis=0)
    # Leave-one-out is noisy and the evidence trusts its prior; their sum does better than either.
    best = np.argmin(deviances + dof * np.log(np.maximum(errors, EPS**2 * (y @ y))))
    penalty, seen = penalties[best], probes @ X.T @ axes
    covariance = (probes @ probes.T - seen / (spread + penalty) @ seen.T) / penalty
    coefficients = (axes @ (scores / (spread + penalty))) @ X
    return RidgeFit(coefficients, deviances.min(), errors.min(), kept[:, best].sum(), covariance)


def _principal_axes(X: Array) -> tuple[Array, Array]:
    """Eigenvectors (n, k) and non-zero eigenvalues of ``X @ X.T``, from the smaller side."""
    wide = X.shape[0] <= X.shape[1]
    spread, axes = np.linalg.eigh(X @ X.T if wide else X.T @ X)
    real = spread > len(spread) * EPS * spread[-1]
    spread, axes = spread[real], axes[:, real]
    return (axes if wide else X @ (axes / np.sqrt(spread))), spread
