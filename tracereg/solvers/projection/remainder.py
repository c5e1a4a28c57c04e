"""Whether what lies beyond the kept components is, all together, more than noise.

The largest singular value finds one strong component, and their sum finds signal that is spread
thin. If the remainder is noise, its k − r rows are a random k − r of the n = k − r + df rows of all
the noise. Their share of its sum of squares then has the mean (k − r)/n, and a variance that falls
with the effective number of responses. It is referred to the beta law with those two moments.

In a whitened fit each component's squares are first divided by its total, which makes this Pillai's
test. Where the rows are not alike, the squared singular values are divided by the `inflation`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import EPS, Array, concentration
from tracereg.solvers.projection.spectrum import Spectrum

# A share of the total below this is lost when the kept part is subtracted.
LOST_IN_SUBTRACTION = 1e-11
# The standard deviations below its mean at which a chi-square is as good as zero.
_FAR_BELOW = 5
# Noise that is far from white shows along this many components.
_LEADING = 16


@dataclass(frozen=True)
class Remainder:
    """The ``terms`` of the remaining components sum to a share of the ``total``. Under the null
    hypothesis that share is Beta(``df`` / 2, ``noise_df`` / 2)."""

    terms: Array
    total: float
    df: float
    noise_df: float

    @property
    def share(self) -> float:
        return min(float(self.terms.sum() / self.total), 1.0) if self.total else 0.0

    @property
    def pvalue(self) -> float:
        return float(special.betaincc(self.df / 2, self.noise_df / 2, self.share))

    def first_term_needed(self, level: float) -> float:
        """What the first term must reach for the test to reject, given the others."""
        share = special.betainccinv(self.df / 2, self.noise_df / 2, level)
        return float(share * self.total - self.terms[1:].sum())

    @property
    def signal_share(self) -> float:
        """The posterior mean of the share s of signal in the remainder, under a flat prior.

        Given the ratio F of the mean squares, on m degrees of freedom, 1 − s has the law
        Gamma(m/2 + 1, rate mF/2), cut off at 1.
        """
        m = 1 / (1 / self.df + 1 / self.noise_df)
        ratio = self.share / max(1 - self.share, EPS) * self.noise_df / self.df
        # Far below its mean the ratio would underflow the gamma function, and s is about 0 anyway.
        rate = max(m * ratio, m - _FAR_BELOW * np.sqrt(m), EPS) / 2
        shape = m / 2 + 1
        truncation = special.gammainc(shape + 1, rate) / special.gammainc(shape, rate)
        return float(1 - shape / rate * truncation)


def inflation(spectrum: Spectrum, component: int) -> float:
    """How many times noisier than average the rows are that carry this component; at least 1."""
    covariance = spectrum.projection.row_covariance
    if covariance is None:
        return 1.0
    direction = spectrum.left[:, component]
    return max(float(direction @ covariance[-spectrum.k :, -spectrum.k :] @ direction), 1.0)


def remainder(spectrum: Spectrum, kept: int) -> Remainder:
    squares = spectrum.values[kept:] ** 2 / inflation(spectrum, kept)
    if spectrum.is_whitened:
        totals = whitened_totals(spectrum, kept)
        total = float(totals.trace())
        terms = squares / (spectrum.df + squares)
        spread = concentration(totals, total)
    else:
        products = spectrum.residual_products_beyond(kept)
        total = max(float(products.trace()), LOST_IN_SUBTRACTION * spectrum.rss[-1]) + squares.sum()
        terms = squares
        shares = squares / total
        crossed = shares @ _noise_along(spectrum, kept, float(products.trace())) / total
        spread = concentration(products, total) + float(2 * crossed + shares @ shares)
    rows = spectrum.k - kept
    n = rows + spectrum.df
    # The variance of the share, over the greatest that a share with its mean can have. It follows
    # from the ``spread`` tr T² / (tr T)² of the products T of all n rows.
    relative_variance = 2 * max(n * spread - 1, LOST_IN_SUBTRACTION) / ((n - 1) * (n + 2))
    responses = 2 * (1 / relative_variance - 1) / n
    return Remainder(terms, total, df=responses * rows, noise_df=responses * spectrum.df)


def _noise_along(spectrum: Spectrum, kept: int, total: float) -> Array:
    """The residual sum of squares along each remaining component; an average for the late ones."""
    leading = (
        column_norms(spectrum.residual_along(min(kept + _LEADING, spectrum.usable), kept)) ** 2
    )
    average = max(total - leading.sum(), 0) / max(spectrum.q - kept - len(leading), 1)
    return np.r_[leading, np.full(len(spectrum.values) - kept - len(leading), average)]


def whitened_totals(spectrum: Spectrum, kept: int) -> Array:
    """The products of all the remaining rows, in the metric that a whitened fit would give them if
    they were all residuals. The eigenvalues are at most 1, and all 1 without shrinkage."""
    ratios = np.zeros(len(spectrum.rotated_noise) - kept)
    remaining = spectrum.values[kept : spectrum.usable]
    ratios[: len(remaining)] = remaining**2 / spectrum.df / inflation(spectrum, kept)
    roots = np.sqrt(1 + ratios)
    return (spectrum.rotated_noise[kept:, kept:] + np.diag(ratios)) / np.outer(roots, roots)
