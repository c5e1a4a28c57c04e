"""From a fit of independent rows to the serial correlation in force, and the fit under it.

Where each task has rows enough, ρ is learned from its least squares on all columns, as in the
regression. Otherwise the design is what the fit has kept, and the fit and ρ are found in turn.
Many serial predictors can fit serial noise so well that none shows in the residuals, so with those
the turns begin at rank 0.

A series that is worth few independent rows shows no return to a level, and its filtered fit can
miss the levels by far. The filter then only tests for signal, and the errors are inflated instead.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from tracereg.core.convergence import warn_if_unfinished
from tracereg.core.estimate import D, Estimate
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.core.solver import Solver, as_observed
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.threads import serial_blas
from tracereg.solvers.noise import learning, sorting
from tracereg.solvers.noise.stretches import Stretch, examined
from tracereg.solvers.reweighted import Links
from tracereg.solvers.series.residuals import LeastSquares, Sample, TaskResiduals

# Least squares on more columns would take longer than the fit.
_MOST_COLUMNS = 200
_MOST_TURNS = 6
# The turns end when ρ moves by less than this share of its distance from 1.
_SETTLED = 0.05


def with_serial(
    solver: Solver[D],
    block: Block,
    options: Options,
    independent: Estimate[D],
    request: float | bool | Literal["auto"],
) -> tuple[Options, Estimate[D]]:
    """Textbook fits, and those whose noise was given, are filtered only on request."""
    is_default = options.shrinks and options.sigma is None
    if not request or (request == "auto" and not is_default):
        return options, independent
    before = independent.status
    if before.set_aside is not None:
        block = block.take(np.delete(np.arange(len(block)), before.set_aside))
    if isinstance(request, bool | str):
        options, estimate = _learned(solver, block, options, independent, is_forced=request is True)
    else:
        options = replace(options, serial=request)
        estimate = solver(block, as_observed, options)
    if estimate is independent:
        return options, independent
    warn_if_unfinished(estimate.status, stacklevel=3)
    status = replace(
        estimate.status,
        dropped=before.dropped,
        set_aside=before.set_aside,
        out_of_range=before.out_of_range,
    )
    return options, replace(estimate, status=status)


def _learned(
    solver: Solver[D], block: Block, options: Options, independent: Estimate[D], is_forced: bool
) -> tuple[Options, Estimate[D]]:
    with serial_blas():
        sample = Sample.of(block)
        if not (is_forced or (_is_suspect(sample, independent) and not _is_sorted(sample))):
            return options, independent
    width = block.layout.width
    is_narrow = width <= _MOST_COLUMNS and 2 * (width + 1) <= sample.has_row.shape[1]
    may_be_sorted = _may_be_sorted(sample, _some_columns(sample.block))
    estimate = independent
    if not (is_narrow or may_be_sorted):
        estimate = solver(block, as_observed, replace(options, rank=0))

    in_force = options
    for turn in range(_MOST_TURNS):
        design = sample.block.design.dense() if is_narrow else _kept(sample.block, estimate)
        residuals = _residuals(sample, estimate, design)
        if not (is_forced or residuals.serial_pvalue() < learning.LEVEL):
            return options, independent
        if not residuals.follows.any():
            raise ValueError(
                "serial=True needs residuals of neighbouring rows, in the same task, to learn from."
            )
        rho = residuals.correlation()
        is_in_doubt = may_be_sorted and not (is_forced or turn)
        if is_in_doubt and residuals.agreement_pvalue(rho) < learning.SORTED_LEVEL:
            return options, independent
        # What the fit took along columns that the design lacks passes for a negative correlation.
        if rho < 0 and not (is_forced or is_narrow):
            return options, independent
        if turn and abs(rho - in_force.serial) < _SETTLED * (1 - abs(rho)):
            break
        in_force = replace(options, serial=rho)
        if is_narrow:
            break
        estimate = solver(block, as_observed, in_force)

    rho = in_force.serial
    effective_rows = sample.series_length * (1 - rho) / (1 + rho)
    if effective_rows < learning.LEAST_EFFECTIVE_ROWS and not is_forced:
        inflation = residuals.inflation(rho)
        in_force = replace(in_force, filters_estimate=False, inflation=inflation)
    elif not is_narrow:
        return in_force, estimate
    return in_force, solver(block, as_observed, in_force)


def _kept(block: Block, estimate: Estimate[D]) -> Array:
    """The combinations of the predictors that the fit uses."""
    if block.column is None:
        return estimate.predict(replace(block, offset=None))
    return block.predictors.times(estimate.matrix.left)


def _residuals(sample: Sample, estimate: Estimate[D], design: Array) -> TaskResiduals:
    block = sample.block
    asked = as_observed(block)
    if estimate.family is not None:
        links = Links(estimate.family.distribution, estimate.predict(block))
        asked = links.working(block, smoothing=0.0)
    weights = np.ones(len(block)) if asked.weights is None else asked.weights
    if estimate.noise.by_design is not None:
        weights = divide_or_zero(weights, estimate.noise.by_design.at(block))
    errors = asked.values - estimate.predict(replace(block, offset=None))[:, 0]
    return TaskResiduals.of(sample, design, errors, weights)


def _is_suspect(sample: Sample, estimate: Estimate[D]) -> bool:
    """A quick look at the residuals, and at the response, in case the fit has taken its noise."""
    count = len(sample.block)
    none = np.empty((count, 0))
    response = TaskResiduals.of(sample, none, as_observed(sample.block).values, np.ones(count))
    both = response, _residuals(sample, estimate, none)
    return any(each.serial_pvalue() < learning.LEVEL for each in both)


def _is_sorted(sample: Sample) -> bool:
    """Whether the response shows it."""
    columns = _some_columns(sample.block)
    response = sample.block.response.dense()
    steps = np.diff(response[:, 0])[sample.follows[sample.has_row][1:]]
    if np.any(steps > 0) and np.any(steps < 0):
        return sorting.is_sorted(_stretch(sample, np.hstack([columns, response])), columns.shape[1])
    # In a short task, predictors that rise with the response look serial until it is taken out.
    design = sample.stacked(np.column_stack([np.ones(len(response)), response]))
    rest = LeastSquares.of(design, sample.stacked(columns)).residuals
    return _may_be_sorted(sample, rest[sample.has_row])


def _some_columns(block: Block) -> Array:
    return block.design.only(examined(block.layout.width)).dense()


def _may_be_sorted(sample: Sample, columns: Array) -> bool:
    return sorting.may_be_sorted(_stretch(sample, columns), columns.shape[1])


def _stretch(sample: Sample, values: Array) -> Stretch:
    follows = sample.follows[sample.has_row]
    return Stretch(values, np.ones(len(values)), follows, have_times=sample.block.times is not None)
