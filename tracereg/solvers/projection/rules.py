"""The rules that choose a rank from the spectrum. A rule is a function and an entry in `RULES`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tracereg.core.closed_form import Choice, at_rank, at_threshold
from tracereg.linalg.arrays import Array
from tracereg.linalg.edges import expected_squares, white_edge
from tracereg.solvers.projection import calibration
from tracereg.solvers.projection.spectrum import Spectrum

# The chance that the noise exceeds Klopp's bound.
_KLOPP_TAIL = 0.05
# Bing and Wegkamp's factors on their first penalty and on its updates.
_FIRST_PENALTY_FACTOR = 2.01
_UPDATE_FACTOR = 1.05
# Rank 0 is reproduced by a threshold of this many times the largest singular value.
_ABOVE_LARGEST = 1.1


def equivalent_threshold(spectrum: Spectrum, choice: Choice) -> float:
    """The rule's own if that gives its rank, and else half way from the last kept to the next."""
    values = np.r_[spectrum.values, 0]
    last_kept = values[choice.rank - 1] if choice.rank else np.inf
    if choice.threshold <= last_kept:
        return choice.threshold
    above = last_kept if choice.rank else _ABOVE_LARGEST * values[0] + spectrum.floor
    return float(above + values[choice.rank]) / 2


def _at_minimum(spectrum: Spectrum, numerator: Array, denominator: Array) -> Choice:
    """Ranks at which the denominator is not positive are no candidates."""
    criterion = numerator / np.where(denominator > 0, denominator, np.nan)
    best = 0 if np.isnan(criterion).all() else int(np.nanargmin(criterion))
    return at_rank(spectrum.values, best, {"criterion": criterion})


def _rss(spectrum: Spectrum) -> Array:
    """Without noise, every rank from the true one fits equally well."""
    return np.maximum(spectrum.rss, spectrum.floor**2 + np.finfo(float).tiny)


def _sigma(spectrum: Spectrum, sigma: float | None) -> float:
    return np.sqrt(spectrum.rss[-1] / (spectrum.q * spectrum.df)) if sigma is None else sigma


def calibrated(spectrum: Spectrum, sigma: float | None) -> Choice:
    """Keep components while each stands above what the remaining noise can give."""
    values = spectrum.values
    thresholds = np.full(len(spectrum.values) + 1, np.nan)
    rank = 0
    cut = spectrum.floor
    while rank < spectrum.usable:
        if sigma is None:
            cut = calibration.threshold(spectrum, rank)
        else:
            edge = white_edge(spectrum.k - rank, spectrum.q - rank)
            quantile = edge.quantile(calibration.level(spectrum), np.inf)
            cut = max(sigma * np.sqrt(quantile), spectrum.floor)
        thresholds[rank + 1] = cut
        if values[rank] < cut:
            break
        rank += 1
    return Choice(rank, cut, {"threshold": thresholds})


def bunea_she_wegkamp(spectrum: Spectrum, sigma: float | None) -> Choice:
    cut = _sigma(spectrum, sigma) * np.sqrt(2 * (spectrum.q + spectrum.k))
    return at_threshold(spectrum.values, float(max(cut, spectrum.floor)))


def klopp(spectrum: Spectrum, sigma: float | None) -> Choice:
    """Twice a bound on the largest singular value of the noise."""
    bound = np.sqrt(spectrum.q) + np.sqrt(spectrum.k) + np.sqrt(-2 * np.log(_KLOPP_TAIL))
    cut = 2 * _sigma(spectrum, sigma) * bound
    return at_threshold(spectrum.values, float(max(cut, spectrum.floor)))


def _noise_squares(spectrum: Spectrum, length: int) -> Array:
    squares = expected_squares(spectrum.k, spectrum.q) if spectrum.k else np.zeros(0)
    return np.r_[squares, np.zeros(length)][:length]


def giraud(spectrum: Spectrum, _: float | None) -> Choice:
    """rss / (nq − 1 − 2 S_r), where S_r sums the r largest squared singular values of noise."""
    ky_fan = np.r_[0, np.cumsum(_noise_squares(spectrum, len(spectrum.values)))]
    return _at_minimum(spectrum, _rss(spectrum), spectrum.cells - 1 - 2 * ky_fan)


def self_tuning(spectrum: Spectrum, _: float | None) -> Choice:
    """Bing and Wegkamp's penalty, lowered for as long as that raises the rank.

    The criterion is rss / (nq − penalty · rank).
    """
    ranks = np.arange(len(spectrum.rss))
    squares = _noise_squares(spectrum, 2 * len(ranks))
    penalty = _FIRST_PENALTY_FACTOR * squares[0]
    choice = _at_minimum(spectrum, _rss(spectrum), spectrum.cells - penalty * ranks)
    while 0 < choice.rank < spectrum.usable:
        rank = choice.rank
        rest = spectrum.df * spectrum.q + squares[2 * rank :].sum()
        top = max(squares[0], squares[2 * rank : 2 * rank + 2].sum())
        penalty = _UPDATE_FACTOR * spectrum.cells / (rest / top + rank)
        update = _at_minimum(spectrum, _rss(spectrum), spectrum.cells - penalty * ranks)
        if update.rank <= rank:
            break
        choice = update
    return choice


def degrees_of_freedom(values: Array, k: int, q: int, most: int | None = None) -> Array:
    """The exact degrees of freedom of the least-squares fit of each rank from 0 to ``most``.

    At rank r they are r (k + q − r) + 2 Σ_{i ≤ r < j} d_j² / (d_i² − d_j²).
    """
    squares = values**2
    gaps = squares[:most, None] - squares
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.triu(np.where(squares > 0, squares / gaps, 0), 1)
    crossing = np.triu(np.cumsum(ratios, axis=0), 1).sum(axis=1)
    ranks = np.arange(len(gaps) + 1)
    return ranks * (k + q - ranks) + 2 * np.r_[0, crossing]


def _information(
    penalty_per_df: Callable[[Spectrum], float], spectrum: Spectrum, _: float | None
) -> Choice:
    dof = degrees_of_freedom(spectrum.values, spectrum.k, spectrum.q)
    deviance = spectrum.cells * np.log(_rss(spectrum) / spectrum.cells)
    return _at_minimum(spectrum, deviance + penalty_per_df(spectrum) * dof, np.ones(len(dof)))


def _gic_penalty(spectrum: Spectrum) -> float:
    return np.log(np.log(max(spectrum.cells, 3))) * np.log(max(spectrum.k * spectrum.q, 1))


def gcv(spectrum: Spectrum, _: float | None) -> Choice:
    residual_df = spectrum.cells - degrees_of_freedom(spectrum.values, spectrum.k, spectrum.q)
    return _at_minimum(spectrum, spectrum.cells * _rss(spectrum), np.maximum(residual_df, 0) ** 2)


@dataclass(frozen=True)
class Rule:
    """``needs_df`` is waived where a rule ``takes_sigma`` and is given one."""

    choose: Callable[[Spectrum, float | None], Choice]
    description: str
    takes_sigma: bool = False
    needs_df: bool = True

    def applies(self, df: int, sigma: float | None) -> bool:
        return df > 0 or not self.needs_df or (self.takes_sigma and sigma is not None)


RULES = {
    "auto": Rule(calibrated, "calibrated threshold", takes_sigma=True),
    "bsw": Rule(bunea_she_wegkamp, "Bunea-She-Wegkamp", takes_sigma=True),
    "klopp": Rule(klopp, "Klopp's threshold", takes_sigma=True),
    "giraud": Rule(giraud, "Giraud's criterion", needs_df=False),
    "strs": Rule(self_tuning, "self-tuning penalty", needs_df=False),
    "aic": Rule(partial(_information, lambda _: 2.0), "AIC"),
    "bic": Rule(partial(_information, lambda spectrum: np.log(spectrum.cells)), "BIC"),
    "gic": Rule(partial(_information, _gic_penalty), "GIC"),
    "gcv": Rule(gcv, "GCV"),
}
