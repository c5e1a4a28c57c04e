"""How well a fit does: noise, shares of variance and likelihood.

Shares are of the responses' total variation, which is standardized in a scaled fit. They are those
of the rows as they were ``observed``, even if the fit was to filtered ones.
"""

from __future__ import annotations

import numpy as np

from tracereg.core.estimate import Factors
from tracereg.estimates.regression import Shares
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.projection import Projection
from tracereg.linalg.whitening import r_factor
from tracereg.solvers.projection import calibration
from tracereg.solvers.projection.crossval import Tuning
from tracereg.solvers.projection.remainder import LOST_IN_SUBTRACTION
from tracereg.solvers.projection.scaling import scaling_for
from tracereg.solvers.projection.spectrum import Components, Spectrum, SumsOfSquares, unpenalised


def sums_of_squares(observed: Projection, matrix: Factors, fitted_on: Projection) -> SumsOfSquares:
    by_component = _by_component(observed, observed.predictors @ matrix.left, matrix.right)
    total = observed.response_norms**2
    by_covariates = column_norms(observed.response[: observed.covariate_rank]) ** 2
    lost = _lost_to_filter(observed, matrix, fitted_on)
    if observed.constant is not None:
        # The terms stand in for an intercept, and get no credit for the mean.
        of_mean = (observed.constant @ observed.response) ** 2 / observed.weight
        total = np.where(total - of_mean > LOST_IN_SUBTRACTION * total, total - of_mean, 0)
        if predictors_span_constant(observed):
            lost = lost + of_mean
        else:
            by_covariates = by_covariates - of_mean
    return SumsOfSquares(total, by_covariates, by_component, lost)


def _by_component(observed: Projection, scores: Array, loadings: Array) -> Array:
    # A ridge fit's scores are not orthogonal. Each cross term goes to the later component.
    overlap = scores.T @ scores
    overlap = 2 * np.tril(overlap, -1) + np.diag(overlap.diagonal())
    return loadings.T * (2 * scores.T @ observed.projected - overlap @ loadings.T)


def predictors_span_constant(projection: Projection) -> bool:
    """Whether there is no intercept, and it takes the predictors to make up for one."""
    if projection.constant is None:
        return False
    beyond_covariates = projection.constant[projection.covariate_rank :]
    return bool(beyond_covariates @ beyond_covariates > LOST_IN_SUBTRACTION * projection.weight)


def _is_filtered(projection: Projection, observed: Projection) -> bool:
    """Any other projection is the observed one with more attached, and shares its arrays."""
    return projection.response is not observed.response


def _lost_to_filter(observed: Projection, matrix: Factors, fitted_on: Projection) -> Array | float:
    if not _is_filtered(fitted_on, observed):
        return 0.0
    fitted = unpenalised(fitted_on, matrix)
    best = unpenalised(observed, matrix)
    z = observed.layout.covariates
    slopes = fitted.slopes - best.slopes
    at_centre = fitted.intercept - best.intercept + observed.mean[:z] @ slopes
    return observed.weight * at_centre**2 + column_norms(observed.design[:, :z] @ slopes) ** 2


def shares(spectrum: Spectrum, observed: Projection, components: Components) -> Shares:
    squares = components.squares
    inverse = divide_or_zero(1.0, squares.total)
    by_response = (squares.by_component.sum(axis=0) - squares.lost) * inverse
    of_responses = squares.by_component @ inverse
    of_responses[:1] -= np.sum(squares.lost * inverse)
    return Shares(
        by_covariates=float(squares.by_covariates @ _share_per_unit(spectrum, squares.total)),
        by_response=np.where(squares.total > 0, by_response, np.nan),
        of_responses=of_responses / _count_varying(squares.total),
        of_predictors=_predictor_shares(observed, components.matrix.left),
        deviations=observed.response_norms / np.sqrt(observed.weight),
    )


def rsquared_by_rank(spectrum: Spectrum, observed: Projection, components: Components) -> Array:
    """For every rank from 0, whether its components were kept or not."""
    squares = components.squares
    per_unit = _share_per_unit(spectrum, squares.total)
    kept = squares.by_component @ per_unit
    added = np.r_[kept, _dropped_shares(spectrum, observed, per_unit, len(kept))]
    return np.r_[0, np.cumsum(added)] - np.sum(squares.lost * per_unit)


def _count_varying(squares: Array) -> int:
    return int(np.count_nonzero(squares)) or 1


def _share_per_unit(spectrum: Spectrum, total: Array) -> Array:
    """The weights that turn the responses' sums of squares into a share of the total."""
    weights = divide_or_zero(1.0, total) if spectrum.scaling_name else np.ones(len(total))
    return weights / (weights @ total or np.inf)


def _dropped_shares(spectrum: Spectrum, observed: Projection, per_unit: Array, rank: int) -> Array:
    is_filtered = _is_filtered(spectrum.projection, observed)
    if not (spectrum.ridge or spectrum.scaling_name or is_filtered) and observed.constant is None:
        return spectrum.values[rank:] ** 2 * per_unit[0]
    usable = spectrum.usable
    scores: Array
    if is_filtered:
        scores = observed.predictors @ spectrum.coefficients(usable)
    else:
        scores = spectrum.scores(usable)
    loadings = spectrum.scaling.loadings(spectrum.right(usable))
    added = np.zeros(len(spectrum.values))
    added[:usable] = _by_component(observed, scores, loadings) @ per_unit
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
    if spectrum.is_whitened:
        log_det = _residual_log_det(spectrum, rank)
    else:
        units = scaling_for(projection, spectrum.scaling_name).backward
        log_det = q * np.log(spectrum.rss[rank] / (n * q))
        log_det += 0 if units is None else 2 * np.log(units[units > 0]).sum()
    return float(-n / 2 * (q * np.log(2 * np.pi * np.e) + log_det) + q / 2 * projection.log_weight)


def _residual_log_det(spectrum: Spectrum, rank: int) -> float:
    """Of the covariance of the residuals at this rank, in the directions in which they vary."""
    assert spectrum.scaling.backward is not None
    products = spectrum.df * spectrum.rotated_noise
    cut = np.arange(rank, spectrum.usable)
    products[cut, cut] += spectrum.values[cut] ** 2
    variances, axes = np.linalg.eigh(products / spectrum.projection.count)
    varies = variances > LOST_IN_SUBTRACTION * variances[-1]
    directions = spectrum.scaling.backward @ spectrum.axes @ axes[:, varies]
    volume = np.log(np.abs(r_factor(directions).diagonal())).sum()
    return float(np.log(variances[varies]).sum() + 2 * volume)
