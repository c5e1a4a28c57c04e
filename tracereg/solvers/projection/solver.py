"""The rank selection criterion (RSC) of Bunea, She and Wegkamp.

Model
    Y = 1a' + ZC + XB + E, with independent rows of noise and B of low rank.
Objective
    |W^½ (Y − 1a' − ZC − XB) S|² + λ |diag(sd X) B S|² + τ² rank(B), where W holds the rows'
    weights, S is the `scaling` of the responses and λ a `ridge` penalty.
Solution
    Partial out the intercept and Z, and project Y on X. If P Y S = U D V', then
    XB = U_r D_r V_r' S⁻¹, where r counts the singular values that reach τ. With λ > 0 the same
    holds once the rows √λ diag(sd X) are appended to X, and rows of zeros to Y.

The rows are read once, by `compress`. Any rank, rule, scaling or penalty is then a small
operation on the compressed data, by `fit_compressed`. The `rules` choose τ or r.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tracereg.core.closed_form import GIVEN_RANK, GIVEN_THRESHOLD, Choice, at_rank, at_threshold
from tracereg.core.estimate import Coefficients, Estimate, Factors, Figure, Noise, Status
from tracereg.core.options import Options
from tracereg.core.rows import Rows
from tracereg.core.solver import WorkingRule
from tracereg.estimates.least_squares import Basis, Covariance
from tracereg.estimates.regression import RegressionDetail
from tracereg.linalg.aliasing import Aliases, aliases, column_norms, shifted
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.lowrank import component_signs
from tracereg.linalg.projection import Projection
from tracereg.linalg.threads import blas_for, serial_blas
from tracereg.linalg.whitening import r_factor
from tracereg.solvers.projection import goodness, passes
from tracereg.solvers.projection.cell_weights import CellMoments
from tracereg.solvers.projection.crossval import Tuning, shrinkage, tune
from tracereg.solvers.projection.rules import RULES
from tracereg.solvers.projection.spectrum import Components, Spectrum, decompose


def fit(
    rows: Rows,
    working: WorkingRule,
    options: Options,
    start: Estimate[RegressionDetail] | None = None,
) -> Estimate[RegressionDetail]:
    return fit_compressed(compress(rows, working), rows, working, options, start)


@dataclass(frozen=True)
class Compressed:
    """``cells`` are there only if the weights differ within rows."""

    projection: Projection
    cells: CellMoments | None = None


def compress(rows: Rows, working: WorkingRule) -> Compressed:
    with serial_blas():
        found = passes.project_rows(rows, working)
        if not found.has_cell_weights:
            return Compressed(found.projection)
        cells = CellMoments.of(rows, working, found.projection)
        equivalent = passes.project_rows(rows, cells.with_row_weights(working))
    return Compressed(equivalent.projection, cells)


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


def fit_compressed(
    data: Compressed,
    rows: Rows,
    working: WorkingRule,
    options: Options,
    start: Estimate[RegressionDetail] | None = None,
) -> Estimate[RegressionDetail]:
    """The rows are read again only for folds, and for clusters."""
    projection = data.projection
    options = options_in_force(options, projection)
    with blas_for(min(projection.count, len(projection.mean))):
        if data.cells is not None:
            data.cells.check(options)
        elif rows.group_count("clusters") >= passes.FEWEST_CLUSTERS:
            projection = passes.with_clusters(projection, rows, working)
        tuning = None
        if options.cross_validates:
            tuning = tune(projection, passes.folds(rows, working, options), options)
            spectrum = decompose(projection, options.scaling, tuning.penalty, tuning.adapted)
        else:
            spectrum = decompose(projection, options.scaling, float(options.ridge or 0))
        choice = _choose(spectrum, options, tuning)
        components = _leading(spectrum, choice.rank, soft=tuning is not None and tuning.soft)
        if data.cells is not None:
            warm = None if start is None else start.matrix
            components = data.cells.refit(components, options, warm)
        return _estimate(spectrum, choice, components, options, tuning, data.cells)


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


def _leading(spectrum: Spectrum, rank: int, soft: bool) -> Components:
    projection = spectrum.projection
    factors = shrinkage(spectrum.values, rank, soft)
    loadings = spectrum.scaling.loadings(spectrum.right(rank))
    # A fit that does not depend on the responses' units must not take its signs from them.
    units = projection.response_norms if spectrum.scaling_name else np.ones(len(loadings))
    signs = component_signs(divide_or_zero(loadings, units[:, None]))
    matrix = Factors(spectrum.coefficients(rank) * (factors * signs), loadings * signs)
    squares = goodness.sums_of_squares(projection, matrix)
    return Components(projection, matrix, squares, shrinkage=factors, signs=signs)


def _estimate(
    spectrum: Spectrum,
    choice: Choice,
    components: Components,
    options: Options,
    tuning: Tuning | None,
    cells: CellMoments | None,
) -> Estimate[RegressionDetail]:
    projection = components.projection
    matrix = components.matrix
    layout = projection.layout
    centre, level = np.split(projection.mean, [layout.width])
    z = layout.covariates
    covariate_weights = -projection.on_covariates(projection.design[:, z:] @ matrix.left)
    slopes = projection.on_covariates(projection.response) + covariate_weights @ matrix.right.T
    intercept = level - centre[:z] @ slopes - centre[z:] @ matrix.left @ matrix.right.T

    rank = matrix.left.shape[1]
    sigma = goodness.sigma(spectrum, rank, tuning) if cells is None else cells.sigma
    sigma = sigma if options.sigma is None else options.sigma
    rsquared = goodness.rsquared_by_rank(spectrum, components)
    is_least_squares = cells is None and spectrum.ridge is None
    figures = dict(choice.figures)
    figures["rsquared"] = rsquared
    if is_least_squares:
        figures["rss"] = spectrum.rss
    covariance = _covariance(spectrum, components) if is_least_squares else None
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
        shares=goodness.shares(spectrum, components),
        covariance=covariance,
        projection=projection if cells is None else None,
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


def _covariance(spectrum: Spectrum, components: Components) -> Covariance | None:
    projection = spectrum.projection
    if not projection.df or projection.is_wide:
        return None
    loadings = components.matrix.right
    rank = loadings.shape[1]
    weights = loadings
    if spectrum.scaling_name:
        weights = spectrum.scaling.weights(spectrum.right(rank) * components.signs)
    through = r_factor(spectrum.residual_along(rank) * components.signs) @ loadings.T
    return Covariance(
        basis=Basis.of(projection, spectrum.left[:, :rank]),
        weights=weights,
        loadings=loadings,
        noise=np.stack([projection.residual_norms, column_norms(through)]) ** 2 / projection.df,
        full=projection.response,
        response_mean=projection.mean[projection.layout.width :],
    )
