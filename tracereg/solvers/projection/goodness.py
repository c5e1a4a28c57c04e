"""How well a fit does: noise, shares of variance and likelihood.

Shares are of the responses' total variation, which is standardized in a scaled fit.
"""

from __future__ import annotations

import numpy as np

from tracereg.core.estimate import Factors
from tracereg.estimates.regression import Shares
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.projection import Projection
from tracereg.solvers.projection import calibration
from tracereg.solvers.projection.crossval import Tuning
from tracereg.solvers.projection.scaling import scaling_for
from tracereg.solvers.projection.spectrum import Components, Spectrum, SumsOfSquares


def sums_of_squares(projection: Projection, matrix: Factors) -> SumsOfSquares:
    scores = projection.predictors @ matrix.left
    loadings = matrix.right.T
    # A ridge fit's scores are not orthogonal. Each cross term goes to the later component.
    overlap = scores.T @ scores
    overlap = 2 * np.tril(overlap, -1) + np.diag(overlap.diagonal())
    return SumsOfSquares(
        total=projection.response_norms**2,
        by_covariates=column_norms(projection.response[: projection.covariate_rank]) ** 2,
        by_component=loadings * (2 * scores.T @ projection.projected - overlap @ loadings),
    )


def shares(spectrum: Spectrum, components: Components) -> Shares:
    projection = spectrum.projection
    squares = components.squares
    inverse = divide_or_zero(1.0, squares.total)
    by_response = squares.by_component.sum(axis=0) * inverse
    return Shares(
        by_covariates=float(squares.by_covariates @ _share_per_unit(spectrum, squares.total)),
        by_response=np.where(squares.total > 0, by_response, np.nan),
        of_responses=squares.by_component @ inverse / _count_varying(squares.total),
        of_predictors=_predictor_shares(projection, components.matrix.left),
        deviations=projection.response_norms / np.sqrt(projection.weight),
    )


def rsquared_by_rank(spectrum: Spectrum, components: Components) -> Array:
    """For every rank from 0, whether its components were kept or not."""
    squares = components.squares
    kept = squares.by_component @ _share_per_unit(spectrum, squares.total)
    return np.r_[0, np.cumsum(np.r_[kept, _dropped_shares(spectrum, len(kept))])]


def _count_varying(squares: Array) -> int:
    return int(np.count_nonzero(squares)) or 1


def _share_per_unit(spectrum: Spectrum, total: Array) -> Array:
    """The weights that turn the responses' sums of squares into a share of the total."""
    weights = divide_or_zero(1.0, total) if spectrum.scaling_name else np.ones(len(total))
    return weights / (weights @ total or np.inf)


def _dropped_shares(spectrum: Spectrum, rank: int) -> Array:
    per_unit = _share_per_unit(spectrum, spectrum.projection.response_norms**2)
    if not (spectrum.ridge or spectrum.scaling_name):
        return spectrum.values[rank:] ** 2 * per_unit[0]
    usable = spectrum.usable
    full = Factors(spectrum.coefficients(usable), spectrum.scaling.loadings(spectrum.right(usable)))
    added = np.zeros(len(spectrum.values))
    added[:usable] = sums_of_squares(spectrum.projection, full).by_component @ per_unit
    return added[rank:]


def _predictor_shares(projection: Projection, weights: Array) -> Array:
    squares = projection.deviations**2 * projection.weight
    along = np.linalg.qr(projection.predictors @ weights)[0].T @ projection.predictors
    return along**2 @ divide_or_zero(1.0, squares) / _count_varying(squares)


def sigma(spectrum: Spectrum, rank: int, tuning: Tuning | None) -> float:
    """From the full-rank residuals, or else the held-out error, or else those at this rank."""
    projection = spectrum.projection
    if spectrum.df:
        df = spectrum.df * _count_varying(projection.response_norms)
        return float(np.sqrt(np.sum(projection.residual_norms**2) / df))
    if tuning is not None:
        return _unit(spectrum) * float(np.sqrt(tuning.error[rank]))
    residual_df = (spectrum.k - rank) * (spectrum.q - rank)
    if spectrum.ridge or not residual_df:
        return np.nan
    return _unit(spectrum) * float(np.sqrt(spectrum.rss[rank] / residual_df))


def _unit(spectrum: Spectrum) -> float:
    """The typical size, in the responses' own units, of one unit of the scaled responses."""
    backward = spectrum.scaling.backward
    return 1.0 if backward is None else float(np.sqrt(np.sum(backward**2) / spectrum.q))


def noise_level(spectrum: Spectrum, sigma: float, is_given: bool) -> float:
    """For the noise that the residuals have or, failing those, for white noise."""
    if spectrum.df and not is_given:
        return calibration.noise_level(spectrum)
    damping = spectrum.damping
    edge = np.sqrt(damping @ damping) + damping.max(initial=0) * np.sqrt(spectrum.q)
    return float(sigma / (_unit(spectrum) or 1.0) * edge)


def log_likelihood(spectrum: Spectrum, rank: int) -> float:
    """Gaussian, with the covariance that the scaling stands for: σ²I, σ²diag(var Y), or free."""
    projection = spectrum.projection
    n = projection.count
    q = spectrum.q
    if not spectrum.df:
        return np.nan
    if spectrum.rss[rank] <= spectrum.floor**2:
        return np.inf
    if spectrum.scaling_name == "whiten":
        assert spectrum.scaling.backward is not None
        sizes = np.linalg.svd(spectrum.scaling.backward, compute_uv=False)
        log_det = 2 * np.log(sizes).sum() + q * np.log(spectrum.df / n)
        log_det += np.log1p(spectrum.values[rank:] ** 2 / spectrum.df).sum()
    else:
        units = scaling_for(projection, spectrum.scaling_name).backward
        log_det = q * np.log(spectrum.rss[rank] / (n * q))
        log_det += 0 if units is None else 2 * np.log(units[units > 0]).sum()
    return float(-n / 2 * (q * np.log(2 * np.pi * np.e) + log_det) + q / 2 * projection.log_weight)
