"""Serial rows in a regression with a family.

The Pearson residuals of a first fit are examined as the responses of a Gaussian regression. If that
would allow for serial rows, runs of neighbouring rows become the clusters of the tests and errors.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from tracereg.core.estimate import Estimate
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows, in_chunks
from tracereg.core.solver import Working, as_observed
from tracereg.estimates.regression import RegressionDetail
from tracereg.inference.score_tests import link_derivatives
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.columns import Columns
from tracereg.linalg.threads import serial_blas
from tracereg.solvers.glm import assembly as glm
from tracereg.solvers.noise import learning, serial, sorting
from tracereg.solvers.noise.examination import examine
from tracereg.solvers.noise.learning import Request
from tracereg.solvers.noise.stretches import examined
from tracereg.solvers.projection import passes
from tracereg.solvers.projection.preparation import compress


def fit(
    rows: Rows, options: Options, request: Request
) -> tuple[Options, Estimate[RegressionDetail]]:
    """With the options that were in force. Maximum likelihood keeps the textbook's errors."""
    length = 0
    if request.cov_type == "runs" or (request.serial is True and request.cov_type == "auto"):
        length = request.run_length or serial.run_length(len(rows))
    else:
        estimate = glm.fit(rows, options)
        if request.serial and options.shrinks and learning.needs_examining(request, options):
            length = _learned_length(rows, estimate, request)
        if not length:
            return options, estimate
    options = replace(options, cov_type="runs", run_length=length)
    return options, glm.fit(rows, options)


@serial_blas()
def _learned_length(rows: Rows, estimate: Estimate[RegressionDetail], request: Request) -> int:
    """0 if the rows are not serial."""
    working = partial(_pearson_residuals, estimate)
    data = compress(rows, working)
    found = examine(data, rows, working, before_reading=lambda: None)
    learned = learning.with_rows_learned(Options(), request, found, data, rows, working)
    if not learned.run_length:
        return 0
    # The residuals hide the order of the responses themselves, and of their total.
    sample = passes.project_rows(rows, as_observed).sample
    width = rows.layout.width
    with_total = np.column_stack([sample.values, sample.values[:, width:].sum(axis=1)])
    is_sorted = sorting.is_sorted(sample._replace(values=with_total), width)
    return 0 if is_sorted else learned.run_length


def _pearson_residuals(estimate: Estimate[RegressionDetail], block: Block) -> Working:
    def of_chunk(chunk: Block) -> list[Array]:
        both = link_derivatives(estimate, chunk)
        score, information = both[..., examined(both.shape[2])]
        return [divide_or_zero(score, np.sqrt(information))]

    return Working(Columns.of(np.vstack(in_chunks(of_chunk)(block))))
