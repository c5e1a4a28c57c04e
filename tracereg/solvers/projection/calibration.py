"""How large a singular value the residuals say that noise alone can give.

Once r components are kept, what is left of the projected response is, if it is all noise, k − r
independent rows with the residuals' covariance outside those components. Random matrix theory gives
the law of its largest singular value up to a variance, for which there are two estimates: that of
the noise as a whole, and the residual variance along the component itself. The second is noisier,
but it sees a weak signal that lies where there is little noise, and is not fooled by a strong noise
factor that the residuals happen to understate.

A component is kept if its squared singular value passes either of two tests, each of the form

    d² > (1 − s + s · variance along the component / its expectation) · upper quantile of the law,

with the share s = ½ in one and s = 1 in the other. In a whitened fit the scaling has made the noise
nearly white, and one test of the largest root takes the place of both. In any fit, a component is
also kept if the whole `remainder` is more than noise.

Where the rows are not alike, d² is first divided by the `inflation` along the component.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh

from tracereg.linalg.arrays import EPS, TIED, Array, concentration
from tracereg.linalg.columns import chunks
from tracereg.linalg.edges import ColouredEdge, coloured_edge, largest_share_quantile, white_edge
from tracereg.linalg.projection import Projection
from tracereg.linalg.threads import serial_blas
from tracereg.solvers.projection.remainder import (
    LOST_IN_SUBTRACTION,
    inflation,
    remainder,
    whitened_totals,
)
from tracereg.solvers.projection.spectrum import Spectrum


class _Test(NamedTuple):
    """``share`` of the variance is taken from along the component, and the rest from the whole."""

    share: float
    level: float


# Tuned on the simulations of benchmarks.regression_accuracy. A component may pass either test.
_MIXED = _Test(share=0.5, level=0.03)
_ALONG = _Test(share=1.0, level=0.005)
_ROOT_LEVEL = 0.015
_REMAINDER_LEVEL = 0.01
# The levels begin to fall at about this many residual cells.
_LARGE_SAMPLE = 1000

# Above this many residual cells, eigenvalues are computed only for components in doubt.
_CHEAP_EIGENVALUES = 20_000
# From this size on, eigenvalues are computed in single precision, and not at all if their spread is
# below this, plus so many of its standard errors in white noise, which are 2 / df.
_LARGE_MATRIX = 200
_AS_GOOD_AS_WHITE = 0.002
_STANDARD_ERRORS = 2
_FLIPS = 299
# Residual sums of squares are at least the squared rounding floor over this, and so never zero.
_BELOW_FLOOR = 1e6


def falling(level: float, projection: Projection) -> float:
    """A test's level falls as the data grow, so that, as with BIC, it ends at the truth."""
    cells = projection.df * np.count_nonzero(projection.response_norms)
    return level / np.sqrt(1 + cells / _LARGE_SAMPLE)


def level(spectrum: Spectrum, base: float = _MIXED.level) -> float:
    """The chance of keeping a component of noise."""
    return falling(base, spectrum.projection)


def threshold(spectrum: Spectrum, kept: int) -> float:
    """The value that the next singular value must reach."""
    value = spectrum.values[kept]
    floor = spectrum.floor
    if value <= floor or not spectrum.has_noise:
        return floor
    factor = inflation(spectrum, kept)
    on_its_own = _whitened_square if spectrum.is_whitened else _square
    square = factor * on_its_own(spectrum, kept, value**2 / factor)
    if value**2 < square and min(spectrum.k, spectrum.q) - kept > 1:
        with_the_rest = factor * _square_given_the_rest(spectrum, kept)
        square = with_the_rest if with_the_rest <= value**2 else square
    cut = max(float(np.sqrt(square)), floor)
    if spectrum.projection.by_cluster is None:
        return cut
    under_null = _sign_flipped_values(spectrum, kept, _FLIPS)
    return max(cut, float(np.quantile(under_null, 1 - _MIXED.level)))


def overall_pvalue(spectrum: Spectrum) -> float:
    """Of the hypothesis that the predictors explain nothing."""
    if spectrum.projection.by_cluster is None:
        return remainder(spectrum, kept=0).pvalue
    return sign_flip_pvalue(spectrum, kept=0)


def sign_flip_pvalue(spectrum: Spectrum, kept: int, count: int = 999) -> float:
    reached = _sign_flipped_values(spectrum, kept, count) >= spectrum.values[kept] * TIED
    return (1 + int(reached.sum())) / (1 + count)


def _sign_flipped_values(spectrum: Spectrum, kept: int, count: int) -> Array:
    """The next singular value under random signs for the clusters."""
    assert spectrum.projection.by_cluster is not None
    terms = spectrum.scaling.apply(spectrum.projection.by_cluster)
    left = spectrum.left[:, :kept]
    right = spectrum.right(kept)
    terms = terms - left @ (left.T @ terms)
    terms -= terms @ right @ right.T
    if terms.shape[1] > terms.shape[2]:
        terms = terms.transpose(0, 2, 1)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (count, len(terms)))
    tops = []
    for batch in chunks(count, terms[0].size):
        sums = np.tensordot(signs[batch], terms, 1)
        tops.append(np.linalg.eigvalsh(sums @ sums.transpose(0, 2, 1))[:, -1])
    return np.sqrt(np.maximum(np.concatenate(tops), 0))


def _square(spectrum: Spectrum, kept: int, observed: float) -> float:
    """The squared singular value at which either test rejects."""
    rows = spectrum.k - kept
    columns = spectrum.q - kept
    df = spectrum.df
    along = variance_along(spectrum, kept)
    # Relative to the variance along the component, white noise reaches higher than any other.
    square = along * white_edge(rows, columns).quantile(level(spectrum, _ALONG.level), df)
    in_doubt = min(df, columns) * columns <= _CHEAP_EIGENVALUES or observed < square
    has_noise_left = along * df > LOST_IN_SUBTRACTION * spectrum.rss[-1]
    if in_doubt and has_noise_left and square > spectrum.floor**2:
        variances = _noise_eigenvalues(spectrum, kept)
        law = coloured_edge(rows, variances)
        square = min(_quantile(spectrum, test, law, variances, along) for test in (_MIXED, _ALONG))
    return square


def _whitened_square(spectrum: Spectrum, kept: int, observed: float) -> float:
    """d² / (df + d²) is a squared canonical correlation, whose law hardly depends on the noise."""
    rows = spectrum.k - kept
    df = spectrum.df
    if min(rows, spectrum.q - kept) == 1:  # The one component is the whole remainder.
        share = remainder(spectrum, kept).first_term_needed(level(spectrum))
        return _square_of_share(share, df)
    tail = level(spectrum, _ROOT_LEVEL)
    totals = whitened_totals(spectrum, kept)
    if totals.size > _CHEAP_EIGENVALUES:
        # Unshrunk whitening gives the highest threshold, and needs no eigenvalues.
        share = largest_share_quantile(np.ones(spectrum.q - kept), rows, rows + df, tail)
        if observed > _square_of_share(share, df):
            return _square_of_share(share, df)
    share = largest_share_quantile(np.linalg.eigvalsh(totals), rows, rows + df, tail)
    return _square_of_share(share, df)


def _square_of_share(share: float, df: int) -> float:
    return df * share / (1 - share) if share < 1 else np.inf


def _square_given_the_rest(spectrum: Spectrum, kept: int) -> float:
    """The squared singular value at which the remainder passes, and at least the next one's."""
    rest = remainder(spectrum, kept)
    needed = max(rest.first_term_needed(level(spectrum, _REMAINDER_LEVEL)), rest.terms[1])
    return _square_of_share(needed, spectrum.df) if spectrum.is_whitened else needed


def _quantile(
    spectrum: Spectrum, test: _Test, law: ColouredEdge, variances: Array, along: float
) -> float:
    """The squared singular value at which a test rejects."""
    # The elasticities are also how the top direction of noise spreads over the eigenvectors.
    expected_along = law.elasticities @ variances
    concentration = law.elasticities @ law.elasticities
    variance = 1 - test.share + test.share * along / expected_along
    df = spectrum.df / (test.share**2 + (1 - test.share**2) * concentration)
    return float(variance * law.edge.quantile(level(spectrum, test.level), float(df)))


def noise_level(spectrum: Spectrum) -> float:
    """The expected largest singular value of the projected noise."""
    if not (spectrum.k and spectrum.has_noise):
        return 0.0
    variances = _noise_eigenvalues(spectrum, kept=0)
    damping = spectrum.damping
    rows = round(np.sum((damping / damping[0]) ** 2))
    square = coloured_edge(rows, variances).edge.mean * spectrum.optimism(0)
    covariance = spectrum.projection.row_covariance
    if covariance is not None and spectrum.ridge is None:
        by_row = np.maximum(np.linalg.eigvalsh(covariance[-rows:, -rows:]), EPS)
        alike = coloured_edge(spectrum.q, np.ones(rows))
        square *= coloured_edge(spectrum.q, by_row).edge.mean / alike.edge.mean
    return float(damping[0] * np.sqrt(square))


def variance_along(spectrum: Spectrum, component: int) -> float:
    along = spectrum.residual_along(component + 1, component)[:, 0]
    return max(float(along @ along), spectrum.floor**2 / _BELOW_FLOOR) / spectrum.df


def _noise_eigenvalues(spectrum: Spectrum, kept: int) -> Array:
    """The q − kept eigenvalues of the noise's covariance outside the kept components."""
    df = spectrum.df
    products = spectrum.residual_products_beyond(kept)
    values = np.zeros(spectrum.q - kept)
    total = products.trace()
    if len(products) >= _LARGE_MATRIX and total > spectrum.floor**2:
        # The variance of the eigenvalues over their squared mean needs none of them.
        spread = len(values) * (concentration(products, total) - 1 / df) - 1
        if spread < _AS_GOOD_AS_WHITE + _STANDARD_ERRORS * 2 / df:
            return values + total / df / len(values)
    found = _approximate_eigenvalues(products)[::-1][: min(len(values), df)]
    values[: len(found)] = np.maximum(found, spectrum.floor**2 / _BELOW_FLOOR) / df
    return _population_eigenvalues(values, df)


@serial_blas()
def _approximate_eigenvalues(products: Array) -> Array:
    """Single precision is ample for a quantile, and halves the time for a large matrix."""
    unit = np.abs(products).max(initial=0)
    if len(products) < _LARGE_MATRIX or not unit:
        return np.linalg.eigvalsh(products)
    return unit * eigvalsh((products / unit).astype(np.float32), driver="evd").astype(float)


def _population_eigenvalues(sample: Array, df: int) -> Array:
    """Sample eigenvalues are too spread out. They are drawn to their mean until their sum of
    squares meets its unbiased estimate."""
    total = sample.sum()
    deviations = sample - sample.mean()
    if df < 2 or not deviations.any():
        return sample
    squares = df**2 / ((df - 1) * (df + 2)) * (sample @ sample - total**2 / df)
    share = np.clip((squares - total**2 / len(sample)) / (deviations @ deviations), 0, 1)
    return sample.mean() + np.sqrt(share) * deviations
