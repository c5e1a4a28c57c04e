"""The search over ranks: add components while they pay for themselves, then take back the rest.

A fit is judged by its score, which is

    deviance + MARGIN * rank      by default, where the deviance is −2 log evidence;
    rss + penalty * rank          if a threshold gives the penalty.

Only the fit that wins is iterated to convergence. Any other is iterated until it is clear on
which side of the best score it will end.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from tracereg.core.closed_form import Choice, given_by
from tracereg.core.estimate import Selection
from tracereg.core.options import TOL, Options
from tracereg.linalg.arrays import Array
from tracereg.progress import track

# The deviance of a bare starting point: worse than any other, yet safe to subtract.
UNRATED = 1e100
# The largest system of normal equations: 6,000 unknowns make a matrix of 288 MB.
MAX_UNKNOWNS = 6_000

# Tuned on the simulations of benchmarks.trace_accuracy.
# The deviance that a component must gain. The evidence breaks even at the edge of the noise's
# spectrum, and noise passes that edge by the same few units at any size of matrix.
MARGIN = 4.0
# An unfinished fit is expected to gain at most this many times its last step.
_PATIENCE = 30
# The sum of a geometric series of steps is multiplied by this, as it is only a forecast.
_SAFETY = 3
# A fit that leads by this much has won, and need not be polished before the next is tried.
_DECISIVE_LEAD = 50 * MARGIN


class Fit(Protocol):
    @property
    def rank(self) -> int: ...
    @property
    def rss(self) -> float: ...
    @property
    def deviance(self) -> float: ...


F = TypeVar("F", bound=Fit)


class Moves(Protocol[F]):
    """What a solver offers the search. `grow` and `drop` give None where they cannot pay."""

    @property
    def max_rank(self) -> int: ...

    @property
    def tolerance(self) -> float:
        """The change of the deviance at which the fit has converged."""

    def empty(self) -> F:
        """The fit of rank 0."""

    def resume(self) -> F | None:
        """The warm start, if there is one."""

    def grow(self, fit: F) -> F | None: ...
    def drop(self, fit: F) -> F | None: ...
    def step(self, fit: F) -> F: ...


def relative_tolerance(options: Options) -> float:
    """The factor on a solver's default tolerance. A deviance is quadratic in the fitted values."""
    return (options.tol / TOL) ** 2


def rank_limit(unknowns_each: int, rank: int | None, spare: int = 0) -> int:
    """The largest rank whose normal equations, with `spare` more components, fit in memory.

    A higher request is refused.
    """
    limit = MAX_UNKNOWNS // max(unknowns_each, 1) - spare
    needed = 1 if rank is None else rank
    if needed > limit:
        raise ValueError(
            f"A fit of rank {needed} would solve for {(needed + spare) * unknowns_each:,} unknowns "
            f"at once; the limit is {MAX_UNKNOWNS:,}. Use a lower rank or fewer predictors."
        )
    return limit


@dataclass(frozen=True)
class Outcome(Generic[F]):
    """``tried`` has the last fit of each rank, and ``scores`` the score that compared it."""

    best: F
    tried: dict[int, F]
    scores: dict[int, float]
    converged: bool
    iterations: int

    def selection(self, options: Options, values: Array, noise_level: float) -> Selection:
        rss = np.full(len(values) + 1, np.nan)
        criterion = rss.copy()
        for rank, score in self.scores.items():
            rss[rank] = self.tried[rank].rss
            criterion[rank] = score
        threshold = np.nan if options.threshold is None else options.threshold
        choice = Choice(self.best.rank, threshold, {"rss": rss, "criterion": criterion})
        if options.rank_is_free:
            choice.figures["log_evidence"] = (MARGIN - np.diff(criterion, prepend=np.nan)) / 2
        return choice.selection(given_by(options) or "evidence", values, noise_level)


def solve(moves: Callable[[bool], Moves[F]], options: Options, penalty: float | None) -> Outcome[F]:
    """Meet the options, given the moves with and without shrinkage.

    Only the fit with shrinkage has an evidence, so that one chooses the rank where nothing else
    does.
    """
    if options.shrinks or not options.rank_is_free:
        return Search(moves(options.shrinks), options, penalty).run()
    chosen = Search(moves(True), options).run()
    plain = Search(moves(False), replace(options, rank=chosen.best.rank)).run()
    iterations = chosen.iterations + plain.iterations
    return replace(plain, tried=chosen.tried, scores=chosen.scores, iterations=iterations)


class Search(Generic[F]):
    """Finds the fit of the rank that the options fix, or else the one with the least score."""

    def __init__(self, moves: Moves[F], options: Options, penalty: float | None = None) -> None:
        self._moves = moves
        self._options = options
        self._penalty = penalty
        self._is_free = options.fixed_rank is None
        self._best = moves.empty()
        self._tried = {0: self._best}
        self._iterations = 0

    def run(self) -> Outcome[F]:
        most = self._options.fixed_rank
        if most is None:
            most = self._moves.max_rank
        start = self._moves.resume()
        if start is not None and start.rank <= most:
            self._adopt(start)
        for _ in track(range(self._best.rank, most), "Trying ranks", self._options.progress):
            if not self._adopt(self._grown()):
                break
        # A component may have paid only because the fit before it was unfinished.
        while self._is_free and self._best.rank > 1:
            if not self._adopt(self._moves.drop(self._best)):
                break
        converged = self._converge()
        rated = {rank: fit for rank, fit in self._tried.items() if fit.deviance < UNRATED}
        return Outcome(
            best=self._best,
            tried=self._tried,
            scores={rank: self._score(fit) for rank, fit in rated.items()},
            converged=converged,
            iterations=self._iterations,
        )

    def _score(self, fit: F) -> float:
        if self._penalty is None:
            return fit.deviance + MARGIN * fit.rank
        return fit.rss + self._penalty * fit.rank

    def _step(self, fit: F) -> F:
        self._iterations += 1
        return self._moves.step(fit)

    def _grown(self) -> F | None:
        """A start with one more component."""
        start = self._moves.grow(self._best)
        if start is not None or not self._best.rank:
            return start
        # What an unfinished fit leaves may have hidden the next component.
        score_before = self._score(self._best)
        self._converge()
        has_moved = score_before - self._score(self._best) > MARGIN
        return self._moves.grow(self._best) if has_moved else None

    def _adopt(self, start: F | None) -> bool:
        """Iterate from a start, and take it as the best fit if it wins or the rank is fixed."""
        if start is None:
            return False
        score_to_beat = self._score(self._best)
        fit = self._until_decided(start, score_to_beat)
        self._tried[fit.rank] = fit
        if self._is_free and not self._score(fit) < score_to_beat:
            return False
        self._best = fit
        return True

    def _converge(self) -> bool:
        """Iterate the best fit until its deviance stands still; say whether it did."""
        for _ in track(range(self._options.maxiter), "Refining", self._options.progress):
            before = self._best
            self._best = self._tried[before.rank] = self._step(before)
            if abs(before.deviance - self._best.deviance) <= self._moves.tolerance:
                return True
        return False

    def _until_decided(self, fit: F, score_to_beat: float) -> F:
        last_change = 0.0
        for _ in range(self._options.maxiter):
            before = fit
            fit = self._step(before)
            if abs(before.deviance - fit.deviance) <= self._moves.tolerance:
                break
            change = abs(self._score(before) - self._score(fit))
            lead = score_to_beat - self._score(fit)
            if self._penalty is None and change and lead > max(_DECISIVE_LEAD, _SAFETY * change):
                break
            remaining_gain = _remaining_gain(change, last_change)
            surely_loses = remaining_gain < -lead
            # The next rank must beat this score, so a winner has to be close to its final one.
            surely_wins = remaining_gain < lead / _PATIENCE
            if last_change and (surely_loses or surely_wins):
                break
            last_change = change
        return fit


def _remaining_gain(change: float, last_change: float) -> float:
    """A forecast of all further changes of the score, from its last two.

    Changes that fall are summed as a geometric series. Others may be crossing a plateau.
    """
    is_falling = change < last_change < UNRATED / 2
    steps = _SAFETY * change / (last_change - change) if is_falling else _PATIENCE
    return change * min(steps, _PATIENCE)
