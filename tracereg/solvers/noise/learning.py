"""From what the user asked for, and what the residuals show, to the options of the fit.

================== ============================ ==================================
The residuals are  With the default rank rule   With a given rank or a named rule
================== ============================ ==================================
not white          ``scaling="noise"``          nothing changes
unequal by row     ``cov_type="HC3"``           the same
serial             ``cov_type="runs"``, filter  the same, but not for the estimate
================== ============================ ==================================

The filter is not used where it would change what is estimated: see `autoregression`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import add
from typing import Literal, NamedTuple

from tracereg.core.options import Options
from tracereg.core.rows import Rows
from tracereg.core.solver import WorkingRule
from tracereg.linalg.projection import Projection
from tracereg.linalg.threads import serial_blas
from tracereg.solvers.noise import responses, screen, serial
from tracereg.solvers.noise.autoregression import Neighbours
from tracereg.solvers.noise.residuals import Residuals
from tracereg.solvers.noise.screen import Findings
from tracereg.solvers.projection.calibration import falling
from tracereg.solvers.projection.preparation import Compressed, Prepared
from tracereg.solvers.projection.scaling import has_covariance

# The chance that classical noise is taken for any one of the others, in small data.
_LEVEL = 0.01
# Below this p-value in a sample, all rows are read, unless the sample leaves no doubt.
_SUSPECT = 0.01
_CERTAIN = 1e-9
# A series that is worth fewer independent rows shows no return to a level. Its filtered fit is one
# of changes, and can miss the levels by far. Tuned on the series of benchmarks.real_regressions.
_LEAST_EFFECTIVE_ROWS = 5

CLASSICAL = Findings(unequal=1.0, serial=1.0, kurtosis=1.0)


class Request(NamedTuple):
    """The arguments of ``fit`` that may be ``"auto"``. A ``run_length`` of 0 is to be chosen."""

    scaling: str | None
    cov_type: str
    serial: float | bool | Literal["auto"]
    run_length: int = 0


@serial_blas()
def examine(
    data: Compressed, rows: Rows, working: WorkingRule, before_reading: Callable[[], object]
) -> Findings:
    """Long data are read again only if their sample is suspect, or may have missed something."""
    projection = data.projection
    sample = data.sample
    fit = Residuals.of(projection)
    if not (fit.df and len(fit.columns)):
        return CLASSICAL
    standardized = fit.standardized(sample)
    effective = screen.effective_responses(standardized.residuals)
    sums = screen.sums_of(fit, standardized, sample.follows)
    found = screen.findings(sums, effective)
    is_sorted = screen.is_sorted_by_a_response(sample, projection.layout.width)
    if is_sorted:
        found = found._replace(serial=1.0)
    if sample.is_whole or found.serial < _CERTAIN:
        return found
    is_clear = found.unequal < _CERTAIN or (
        found.unequal > _SUSPECT and screen.stands_for_all(sample, projection)
    )
    if is_clear and found.serial > _SUSPECT:
        return found
    before_reading()
    sums = rows.reduce(partial(screen.sums_of_block, fit, data.projected(working)), add)
    found = screen.findings(sums, effective)
    return found._replace(serial=1.0) if is_sorted else found


def needs_examining(request: Request, options: Options) -> bool:
    """A given sigma says that the noise is white, and clusters cover all that rows can do."""
    if options.sigma is not None or request.cov_type in ("nonrobust", "cluster"):
        return False
    return request.cov_type == "auto" or request.serial == "auto"


def with_rows_learned(
    options: Options,
    request: Request,
    found: Findings,
    data: Compressed,
    rows: Rows,
    working: WorkingRule,
) -> Options:
    projection = data.projection
    level = falling(_LEVEL, projection)
    is_serial = found.serial < level if request.serial == "auto" else bool(request.serial)
    cov_type = request.cov_type
    if cov_type == "auto":
        is_unequal = found.unequal < level and projection.df and not options.ridge
        cov_type = "runs" if is_serial else "HC3" if is_unequal else "nonrobust"
    length = request.run_length or serial.run_length(projection.count)
    options = replace(
        options,
        cov_type=cov_type,
        is_learned=request.cov_type == "auto",
        run_length=length if cov_type == "runs" else 0,
    )
    if not isinstance(request.serial, bool | str):
        return replace(options, serial=request.serial)
    may_filter = projection.df and data.cells is None and not options.ridge
    if request.serial is True or (is_serial and may_filter):
        return _with_filter(options, projection, rows, working, is_forced=request.serial is True)
    return options


@serial_blas()
def _with_filter(
    options: Options, projection: Projection, rows: Rows, working: WorkingRule, is_forced: bool
) -> Options:
    noisy = Residuals.of(projection).columns
    if not (projection.df and len(noisy)):
        raise ValueError("serial=True needs residuals to learn from. Give the correlation itself.")
    neighbours = Neighbours.of(rows, working, noisy)
    rho = neighbours.correlation()
    if is_forced:
        return replace(options, serial=rho)
    if not neighbours.are_exogenous(rho):
        return options
    effective_rows = projection.count * (1 - rho) / (1 + rho)
    filters_estimate = _is_default_rule(options) and effective_rows >= _LEAST_EFFECTIVE_ROWS
    return replace(options, serial=rho, filters_estimate=filters_estimate)


@serial_blas()
def with_scaling_learned(
    options: Options, request: Request, found: Findings, prepared: Prepared
) -> Options:
    projection = prepared.filtered or prepared.projection
    if request.scaling != "auto":
        return replace(options, scaling=request.scaling)
    level = falling(_LEVEL, projection)
    scaling = None
    if options.needs_evidence or (options.rank_is_free and options.ridge):
        scaling = "standardize" if responses.equal_spread_pvalue(projection) < level else None
    elif _is_default_rule(options) and responses.white_pvalue(projection, found.kurtosis) < level:
        can_whiten = has_covariance(projection) and prepared.data.cells is None
        scaling = "noise" if can_whiten else "standardize"
    return replace(options, scaling=scaling)


def _is_default_rule(options: Options) -> bool:
    return options.rank_is_free and options.sigma is None and not options.ridge
