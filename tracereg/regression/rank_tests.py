"""Sequential tests of the rank."""

from __future__ import annotations

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.linalg.edges import largest_root_tail
from tracereg.regression import noise
from tracereg.regression.projection import Projection
from tracereg.regression.spectrum import decompose

# Each test of the second kind costs a decomposition, so they stop a little after the first failure.
_PAST_FAILURE = 3


def rank_tests(projection: Projection, scaling: str | None) -> dict[str, Array]:
    """For each rank from 0, the test of "the rank is at most this" against "it is higher".

    With enough residuals this is Roy's largest root, whose null law does not depend on the noise
    covariance. Otherwise the singular values are set against the noise that the residuals show.
    """
    if not projection.df:
        raise ValueError(
            "rank_test() needs residual degrees of freedom, and there are none. "
            "Use bootstrap(), or read the cross-validation errors in .selection."
        )
    if projection.df >= np.count_nonzero(projection.response_norms) + 5:
        table = _largest_roots(projection)
    else:
        table = _against_noise(projection, None if scaling == "whiten" else scaling)
    # A rank can be rejected only once all lower ones are.
    table["pvalue"] = np.maximum.accumulate(table["pvalue"])
    return table


def _largest_roots(projection: Projection) -> dict[str, Array]:
    spectrum = decompose(projection, "whiten")
    ratios = spectrum.values[: spectrum.usable] ** 2 / spectrum.df
    pvalues = [
        largest_root_tail(ratio, spectrum.k - rank, spectrum.q - rank, spectrum.df)
        for rank, ratio in enumerate(ratios)
    ]
    return {"canonical_correlation": np.sqrt(ratios / (1 + ratios)), "pvalue": np.array(pvalues)}


def _against_noise(projection: Projection, scaling: str | None) -> dict[str, Array]:
    spectrum, pvalues = decompose(projection, scaling), list[float]()
    for rank, value in enumerate(spectrum.values[: spectrum.usable]):
        tails = [null.edge.tail(value**2, null.df) for null in noise.nulls(spectrum, rank)]
        pvalues.append(min(2 * min(tails), 1.0) if value > spectrum.floor else 1.0)
        if sum(pvalue > 0.2 for pvalue in pvalues) == _PAST_FAILURE:
            break
    return {"singular_value": spectrum.values[: len(pvalues)], "pvalue": np.array(pvalues)}
