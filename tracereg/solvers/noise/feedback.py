"""Predictors that accumulate past responses, as lagged levels do in a test of cointegration.

The noise may be white, and yet the usual law of a canonical correlation fails, because a persistent
predictor is made of the noise of the rows before it. The rows d of the design are taken to follow

    d_(t+1) = drift + d_t A + y_t G + v_t,

which is exact for lags, differences, trends and seasons. To test the rank r, series are drawn from
this recursion and the fit of rank r, and their next canonical correlation gives the null law. For
random walks that is Johansen's test of the largest eigenvalue, at the sample's own length.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import isqrt

import numpy as np
from scipy import special

from tracereg.estimates.least_squares import Basis
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array, Mask, divide_or_zero
from tracereg.linalg.columns import chunks
from tracereg.linalg.edges import largest_root_tail
from tracereg.linalg.projection import Projection
from tracereg.linalg.threads import serial_blas
from tracereg.solvers.noise.residuals import Residuals
from tracereg.solvers.noise.stretches import Stretch
from tracereg.solvers.projection.remainder import inflation
from tracereg.solvers.projection.scaling import has_covariance
from tracereg.solvers.projection.spectrum import Spectrum, decompose

# The entry of ``Options.learned`` for a fit that has found feedback.
FEEDBACK = "feedback"
# The chance of keeping a component of noise.
LEVEL = 0.05

# A predictor is persistent above this correlation with the row before, unless it is worth more
# independent rows than this. The bias of a t statistic is at most about 2 over the root of those.
_LEAST_CORRELATION = 0.5
_MOST_EFFECTIVE_ROWS = 100
# The chance that feedback is found where there is none, and the share of a predictor's movement
# from which it matters.
_FOUND_BY_CHANCE = 0.001
_LEAST_SHARE = 0.2
# From this share on, a predictor is as good as a sum of past responses.
_NEARLY_ALL = 0.9
# A drift of fewer standard errors is left out, which gives the higher critical values.
_CLEAR_DRIFT = 3.0
# Unit roots about double a critical value, so a root that passes at a quarter of its size is clear.
_MOST_INFLATION = 4.0
# Series are drawn so many at a time, while chance could still turn the decision.
_DRAWS = 300
_MOST_DRAWS = 4500
# The law is near its limit after this many rows, or this many for each column.
_LONG_SERIES = 200
_ROWS_PER_COLUMN = 4
# An estimated recursion can be explosive. Its series may grow by e to this power.
_MOST_GROWTH = 5.0
# A share of a sum of squares below this is rounding error.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Feedback:
    """The recursion, for the kept columns of the design over their ``units``, and about their
    means if there is an intercept.

    ``shocks`` and ``spread`` are roots of the covariances of v and of d. If a predictor ``is_made``
    of past responses, the rows are not filtered, and the drawn noise has the ``serial`` correlation
    of the residuals.
    """

    units: Array
    drift: Array
    transition: Array
    gain: Array
    shocks: Array
    spread: Array
    is_made: bool
    serial: float


@serial_blas()
def feedback_in(sample: Stretch, projection: Projection) -> Feedback | None:
    """None unless past responses make up much of the movement of some persistent predictor."""
    later = 1 + np.flatnonzero(sample.follows[1:])
    width = projection.layout.width
    responses = len(projection.response_norms)
    spare = len(later) - 1 - len(projection.kept) - responses
    has_all_responses = sample.values.shape[1] == width + responses
    if spare < 1 or not (has_all_responses and has_covariance(projection)):
        return None
    is_persistent = _is_persistent(sample, projection.count, width)[projection.kept]
    is_persistent[: projection.covariate_rank] = False
    if not is_persistent.any():
        return None

    size = len(projection.kept)
    columns = np.r_[projection.kept, width + np.arange(responses)]
    norms = projection.norms[columns]
    units = np.where(norms > 0, norms, 1.0) / np.sqrt(projection.weight)
    values = sample.values[:, columns] / units
    before = values[later - 1]
    steps = values[later, :size] - before[:, :size]
    drift = np.zeros(size)
    if projection.layout.intercept:
        drift = steps.mean(axis=0)
        before = before - before.mean(axis=0)
        steps = steps - drift
    coefficients = np.linalg.lstsq(before, steps, _ROUNDING)[0]
    shocks = steps - before @ coefficients
    design = before[:, :size]
    unexplained = steps - design @ np.linalg.lstsq(design, steps, _ROUNDING)[0]

    squares = column_norms(unexplained) ** 2
    moves = squares > _ROUNDING * len(later) / projection.count
    left = np.minimum(column_norms(shocks)[moves] ** 2 / squares[moves], 1)
    if special.betainc(spare / 2, responses / 2, left.min(initial=1)) * size > _FOUND_BY_CHANCE:
        return None
    transition = np.eye(size) + coefficients[:size]
    surprises = np.stack([_root(unexplained - shocks), _root(shocks)])
    share = _shares_fed_back(surprises, transition, isqrt(len(later)))[is_persistent].max()
    if share < _LEAST_SHARE:
        return None
    is_made = bool(share > _NEARLY_ALL)
    is_clear = np.abs(drift) * len(later) > _CLEAR_DRIFT * column_norms(steps)
    return Feedback(
        units=units[:size],
        drift=drift * is_clear,
        transition=transition,
        gain=coefficients[size:] / units[size:, None],
        shocks=surprises[1],
        spread=_root(design),
        is_made=is_made,
        serial=_serial_correlation(sample, projection) if is_made else 0.0,
    )


def _serial_correlation(sample: Stretch, projection: Projection) -> float:
    residuals = Residuals.of(projection).standardized(sample).residuals
    products = sample.follows[1:] @ (residuals[1:] * residuals[:-1])
    return float(divide_or_zero(products.sum(), np.array(np.sum(residuals**2))))


def _is_persistent(sample: Stretch, count: int, width: int) -> Mask:
    design = sample.values[:, :width]
    follows = sample.follows[1:]
    step_squares = follows @ np.diff(design, axis=0) ** 2 / follows.sum()
    # One less the correlation with the row before.
    gaps = divide_or_zero(step_squares, 2 * design.var(axis=0))
    has_few_rows = count * gaps < _MOST_EFFECTIVE_ROWS * (2 - gaps)
    return (gaps > 0) & (gaps < 1 - _LEAST_CORRELATION) & has_few_rows


def _root(rows: Array) -> Array:
    return np.linalg.qr(rows, mode="r") / np.sqrt(len(rows))


def _shares_fed_back(surprises: Array, transition: Array, horizon: int) -> Array:
    """The responses' share in each column's surprises over some rows. One row would not do, as a
    second lag gets them only through the first. ``surprises`` has roots of the covariances of
    their part in one row's, and of the rest."""
    effects = surprises
    squares = np.zeros((2, len(transition)))
    transition = _tamed(transition, horizon)
    for _ in range(horizon):
        squares += np.sum(effects**2, axis=1)
        effects = effects @ transition
    return divide_or_zero(squares[0], squares.sum(axis=0) + _ROUNDING**2)


def _tamed(transition: Array, length: int) -> Array:
    radius = float(np.abs(np.linalg.eigvals(transition)).max())
    return transition / max(radius / np.exp(_MOST_GROWTH / length), 1.0)


class FeedbackTests:
    """For each rank, the test of "the rank is at most this" by the next canonical correlation."""

    def __init__(self, feedback: Feedback, projection: Projection) -> None:
        self._feedback = feedback
        self._spectrum = decompose(projection, "whiten")

    def limit(self, rank: int) -> int:
        """The first rank below this one that is not rejected, or else this one."""
        for lower in range(min(rank, self._spectrum.usable)):
            is_clear = self._usual_pvalue(lower, _MOST_INFLATION) < _FOUND_BY_CHANCE
            if not is_clear and self.pvalue(lower) > LEVEL:
                return lower
        return rank

    @serial_blas()
    def pvalue(self, rank: int) -> float:
        if rank >= self._spectrum.usable:
            return 1.0
        observed = _statistic(np.array(self._ratio(rank)), self._spectrum.df)
        rng = np.random.default_rng(0)
        draws = np.zeros(0)
        while True:
            draws = np.r_[draws, _simulated(self._feedback, self._spectrum, rank, rng)]
            pvalue = (1 + int(np.sum(draws >= observed))) / (1 + len(draws))
            error = np.sqrt(LEVEL * (1 - LEVEL) / len(draws))
            if abs(pvalue - LEVEL) > 2 * error or len(draws) >= _MOST_DRAWS:
                return pvalue

    def _ratio(self, rank: int) -> float:
        spectrum = self._spectrum
        return float(spectrum.values[rank] ** 2 / spectrum.df / inflation(spectrum, rank))

    def _usual_pvalue(self, rank: int, divisor: float) -> float:
        spectrum = self._spectrum
        ratio = self._ratio(rank) / divisor
        return largest_root_tail(ratio, spectrum.k - rank, spectrum.q - rank, spectrum.df)


def _statistic(ratios: Array, df: int) -> Array:
    """Johansen's −df log(1 − θ), from θ / (1 − θ) for a squared canonical correlation θ."""
    return df * np.log1p(ratios)


def _simulated(
    feedback: Feedback, spectrum: Spectrum, rank: int, rng: np.random.Generator
) -> Array:
    """Draws of the statistic, from whitened responses that have this rank."""
    projection = spectrum.projection
    assert isinstance(projection.residual, np.ndarray)
    kept = spectrum.left[:, :rank] @ spectrum.left[:, :rank].T @ spectrum.target
    by_covariates = spectrum.scaling.apply(projection.response[: projection.covariate_rank])
    slopes = Basis.of(projection).inverse @ np.vstack([by_covariates, kept])
    slopes *= feedback.units[:, None]
    rest = np.vstack([spectrum.scaling.apply(projection.residual), spectrum.target - kept])
    noise_root = np.linalg.qr(rest, mode="r") / np.sqrt(projection.weight)
    size, q = slopes.shape
    gain = spectrum.scaling.loadings(np.eye(q)).T @ feedback.gain
    length = min(projection.count, max(_LONG_SERIES, _ROWS_PER_COLUMN * (size + q)))
    transition = _tamed(feedback.transition + slopes @ gain, length)
    rho = feedback.serial

    ratios = []
    for batch in chunks(_DRAWS, length * (size + q), least=50):
        count = batch.stop - batch.start
        noise = rng.standard_normal((length, count, q)) @ noise_root
        noise[1:] *= np.sqrt(1 - rho**2)
        for row in range(1, length):
            noise[row] += rho * noise[row - 1]
        design = rng.standard_normal((length, count, size)) @ feedback.shocks
        design += feedback.drift
        design[0] = rng.standard_normal((count, size)) @ feedback.spread
        design[1:] += noise[:-1] @ gain
        for row in range(1, length):
            design[row] += design[row - 1] @ transition
        series = np.concatenate([design, design @ slopes + noise], axis=2).transpose(1, 0, 2)
        ratios.append(_canonical_ratios(series, projection)[:, rank])
    return _statistic(np.concatenate(ratios), length - projection.layout.intercept - size)


def _canonical_ratios(series: Array, projection: Projection) -> Array:
    """θ / (1 − θ) for each of a stack of tables ``[Z X Y]``."""
    if projection.layout.intercept:
        series = series - series.mean(axis=1, keepdims=True)
    products = series.transpose(0, 2, 1) @ series
    norms = np.sqrt(np.einsum("bii->bi", products))
    correlations = divide_or_zero(products, norms[:, :, None] * norms[:, None, :])
    root = np.linalg.cholesky(correlations + _ROUNDING * np.eye(norms.shape[1]))
    size = len(projection.kept)
    explained = root[:, size:, projection.covariate_rank : size]
    return np.linalg.svd(np.linalg.solve(root[:, size:, size:], explained), compute_uv=False) ** 2
