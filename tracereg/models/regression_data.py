"""The steps of one fit of a regression: learn the noise, solve, and add the robust errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracereg.core.estimate import Estimate, OutOfRange
from tracereg.core.families.ranges import out_of_range
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.core.solver import as_observed
from tracereg.estimates.regression import RegressionDetail
from tracereg.inference.sandwich import with_sandwich
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns
from tracereg.solvers.noise import learning
from tracereg.solvers.noise.examination import CLASSICAL, examine
from tracereg.solvers.noise.feedback import FEEDBACK
from tracereg.solvers.noise.learning import Request
from tracereg.solvers.noise.screen import Findings
from tracereg.solvers.noise.stretches import examined
from tracereg.solvers.projection import solver
from tracereg.solvers.projection.preparation import compress, prepare


class Fit(NamedTuple):
    """With the options that were in force."""

    options: Options
    estimate: Estimate[RegressionDetail]


class RegressionData:
    """Compressed rows. What their residuals show is found once, when a fit first asks."""

    def __init__(self, rows: Rows, reread: Callable[[], object] = lambda: None) -> None:
        """``reread`` is called before the rows are read again, to check that they are unchanged."""
        self.rows = rows
        self.reread = reread
        self.compressed = compress(rows, as_observed)

    @cached_property
    def findings(self) -> Findings:
        return examine(self.compressed, self.rows, as_observed, self.reread)

    def _found(self, options: Options, request: Request) -> Findings:
        return self.findings if learning.needs_examining(request, options) else CLASSICAL

    def with_rows_learned(self, rows: Rows, options: Options, request: Request) -> Options:
        data = self.compressed
        found = self._found(options, request)
        return learning.with_rows_learned(options, request, found, data, rows, as_observed)

    def fit(self, rows: Rows, options: Options, request: Request) -> Fit:
        """``rows`` are these rows, with the clusters and folds of this fit."""
        data = self.compressed
        options = solver.options_in_force(options, data.projection)
        if request.scaling != "auto":  # Preparing the rows checks that they can take it.
            options = replace(options, scaling=request.scaling)
        found = self._found(options, request)
        options = self.with_rows_learned(rows, options, request)
        if options.cross_validates or options.serial or options.cov_type != "nonrobust":
            self.reread()
        if options.run_length and not request.run_length:
            options = learning.with_shorter_runs(options, data, rows, as_observed)
        prepared = prepare(data, rows, as_observed, options)
        options = learning.with_scaling_learned(options, request, found, prepared)
        feedback = learning.feedback_learned(options, request, prepared)
        if feedback is not None:
            options = replace(options, learned=(*options.learned, FEEDBACK))
        estimate = solver.fit_prepared(prepared, options, feedback=feedback)
        status = replace(estimate.status, out_of_range=self._out_of_range(estimate))
        estimate = replace(estimate, status=status)
        return Fit(options, with_sandwich(estimate, prepared.rows, options.cov_type))

    def _out_of_range(self, estimate: Estimate[RegressionDetail]) -> OutOfRange | None:
        """Judged on the sample of the rows, which costs no pass."""
        layout = self.compressed.projection.layout
        design, values = np.hsplit(self.compressed.sample.values, [layout.width])

        def fitted() -> Array:
            none = Columns.empty(len(design))
            means = estimate.predict(
                Block(layout.intercept, (0, 0), none, none, Columns.of(design))
            )
            return means[:, examined(means.shape[1])]

        return out_of_range(values, fitted)
