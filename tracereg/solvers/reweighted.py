"""A family for any model of one response: its Gaussian solver is called on a working response.

Model
    Each observation has its family's distribution, with the Gaussian model's mean as its link η.
Updates
    With the fit's posterior η ~ N(m, v), let s be the expected score of an observation and w its
    expected information. The working response m + s / w, with weight w and a noise level of 1, then
    gives the next m and v. That climbs the Gaussian variational bound. Unlike penalized
    quasi-likelihood, which takes v as 0, it does not shrink the effects on binary outcomes.
    Without shrinkage, v is 0 and this is Fisher scoring.
Rank
    The solver chooses it anew in each round, as the weights change. If it returns to a rank that it
    has left, it is held at the lower of the two.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Generic, NamedTuple

import numpy as np

from tracereg.core.estimate import D, Estimate, FamilyFit, Selection
from tracereg.core.families.counts import Counts
from tracereg.core.families.deviance import constant_links, fit_sums, null_deviances
from tracereg.core.families.distribution import (
    COUNTS,
    MOST_LINK_VARIANCE,
    Distribution,
    Part,
    with_one_link,
)
from tracereg.core.families.family import averaged
from tracereg.core.families.gaussian import Gaussian
from tracereg.core.families.shapes import (
    are_learned,
    better_cuts,
    dispersion_sums,
    with_better_dispersions,
    with_first_dispersions,
)
from tracereg.core.families.totals import Totals, start_from
from tracereg.core.goodness import MOST_LEVERAGE, share_explained
from tracereg.core.options import Options
from tracereg.core.reweighting import Round, reweight
from tracereg.core.rows import Block, Rows
from tracereg.core.solver import Solver, Working, WorkingRule, as_observed
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns

# The typical change of a link, in its standard errors, as multiples of ``tol``.
_SHRUNK = 10.0
_EXACT = 1e-2
_FLOOR = 5.0
_LONGEST_MOVE = 3.0
_LEAST_WEIGHT = 1e-12
_ROUNDS_WITHOUT_FIT = 6
_MOST_FREE_ROUNDS = 25


def with_families(solver: Solver[D]) -> Solver[D]:
    """The same solver for options with a family too."""
    return partial(_fit, solver)


def _derivatives(part: Part, smoothing: float, eta: Array) -> Array:
    return np.array(with_one_link(part).derivatives(part.y, eta, smoothing, expected=True))


class Links(NamedTuple):
    """The means and variances of the observations' links, as columns, under a ``distribution``."""

    distribution: Distribution
    means: Array
    variances: Array | None = None

    def working(self, block: Block, smoothing: float) -> Working:
        both = np.empty((2, len(block), 1))
        for part in self.distribution.parts(block):
            variances = None if isinstance(part.family, Gaussian) else self.variances
            both[:, *part.cells] = averaged(
                partial(_derivatives, part, smoothing),
                self.means[part.cells],
                part.link_variances(variances),
            )
        score, information = both
        weights = np.maximum(information, _LEAST_WEIGHT)
        offset = 0.0 if block.offset is None else block.offset[:, None]
        return Working(Columns.of(self.means - offset + score / weights), weights[:, 0])

    def towards(
        self, estimate: Estimate[D], block: Block, weights: Array, options: Options, step: float
    ) -> Round[Links]:
        """A link may go anywhere, as it only says where the next quadratic is taken."""
        moves = estimate.predict(block) - self.means
        variances = estimate.variances(block) if options.shrinks else None
        fitted_df = len(block) - estimate.noise.df_resid
        if variances is not None:
            variances = np.minimum(variances, MOST_LINK_VARIANCE)
            fitted_df = float(weights @ variances[:, 0])
            if self.variances is not None:
                variances += (1 - step) * (self.variances - variances)
        change = np.sqrt(weights @ moves[:, 0] ** 2 / max(fitted_df, 1))
        means = self.means + step * np.clip(moves, -_LONGEST_MOVE, _LONGEST_MOVE)
        return Round(Links(self.distribution, means, variances), float(change))

    def with_better_shapes(
        self, block: Block, weights: Array, options: Options, smoothing: float, step: float
    ) -> Round[Links]:
        distribution = self.distribution
        learns = are_learned(distribution, options)
        leverage = np.zeros(self.means.shape)
        if self.variances is not None:
            leverage = np.minimum(weights[:, None] * self.variances, MOST_LEVERAGE)
        sums = np.zeros((4, len(learns)))
        cuts = distribution.cuts.copy()
        for part in distribution.parts(block):
            variables = part.group.variables
            eta = self.means[part.cells]
            variances = part.link_variances(self.variances)
            if part.group.name == "ordinal":
                own = variables, slice(part.group.size - 1)
                cuts[own] = better_cuts(part, cuts[own], eta, variances, smoothing, step)
            elif learns[variables].any():
                family = part.family
                assert hasattr(family, "link")
                at_mean = family.link(averaged(family.mean, eta, variances))
                sums[:, variables] = dispersion_sums(part, at_mean, leverage[part.cells])
        distribution, change = with_better_dispersions(distribution, sums, options, step)
        return Round(self._replace(distribution=replace(distribution, cuts=cuts)), change)


@dataclass(frozen=True, eq=False)
class _State(Generic[D]):
    """``ranks`` are those chosen so far, and ``held`` is the last choice before one was held."""

    links: Links
    estimate: Estimate[D] | None
    ranks: tuple[int, ...] = ()
    held: Selection | None = None


def _fit(
    solver: Solver[D],
    rows: Rows,
    working: WorkingRule,
    options: Options,
    start: Estimate[D] | None = None,
) -> Estimate[D]:
    if options.family is None:
        return solver(rows, working, options, start)
    block = rows.in_memory("A model of one response")
    totals = Totals.of(block, options.family)
    smoothing = options.shrinks / len(block)
    gaussian = replace(options, sigma=1.0, progress=False).low_rank_only()

    def advance(state: _State[D], step: float) -> Round[_State[D]]:
        asked = state.links.working(block, smoothing)
        assert asked.weights is not None
        inner = gaussian if state.held is None else replace(gaussian, rank=state.held.rank)
        estimate = solver(block, lambda _: asked, inner, state.estimate)
        links, change = state.links.towards(estimate, block, asked.weights, options, step)
        links, of_shapes = links.with_better_shapes(block, asked.weights, options, smoothing, step)
        ranks = (*state.ranks, estimate.selection.rank)
        held = state.held or _held(estimate.selection, ranks, options)
        is_settled = held is state.held and ranks[-1] == ranks[max(len(ranks) - 2, 0)]
        change = max(change, of_shapes)
        return Round(_State(links, estimate, ranks, held), change if is_settled else max(change, 1))

    first = _State(_half_signal(_without_fit(block, totals, options), block, options), start)
    tolerance = (_SHRUNK if options.shrinks else _EXACT) * options.tol
    found = reweight(advance, first, options, tolerance, floor=_FLOOR * tolerance)
    estimate = found.state.estimate
    assert estimate is not None
    if found.state.held is not None:
        chosen_by = found.state.held.chosen_by
        estimate = replace(estimate, selection=replace(estimate.selection, chosen_by=chosen_by))
    status = replace(
        estimate.status,
        converged=found.converged and estimate.status.converged,
        iterations=found.iterations,
    )
    return _assessed(replace(estimate, status=status), found.state.links, block, totals, options)


def _held(selection: Selection, ranks: tuple[int, ...], options: Options) -> Selection | None:
    if not options.rank_is_free or len(ranks) < 3:
        return None
    returns = sum(a != b == ranks[-1] for a, b in pairwise(ranks[1:]))
    is_cycling = ranks[-1] != ranks[-2] and returns > 1
    if not (is_cycling or len(ranks) >= _MOST_FREE_ROUNDS):
        return None
    return replace(selection, rank=min(ranks[-2:]))


def _without_fit(block: Block, totals: Totals, options: Options) -> Links:
    """A constant for each variable, with the dispersions and cuts that suit it."""
    assert options.family is not None
    distribution = options.family
    are_gaussian = distribution.are("gaussian")
    # A table's columns share their priors, so the Gaussian ones are standardized.
    distribution = replace(
        distribution,
        centres=np.where(are_gaussian, totals.means, 0.0),
        units=np.where(are_gaussian, np.sqrt(totals.variances), 1.0),
    )
    distribution, constants = start_from(
        totals, with_first_dispersions(distribution, totals, options)
    )
    links = Links(distribution, constant_links(constants, block))
    for _ in range(_ROUNDS_WITHOUT_FIT):
        links = links.with_better_shapes(block, np.zeros(len(block)), options, 0.0, 1.0).state
    return links


def _half_signal(links: Links, block: Block, options: Options) -> Links:
    """Counts start at their own likeliest rates, and with half of their dispersion.

    About a constant, the quadratic sees them on their own scale, where a few large ones hide all
    that they share. A fit from there can end with its signal taken for dispersion.
    """
    distribution = links.distribution
    means = links.means.copy()
    for part in distribution.parts(block):
        if isinstance(part.family, Counts):
            alpha = part.family.dispersion
            expected = part.family.mean(means[part.cells])
            means[part.cells] += np.log1p(alpha * part.y) - np.log1p(alpha * expected)
    is_halved = are_learned(distribution, options) & distribution.are(*COUNTS)
    dispersions = distribution.dispersions / (1 + is_halved)
    return Links(replace(distribution, dispersions=dispersions), means)


def _assessed(
    estimate: Estimate[D], links: Links, block: Block, totals: Totals, options: Options
) -> Estimate[D]:
    distribution = links.distribution
    deviances, log_likelihoods, pearson, at_ends = fit_sums(
        distribution, block, estimate.predict(block)
    )
    null = null_deviances(block, distribution, totals)
    status = replace(
        estimate.status,
        rsquared=share_explained(deviances.sum(), null.sum()),
        log_likelihood=float(log_likelihoods.sum()),
        unbounded=bool(at_ends.any()) and not options.shrinks,
    )
    # The link of a table's cell rests on few observations.
    family = FamilyFit(distribution, deviances, null, pearson, averages=block.row is not None)
    return replace(estimate, status=status, family=family)


def extended(
    extend: Callable[[Working], Estimate[D]],
    new: Block,
    located: Block,
    estimate: Estimate[D],
    options: Options,
) -> Estimate[D]:
    """Fits new rows of a table, or new tasks, under all that the ``estimate`` has learned.

    ``located`` has the ``new`` observations at their places in the extended estimate.
    """
    if estimate.family is None or not len(new):
        return extend(as_observed(new))

    def advance(state: _State[D], step: float) -> Round[_State[D]]:
        asked = state.links.working(new, smoothing=0.0)
        assert asked.weights is not None
        found = extend(asked)
        links, change = state.links.towards(found, located, asked.weights, options, step)
        return Round(_State(links, found), change)

    unseen = np.full(len(new), -1)
    typical = replace(new, column=unseen) if new.row is None else replace(new, row=unseen)
    links = Links(estimate.family.distribution, np.nan_to_num(estimate.predict(typical)))
    found = reweight(advance, _State(links, estimate), options, _EXACT * options.tol)
    assert found.state.estimate is not None
    return found.state.estimate
