"""Simulated data, and slow, plain versions of the estimator to test against."""

import numpy as np


def noise(rng, kind, rows, columns):
    white = rng.standard_normal((rows, columns))
    if kind == "factor":
        return 0.7 * white + 0.7 * rng.standard_normal((rows, 1))
    if kind == "unequal":
        return white * np.geomspace(0.3, 2, columns)
    return white


def simulate(rng, rows=60, predictors=6, responses=5, rank=2, kind="white", size=1.0):
    """(Y, X, B), with B's non-zero singular values from ``size`` upwards."""
    X = rng.standard_normal((rows, predictors))
    left, right = (np.linalg.qr(rng.standard_normal((n, n)))[0] for n in (predictors, responses))
    B = left[:, :rank] * (size * np.linspace(2, 1, rank)) @ right[:, :rank].T
    return 3 + X @ B + noise(rng, kind, rows, responses), X, B


def reduced_rank(Y, X, rank, Z=None, weights=None, ridge=0.0):
    """The coefficients of [1 Z X], by QR on the rows."""
    weights = np.ones(len(Y)) if weights is None else weights
    fixed = np.column_stack([np.ones(len(Y)), *([] if Z is None else [Z])])
    deviations = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).reshape(X.shape[1], -1).diagonal())
    Y, X, fixed = (np.sqrt(weights)[:, None] * values for values in (Y, X, fixed))
    basis = np.linalg.qr(fixed)[0]
    x, y = (values - basis @ (basis.T @ values) for values in (X, Y))
    x = np.vstack([x, np.diag(np.sqrt(ridge) * deviations)])
    Q, R = np.linalg.qr(x)
    projected = Q[: len(y)].T @ y
    V = np.linalg.svd(projected, full_matrices=False)[2][:rank].T
    B = np.linalg.solve(R, projected) @ V @ V.T
    return np.vstack([np.linalg.lstsq(fixed, Y - X @ B, rcond=None)[0], B])


def with_constant(X):
    return np.column_stack([np.ones(len(X)), X])
