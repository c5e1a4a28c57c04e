"""A search among sets of terms for the one of highest posterior probability.

It adds the best term, drops any whose loss gives a better set than it has seen of that size, and
goes on until it has long ceased to improve. A cheap score picks the moves whose `evidence` is
worked out. The responses enter through their leading principal components: first one, then two,
four and so on. Signal that is shared by many responses is found among the first few, where there
is little noise to hide it, and any other among the later ones. Last, the residuals are
searched for components that have terms of their own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import expit, softmax

from tracereg.linalg.arrays import Array, Mask
from tracereg.solvers.selection.evidence import LEAST_RESIDUAL, LOG_ODDS_AGAINST
from tracereg.solvers.selection.subset import Candidates, Subset, candidates

# So many steps may fail to improve on the best set, if they stay within this much of its score.
_PATIENCE = 6
_MARGIN = 12.0
_MOST_STAGES = 20
# The additions that are scored when inclusion probabilities are found.
_RIVALS = 100
# A removal must gain this share of the score, so that rounding cannot make the search cycle.
_LEAST_GAIN = 1e-9


def best_subset(data: Candidates, allowed: Mask) -> Subset:
    """It has the best evidence of any that has terms, unless none can be added."""
    best = Subset.empty(data, 1)
    for axes in _doubling(data.responses.shape[1]):
        start = best.on(axes) if is_credible(best) else Subset.empty(data, axes)
        found = _floating(start, allowed & data.usable)
        if not best.terms or (found.terms and found.score > best.score):
            best = found
    record = best.score
    for _ in range(_MOST_STAGES if is_credible(best) else 0):
        more = _in_residuals(best, allowed)
        if not is_credible(more):
            break
        joined = reduce(Subset.plus, more.terms, best.on(max(best.axes, more.axes)))
        pruned = _floating(joined, allowed & data.usable)
        stages = (*(best.stages or [best]), more)
        best = pruned if pruned.score > record else replace(joined, stages=stages)
        record = max(record, pruned.score)
    return best


def _in_residuals(subset: Subset, allowed: Mask) -> Subset:
    """A new search in what the subset leaves. A component that has terms of its own is out of reach
    otherwise, as each of them only dilutes the evidence of the other components."""
    data = subset.data
    everything = subset.on(data.responses.shape[1])
    if np.linalg.norm(everything.fitted, 2) ** 2 > 1 - LEAST_RESIDUAL:
        return Subset.empty(data, 1)
    root = np.linalg.cholesky(np.eye(everything.axes) - everything.fitted.T @ everything.fitted)
    axes = np.linalg.solve(root, (data.responses - subset.basis.T @ everything.fitted).T).T
    columns = subset.loadings.T @ -subset.basis
    columns += data.columns
    rest = candidates(columns.T, data.starts, axes, data.rows - len(subset.basis))
    starts = (Subset.empty(rest, count) for count in sorted({subset.axes, everything.axes}))
    # Where many terms matter, each has little of the signal, and it takes more of them to show.
    patience = max(_PATIENCE, len(subset.terms) // 2)
    found = (_floating(start, allowed & rest.usable, patience) for start in starts)
    return max(found, key=lambda x: x.score)


def is_credible(subset: Subset, doubt: float = 0.0) -> bool:
    """``doubt`` is the part of its score that is not to be believed."""
    return bool(subset.rank) and subset.score - doubt > LOG_ODDS_AGAINST


def highest_rank(subset: Subset) -> int:
    """A weak component may lie past the axes that were best for choosing the terms."""
    return max(subset.on(axes).rank for axes in _doubling(subset.data.responses.shape[1]))


def _doubling(most: int) -> Iterator[int]:
    yield from (2**power for power in range(max(most - 1, 0).bit_length()))
    yield from [most] * bool(most)


def _floating(current: Subset, allowed: Mask, patience: int = _PATIENCE) -> Subset:
    best = current
    records = {len(current.terms): current.score}
    failures = 0
    while failures < patience and current.score > best.score - _MARGIN:
        moves = current.additions(allowed)
        if not len(moves.terms):
            break
        current = current.plus(int(moves.terms[0]))
        failures += 1
        while True:
            size = len(current.terms)
            records[size] = max(current.score, records.get(size, -np.inf))
            if current.score > best.score or not best.terms:
                best = current
                failures = 0
            # Far from the best set, a removal seldom helps, and is not worth its time.
            if size < 2 or failures > 2:
                break
            moves = current.removals()
            to_beat = records.get(size - 1, best.score)
            if moves.scores[0] <= to_beat + _LEAST_GAIN * max(abs(to_beat), 1):
                break
            records[size - 1] = moves.scores[0]
            current = current.minus(int(moves.terms[0]))
    return best


def inclusion(subset: Subset, allowed: Mask, doubt: float) -> Array:
    """Each term's probability, from the sets that are one move away from this one.

    A chosen term shares its place with no term, and with the rivals that could take it.
    """
    chance_of_any = expit(subset.score - doubt - LOG_ODDS_AGAINST)
    if subset.stages:
        absent = np.prod([1 - inclusion(stage, allowed, 0.0) for stage in subset.stages], axis=0)
        return np.asarray((1 - absent) * chance_of_any)
    allowed = allowed & subset.data.usable
    absent = np.ones(len(allowed))
    if not subset.terms:
        return 1 - absent
    added = subset.additions(allowed, _RIVALS)
    absent[added.terms] = expit(subset.score - added.scores)
    for term in subset.terms:
        without = subset.minus(term)
        rivals = without.additions(allowed & (np.arange(len(allowed)) != term))
        # The set without any term is judged below.
        empty = without.score if without.terms else -np.inf
        shares = softmax(np.r_[subset.score, rivals.scores, empty])
        absent[np.r_[term, rivals.terms]] *= 1 - shares[:-1]
    return (1 - absent) * chance_of_any
