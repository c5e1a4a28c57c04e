"""The default fit: sweeps of variational Bayes, between which the rank grows and shrinks.

`sweep` has the model and its updates, and `rank_search` adds and drops components. Only in narrow
tables are the bounds of whole fits compared.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tracereg.core.estimate import Factors
from tracereg.core.options import Options
from tracereg.linalg.arrays import Array, Mask
from tracereg.linalg.grid import Grid
from tracereg.progress import track
from tracereg.solvers.cells import components
from tracereg.solvers.cells.additive import Within, within_regression, without_covariates
from tracereg.solvers.cells.cells import EFFECTS, Cells
from tracereg.solvers.cells.covariates import Step, ascent_step, debiasing_step
from tracereg.solvers.cells.pooling import column_units
from tracereg.solvers.cells.rank_search import NEARLY_CONVERGED, RankSearch
from tracereg.solvers.cells.sweep import (
    EXACT,
    Response,
    State,
    Table,
    deviance,
    initial_state,
    sweep,
)
from tracereg.solvers.cells.variances import hastened, row_variances

# Numbers in the packed covariances of both sides. A sweep holds about six such sets.
MAX_COVARIANCE_ENTRIES = 100_000_000

# Tuned on the tables of benchmarks.completion_accuracy.
_MOST_RANK_ZERO_SWEEPS = 5
# At the default tolerance, coefficients must settle to a twentieth of a standard error.
_PER_STANDARD_ERROR = 0.2
# A table whose short side exceeds the rank by at most this is restarted. The new fit must lower
# the deviance by a constant, plus so much for each line, which covers what convergence leaves.
_NARROW = 6
_SPARE_SHARE = 0.1
_LEAST_GAIN = 4.0
_LEAST_GAIN_PER_LINE = 0.05
# Rows whose log variances have a smaller standard deviation than this are taken as alike.
_UNEQUAL_ROWS = 0.2
_MOST_REWEIGHINGS = 4


def affordable_rank(grid: Grid) -> int:
    """The highest rank whose posterior covariances stay within `MAX_COVARIANCE_ENTRIES`."""
    return int((np.sqrt(8 * MAX_COVARIANCE_ENTRIES / grid.lines_at_once + 1) - 1) / 2) - 2


@dataclass
class Solution:
    """A fit in progress. ``capped`` says that the rank stopped at its limit.

    ``debiased`` marks the coefficients that take debiasing steps; if it is None, all take ascent
    steps. ``absorbed`` marks those of the first kind whose covariates the factors are taking over.
    """

    table: Table
    within: Within
    coefficients: Array
    response: Response
    state: State
    absorbed: Mask
    last_step: Step | None = None
    debiased: Mask | None = None
    sweeps: int = 0
    reweighings: int = 0
    converged: bool = False
    capped: bool = False

    @classmethod
    def at_rank_zero(cls, cells: Cells, options: Options) -> Solution:
        effects = EFFECTS[options.effects]
        within = within_regression(cells, effects)
        values = without_covariates(cells, within, within.coefficients)
        units = column_units(cells, values, effects)
        if options.family is not None:  # Links have one unit, however noisy a working response is.
            units = replace(units, scale=np.full(len(units.scale), np.median(units.scale)))
        table = Table(cells, units, effects, options.scale)
        response = Response.of(table, values)
        state = initial_state(table, response)
        for _ in track(iter(range(_MOST_RANK_ZERO_SWEEPS)), "Effects", options.progress):
            before = state
            state = hastened(table, before.priors, sweep(table, response, before))
            if _change(table, before, state) < NEARLY_CONVERGED * options.tol:
                break
        return cls(
            table=table,
            within=within,
            coefficients=within.coefficients,
            response=response,
            state=state,
            absorbed=np.zeros(len(within.kept), bool),
        )

    def sweep(self) -> float:
        """One more sweep, and how far it moved the fit."""
        before = self.state
        self.state = sweep(self.table, self.response, before)
        self.sweeps += 1
        change = _change(self.table, before, self.state)
        if len(self.coefficients):
            return max(change, self._move_coefficients(before.noise))
        return change

    def reweigh_rows(self) -> bool:
        """Learn the rows' noise levels anew, and say whether that changed them."""
        table = self.table
        is_known = table.scale is not None or self.state.noise.max() < EXACT
        if is_known or self.reweighings == _MOST_REWEIGHINGS:
            return False
        logs = np.log(row_variances(table, self.response, self.state))
        if logs.std() < _UNEQUAL_ROWS:
            logs[:] = 0
        before = 0.0 if table.row_noise is None else np.log(table.row_noise)
        if np.std(logs - before) < _UNEQUAL_ROWS / 2:
            return False
        self.reweighings += 1
        self.table = table.with_row_noise(np.exp(logs) if logs.any() else None)
        self.response = Response.of(
            self.table, without_covariates(table.cells, self.within, self.coefficients)
        )
        return True

    def _move_coefficients(self, noise: Array) -> float:
        state = replace(self.state, noise=noise)
        if self.debiased is None:
            step = ascent_step(self.table, self.within, self.response, state)
        else:
            step = debiasing_step(self.table, self.within, state, self.debiased)
            self.absorbed = self.debiased & step.absorbed
        self.coefficients = self.coefficients + step.change
        self.last_step = step
        values = without_covariates(self.table.cells, self.within, self.coefficients)
        self.response = Response.of(self.table, values)
        self.state = replace(step.state, noise=self.state.noise)
        return step.length * _PER_STANDARD_ERROR


def solve(cells: Cells, options: Options, limit: int, start: Factors | None = None) -> Solution:
    """Fit cells whose weights have mean 1, in a table without empty rows or columns."""
    empty = Solution.at_rank_zero(cells, options)
    search = RankSearch.of(empty.table, options, limit)
    first = search.first_state(empty.state, start)
    run = partial(_iterate, search=search, options=options)
    debiased = np.ones(len(empty.coefficients), bool)
    fit = run(replace(empty, debiased=debiased), first)
    if fit.absorbed.any():
        # Such coefficients are held at the values that ascent steps give them.
        by_ascent = run(empty, first)
        while fit.absorbed.any():
            debiased = debiased & ~fit.absorbed
            fit = run(replace(by_ascent, debiased=debiased), by_ascent.state)
        fit.converged &= by_ascent.converged
    while options.fixed_rank is None and (better := _restarted(fit, search, options)):
        fit = better
    fit.capped = options.fixed_rank is None and search.max_rank <= fit.state.rank < search.full_rank
    axes = components.principal_axes(fit.state)
    fit.state = components.restricted(fit.state, axes, rows_too=True)
    return fit


def _restarted(fit: Solution, search: RankSearch, options: Options) -> Solution | None:
    """A better fit of a narrow table, with one more component, if there is one."""
    short, long = sorted(fit.table.cells.grid.shape)
    rank = fit.state.rank
    if short > rank + _NARROW or rank >= search.max_rank or fit.state.noise.max() < EXACT:
        return None
    # Without cells to spare, a fit without noise proves nothing.
    cells = fit.table.cells
    spare = len(cells.value) - cells.parameters(rank + 1, replace(fit.table.effects, rows=False))
    if spare < max(2, _SPARE_SHARE * len(cells.value)):
        return None
    start = components.restarted(fit.table, fit.state)
    trial = _iterate(fit, start, replace(search, max_rank=rank + 1), options)
    gain = deviance(fit.table, fit.state) - deviance(trial.table, trial.state)
    is_better = trial.state.rank > rank and gain > _LEAST_GAIN + _LEAST_GAIN_PER_LINE * long
    return trial if is_better and trial.converged and not trial.absorbed.any() else None


def _iterate(start: Solution, state: State, search: RankSearch, options: Options) -> Solution:
    """Sweep from this state until the fit converges or a covariate is absorbed."""
    fit = replace(start, converged=False)
    search = replace(search, table=fit.table)
    # An iterator has no length, so the bar counts sweeps and promises no total.
    for _ in track(iter(range(options.maxiter)), "Sweeps", options.progress):
        fit.state = state
        change = fit.sweep()
        if search.wants_row_noise(fit.state, change) and fit.reweigh_rows():
            search.table = fit.table
            state = fit.state
            continue
        revised = search.review(fit.state, change)
        fit.converged = revised is fit.state and change < search.tol
        state = hastened(fit.table, state.priors, revised) if revised is fit.state else revised
        if fit.converged or fit.absorbed.any():
            break
    return fit


def _change(table: Table, before: State, state: State) -> float:
    """How far the fitted values or the noise levels have moved, in units of the noise."""
    cells = table.cells
    squares = cells.grid.column_squares(cells.weight, state.resid, before.resid)
    of_fit = np.sqrt(squares @ (1 / state.noise) / len(state.resid))
    return float(max(of_fit, abs(np.log(state.noise / before.noise).mean())))
