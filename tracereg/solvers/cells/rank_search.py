"""When components are added and dropped. `components` says which.

Unlike the search of the other solvers, this one adds several at a time, because a table often has
dozens.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.core.estimate import Factors
from tracereg.core.options import Options
from tracereg.solvers.cells import components
from tracereg.solvers.cells.sweep import EXACT, State, Table

# Tuned on the tables of benchmarks.completion_accuracy.
# The most components that are added at first, and the fewest that a later round may add.
_FIRST_CANDIDATES = 8
_LATER_CANDIDATES = 4
_SWEEPS_PER_REVIEW = 2
# Within this multiple of the tolerance, the evidence for a component is near its final value.
NEARLY_CONVERGED = 3.0
# Nothing is added while a sweep moves the fit by more than this share of the noise, because the
# residuals then show only what the present components have yet to fit.
_MOST_CHANGE_TO_GROW = 0.5
# Components that noise hid are looked for again once it has fallen to this share.
_NOISE_FALL = 0.5
# In a spectrum without a gap, each round lowers the noise enough to show another weak component or
# two. The search ends when a round has multiplied the rank by no more than this.
_LEAST_GROWTH = 1.25


@dataclass
class RankSearch:
    """Adds components for as long as the last ones added survive, then makes up a fixed rank.

    ``full_rank`` is the highest rank that the table can have, and ``max_rank`` the highest that
    may be fitted. ``tried_rank`` and ``tried_noise`` describe the last fit that was grown, and
    ``most_tried`` is the rank that it could have reached.
    """

    table: Table
    fixed: int | None
    full_rank: int
    max_rank: int
    tol: float
    sweeps_at_this_rank: int = 0
    finished: bool = False
    knows_rows: bool = False
    most_tried: int = _FIRST_CANDIDATES
    tried_rank: int = 0
    tried_noise: float = np.inf

    @classmethod
    def of(cls, table: Table, options: Options, limit: int) -> RankSearch:
        rows, columns = table.cells.grid.shape
        full_rank = min(rows - table.effects.columns, columns - table.effects.rows)
        fixed = None if options.fixed_rank is None else min(options.fixed_rank, rows, columns)
        max_rank = min(full_rank, limit if fixed is None else fixed)
        return cls(table, fixed=fixed, full_rank=full_rank, max_rank=max_rank, tol=options.tol)

    def first_state(self, state: State, start: Factors | None) -> State:
        if start is None or not start.right.any() or not self.max_rank:
            count = min(_FIRST_CANDIDATES, self.max_rank)
            return components.grow(self.table, state, count)
        return components.resumed(self.table, state, start, self.max_rank)

    def wants_row_noise(self, state: State, change: float) -> bool:
        """Noisy rows would pass for components, so their levels are learned early. Candidates that
        are yet to be dropped would distort them, so the next time is at convergence."""
        if change < self.tol:
            return True
        is_early = not self.knows_rows and self.sweeps_at_this_rank > 0
        # Where every candidate so far has stood clear, the residuals may well hold more of them.
        awaits_more = state.rank == self.most_tried and components.stand_clear(self.table, state)
        if not is_early or change >= _MOST_CHANGE_TO_GROW or awaits_more:
            return False
        self.knows_rows = True
        return True

    def review(self, state: State, change: float) -> State:
        """The state with another rank, or the state itself."""
        self.sweeps_at_this_rank += 1
        is_due = self.sweeps_at_this_rank % _SWEEPS_PER_REVIEW == 0 or change < self.tol
        if self.finished or not is_due:
            return state
        nearly_converged = change < NEARLY_CONVERGED * self.tol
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
        has_grown = state.rank > self.tried_rank
        if has_grown and state.rank <= _LEAST_GROWTH * self.tried_rank:
            has_grown = components.stand_clear(self.table, state)
        if not (has_grown or noise_has_fallen) or noise < EXACT:
            return state
        self.tried_rank = state.rank
        self.tried_noise = noise
        count = min(max(state.rank, _LATER_CANDIDATES), self.max_rank - state.rank)
        self.most_tried = state.rank + count
        return components.grow(self.table, state, count)
