"""What `cca` and `dbrda` ask of a fit, and how the shift of their sums of squares is undone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tracereg.arguments import refuse
from tracereg.core.estimate import Estimate
from tracereg.core.geometry import Geometry
from tracereg.core.options import Options
from tracereg.data.rows import MemoryRows
from tracereg.estimates.regression import RegressionDetail
from tracereg.formula.design import Design
from tracereg.inference import permutation
from tracereg.inference.anova import anova
from tracereg.linalg.projection import Projection
from tracereg.results.shuffling import shuffling_of
from tracereg.solvers.noise.learning import Request
from tracereg.solvers.projection.spectrum import decompose

# The chance of adding an axis that is not there, and the permutations for each test.
_LEVEL = 0.04
_PERMUTATIONS = 299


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


def tested_rank(projection: Projection, rows: MemoryRows, geometry: Geometry, seed: int) -> int:
    """For correspondence analysis, whose heaviest rows can hide their noise from the residuals."""
    spectrum = decompose(projection, None)
    cov_type = "nonrobust" if rows.block.clusters is None else "cluster"
    shuffle = shuffling_of(rows, cov_type, _PERMUTATIONS, None, None, seed).shuffle
    for rank, axis in enumerate(permutation.axes(spectrum.left, spectrum.usable)):
        table = anova(spectrum, rows.block, [axis], shuffle, _PERMUTATIONS, False, geometry)
        if table.pvalue[0] > _LEVEL:
            return rank
    return spectrum.usable


def without_shift(
    estimate: Estimate[RegressionDetail], projection: Projection, shift: float
) -> Estimate[RegressionDetail]:
    """Each direction among the rows got the same share of the shifted total."""
    if not shift:
        return estimate
    each = shift / np.sum(projection.response_norms**2)
    real = 1 - each * (projection.count - 1)
    figures = dict(estimate.selection.figures)
    shares = figures["rsquared"]
    figures["rsquared"] = (shares - each * np.arange(len(shares))) / real
    detail = estimate.detail
    by_covariates = (detail.shares.by_covariates - each * projection.covariate_rank) / real
    return replace(
        estimate,
        selection=replace(estimate.selection, figures=figures),
        status=replace(
            estimate.status, rsquared=float(figures["rsquared"][estimate.selection.rank])
        ),
        detail=replace(detail, shares=replace(detail.shares, by_covariates=float(by_covariates))),
    )
