"""The `Estimate`, from the spectrum and the rank that was chosen."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tracereg.core.closed_form import Choice, given_by
from tracereg.core.estimate import Coefficients, Estimate, Factors, Noise, Status
from tracereg.core.options import Options
from tracereg.estimates.least_squares import Basis, Covariance, Doubt
from tracereg.estimates.regression import RegressionDetail
from tracereg.linalg.aliasing import Aliases, aliases, column_norms, shifted
from tracereg.linalg.arrays import divide_or_zero
from tracereg.linalg.lowrank import component_signs
from tracereg.linalg.projection import Projection, RowProducts
from tracereg.linalg.whitening import r_factor
from tracereg.solvers.noise.feedback import FEEDBACK
from tracereg.solvers.projection import calibration, goodness
from tracereg.solvers.projection.crossval import Tuning, shrinkage
from tracereg.solvers.projection.preparation import Prepared
from tracereg.solvers.projection.remainder import remainder
from tracereg.solvers.projection.rules import RULES
from tracereg.solvers.projection.spectrum import Components, Spectrum, decompose, unpenalised


def _chosen_by(options: Options, folds: int, choice: Choice) -> str:
    if given := given_by(options):
        return given
    if not folds and options.rank_is_free and np.isnan(choice.threshold):
        return "tests with feedback" if FEEDBACK in options.learned else "tests on filtered rows"
    if not folds:
        return RULES[str(options.rank)].description
    return f"{folds}-fold CV, 1-SE rule" if options.one_se else f"{folds}-fold cross-validation"


def leading(spectrum: Spectrum, observed: Projection, rank: int, soft: bool) -> Components:
    projection = spectrum.projection
    factors = shrinkage(spectrum.values, rank, soft)
    loadings = spectrum.scaling.loadings(spectrum.right(rank))
    # A fit that does not depend on the responses' units must not take its signs from them.
    units = projection.response_norms if spectrum.scaling_name else np.ones(len(loadings))
    signs = component_signs(divide_or_zero(loadings, units[:, None]))
    matrix = Factors(spectrum.coefficients(rank) * (factors * signs), loadings * signs)
    squares = goodness.sums_of_squares(observed, matrix, fitted_on=projection)
    return Components(projection, matrix, squares, shrinkage=factors, signs=signs)


def assemble(
    spectrum: Spectrum,
    choice: Choice,
    components: Components,
    options: Options,
    tuning: Tuning | None,
    prepared: Prepared,
) -> Estimate[RegressionDetail]:
    data = prepared.data
    cells = data.cells
    projection = components.projection
    matrix = components.matrix
    layout = projection.layout
    centre, level = np.split(projection.mean, [layout.width])
    intercept, slopes, covariate_weights = unpenalised(projection, matrix)

    rank = matrix.left.shape[1]
    sigma = goodness.sigma(spectrum, rank, tuning) if cells is None else cells.sigma
    sigma = sigma if options.sigma is None else options.sigma
    rsquared = goodness.rsquared_by_rank(spectrum, data.projection, components)
    is_least_squares = cells is None and spectrum.ridge is None
    figures = dict(choice.figures)
    figures["rsquared"] = rsquared
    if is_least_squares:
        figures["rss"] = spectrum.rss
    covariance = _covariance(spectrum, components, options) if is_least_squares else None
    folds = 0 if tuning is None else tuning.folds
    ridge = spectrum.ridge
    noise_level = goodness.noise_level(spectrum, sigma, is_given=options.sigma is not None)
    choice = Choice(rank, choice.threshold, figures)
    detail = RegressionDetail(
        centre=centre,
        level=level,
        covariate_weights=covariate_weights,
        span=spectrum.k,
        responses=spectrum.q,
        unpenalised=layout.intercept + projection.covariate_rank,
        holes=0 if cells is None else cells.holes,
        noise_df=spectrum.df * spectrum.q if cells is None else cells.df,
        ridge=0.0 if ridge is None else ridge.penalty,
        penalties=np.zeros(layout.predictors) if ridge is None else ridge.penalty / ridge.relevance,
        shrinkage=components.shrinkage,
        folds=folds,
        shares=goodness.shares(spectrum, data.projection, components),
        covariance=covariance,
        projection=projection if cells is None else None,
        unfiltered=data.projection if options.serial and "serial" in options.learned else None,
        spans_constant=goodness.predictors_span_constant(data.projection),
        overall_pvalue=np.nan if rank else _overall_pvalue(spectrum, tuning, prepared.filtered),
    )
    return Estimate(
        matrix=matrix,
        coefficients=Coefficients(np.vstack([intercept, slopes]) if layout.intercept else slopes),
        aliased=aliased_in(projection, is_ridge=ridge is not None),
        selection=choice.selection(
            _chosen_by(options, folds, choice), spectrum.values, noise_level
        ),
        noise=Noise(sigma, spectrum.df, None if covariance is None else covariance.noise[0]),
        status=Status(
            nobs=projection.count,
            rsquared=float(rsquared[rank]),
            log_likelihood=goodness.log_likelihood(spectrum, rank) if is_least_squares else np.nan,
            converged=components.converged,
            iterations=components.iterations,
        ),
        detail=detail,
    )


def _overall_pvalue(
    spectrum: Spectrum, tuning: Tuning | None, filtered: Projection | None
) -> float:
    if filtered is not None:
        spectrum = decompose(filtered, spectrum.scaling_name)
    if spectrum.has_noise and spectrum.usable and spectrum.ridge is None:
        return calibration.overall_pvalue(spectrum)
    return np.nan if tuning is None else tuning.global_pvalue


def aliased_in(projection: Projection, is_ridge: bool) -> Aliases:
    """A ridge fit and a wide one share a coefficient among collinear predictors, and so leave out
    only those that are constant."""
    z = projection.layout.covariates
    is_constant = projection.norms[: projection.layout.width] == 0
    tolerances = np.where(is_constant, np.inf, 0.0)
    if not (is_ridge or projection.is_wide):
        return aliases(projection.design, projection.kept, tolerances)
    kept = projection.kept[: projection.covariate_rank]
    constants: Aliases = dict.fromkeys(np.flatnonzero(is_constant[z:]).tolist(), ())
    return aliases(projection.design[:, :z], kept, tolerances[:z]) | shifted(constants, z)


def _covariance(spectrum: Spectrum, components: Components, options: Options) -> Covariance | None:
    projection = spectrum.projection
    if not projection.df or projection.is_wide:
        return None
    loadings = components.matrix.right
    rank = loadings.shape[1]
    if spectrum.scaling_name:
        weights = spectrum.scaling.weights(spectrum.right(rank) * components.signs)
    else:
        # Rounding puts a little of the loudest response into every component, and with it too much
        # of that response's noise. Orthogonality takes it out again.
        axes, triangle = np.linalg.qr(loadings)
        weights = axes * np.sign(triangle.diagonal())
    weights = weights * spectrum.optimism(rank)
    if isinstance(projection.residual, RowProducts):
        along = spectrum.residual_along(rank) * components.signs
    else:
        along = projection.residual @ weights
    through = r_factor(along) @ loadings.T
    predicts_by_rows = "cov_type" in options.learned or options.cov_type == "runs"
    return Covariance(
        basis=Basis.of(projection, spectrum.left[:, :rank]),
        weights=weights,
        loadings=loadings,
        noise=np.stack([projection.residual_norms, column_norms(through)]) ** 2 / projection.df,
        full=projection.response,
        response_mean=projection.mean[projection.layout.width :],
        doubt=_doubt(spectrum, rank, options),
        row_covariance=projection.row_covariance if predicts_by_rows else None,
    )


def _doubt(spectrum: Spectrum, rank: int, options: Options) -> Doubt | None:
    """Rank 0 is a failure to find anything, and no evidence that the slopes are small. So there all
    that was cut counts as signal."""
    is_chosen = isinstance(options.rank, str) and options.threshold is None
    if not (is_chosen and rank < spectrum.usable and spectrum.has_noise):
        return None
    share = remainder(spectrum, rank).signal_share if rank else 1.0
    return Doubt(share, spectrum.left[:, rank])


def with_filtered_errors(
    estimate: Estimate[RegressionDetail], filtered: Projection, options: Options
) -> Estimate[RegressionDetail]:
    """Least squares is unbiased in a series, but its own residuals hide much of its error.

    So its error is taken to be that of the filtered fit, plus its distance from that fit.
    """
    spectrum = decompose(filtered, options.scaling)
    rank = min(estimate.selection.rank, spectrum.usable)
    components = leading(spectrum, filtered, rank, soft=False)
    covariance = _covariance(spectrum, components, options)
    if covariance is not None:
        layout = filtered.layout
        efficient = unpenalised(filtered, components.matrix)
        ordinary = estimate.coefficients.values
        slopes = np.vstack([ordinary[layout.intercept :], estimate.matrix.dense()])
        slopes -= np.vstack([efficient.slopes, components.matrix.dense()])
        at_centre = covariance.basis.centre @ slopes
        if layout.intercept:
            at_centre += ordinary[0] - efficient.intercept
        shift = np.vstack([np.sqrt(filtered.weight) * at_centre, filtered.design @ slopes])
        covariance = replace(covariance, shift=shift)
    return replace(
        estimate, detail=replace(estimate.detail, covariance=covariance, projection=filtered)
    )
