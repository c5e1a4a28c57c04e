"""The default fit: sweeps of variational Bayes, between which the rank grows and shrinks.

`sweep` has the model and its updates, and `components` the rules for adding and dropping. Unlike
the search of the other solvers, this one adds several components at a time and never computes the
bound itself, because a table often has dozens.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tracereg.core.estimate import Factors
from tracereg.core.options import Options
from tracereg.linalg.arrays import Array, Mask
from tracereg.progress import track
from tracereg.solvers.cells import components
from tracereg.solvers.cells.additive import Within, within_regression, without_covariates
from tracereg.solvers.cells.cells import EFFECTS, Cells
from tracereg.solvers.cells.covariates import ascent_step, debiasing_step
from tracereg.solvers.cells.pooling import column_units
from tracereg.solvers.cells.sweep import NOISE_FLOOR, Response, State, Table, initial_state, sweep

# Numbers in the packed covariances of both sides. A sweep holds about six such sets.
MAX_COVARIANCE_ENTRIES = 100_000_000

# Tuned on the tables of benchmarks.completion_accuracy.
# The most components that are added at first, and the fewest that a later round may add.
_FIRST_CANDIDATES = 8
_LATER_CANDIDATES = 4
_SWEEPS_PER_REVIEW = 2
# Within this multiple of the tolerance, the evidence for a component is near its final value.
_NEARLY_CONVERGED = 3.0
# Nothing is added while a sweep moves the fit by more than this share of the noise, because the
# residuals then show only what the present components have yet to fit.
_MOST_CHANGE_TO_GROW = 0.5
# At the default tolerance, coefficients must settle to a twentieth of a standard error.
_PER_STANDARD_ERROR = 0.2
# Components that noise hid are looked for again once it has fallen to this share.
_NOISE_FALL = 0.5
# A fit with less noise than this is exact, and needs no more components.
_EXACT = 10 * NOISE_FLOOR


def affordable_rank(shape: tuple[int, int]) -> int:
    """The highest rank whose posterior covariances stay within `MAX_COVARIANCE_ENTRIES`."""
    return int((np.sqrt(8 * MAX_COVARIANCE_ENTRIES / sum(shape) + 1) - 1) / 2) - 2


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
    coefficient_cov: Array
    absorbed: Mask
    debiased: Mask | None = None
    sweeps: int = 0
    converged: bool = False
    capped: bool = False

    @classmethod
    def at_rank_zero(cls, cells: Cells, options: Options) -> Solution:
        effects = EFFECTS[options.effects]
        within = within_regression(cells, effects)
        values = without_covariates(cells, within, within.coefficients)
        table = Table(cells, column_units(cells, values, effects), effects, options.scale)
        response = Response.of(table, values)
        return cls(
            table=table,
            within=within,
            coefficients=within.coefficients,
            response=response,
            state=sweep(table, response, initial_state(table, response)),
            coefficient_cov=np.empty((0, 0)),
            absorbed=np.zeros(len(within.kept), bool),
        )

    def sweep(self) -> float:
        """One more sweep, and how far it moved the fit."""
        before = self.state
        self.state = sweep(self.table, self.response, before)
        self.sweeps += 1
        change = _change(self.table, before.resid, self.state)
        if len(self.coefficients):
            return max(change, self._move_coefficients(before.noise))
        return change

    def _move_coefficients(self, noise: Array) -> float:
        state = replace(self.state, noise=noise)
        if self.debiased is None:
            step = ascent_step(self.table, self.within, self.response, state)
        else:
            step = debiasing_step(self.table, self.within, state, self.debiased)
            self.absorbed = self.debiased & step.absorbed
        self.coefficients = self.coefficients + step.change
        self.coefficient_cov = step.cov
        values = without_covariates(self.table.cells, self.within, self.coefficients)
        self.response = Response.of(self.table, values)
        self.state = replace(step.state, noise=self.state.noise)
        return step.length * _PER_STANDARD_ERROR


def solve(cells: Cells, options: Options, limit: int, start: Factors | None = None) -> Solution:
    """Fit cells whose weights have mean 1, in a table without empty rows or columns."""
    empty = Solution.at_rank_zero(cells, options)
    search = _RankSearch.of(empty.table, options, limit)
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
    fit.capped = options.fixed_rank is None and search.max_rank <= fit.state.rank < search.full_rank
    axes = components.principal_axes(fit.state)
    fit.state = components.restricted(fit.state, axes, rows_too=True)
    return fit


def _iterate(start: Solution, state: State, search: _RankSearch, options: Options) -> Solution:
    """Sweep from this state until the fit converges or a covariate is absorbed."""
    fit = replace(start)
    search = replace(search)
    # An iterator has no length, so the bar counts sweeps and promises no total.
    for _ in track(iter(range(options.maxiter)), "Sweeps", options.progress):
        fit.state = state
        change = fit.sweep()
        state = search.review(fit.state, change)
        fit.converged = state is fit.state and change < search.tol
        if fit.converged or fit.absorbed.any():
            break
    return fit


def _change(table: Table, before: Array, state: State) -> float:
    """How far the fitted values have moved, as a root mean square in units of the noise."""
    squares = table.cells.grid.column_sums(table.cells.weight * (state.resid - before) ** 2)
    return float(np.sqrt(squares @ (1 / state.noise) / len(before)))


@dataclass
class _RankSearch:
    """Adds components for as long as the last ones added survive, then makes up a fixed rank.

    ``full_rank`` is the highest rank that the table can have, and ``max_rank`` the highest that
    may be fitted. ``tried_rank`` and ``tried_noise`` describe the last fit that was grown.
    """

    table: Table
    fixed: int | None
    full_rank: int
    max_rank: int
    tol: float
    sweeps_at_this_rank: int = 0
    finished: bool = False
    tried_rank: int = 0
    tried_noise: float = np.inf

    @classmethod
    def of(cls, table: Table, options: Options, limit: int) -> _RankSearch:
        rows, columns = table.cells.grid.shape
        full_rank = min(rows - table.effects.columns, columns - table.effects.rows)
        fixed = None if options.fixed_rank is None else min(options.fixed_rank, rows, columns)
        max_rank = min(full_rank, limit if fixed is None else fixed)
        return cls(table, fixed=fixed, full_rank=full_rank, max_rank=max_rank, tol=options.tol)

    def first_state(self, state: State, start: Factors | None) -> State:
        if start is None or not start.right.any() or not self.max_rank:
            count = min(_FIRST_CANDIDATES, self.max_rank)
            return components.grow(self.table, state, count, min_count=1)
        return components.resumed(self.table, state, start, self.max_rank)

    def review(self, state: State, change: float) -> State:
        """The state with another rank, or the state itself."""
        self.sweeps_at_this_rank += 1
        is_due = self.sweeps_at_this_rank % _SWEEPS_PER_REVIEW == 0 or change < self.tol
        if self.finished or not is_due:
            return state
        nearly_converged = change < _NEARLY_CONVERGED * self.tol
        revised = self._pruned(state, nearly_converged)
        if change < _MOST_CHANGE_TO_GROW:
            revised = self._grown(revised, nearly_converged)
        if revised is state and nearly_converged and self.fixed is not None:
            # Added any earlier, while the noise was high, these would have collapsed to zero.
            lacking = self.fixed - state.rank
            revised = components.grow(self.table, state, lacking, min_count=lacking)
            self.finished = True
        if revised is not state:
            self.sweeps_at_this_rank = 0
        return revised

    def _pruned(self, state: State, nearly_converged: bool) -> State:
        axes = components.principal_axes(state)
        keep = components.not_collapsed(self.table, state, axes)
        if nearly_converged and keep.all() and self.fixed is None:
            keep = components.supported(state, axes)
        return state if keep.all() else components.restricted(state, axes.select(keep))

    def _grown(self, state: State, nearly_converged: bool) -> State:
        noise = float(np.exp(np.log(state.noise).mean()))
        noise_has_fallen = nearly_converged and noise < _NOISE_FALL * self.tried_noise
        if not (state.rank > self.tried_rank or noise_has_fallen) or noise < _EXACT:
            return state
        self.tried_rank = state.rank
        self.tried_noise = noise
        count = min(max(state.rank, _LATER_CANDIDATES), self.max_rank - state.rank)
        return components.grow(self.table, state, count)
