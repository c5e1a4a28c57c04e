"""The four tests of a multivariate linear hypothesis, from the eigenvalues of H E⁻¹."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from tracereg.linalg.arrays import Array
from tracereg.linalg.lowrank import svd


class Test(NamedTuple):
    """``df`` are those of the hypothesis, and the other two those of the approximate ``F``."""

    df: int
    statistic: float
    F: float
    df_num: float
    df_den: float
    pvalue: float


class _Approximation(NamedTuple):
    """F is ``ratio`` times ``df_den`` over ``df_num``."""

    statistic: float
    ratio: float
    df_num: float
    df_den: float


# Each takes the eigenvalues, and the numbers of responses q and of degrees of freedom h and e.


def _pillai(roots: Array, q: int, h: int, e: int) -> _Approximation:
    trace = np.sum(roots / (1 + roots))
    s = min(q, h)
    return _Approximation(trace, trace / np.sum(1 / (1 + roots)), q * h, s * (e - q + s))


def _wilks(roots: Array, q: int, h: int, e: int) -> _Approximation:
    """With Rao's F."""
    log_inverse = np.sum(np.log1p(roots))
    t = np.sqrt((q**2 * h**2 - 4) / (q**2 + h**2 - 5)) if q**2 + h**2 > 5 else 1.0
    df_den = (e - (q - h + 1) / 2) * t - q * h / 2 + 1
    return _Approximation(np.exp(-log_inverse), np.expm1(log_inverse / t), q * h, df_den)


def _hotelling_lawley(roots: Array, q: int, h: int, e: int) -> _Approximation:
    s = min(q, h)
    return _Approximation(roots.sum(), roots.sum() / s, q * h, s * (e - q - 1) + 2)


def _roy(roots: Array, q: int, h: int, e: int) -> _Approximation:
    """Its F is an upper bound, so its p-value is a lower one."""
    return _Approximation(roots[0], roots[0], max(q, h), e - max(q, h) + h)


TESTS: dict[str, Callable[[Array, int, int, int], _Approximation]] = {
    "Pillai": _pillai,
    "Wilks": _wilks,
    "Hotelling-Lawley": _hotelling_lawley,
    "Roy": _roy,
}


def multivariate_test(name: str, effects: Array, df_resid: int) -> Test:
    """``effects`` are the coordinates, in the hypothesis, of responses with white residuals."""
    h, q = effects.shape
    if not h:
        return Test(0, *[np.nan] * 5)
    found = TESTS[name](svd(effects).values ** 2 / df_resid, q, h, df_resid)
    return _with_pvalue(h, found)


def sandwich_test(effects: Array, covariance: Array, df: float) -> Test:
    """Wald's statistic, as Hotelling's T² on the ``df`` of the ``covariance`` of vec(effects)."""
    errors = np.sqrt(covariance.diagonal())
    errors[errors == 0] = np.inf
    variances, axes = np.linalg.eigh(covariance / np.outer(errors, errors))
    # Responses that sum to a constant leave directions without any variance.
    varies = variances > 1e-10 * variances[-1]
    count = int(varies.sum())
    if count >= df:
        raise ValueError(
            f"The hypothesis has {effects.size} equations, but the robust errors have only "
            f"{df:g} degrees of freedom. Test fewer responses, or use anova()."
        )
    wald = np.sum((axes.T @ (effects.T.ravel() / errors))[varies] ** 2 / variances[varies])
    return _with_pvalue(len(effects), _Approximation(wald / df, wald / df, count, df - count + 1))


def _with_pvalue(df: int, found: _Approximation) -> Test:
    statistic, ratio, df_num, df_den = map(float, found)
    F = ratio * df_den / df_num if df_den > 0 else np.nan
    return Test(df, statistic, F, df_num, df_den, float(special.fdtrc(df_num, df_den, F)))
