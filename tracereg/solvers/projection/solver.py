"""The rank selection criterion (RSC) of Bunea, She and Wegkamp.

Model
    Y = 1a' + ZC + XB + E, with B of low rank. Serially correlated rows are first filtered.
Objective
    |W^½ (Y − 1a' − ZC − XB) S|² + λ |diag(sd X) B S|² + τ² rank(B), where W holds the rows'
    weights, S is the `scaling` of the responses and λ a `ridge` penalty.
Solution
    Partial out the intercept and Z, and project Y on X. If P Y S = U D V', then
    XB = U_r D_r V_r' S⁻¹, where r counts the singular values that reach τ. With λ > 0 the same
    holds once the rows √λ diag(sd X) are appended to X, and rows of zeros to Y.

The rows are read once, by `compress`, and again by `prepare` if they are not independent and alike.
Any rank, rule, scaling or penalty is then a small operation on the compressed data, by
`fit_prepared`. The `rules` choose τ or r.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tracereg.core.closed_form import GIVEN_RANK, GIVEN_THRESHOLD, Choice, at_rank, at_threshold
from tracereg.core.estimate import Coefficients, Estimate, Factors, Figure, Noise, Status
from tracereg.core.options import Options
from tracereg.core.rows import Rows
from tracereg.core.solver import WorkingRule, as_observed
from tracereg.estimates.least_squares import Basis, Covariance, Doubt
from tracereg.estimates.regression import RegressionDetail
from tracereg.linalg.aliasing import Aliases, aliases, column_norms, shifted
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.lowrank import component_signs
from tracereg.linalg.projection import Projection
from tracereg.linalg.threads import blas_for, serial_blas
from tracereg.linalg.whitening import r_factor
from tracereg.solvers.noise import serial
from tracereg.solvers.noise.residuals import row_covariance
from tracereg.solvers.noise.stretches import Stretch
from tracereg.solvers.projection import calibration, goodness, passes
from tracereg.solvers.projection.cell_weights import CellMoments
from tracereg.solvers.projection.crossval import Tuning, shrinkage, tune
from tracereg.solvers.projection.global_test import global_pvalue
from tracereg.solvers.projection.remainder import remainder
from tracereg.solvers.projection.rules import RULES
from tracereg.solvers.projection.spectrum import Components, Spectrum, decompose, unpenalised


def fit(
    rows: Rows,
    working: WorkingRule,
    options: Options,
    start: Estimate[RegressionDetail] | None = None,
) -> Estimate[RegressionDetail]:
    data = compress(rows, working)
    options = options_in_force(options, data.projection)
    return fit_prepared(prepare(data, rows, working, options), options, start)


@dataclass(frozen=True)
class Compressed:
    """``cells`` are there only if the weights differ within rows."""

    projection: Projection
    sample: Stretch
    cells: CellMoments | None = None

    def projected(self, working: WorkingRule) -> WorkingRule:
        """The response that the projection is of."""
        return working if self.cells is None else self.cells.with_row_weights(working)


def compress(rows: Rows, working: WorkingRule) -> Compressed:
    with serial_blas():
        found = passes.project_rows(rows, working)
        if not found.has_cell_weights:
            return Compressed(found.projection, found.sample)
        cells = CellMoments.of(rows, working, found.projection)
        equivalent = passes.project_rows(rows, cells.with_row_weights(working))
    return Compressed(equivalent.projection, equivalent.sample, cells)


class Prepared(NamedTuple):
    """The data as observed, and their ``rows`` and ``projection`` as they are modelled."""

    data: Compressed
    rows: Rows
    projection: Projection


@serial_blas()
def prepare(data: Compressed, rows: Rows, working: WorkingRule, options: Options) -> Prepared:
    projection = data.projection
    if data.cells is not None:
        data.cells.check(options)
    clusters = 0 if options.run_length else rows.group_count("clusters")
    are_alike = options.cov_type == "nonrobust" and not clusters
    if are_alike and not (options.serial or options.cross_validates):
        return Prepared(data, rows, projection)
    rows = serial.as_modelled(rows, data.projected(working), options)
    if options.serial:
        projection = passes.project_rows(rows, as_observed).projection
        log_weight = projection.log_weight + serial.log_jacobian(options.serial, len(rows))
        projection = replace(projection, log_weight=log_weight)
    if not (are_alike or options.ridge or 0 < clusters < passes.FEWEST_CLUSTERS):
        projection = replace(projection, row_covariance=row_covariance(projection, rows))
    if clusters >= passes.FEWEST_CLUSTERS:
        projection = passes.with_clusters(projection, rows, as_observed)
    return Prepared(data, rows, projection)


def options_in_force(options: Options, projection: Projection) -> Options:
    """Without residuals, only held-out rows can tell signal from noise."""
    rule = RULES.get(str(options.rank))
    if options.threshold is not None or options.ridge or rule is None:
        return options
    if rule.applies(projection.df, options.sigma):
        return options
    if options.rank != "auto":
        raise ValueError(
            f"rank={options.rank!r} estimates the noise from the residuals, but {projection.count} "
            "rows leave no degrees of freedom for them. Use the default, which then "
            "cross-validates."
        )
    if options.ridge is None:
        return replace(options, needs_evidence=True, ridge="auto")
    return replace(options, needs_evidence=True, rank="cv")


def fit_prepared(
    prepared: Prepared, options: Options, start: Estimate[RegressionDetail] | None = None
) -> Estimate[RegressionDetail]:
    """The rows are read again only for folds."""
    if options.serial and options.keeps_textbook:
        return _textbook_with_filtered_errors(prepared, options)
    data, rows, projection = prepared
    with blas_for(min(projection.count, len(projection.mean))):
        tuning = None
        if options.cross_validates:
            folds = passes.folds(rows, as_observed, options, projection)
            is_testable = options.needs_evidence and not (
                rows.group_count("fold_groups") or rows.splits
            )
            pvalue = global_pvalue(projection, rows) if is_testable else np.nan
            tuning = tune(projection, folds, options, pvalue)
            spectrum = decompose(projection, options.scaling, tuning.penalty, tuning.adapted)
        else:
            spectrum = decompose(projection, options.scaling, float(options.ridge or 0))
        choice = _choose(spectrum, options, tuning)
        is_soft = tuning is not None and tuning.soft
        components = _leading(spectrum, data.projection, choice.rank, is_soft)
        if data.cells is not None:
            warm = None if start is None else start.matrix
            components = data.cells.refit(components, options, warm)
        return _estimate(spectrum, choice, components, options, tuning, data)


def _textbook_with_filtered_errors(
    prepared: Prepared, options: Options
) -> Estimate[RegressionDetail]:
    """Least squares is unbiased, but its own residuals hide much of its error."""
    unfiltered = prepared._replace(projection=prepared.data.projection)
    textbook = fit_prepared(unfiltered, replace(options, serial=0.0))
    same_rank = replace(options, rank=textbook.selection.rank, threshold=None, keeps_textbook=False)
    filtered = fit_prepared(prepared, same_rank)
    covariance = filtered.detail.covariance
    if covariance is not None:
        projection = prepared.projection
        gaps = _coefficients(textbook) - _coefficients(filtered)
        slopes = gaps[projection.layout.intercept :]
        at_centre = gaps[0] + covariance.basis.centre @ slopes
        shift = np.vstack([np.sqrt(projection.weight) * at_centre, projection.design @ slopes])
        doubt = _doubt(decompose(projection, options.scaling), filtered.selection.rank, options)
        covariance = replace(covariance, shift=shift, doubt=doubt)
    detail = replace(
        textbook.detail,
        covariance=covariance,
        projection=prepared.projection,
        overall_pvalue=filtered.detail.overall_pvalue,
    )
    return replace(textbook, detail=detail)


def _coefficients(estimate: Estimate[RegressionDetail]) -> Array:
    return np.vstack([estimate.coefficients.values, estimate.matrix.dense()])


def _choose(spectrum: Spectrum, options: Options, tuning: Tuning | None) -> Choice:
    if tuning is not None:
        count = len(spectrum.values) + 1
        curve: dict[Figure, Array] = {
            "cv_error": tuning.error[:count],
            "cv_se": tuning.standard_error[:count],
        }
        return at_rank(spectrum.values, tuning.rank, curve)
    if options.threshold is not None:
        return at_threshold(spectrum.values, options.threshold)
    if isinstance(options.rank, str):
        return RULES[options.rank].choose(spectrum, options.sigma)
    return at_rank(spectrum.values, options.rank)


def chosen_by(options: Options, folds: int) -> str:
    if options.threshold is not None:
        return GIVEN_THRESHOLD
    if not isinstance(options.rank, str):
        return GIVEN_RANK
    if not folds:
        return RULES[options.rank].description
    return f"{folds}-fold CV, 1-SE rule" if options.one_se else f"{folds}-fold cross-validation"


def _leading(spectrum: Spectrum, observed: Projection, rank: int, soft: bool) -> Components:
    projection = spectrum.projection
    factors = shrinkage(spectrum.values, rank, soft)
    loadings = spectrum.scaling.loadings(spectrum.right(rank))
    # A fit that does not depend on the responses' units must not take its signs from them.
    units = projection.response_norms if spectrum.scaling_name else np.ones(len(loadings))
    signs = component_signs(divide_or_zero(loadings, units[:, None]))
    matrix = Factors(spectrum.coefficients(rank) * (factors * signs), loadings * signs)
    squares = goodness.sums_of_squares(observed, matrix, fitted_on=projection)
    return Components(projection, matrix, squares, shrinkage=factors, signs=signs)


def _estimate(
    spectrum: Spectrum,
    choice: Choice,
    components: Components,
    options: Options,
    tuning: Tuning | None,
    data: Compressed,
) -> Estimate[RegressionDetail]:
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
        is_wide=projection.is_wide,
        ridge=0.0 if ridge is None else ridge.penalty,
        penalties=np.zeros(layout.predictors) if ridge is None else ridge.penalty / ridge.relevance,
        shrinkage=components.shrinkage,
        folds=folds,
        shares=goodness.shares(spectrum, data.projection, components),
        covariance=covariance,
        projection=projection if cells is None else None,
        spans_constant=goodness.predictors_span_constant(data.projection),
        overall_pvalue=np.nan if rank else _overall_pvalue(spectrum, tuning),
    )
    return Estimate(
        matrix=matrix,
        coefficients=Coefficients(np.vstack([intercept, slopes]) if layout.intercept else slopes),
        aliased=_aliased(spectrum),
        selection=choice.selection(chosen_by(options, folds), spectrum.values, noise_level),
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


def _overall_pvalue(spectrum: Spectrum, tuning: Tuning | None) -> float:
    if spectrum.has_noise and spectrum.usable and spectrum.ridge is None:
        return calibration.overall_pvalue(spectrum)
    return np.nan if tuning is None else tuning.global_pvalue


def _aliased(spectrum: Spectrum) -> Aliases:
    """A ridge fit and a wide one share a coefficient among collinear predictors, and so leave out
    only those that are constant."""
    projection = spectrum.projection
    z = projection.layout.covariates
    is_constant = projection.norms[: projection.layout.width] == 0
    tolerances = np.where(is_constant, np.inf, 0.0)
    if spectrum.ridge is None and not projection.is_wide:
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
    weights = loadings
    if spectrum.scaling_name:
        weights = spectrum.scaling.weights(spectrum.right(rank) * components.signs)
    optimism = spectrum.optimism(rank)
    through = r_factor(spectrum.residual_along(rank) * components.signs * optimism) @ loadings.T
    predicts_by_rows = options.is_learned or options.cov_type == "runs"
    return Covariance(
        basis=Basis.of(projection, spectrum.left[:, :rank]),
        weights=weights * optimism,
        loadings=loadings,
        noise=np.stack([projection.residual_norms, column_norms(through)]) ** 2 / projection.df,
        full=projection.response,
        response_mean=projection.mean[projection.layout.width :],
        doubt=_doubt(spectrum, rank, options),
        row_covariance=projection.row_covariance if predicts_by_rows else None,
    )


def _doubt(spectrum: Spectrum, rank: int, options: Options) -> Doubt | None:
    """Rank 0 is a failure to find anything, and so claims nothing about what was cut."""
    is_chosen = isinstance(options.rank, str) and options.threshold is None
    if not (is_chosen and rank < spectrum.usable and spectrum.has_noise):
        return None
    share = remainder(spectrum, rank).signal_share if rank else 1.0
    return Doubt(share, spectrum.left[:, rank])
