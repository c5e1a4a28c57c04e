"""From what the user asked for, and what the residuals show, to the options of the fit.

============================================ ===========================================
The residuals are                            The fit gets
============================================ ===========================================
not white                                    ``scaling="noise"``, under the default rule
unequal by row                               ``cov_type="HC3"``
serial only because the rows were sorted     nothing more
serial, and tied to neighbours' predictors   ``cov_type="runs"``
serial otherwise                             that, and the filter
============================================ ===========================================

The filter always serves the errors, the tests and the default rule. It serves the estimate only
under that rule, and only if the series is long enough to return to its level.

Whatever the residuals are, predictors that build on past responses get the tests of `feedback`.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import ceil
from typing import Literal, NamedTuple

import numpy as np

from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.core.solver import WorkingRule
from tracereg.linalg.arrays import Array
from tracereg.linalg.projection import Projection
from tracereg.linalg.threads import serial_blas
from tracereg.solvers.noise import responses, serial, sorting
from tracereg.solvers.noise.autoregression import Neighbours
from tracereg.solvers.noise.feedback import Feedback, feedback_in
from tracereg.solvers.noise.residuals import Residuals, row_covariance
from tracereg.solvers.noise.screen import Findings
from tracereg.solvers.projection.calibration import falling
from tracereg.solvers.projection.preparation import Compressed, Prepared, prepare
from tracereg.solvers.projection.scaling import has_covariance

# The chance that classical noise is taken for any one of the others, in small data.
LEVEL = 0.01
# The levels at which neighbours' predictors show that rows which may be sorted are so, and that any
# others should not be filtered.
SORTED_LEVEL = 0.02
_EXOGENEITY_LEVEL = 0.001
# A series that is worth fewer independent rows shows no return to a level. Its filtered fit is one
# of changes, and can miss the levels by far. Tuned on the series of benchmarks.real_regressions.
LEAST_EFFECTIVE_ROWS = 5
# Fewer runs than this are shortened, if their variances keep this share.
_ENOUGH_RUNS = 30
_SHARE_KEPT = 0.8


class Request(NamedTuple):
    """The arguments of ``fit`` that may be ``"auto"``. A ``run_length`` of 0 is to be chosen."""

    scaling: str | None
    cov_type: str
    serial: float | bool | Literal["auto"]
    run_length: int = 0

    @property
    def asks_for_scaling(self) -> bool:
        return self.scaling not in ("auto", None)

    @property
    def asks_for_serial(self) -> bool:
        return self.serial != "auto" and bool(self.serial)


def needs_examining(request: Request, options: Options) -> bool:
    """A given sigma says that the noise is white, and other kinds of errors say what rows do."""
    return options.sigma is None and request.cov_type in ("auto", "runs")


@serial_blas()
def with_rows_learned(
    options: Options,
    request: Request,
    found: Findings,
    data: Compressed,
    rows: Rows,
    working: WorkingRule,
) -> Options:
    projection = data.projection
    level = falling(LEVEL, projection)
    may_be_sorted = partial(sorting.may_be_sorted, data.sample, projection.layout.width)
    is_serial = bool(found.serial < level) if request.serial == "auto" else bool(request.serial)
    if is_serial and (not projection.df or options.ridge):  # Runs would serve only as folds.
        has_folds = rows.group_count("fold_groups") or rows.splits
        is_serial = not (has_folds or may_be_sorted())
    if is_serial and data.sample.were_sorted and not isinstance(rows, Block):
        raise ValueError(
            "The rows are serially correlated, but not in the order of their time index. Sort the "
            "Dask frame by it, or pass serial=False."
        )
    is_unequal = found.unequal < level and projection.df and not options.ridge
    learned = tuple(name for name, value in request._asdict().items() if value == "auto")

    def with_errors(for_auto: str) -> Options:
        cov_type = for_auto if request.cov_type == "auto" else request.cov_type
        length = request.run_length or serial.run_length(projection.count)
        length = length if cov_type == "runs" else 0
        return replace(options, cov_type=cov_type, run_length=length, learned=learned)

    independent = with_errors("HC3" if is_unequal else "nonrobust")
    dependent = with_errors("runs")
    if not isinstance(request.serial, bool | str):
        return replace(dependent if is_serial else independent, serial=request.serial)
    if request.serial is True:
        return replace(dependent, serial=_neighbours(data, rows, working, dependent).correlation())
    if not is_serial:
        return independent
    if not projection.df or data.cells is not None or options.ridge:
        return dependent

    feedback = feedback_in(data.sample, projection)
    if feedback is not None and feedback.is_made:
        # A filter would turn lagged levels into lagged changes, and their relation into a rank.
        return dependent

    neighbours = _neighbours(data, rows, working, dependent)
    rho = neighbours.correlation()
    pvalue = neighbours.exogeneity_pvalue(rho)
    if pvalue < SORTED_LEVEL and may_be_sorted():
        return independent
    if pvalue < _EXOGENEITY_LEVEL:
        return dependent
    effective_rows = projection.count * (1 - rho) / (1 + rho)
    filters_estimate = _is_default_rule(options) and effective_rows >= LEAST_EFFECTIVE_ROWS
    return replace(dependent, serial=rho, filters_estimate=filters_estimate)


def _neighbours(data: Compressed, rows: Rows, working: WorkingRule, options: Options) -> Neighbours:
    fit = Residuals.of(data.projection)
    if data.projection.df and len(fit.columns):
        neighbours = Neighbours.of(rows, working, options, fit)
        if neighbours.pairs.count:
            return neighbours
    raise ValueError(
        "serial=True needs residuals, and neighbouring rows within any groups, to learn from."
    )


@serial_blas()
def with_scaling_learned(
    options: Options, request: Request, found: Findings, prepared: Prepared
) -> Options:
    projection = prepared.filtered or prepared.projection
    if request.scaling != "auto":
        return options
    scaling = None
    if options.needs_evidence:
        scaling = "standardize" if responses.differ_widely(projection) else None
    elif _is_default_rule(options):
        scaling = default_scaling(projection, found.kurtosis)
    if scaling and prepared.data.cells is not None:
        scaling = "standardize"
    return replace(options, scaling=scaling)


def feedback_learned(options: Options, request: Request, prepared: Prepared) -> Feedback | None:
    """Robust errors and clusters do not allow for it, so it is looked for in any least-squares
    fit whose rows were not declared classical."""
    is_classical = options.sigma is not None or request.cov_type == "nonrobust"
    if is_classical or request.serial is False or options.ridge or prepared.data.cells is not None:
        return None
    return feedback_in(prepared.data.sample, prepared.filtered or prepared.projection)


def default_scaling(projection: Projection, kurtosis: float = 1.0) -> str | None:
    if responses.white_pvalue(projection, kurtosis) >= falling(LEVEL, projection):
        return None
    return "noise" if has_covariance(projection) else "standardize"


@serial_blas()
def with_shorter_runs(
    options: Options, data: Compressed, rows: Rows, working: WorkingRule
) -> Options:
    """Few runs make errors noisy. So they are cut short where that loses little of the variance of
    the mean, and of the slopes."""
    if len(rows) >= _ENOUGH_RUNS * options.run_length or options.ridge:
        return options
    plain = replace(options, cov_type="nonrobust", filters_estimate=True)
    projection = prepare(data, rows, working, plain).projection

    def variances(length: int) -> Array:
        in_runs = replace(options, run_length=length)
        runs = serial.as_modelled(rows, data.projected(working), in_runs)
        covariance = row_covariance(projection, runs)
        if covariance is None:
            return np.zeros(2)
        return np.array([covariance[0, 0], covariance[1:, 1:].trace()])

    in_long_runs = variances(options.run_length)
    for divisor in (4, 2):
        length = max(ceil(options.run_length / divisor), 2)
        if in_long_runs.any() and np.all(variances(length) >= _SHARE_KEPT * in_long_runs):
            return replace(options, run_length=min(length, options.run_length))
    return options


def _is_default_rule(options: Options) -> bool:
    return options.rank_is_free and options.sigma is None and not options.ridge
