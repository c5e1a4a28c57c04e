"""How well a fit does: noise, shares of variance, degrees of freedom and likelihood."""

from __future__ import annotations

import numpy as np

from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array
from tracereg.records import record
from tracereg.regression import noise
from tracereg.regression.estimator import Solution
from tracereg.regression.projection import Projection
from tracereg.regression.rules import degrees_of_freedom
from tracereg.regression.scaling import scaling_for
from tracereg.regression.spectrum import Spectrum


@record("regression_goodness")
class Goodness:
    """Shares are of the responses' total variation, which is standardized in a scaled fit.

    ``added`` has the share of every component, kept or not. ``of_responses`` and ``of_predictors``
    have each kept component's mean R² over those columns.
    """

    sigma: float
    noise_level: float
    added: Array
    conditioned: float
    by_response: Array
    of_responses: Array
    of_predictors: Array
    deviations: Array
    log_likelihood: float


def assess(solution: Solution) -> Goodness:
    spectrum, coefficients = solution.spectrum, solution.coefficients
    projection = spectrum.projection
    weights = coefficients.score_weights[projection.layout.conditions :]
    scores, norms = projection.predictors @ weights, projection.response_norms
    gains = _gains(projection.projected, scores, coefficients.loadings)
    inverse = 1 / np.where(norms > 0, norms**2, np.inf)
    metric = _metric(spectrum, inverse)
    conditioned = column_norms(projection.response[: projection.condition_rank]) ** 2
    sigma = _sigma(solution)
    return Goodness(
        sigma,
        _noise_level(solution, sigma),
        np.r_[gains @ metric, _dropped_shares(spectrum, coefficients.rank, metric)],
        float(conditioned @ metric),
        np.where(norms > 0, gains.sum(axis=0) * inverse, np.nan),
        gains @ inverse / _varying(norms),
        _predictor_shares(projection, scores),
        norms / np.sqrt(projection.weight),
        np.nan if spectrum.ridge else _log_likelihood(spectrum, coefficients.rank),
    )


def _varying(norms: Array) -> int:
    return int(np.count_nonzero(norms)) or 1


def _metric(spectrum: Spectrum, inverse: Array) -> Array:
    """What a unit of each response's sum of squares is worth as a share of the total."""
    weights = inverse if spectrum.scaling_name else np.ones(len(inverse))
    return weights / (weights @ spectrum.projection.response_norms**2 or np.inf)


def _gains(projected: Array, scores: Array, loadings: Array) -> Array:
    """How far each component in turn lowers each response's sum of squares, r x q."""
    overlap = scores.T @ scores
    overlap = 2 * np.tril(overlap, -1) + np.diag(overlap.diagonal())
    return loadings.T * (2 * scores.T @ projected - overlap @ loadings.T)


def _dropped_shares(spectrum: Spectrum, rank: int, metric: Array) -> Array:
    projection, shares = spectrum.projection, np.zeros(len(spectrum.values))
    if not (spectrum.ridge or spectrum.scaling_name):
        return spectrum.values[rank:] ** 2 * metric[0]
    scores = projection.predictors @ spectrum.coefficients(spectrum.usable)
    loadings = spectrum.scaling.loadings(spectrum.right(spectrum.usable))
    shares[: spectrum.usable] = _gains(projection.projected, scores, loadings) @ metric
    return shares[rank:]


def _predictor_shares(projection: Projection, scores: Array) -> Array:
    norms = projection.deviations * np.sqrt(projection.weight)
    along = np.linalg.qr(scores)[0].T @ projection.predictors / np.where(norms > 0, norms, np.inf)
    return np.sum(along**2, axis=1) / _varying(norms)


def _sigma(solution: Solution) -> float:
    """From the residuals of the full-rank fit or, where there are none, the next best source."""
    spectrum, rank = solution.spectrum, solution.choice.rank
    if solution.options.sigma is not None:
        return solution.options.sigma
    if spectrum.df:
        squares = np.sum(spectrum.projection.residual_norms**2)
        varying = _varying(spectrum.projection.response_norms)
        return float(np.sqrt(squares / (spectrum.df * varying)))
    unit = 1.0
    if spectrum.scaling.backward is not None:
        unit = np.sum(spectrum.scaling.backward**2) / spectrum.q
    if solution.tuning:
        return float(np.sqrt(unit * solution.tuning.error[rank]))
    spare = (spectrum.k - rank) * (spectrum.q - rank)
    return (
        float(np.sqrt(unit * spectrum.rss[rank] / spare))
        if spare and not spectrum.ridge
        else np.nan
    )


def _noise_level(solution: Solution, sigma: float) -> float:
    spectrum = solution.spectrum
    if spectrum.df and solution.options.sigma is None:
        return noise.noise_level(spectrum)
    if spectrum.scaling.backward is not None:
        sigma /= np.sqrt(np.sum(spectrum.scaling.backward**2) / spectrum.q) or 1.0
    damping = spectrum.damping
    return float(
        sigma * (np.sqrt(damping @ damping) + damping.max(initial=0) * np.sqrt(spectrum.q))
    )


def _log_likelihood(spectrum: Spectrum, rank: int) -> float:
    """Gaussian, with the covariance that the scaling stands for: σ²I, σ²diag(var Y), or free."""
    projection, q = spectrum.projection, spectrum.q
    n = projection.count
    if not spectrum.df or spectrum.rss[rank] <= spectrum.floor**2:
        return np.inf if spectrum.df else np.nan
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


def model_df(values: Array, rank: int, k: int, q: int, scaling: str | None) -> float:
    """The exact degrees of freedom of the low-rank part; when whitened, its free parameters."""
    if scaling == "whiten":
        return float(rank * (k + q - rank))
    return float(degrees_of_freedom(values, k, q, rank)[rank])
