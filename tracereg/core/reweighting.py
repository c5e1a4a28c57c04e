"""The loop behind every fit with a family: iteratively reweighted least squares.

Each round replaces the log-likelihood by a quadratic about the present fit, and solves that as a
Gaussian model. The priors, dispersions and cuts are learned along the way. They leave no objective
that must fall, so the steps are shortened whenever one is no shorter than the last.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tracereg.core.options import Options
from tracereg.progress import track

S = TypeVar("S")

_SHORTEST_STEP = 0.1
_RECOVERY = 1.25


class Round(NamedTuple, Generic[S]):
    """The next ``state``, and the ``change`` that a whole step makes, in standard errors."""

    state: S
    change: float


class Reweighted(NamedTuple, Generic[S]):
    state: S
    converged: bool
    iterations: int


def reweight(
    advance: Callable[[S, float], Round[S]],
    state: S,
    options: Options,
    tolerance: float,
    floor: float = 0.0,
) -> Reweighted[S]:
    """``advance`` takes one round, and goes the given share of the way to its solution.

    A solver that stops at a tolerance of its own, or learns its priors, can leave a change that
    never vanishes. So one that is below the ``floor``, and has ceased to fall, counts as none.
    """
    step = 1.0
    last_change = np.inf
    for iteration in track(iter(range(1, options.maxiter + 1)), "Reweighting", options.progress):
        state, change = advance(state, step)
        if change <= tolerance or last_change <= change <= floor:
            return Reweighted(state, converged=True, iterations=iteration)
        step = min(step * _RECOVERY, 1.0) if change < last_change else max(step / 2, _SHORTEST_STEP)
        last_change = change
    return Reweighted(state, converged=False, iterations=options.maxiter)
