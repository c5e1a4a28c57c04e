"""The last step of a trace regression, of matrices or diagonals: the covariates and the noise."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tracereg.core.covariates import Covariates
from tracereg.core.estimate import Coefficients, Estimate, Factors, Noise, Selection
from tracereg.core.goodness import assess, residual_scale
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.core.solver import Working
from tracereg.estimates.trace import MatrixCovariance, TraceDetail
from tracereg.linalg.arrays import Array


@dataclass(frozen=True)
class Term:
    """The rank-penalized term, as fitted to what the covariates leave.

    ``on_basis`` has the coordinates of the predictors in the covariates' basis. The closed form
    has no ``covariance``: its design is taken to be independent of the covariates, so the error of
    the matrix acts on them as more noise, and it is in the residuals.
    """

    matrix: Factors
    selection: Selection
    is_diagonal: bool
    used_dof: float = 0.0
    covariance: MatrixCovariance | None = None
    on_basis: Array | None = None
    ridge_share: float = 0.0
    converged: bool = True
    iterations: int = 0
    capped: bool = False


def complete_estimate(
    term: Term, block: Block, working: Working, covariates: Covariates, options: Options
) -> Estimate[TraceDetail]:
    detail = TraceDetail(is_diagonal=term.is_diagonal, ridge_share=term.ridge_share)
    of_term = block.predictors.times(detail.entries(term.matrix)[:, None])[:, 0]
    resid, coordinates = covariates.partial_out(working.values - of_term)
    params = covariates.axes @ coordinates
    df_resid = max(covariates.dof - term.used_dof, 0.0)
    scale = residual_scale(float(resid @ resid), df_resid, options)
    covariate_root = np.sqrt(scale * options.inflation) * covariates.axes
    cov = covariate_root @ covariate_root.T
    if term.covariance is not None and term.on_basis is not None:
        on_covariates = covariates.axes @ term.on_basis
        cov += term.covariance.of_products(on_covariates)
        detail = replace(
            detail,
            covariance=term.covariance,
            covariate_root=covariate_root,
            on_covariates=on_covariates,
            reveals_rows=term.ridge_share > 0 and len(block) <= block.predictors.width,
        )
    weights = working.value_weights
    fitted = working.values - (resid if weights is None else resid / np.sqrt(weights))
    status = assess(working.values, fitted, weights, block.intercept, options.scale)
    return Estimate(
        matrix=term.matrix,
        coefficients=Coefficients(params[:, None], cov),
        aliased=covariates.aliased,
        selection=term.selection,
        noise=Noise(float(np.sqrt(scale)), df_resid),
        status=replace(
            status, converged=term.converged, iterations=term.iterations, capped=term.capped
        ),
        detail=detail,
    )
