"""What the residuals of a low-rank fit say about the components that it lacks."""

from collections.abc import Callable

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.linalg.lowrank import LowRank, svd

_ROUNDING = 1e-10


def beyond(gradient: Array, fitted: LowRank) -> LowRank:
    """The part of a matrix outside the row and column spaces of a fit, decomposed."""
    gradient = gradient - fitted.left @ (fitted.left.T @ gradient)
    gradient = gradient - (gradient @ fitted.right) @ fitted.right.T
    return svd(gradient).truncate(min(gradient.shape) - fitted.rank)


def with_components(fitted: LowRank, new: LowRank, values: Array) -> LowRank:
    """The fit and the leading components of `new`, which is orthogonal to it, at given sizes."""
    new, values = new.truncate(len(values)), np.append(fitted.values, values)
    order = np.argsort(-values, kind="stable")
    left, right = np.hstack([fitted.left, new.left]), np.hstack([fitted.right, new.right])
    return LowRank(left[:, order], values[order], right[:, order])


def residual_spectrum(
    fitted: LowRank, gradient: Array, curvature: Callable[[Array], float]
) -> Array:
    """Singular values of a least-squares step from the fit towards the components it lacks.

    ``curvature(D)`` is the sum of squares of the fitted values of a coefficient matrix D.
    """
    rest = beyond(gradient, fitted)
    if not rest.values.any():
        return rest.values
    steepness = curvature(np.outer(rest.left[:, 0], rest.right[:, 0]))
    values = rest.values / steepness if steepness > 0 else np.zeros(rest.rank)
    return values * (values > _ROUNDING * fitted.values.max(initial=values[0]))
