"""The regression from end to end: by projection, or by reweighting if it has a family."""

from __future__ import annotations

from tracereg.core.estimate import Estimate
from tracereg.core.options import Options
from tracereg.core.rows import Rows
from tracereg.core.solver import WorkingRule
from tracereg.estimates.regression import RegressionDetail
from tracereg.solvers.glm import assembly as glm
from tracereg.solvers.projection import solver as projection
from tracereg.solvers.selection import solver as selection


def fit(
    rows: Rows,
    working: WorkingRule,
    options: Options,
    start: Estimate[RegressionDetail] | None = None,
) -> Estimate[RegressionDetail]:
    if options.terms is not None:
        block = rows.in_memory("sparse=True")
        return selection.fit_chosen(block, selection.choose(block, options, fit), options, fit)
    if options.family is None:
        return projection.fit(rows, working, options, start)
    return glm.fit(rows, options)
