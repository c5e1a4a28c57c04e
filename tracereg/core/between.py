"""The regression of groups' levels on covariates that are constant in each group.

The groups are a table's rows or columns, or tasks. A level is its covariates' part, plus a
deviation of variance τ², plus an error of known variance v. That is a meta-regression: τ² is Paule
and Mandel's, and the t distribution has the groups' degrees of freedom. In a balanced design these
are the figures of a mixed model.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import EPS, Array

_STEPS = 20
_CLOSE = 1e-6


@dataclass(frozen=True, eq=False)
class Between:
    """The coefficients are ``mapping @ levels``. ``variance`` is τ²."""

    mapping: Array
    cov: Array
    variance: float
    precisions: Array
    df: int

    @classmethod
    def of(cls, design: Array, levels: Array, errors: Array) -> Between:
        """``design`` has independent columns, and ``errors`` are the v."""
        df = len(design) - design.shape[1]
        errors = np.maximum(errors, EPS**2 * np.mean(levels**2) + np.finfo(float).tiny ** 0.25)
        variance = 0.0
        for _ in range(_STEPS):
            precisions = 1 / (errors + variance)
            mapping = weighted_mapping(design, precisions)
            squares = precisions * (levels - design @ (mapping @ levels)) ** 2
            excess = squares.sum() - df
            if not df or excess < _CLOSE * df:
                break
            # Newton's step for the reciprocal of the sum, which is nearly linear in τ².
            variance += excess / df * squares.sum() / (precisions @ squares)
        return cls(mapping, (mapping / precisions) @ mapping.T, variance, precisions, df)


def weighted_mapping(design: Array, precisions: Array) -> Array:
    """The matrix that turns responses into weighted least-squares coefficients."""
    roots = np.sqrt(precisions / precisions.max())
    sizes = np.linalg.norm(design, axis=0)
    return np.linalg.pinv(roots[:, None] * design / sizes) * roots / sizes[:, None]
