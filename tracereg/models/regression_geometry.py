"""What `cca` and `dbrda` ask of a fit, and how the shift of their sums of squares is undone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tracereg.arguments import refuse
from tracereg.core.estimate import Estimate
from tracereg.core.geometry import Geometry
from tracereg.core.options import Options
from tracereg.data.rows import LabelledRows
from tracereg.estimates.regression import RegressionDetail
from tracereg.formula.design import Design
from tracereg.linalg.projection import Projection
from tracereg.models.regression_data import Fit, RegressionData
from tracereg.results.shuffling import rank_by_axes
from tracereg.solvers.noise.learning import Request
from tracereg.solvers.projection.spectrum import decompose


def in_geometry(design: Design, request: Request, options: Options, df: int) -> Request:
    """A transform has already said how the responses count, and perhaps the rows."""
    geometry = design.geometry
    if geometry.name == "RDA":
        is_settled = design.has_own_metric and request.scaling == "auto"
        return request._replace(scaling=None) if is_settled else request
    refused = {
        "scaling=": request.asks_for_scaling,
        "serial=": request.asks_for_serial,
        "ridge=": bool(options.ridge),
        "robust=True": options.robust,
        "sparse=True": options.terms is not None,
    }
    refuse(refused, f"does not go with {geometry.name}. Leave it out, or use rsc.")
    if not df and options.fixed_rank is None:
        raise ValueError("The terms leave no residuals to choose a rank by. Use fewer of them.")
    return request._replace(scaling=None, serial=False)


def fit_in_geometry(
    data: RegressionData, rows: LabelledRows, geometry: Geometry, options: Options, request: Request
) -> Fit:
    projection = data.compressed.projection
    if options.rank_is_free and options.sigma is None:
        # The tests rearrange the rows as the model of the noise allows.
        learned = data.with_rows_learned(rows.numbers, options, request)
        spectrum = decompose(projection, None)
        rank = rank_by_axes(spectrum, rows.in_memory(geometry.name), geometry, learned)
        options, estimate = data.fit(rows.numbers, replace(options, rank=rank), request)
        selection = replace(estimate.selection, chosen_by="permutation tests")
        estimate = replace(estimate, selection=selection)
    else:
        options, estimate = data.fit(rows.numbers, options, request)
    return Fit(options, _without_shift(estimate, projection, geometry.shift))


def _without_shift(
    estimate: Estimate[RegressionDetail], projection: Projection, shift: float
) -> Estimate[RegressionDetail]:
    """Each direction among the rows got the same share of the shifted total."""
    if not shift:
        return estimate
    per_direction = shift / float(np.sum(projection.response_norms**2))
    total = 1 - per_direction * (projection.count - 1)
    shifted = estimate.selection.figures["rsquared"]
    by_rank = (shifted - per_direction * np.arange(len(shifted))) / total
    figures = dict(estimate.selection.figures)
    figures["rsquared"] = by_rank
    shares = estimate.detail.shares
    by_covariates = float(shares.by_covariates - per_direction * projection.covariate_rank) / total
    return replace(
        estimate,
        selection=replace(estimate.selection, figures=figures),
        status=replace(estimate.status, rsquared=float(by_rank[estimate.selection.rank])),
        detail=replace(estimate.detail, shares=replace(shares, by_covariates=by_covariates)),
    )
