"""The search over ranks: add components while they pay for themselves, then take back the rest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.progress import track
from tracereg.records import record

# The deviance (-2 log evidence) that a component must gain. The evidence breaks even at the edge
# of the noise spectrum, and noise passes that edge by the same few units at any matrix size.
MARGIN = 4.0
MAXITER = 500
# The deviance of a bare starting point: worse than any other, yet safe to subtract.
UNRATED = 1e100
# The largest system of normal equations: 6,000 unknowns make a matrix of 288 MB.
MAX_UNKNOWNS = 6_000

# The most steps of the current size that an unfinished fit is expected to have left in it.
_FORESIGHT = 30
_ROUT = 50 * MARGIN


class Fit(Protocol):
    @property
    def rank(self) -> int: ...
    @property
    def rss(self) -> float: ...
    @property
    def deviance(self) -> float: ...


F = TypeVar("F", bound=Fit)


class Solver(Protocol[F]):
    """The moves of a search. `grow` and `drop` return None where the move plainly cannot pay."""

    @property
    def max_rank(self) -> int: ...
    @property
    def tolerance(self) -> float: ...
    def empty(self) -> F: ...
    def grow(self, fit: F) -> F | None: ...
    def drop(self, fit: F) -> F | None: ...
    def step(self, fit: F) -> F: ...


@dataclass(frozen=True)
class Request:
    """A fixed rank, or a penalty for each unit of rank in the sum of squares, or neither."""

    rank: int | None = None
    penalty: float | None = None
    shrink: bool = True
    maxiter: int = MAXITER
    progress: bool = False

    @property
    def shrinks(self) -> bool:
        return self.shrink and self.penalty is None

    def score(self, fit: Fit) -> float:
        if self.penalty is None:
            return fit.deviance + MARGIN * fit.rank
        return fit.rss + self.penalty * fit.rank


@record("rank_candidates")
class Candidates:
    """The ranks that were tried, with the criterion that compared them (lower is better)."""

    ranks: Array
    rss: Array
    criterion: Array


@dataclass(frozen=True)
class Search(Generic[F]):
    best: F
    tried: dict[int, F]
    candidates: Candidates
    converged: bool


def rank_limit(unknowns_each: int, rank: int | None, spare: int = 0) -> int:
    """The largest rank whose normal equations, with `spare` more components, fit in memory.

    A higher request is refused.
    """
    limit = MAX_UNKNOWNS // max(unknowns_each, 1) - spare
    if (needed := 1 if rank is None else rank) > limit:
        raise ValueError(
            f"A fit of rank {needed} would solve for {(needed + spare) * unknowns_each:,} unknowns "
            f"at once; the limit is {MAX_UNKNOWNS:,}. Use a lower rank or fewer predictors."
        )
    return limit


def solve(solver: Callable[[bool], Solver[F]], request: Request) -> Search[F]:
    """Meet a request, given the solvers with and without shrinkage.

    A penalty asks for the rank-penalized criterion itself, which does not shrink. Only the fit
    with shrinkage has an evidence, so that one chooses the rank where nothing else does.
    """
    if request.shrink or request.rank is not None or request.penalty is not None:
        return search(solver(request.shrinks), request)
    chosen = search(solver(True), request)
    plain = search(solver(False), replace(request, rank=chosen.best.rank))
    return replace(plain, candidates=chosen.candidates)


def search(solver: Solver[F], request: Request) -> Search[F]:
    """The fit of the requested rank, or the one with the least score."""
    best, score, free = solver.empty(), request.score, request.rank is None
    tried = {0: best}

    def wins(start: F | None) -> bool:
        if start is None:
            return False
        tried[start.rank] = _contest(solver, start, score(best), request)
        return score(tried[start.rank]) < score(best)

    most = solver.max_rank if request.rank is None else request.rank
    for rank in track(range(1, most + 1), "Trying ranks", request.progress):
        start = solver.grow(best)
        if start is None and best.rank:
            # What an unfinished fit leaves may have hidden the next component.
            rough, best = best, settle(solver, best, request)[0]
            tried[best.rank] = best
            start = solver.grow(best) if score(rough) - score(best) > MARGIN else None
        if start is None or (not wins(start) and free):
            break
        best = tried[rank]
    # A component may have paid only because the fit before it was unfinished.
    while free and best.rank > 1 and wins(solver.drop(best)):
        best = tried[best.rank - 1]
    best, converged = settle(solver, best, request)
    tried[best.rank] = best
    rated = [fit for fit in tried.values() if fit.deviance < UNRATED]
    columns = zip(*((fit.rank, fit.rss, score(fit)) for fit in rated), strict=True)
    return Search(best, tried, Candidates(*map(np.array, columns)), converged)


def settle(solver: Solver[F], fit: F, request: Request) -> tuple[F, bool]:
    """Step until the deviance stands still; also whether it did."""
    for _ in track(range(request.maxiter), "Refining", request.progress):
        last, fit = fit, solver.step(fit)
        if abs(last.deviance - fit.deviance) <= solver.tolerance:
            return fit, True
    return fit, False


def _contest(solver: Solver[F], fit: F, bar: float, request: Request) -> F:
    """Step until it is plain on which side of the bar the fit's score will end."""
    change = 0.0
    for _ in range(request.maxiter):
        # A component that has won by far need not be polished before the next is tried.
        if change and request.penalty is None and bar - request.score(fit) > max(_ROUT, 3 * change):
            break
        last, fit, last_change = fit, solver.step(fit), change
        change = abs(request.score(last) - request.score(fit))
        # Changes that fall geometrically have a sum in sight; others may be crossing a plateau.
        falling = change < last_change < UNRATED / 2
        ahead = 3 * change / (last_change - change) if falling else _FORESIGHT
        to_come = change * min(ahead, _FORESIGHT)
        lead = bar - request.score(fit)
        plain = last_change and to_come < (lead / _FORESIGHT if lead > 0 else -lead)
        if plain or abs(last.deviance - fit.deviance) <= solver.tolerance:
            break
    return fit
