"""The `screen` of the rows: on their sample first, and on all of them only if that is needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from operator import add

from tracereg.core.rows import Rows
from tracereg.core.solver import WorkingRule
from tracereg.linalg.threads import serial_blas
from tracereg.solvers.noise import screen, sorting
from tracereg.solvers.noise.residuals import Residuals
from tracereg.solvers.noise.screen import Findings, Sums
from tracereg.solvers.projection.preparation import Compressed

# Below this p-value in a sample, all rows are read, unless the sample leaves no doubt.
_SUSPECT = 0.01
_CERTAIN = 1e-9

CLASSICAL = Findings(unequal=1.0, serial=1.0, kurtosis=1.0)


@serial_blas()
def examine(
    data: Compressed, rows: Rows, working: WorkingRule, before_reading: Callable[[], object]
) -> Findings:
    """``before_reading`` is called if the sample is suspect, or may have missed something."""
    projection = data.projection
    sample = data.sample
    fit = Residuals.of(projection)
    if not (fit.df and len(fit.columns)):
        return CLASSICAL
    standardized = fit.standardized(sample)
    effective = screen.effective_responses(standardized.residuals)
    sums = screen.sums_of(fit, standardized, sample.follows)
    is_sorted = cache(partial(sorting.is_sorted, sample, projection.layout.width))

    def judged(sums: Sums, margin: float = 1.0) -> Findings:
        found = screen.findings(sums, effective, margin)
        return found._replace(serial=1.0) if found.serial < _SUSPECT and is_sorted() else found

    if sample.is_whole:
        return judged(sums)
    # The margins make it rare for the sample to decide otherwise than all rows would.
    strict = judged(sums, margin=2.0)
    lenient = judged(sums, margin=0.5)
    is_alike = lenient.unequal > _SUSPECT and screen.stands_for_all(sample, projection)
    knows_variances = strict.unequal < _CERTAIN or is_alike
    knows_order = strict.serial < _CERTAIN or lenient.serial > _SUSPECT
    if knows_variances and knows_order:
        return strict
    before_reading()
    return judged(rows.reduce(partial(screen.sums_of_block, fit, data.projected(working)), add))
