"""Tests of whether the rows are independent and alike, from sums that merge across partitions.

Unequal rows
    Row i has the share a_i² / Σa² in the variance of a coefficient. The sandwich variance over the
    classical one is then Σ a_i² e_i² / (1 − h_i) / Σa², a scaled chi-square under normal noise.
Serial rows
    The products e_i e_(i−1), less the −h_(i,i−1) that fitting gives them, have the mean 0 for
    independent rows of any variances. They get a t-test.

Each test is made for the mean over the responses and for every response alone, with Bonferroni's
correction. A departure counts only if it is also large enough to matter.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from tracereg.core.rows import Block, weighted
from tracereg.core.solver import WorkingRule
from tracereg.linalg.arrays import Array, Mask, divide_or_zero
from tracereg.linalg.projection import Projection
from tracereg.solvers.noise.residuals import Residuals, Standardized
from tracereg.solvers.noise.stretches import Stretch, sum_over_stretches

# Each of these changes a standard error by up to about 10%.
_LEAST_VARIANCE_RATIO = 1.2
_LEAST_CORRELATION = 0.1
# A sample stands for all rows if, in each column of the design, it has the right spread to within
# this factor, and that spread comes from effectively this many rows.
_SPREAD_FACTOR = 2.0
_LEAST_EFFECTIVE_ROWS = 30
_ROWS_FOR_COSINES = 128


def _zero() -> Array:
    return np.zeros(())


@dataclass(frozen=True)
class Sums:
    """The last axis of each array that has the responses ends with their mean.

    ``influence`` is Σa² for each coefficient, ``influence_squares`` Σa⁴/(1 − h), and ``sandwich``
    Σa²e²/(1 − h). The ``lagged`` are the products of neighbours, of which there are ``pairs`` with
    a total 1 − h of ``pair_shares``. ``size_squares`` sums the squares of the rows' mean squares.
    """

    count: int = 0
    influence: Array = field(default_factory=_zero)
    influence_squares: Array = field(default_factory=_zero)
    sandwich: Array = field(default_factory=_zero)
    pairs: int = 0
    pair_shares: float = 0.0
    lagged: Array = field(default_factory=_zero)
    lagged_squares: Array = field(default_factory=_zero)
    size_squares: float = 0.0

    def __add__(self, other: Sums) -> Sums:
        return Sums(**{name: ours + vars(other)[name] for name, ours in vars(self).items()})


class Findings(NamedTuple):
    """The p-values of the departures that matter, and 1 where none does.

    ``kurtosis`` is the mean square of the rows' sizes over what normal noise would give.
    """

    unequal: float
    serial: float
    kurtosis: float


def sums_of(fit: Residuals, rows: Standardized, follows: Mask) -> Sums:
    influence = _influence(fit, rows) ** 2 * (rows.shares > 0)[:, None]
    squares = divide_or_zero(_with_mean(rows.residuals**2), rows.shares[:, None])
    lagged = _with_mean(rows.residuals[1:] * rows.residuals[:-1])
    lagged += np.einsum("ij,ij->i", rows.coordinates[1:], rows.coordinates[:-1])[:, None]
    paired = follows[1:].astype(float)
    return Sums(
        count=len(squares),
        influence=influence.sum(axis=0),
        influence_squares=divide_or_zero(1.0, rows.shares) @ influence**2,
        sandwich=influence.T @ squares,
        pairs=int(paired.sum()),
        pair_shares=float(paired @ rows.shares[1:]),
        lagged=paired @ lagged,
        lagged_squares=paired @ lagged**2,
        size_squares=float(squares[:, -1] @ squares[:, -1]),
    )


def sums_of_block(fit: Residuals, working: WorkingRule, block: Block) -> Sums:
    def of_stretch(stretch: Stretch) -> Sums:
        return sums_of(fit, fit.standardized(stretch), stretch.follows)

    return sum_over_stretches(of_stretch, Sums(), block, working(block))


def _influence(fit: Residuals, rows: Standardized) -> Array:
    """The weight of each row in the mean, and in each slope."""
    influence = rows.coordinates.copy()
    # Any unit will do, and this one keeps fourth powers in range.
    to_slopes = fit.basis.inverse * np.abs(fit.basis.triangle.diagonal())[:, None]
    influence[:, 1:] = influence[:, 1:] @ to_slopes.T
    return influence


def _with_mean(by_response: Array) -> Array:
    return np.column_stack([by_response, by_response.mean(axis=1)])


def effective_responses(residuals: Array) -> float:
    """How many independent responses would make a row's mean square vary as little as these do.

    It is (tr R)² / tr R² for their correlations R. The inner products of different rows estimate
    tr R² without bias, however many responses there are.
    """
    residuals = residuals[:: 1 + len(residuals) // _ROWS_FOR_COSINES]
    products = residuals @ residuals.T
    sizes = products.diagonal()
    cosines = divide_or_zero(products**2, np.outer(sizes, sizes))
    filled = np.count_nonzero(sizes)
    mean_cosine = (cosines.sum() - filled) / max(filled * (filled - 1), 1)
    return float(np.clip(1 / max(mean_cosine, 1e-12), 1, residuals.shape[1]))


def findings(sums: Sums, responses: float, margin: float = 1.0) -> Findings:
    """``responses`` is their effective number. ``margin`` scales the size that matters."""
    kurtosis = sums.size_squares / sums.count / (1 + 2 / responses)
    unequal = _unequal(sums, responses, _LEAST_VARIANCE_RATIO**margin)
    return Findings(unequal, serial_pvalue(sums, _LEAST_CORRELATION * margin), kurtosis)


def _unequal(sums: Sums, responses: float, least: float) -> float:
    present = sums.influence_squares > 0
    ratios = sums.sandwich[present] / sums.influence[present, None]
    effective_rows = sums.influence[present] ** 2 / sums.influence_squares[present]
    df = np.outer(effective_rows, np.ones(ratios.shape[1]))
    df[:, -1] *= responses
    matters = (ratios > least) | (ratios < 1 / least)
    # The cube root of a chi-square is close to normal (Wilson and Hilferty).
    variances = 2 / (9 * df)
    scores = np.abs(np.cbrt(ratios) - 1 + variances) / np.sqrt(variances)
    return _least_pvalue(scores * matters, np.inf)


def serial_pvalue(sums: Sums, least: float = _LEAST_CORRELATION) -> float:
    if sums.pairs < 3 or not sums.pair_shares:
        return 1.0
    variances = (sums.lagged_squares - sums.lagged**2 / sums.pairs) * sums.pairs / (sums.pairs - 1)
    scores = divide_or_zero(np.abs(sums.lagged), np.sqrt(np.maximum(variances, 0)))
    matters = np.abs(sums.lagged) > least * sums.pair_shares
    return _least_pvalue((scores * matters)[None], sums.pairs - 1)


def _least_pvalue(scores: Array, df: float) -> float:
    """Half of the level goes to the last column, and half to the others."""
    if not scores.size:
        return 1.0
    families = [scores[:, -1], scores[:, :-1]] if scores.shape[1] > 2 else [scores[:, -1]]
    least = min(2 * special.stdtr(df, -family.max()) * family.size for family in families)
    return min(float(least) * len(families), 1.0)


def stands_for_all(sample: Stretch, projection: Projection) -> bool:
    """A sample may miss the few rows on which a rare level, or a skewed column, rests."""
    kept = projection.kept
    centred = weighted(sample.values[:, kept] - projection.mean[kept], sample.weights)
    shares = (centred / projection.norms[kept]) ** 2
    totals = shares.sum(axis=0)
    spread = totals * projection.count / len(shares)
    is_right = (spread < _SPREAD_FACTOR) & (spread > 1 / _SPREAD_FACTOR)
    return bool(np.all(is_right & (totals**2 > _LEAST_EFFECTIVE_ROWS * np.sum(shares**2, axis=0))))
