"""What a fit with a rank-penalized term and ordinary covariates comes to, in any design."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracereg.bilinear.ranks import Candidates
from tracereg.linalg.arrays import Array
from tracereg.records import record

_CLEARANCE = 1.1


@record("rank_cut")
class Cut:
    """The spectrum around the rank, and how the search that found the rank ended."""

    rank: int
    singular_values: Array
    noise_level: float
    threshold: float
    candidates: Candidates
    converged: bool = True
    capped: bool = False
    ridge_share: float = 0.0
    padded: int = 0


@record("covariate_estimates")
class Ordinary:
    """The ordinary coefficients and the noise. An aliased column has coefficient and variance 0."""

    params: Array
    cov: Array
    scale: float
    df_resid: float


def cut_of(kept: Array, rest: Array, candidates: Candidates, **outcome: Any) -> Cut:
    """The cut between a searched fit's singular values and those left in its residuals.

    Such a rank does not come from a threshold, and shrinkage can take a component below the noise
    level. The spectrum is then closed up, so that it falls and the threshold gives the rank.
    """
    noise_level = float(rest.max(initial=0))
    weakest = kept.min(initial=np.inf)
    if noise_level > weakest / _CLEARANCE:
        rest = rest * (weakest / _CLEARANCE / noise_level)
    threshold = float(rest.max(initial=0) * np.sqrt(_CLEARANCE))
    return Cut(len(kept), np.append(kept, rest), noise_level, threshold, candidates, **outcome)
