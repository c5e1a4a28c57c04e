"""The default fit: sweeps of variational Bayes, between which the rank grows and shrinks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tracereg.completion import components
from tracereg.completion.additive import Within, start_regression, without_covariates
from tracereg.completion.cells import Cells, Effects
from tracereg.completion.covariates import ascent_step, debiasing_step
from tracereg.completion.options import Options
from tracereg.completion.pooling import column_units
from tracereg.completion.posterior import NOISE_FLOOR, Response, State, Table, initial_state, sweep
from tracereg.linalg.arrays import Array
from tracereg.progress import track

# Numbers in the packed covariances of both sides. A sweep holds about six such sets.
MAX_COVARIANCE_ENTRIES = 100_000_000

_FIRST_CANDIDATES = 8
_SWEEPS_PER_REVIEW = 2
# Within this multiple of the tolerance, the evidence for a component is near its final value.
_NEARLY = 3.0
# While a sweep moves the fit by over half of the noise, the residuals show only unfinished work.
_RESTLESS = 0.5
# At the default tolerance, coefficients must settle to a twentieth of a standard error.
_PER_STANDARD_ERROR = 0.2


def affordable_rank(shape: tuple[int, int]) -> int:
    """The highest rank whose posterior covariances stay within `MAX_COVARIANCE_ENTRIES`."""
    return int((np.sqrt(8 * MAX_COVARIANCE_ENTRIES / sum(shape) + 1) - 1) / 2) - 2


@dataclass
class Solution:
    """A fit in progress. ``capped`` says that the rank stopped at its limit.

    ``free`` marks the coefficients that take debiasing steps; if it is None, all take ascent steps.
    ``drifting`` marks the free ones whose covariates the factors are absorbing.
    """

    table: Table
    within: Within
    coefficients: Array
    response: Response
    state: State
    coefficient_cov: Array
    sweeps: int = 0
    converged: bool = False
    capped: bool = False
    free: Array | None = None
    drifting: Array | bool = False

    @classmethod
    def start(cls, cells: Cells, effects: Effects) -> Solution:
        within = start_regression(cells, effects)
        values = without_covariates(cells, within, within.coefficients)
        table = Table(cells, column_units(cells, values, effects), effects)
        response = Response.of(table, values)
        state = sweep(table, response, initial_state(table, response))
        return cls(table, within, within.coefficients, response, state, np.empty((0, 0)))

    def sweep(self) -> float:
        """One more sweep, and how far it moved the fit."""
        before, noise = self.state.resid, self.state.noise
        self.state = sweep(self.table, self.response, self.state)
        self.sweeps += 1
        change = _change(self.table, before, self.state)
        return max(change, self._move_coefficients(noise)) if len(self.coefficients) else change

    def _move_coefficients(self, noise: Array) -> float:
        state = replace(self.state, noise=noise)
        if self.free is None:
            step = ascent_step(self.table, self.within, self.response, state)
        else:
            step = debiasing_step(self.table, self.within, state, self.free)
            self.drifting = self.free & step.weak
        self.coefficients, self.coefficient_cov = self.coefficients + step.change, step.cov
        values = without_covariates(self.table.cells, self.within, self.coefficients)
        self.response = Response.of(self.table, values)
        self.state = replace(step.state, noise=self.state.noise)
        return step.length * _PER_STANDARD_ERROR


def solve(cells: Cells, options: Options, limit: int, progress: bool) -> Solution:
    """Fit cells whose weights have mean 1, in a table without empty lines, up to rank ``limit``."""
    start = Solution.start(cells, options.effects)
    search = _RankSearch.of(start.table, options, limit)
    run = partial(_converged, search=search, maxiter=options.maxiter, progress=progress)
    free = np.ones(len(start.coefficients), bool)
    fit = run(replace(start, free=free), search.start(start.state))
    if np.any(fit.drifting):
        safe = run(start, search.start(start.state))
        while np.any(fit.drifting):  # Those that drift are held at their safe values.
            free = free & np.logical_not(fit.drifting)
            fit = run(replace(safe, free=free), safe.state)
        fit.converged &= safe.converged
    fit.capped = options.fixed_rank is None and search.most <= fit.state.rank < search.full
    axes = components.principal_axes(fit.state)
    fit.state = components.restricted(fit.state, axes, rows_too=True)
    return fit


def _converged(
    start: Solution, state: State, search: _RankSearch, maxiter: int, progress: bool
) -> Solution:
    """Sweeps from this state until the fit settles or a coefficient drifts."""
    fit, search = replace(start), replace(search)
    # An iterator has no length, so the bar counts sweeps and promises no total.
    for _ in track(iter(range(maxiter)), "Sweeps", progress):
        fit.state = state
        change = fit.sweep()
        state = search.review(fit.state, change)
        fit.converged = state is fit.state and change < search.tol
        if fit.converged or np.any(fit.drifting):
            break
    return fit


def _change(table: Table, before: Array, state: State) -> float:
    """How far the fitted values have moved, as a root mean square in units of the noise."""
    squares = table.cells.grid.column_sums(table.cells.weight * (state.resid - before) ** 2)
    return float(np.sqrt(squares @ (1 / state.noise) / len(before)))


@dataclass
class _RankSearch:
    """Adds components for as long as the last ones added survive, then makes up a fixed rank.

    ``tried_rank`` and ``tried_noise`` describe the fit to which some were last offered.
    """

    table: Table
    fixed: int | None
    full: int
    most: int
    tol: float
    age: int = 0
    finished: bool = False
    tried_rank: int = 0
    tried_noise: float = np.inf

    @classmethod
    def of(cls, table: Table, options: Options, limit: int) -> _RankSearch:
        rows, columns = shape = table.cells.grid.shape
        full = min(rows - table.effects.columns, columns - table.effects.rows)
        fixed = None if options.fixed_rank is None else min(options.fixed_rank, *shape)
        most = min(full, limit if fixed is None else fixed)
        return cls(table, fixed, full, most, options.tol)

    def start(self, state: State) -> State:
        return components.grow(self.table, state, min(_FIRST_CANDIDATES, self.most), least=1)

    def review(self, state: State, change: float) -> State:
        """The state with another rank, or the state itself."""
        self.age += 1
        if self.finished or (self.age % _SWEEPS_PER_REVIEW and change >= self.tol):
            return state
        settled = change < _NEARLY * self.tol
        revised = self._pruned(state, settled)
        if change < _RESTLESS:
            revised = self._grown(revised, settled)
        if revised is state and settled and self.fixed is not None:
            # Added any earlier, while the noise was high, these would have faded for good.
            lacking, self.finished = self.fixed - state.rank, True
            revised = components.grow(self.table, state, lacking, least=lacking)
        self.age = self.age if revised is state else 0
        return revised

    def _pruned(self, state: State, settled: bool) -> State:
        axes = components.principal_axes(state)
        keep = components.sustained(self.table, state, axes)
        if settled and keep.all() and self.fixed is None:
            keep = components.supported(state, axes)
        return state if keep.all() else components.restricted(state, axes.select(keep))

    def _grown(self, state: State, settled: bool) -> State:
        noise = float(np.exp(np.log(state.noise).mean()))
        # Components that an earlier, higher noise level hid deserve another look.
        promising = state.rank > self.tried_rank or (settled and noise < self.tried_noise / 2)
        if not promising or noise < 10 * NOISE_FLOOR:
            return state
        self.tried_rank, self.tried_noise = state.rank, noise
        return components.grow(self.table, state, min(max(state.rank, 4), self.most - state.rank))
