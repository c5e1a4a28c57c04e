"""Sequential tests of the rank."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tracereg.linalg.arrays import EPS, Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.edges import largest_root_tail, white_edge
from tracereg.linalg.projection import Projection
from tracereg.solvers.noise.feedback import FeedbackTests
from tracereg.solvers.projection.calibration import sign_flip_pvalue, variance_along
from tracereg.solvers.projection.remainder import inflation
from tracereg.solvers.projection.spectrum import Spectrum, decompose

_DRAWS = 999
# A bound on a p-value that is below this is reported without simulating.
_SIMULATE_ABOVE = 1e-3
# Testing stops at the first p-value above this.
STOP_ABOVE = 0.2
# Roy's test is used where the residual degrees of freedom exceed the responses by this many.
_SPARE_DF_FOR_ROY = 5


def rank_tests(
    projection: Projection, scaling: str | None, feedback: FeedbackTests | None
) -> dict[str, Array]:
    """For each rank from 0, the test of "the rank is at most this" against "it is higher".

    With enough residuals this is Roy's largest root, whose null law does not depend on the noise
    covariance. Otherwise it is a rotation test, exact for any covariance of normal noise.
    With clusters it is a test that flips their signs. Otherwise, if the rows are not alike, each
    statistic is divided by the inflation along its component. With ``feedback``, a p-value is
    at least that of the test which allows for it.
    """
    if not projection.df:
        raise ValueError(
            "rank_test() needs residual degrees of freedom, and there are none. "
            "Use bootstrap(), or read the cross-validation errors in .selection."
        )
    scaling = scaling and "standardize"
    if projection.by_cluster is not None:
        table = _sequentially(decompose(projection, scaling), sign_flip_pvalue)
    elif projection.df >= np.count_nonzero(projection.response_norms) + _SPARE_DF_FOR_ROY:
        table = _largest_roots(projection)
    else:
        table = _sequentially(decompose(projection, scaling), _by_rotation)
    if feedback is not None:
        simulated = [feedback.pvalue(rank) for rank in range(len(table["pvalue"]))]
        table["pvalue"] = np.maximum(table["pvalue"], simulated)
    # A rank can be rejected only once all lower ones are.
    table["pvalue"] = np.maximum.accumulate(table["pvalue"])
    return table


def _largest_roots(projection: Projection) -> dict[str, Array]:
    spectrum = decompose(projection, "whiten")
    ratios = spectrum.values[: spectrum.usable] ** 2 / spectrum.df
    pvalues = [
        largest_root_tail(
            ratio / inflation(spectrum, rank), spectrum.k - rank, spectrum.q - rank, spectrum.df
        )
        for rank, ratio in enumerate(ratios)
    ]
    return {"canonical_correlation": np.sqrt(ratios / (1 + ratios)), "pvalue": np.array(pvalues)}


def _sequentially(spectrum: Spectrum, test: Callable[[Spectrum, int], float]) -> dict[str, Array]:
    pvalues: list[float] = []
    while len(pvalues) < spectrum.usable and max(pvalues, default=0) <= STOP_ABOVE:
        pvalues.append(test(spectrum, len(pvalues)))
    return {"singular_value": spectrum.values[: len(pvalues)], "pvalue": np.array(pvalues)}


def _by_rotation(spectrum: Spectrum, rank: int) -> float:
    """The statistic is a squared singular value over the residual variance along its component."""
    ratio = spectrum.values[rank] ** 2 / variance_along(spectrum, rank) / inflation(spectrum, rank)
    bound = white_edge(spectrum.k - rank, spectrum.q - rank).tail(ratio, spectrum.df)
    if bound <= _SIMULATE_ABOVE:
        return bound
    return (1 + int(np.sum(_rotated_ratios(spectrum, rank) >= ratio))) / (1 + _DRAWS)


def _rotated_ratios(spectrum: Spectrum, rank: int) -> Array:
    """Under the null, the remaining projected rows are a random subspace of all the noise rows."""
    rows = spectrum.k - rank
    values = spectrum.values[rank : spectrum.usable]
    kept, remaining = np.hsplit(spectrum.residual_along(spectrum.usable), [rank])
    # The products of the remaining projected rows and the residual rows with one another.
    cross = remaining * values
    residual = spectrum.residual_products - kept @ kept.T
    products = np.block([[np.diag(values**2), cross.T], [cross, residual]])
    eigenvalues = np.linalg.eigvalsh(products)[::-1]
    squares = np.zeros(rows + spectrum.df)
    squares[: len(eigenvalues)] = np.maximum(eigenvalues[: len(squares)], 0)
    rng = np.random.default_rng(0)
    ratios = []
    for batch in chunks(_DRAWS, len(squares) * rows):
        draws = rng.standard_normal((batch.stop - batch.start, len(squares), rows))
        projected = np.sqrt(squares)[:, None] * np.linalg.qr(draws)[0]
        simulated, vectors = np.linalg.eigh(projected.transpose(0, 2, 1) @ projected)
        top = simulated[:, -1]
        direction = (projected @ vectors[:, :, -1:])[:, :, 0]
        along = np.maximum(direction**2 @ squares / top - top, EPS * top)
        ratios.append(spectrum.df * top / along)
    return np.concatenate(ratios)
