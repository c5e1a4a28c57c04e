"""Reduced-rank regression with a family.

Model
    Response j of row i has its family's distribution, with the link
    η_ij = offset_i + a_j + z_i'c_j + x_i'b_j. The slopes B = V A' have low rank.
Objective
    The log-likelihood, plus the log of a learned Gaussian prior on the slopes (see `steps`), or
    less a given ridge penalty. With ``ridge=0`` it is the log-likelihood alone.
Solution
    Each round of `fitting` makes one of the `passes` over the rows, which gives a `quadratic`, and
    takes steps on that by the normal equations of the `tangent`.
Rank
    A first fit has full rank. Its components that are far beyond the noise are kept. Then one is
    added for as long as the `flips` reject the fit without it.

`errors` has the covariance, and `assembly` puts all in the user's units.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tracereg.arguments import check_size
from tracereg.core.closed_form import Choice, given_by
from tracereg.core.estimate import Selection
from tracereg.core.families.totals import Totals
from tracereg.core.options import Options
from tracereg.core.rows import Rows
from tracereg.core.search import rank_limit
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.lowrank import svd
from tracereg.linalg.threads import serial_blas
from tracereg.solvers.glm import steps
from tracereg.solvers.glm.errors import Errors
from tracereg.solvers.glm.fitting import Fit, Problem
from tracereg.solvers.glm.flips import FLIPS, Metric, Statistics, between_runs, flipped
from tracereg.solvers.glm.passes import Units
from tracereg.solvers.glm.quadratic import Quadratic
from tracereg.solvers.glm.space import Space
from tracereg.solvers.glm.tangent import Tangent
from tracereg.solvers.noise.serial import in_runs
from tracereg.solvers.projection.passes import FEWEST_CLUSTERS

# The chance of adding a component that is not there.
LEVEL = 0.04
# A component whose singular value is this many times the noise's needs no test of its own.
_CLEAR = 2.0
_UNITS_PER_TERM = 3
# A fit has converged when no coefficient moves by more standard errors than ``tol`` times this:
# in the fits along the way, in a shrunk estimate, and in maximum likelihood.
_ROUGH = 30.0
_SHRUNK = 3.0
_EXACT = 1e-3
# More rows or clusters are pooled into a number of units in this range, as far as their gradients
# fit in so many entries. A sandwich that was asked for may take more.
_FEWEST_UNITS = 100
_MOST_UNITS = 256
_UNIT_ENTRIES = 1_000_000
_SANDWICH_ENTRIES = 10_000_000
_FLIPS_FOR_NOISE_LEVEL = 40
_LEVERAGE_POWERS = {"auto": 0.5, "HC2": 0.5, "HC3": 1.0}


def problem_of(rows: Rows, options: Options) -> Problem:
    assert options.family is not None
    if options.run_length and not rows.group_count("clusters"):
        rows = in_runs(rows, options.run_length)
    space = Space.of(rows)
    links = options.family.link_counts
    width = space.coordinates.width
    remedy = "Use fewer predictors or responses."
    check_size(int(links @ links), 4 * width**2, "The information of the responses", remedy)
    check_size(int(links.sum()), 4 * _FEWEST_UNITS * width, "The gradients of the rows", remedy)
    return Problem(rows, space, Totals.of(rows, options.family), options)


def with_default_prior(problem: Problem) -> Problem:
    """Ranks are compared under it, as it has a finite estimate at any rank."""
    return replace(problem, options=replace(problem.options, ridge=None, shrink=True))


class Pilot(NamedTuple):
    """The rough fit of full rank. ``values`` are the data's singular values in units of the noise:
    those of the fit plus one step along its gradient, which undoes the shrinkage."""

    fit: Fit
    metric: Metric
    values: Array
    noise_level: float


def pilot_of(problem: Problem) -> Pilot:
    start = steps.at_zero(problem.shape, is_full=problem.shape[1] > 0)
    fit = problem.converged(problem.without_slopes(), start, _ROUGH * problem.options.tol)
    quadratic = with_units(problem, fit)
    metric = Metric.of(quadratic, problem.space)
    if not problem.shape[1]:
        return Pilot(fit, metric, np.zeros(0), np.nan)
    slopes = fit.slopes.dense()
    values = svd(metric.of_slopes(slopes) + metric.whitened(quadratic.gradient(slopes))).values
    rng = np.random.default_rng(problem.options.seed)
    noise = flipped(quadratic, fit.slopes, metric, _FLIPS_FOR_NOISE_LEVEL, rng).largest[1:]
    return Pilot(fit, metric, values, float(np.sqrt(noise.mean())))


def _most_units(fit: Fit) -> int:
    affordable = _UNIT_ENTRIES // max(fit.point.coefficients.size, 1)
    return int(np.clip(affordable, _FEWEST_UNITS, _MOST_UNITS))


def with_units(problem: Problem, fit: Fit) -> Quadratic:
    """The quadratic at a fit, for the signs."""
    clusters = problem.rows.group_count("clusters")
    are_clusters = clusters >= FEWEST_CLUSTERS
    count = min(clusters if are_clusters else problem.space.count, _most_units(fit))
    return problem.quadratic(fit.point, Units(count, _LEVERAGE_POWERS["auto"], are_clusters))


def at_rank(problem: Problem, pilot: Pilot, rank: int, tolerance: float = _ROUGH) -> Fit:
    if not rank:
        return problem.at_rank_zero(tolerance * problem.options.tol)
    links, span = problem.shape
    if rank == min(links, span):
        slopes = pilot.fit.slopes if problem.learns_prior else pilot.fit.slopes.without_prior()
    else:
        rank_limit(span, rank)
        check_size(links * rank, 3 * span * rank, "The fit", "Lower the rank.")
        slopes = steps.truncated(
            pilot.fit.slopes.dense(),
            rank,
            problem.space.spreads,
            pilot.metric.sizes,
            problem.learns_prior,
        )
    return problem.converged(pilot.fit.point, slopes, tolerance * problem.options.tol)


def test_of(problem: Problem, fit: Fit, flips: int, rng: np.random.Generator) -> Statistics:
    quadratic = with_units(problem, fit)
    metric = Metric.of(quadratic, problem.space)
    return flipped(quadratic, fit.slopes, metric, flips, rng, bool(problem.options.run_length))


class _Tested(NamedTuple):
    """``pvalues`` has, for each rank from 0, that for its last component."""

    rank: int
    fit: Fit | None
    pvalues: Array
    doubt: float = 0.0


def _cut_variance(found: Statistics, rank: int) -> float:
    """That of slopes beyond the rank, which would give the gradient its excess over the noise.

    Rank 0 is a failure to find anything, and no evidence that the slopes are small. So there all
    of the gradient counts.
    """
    excess = found.total[0] - found.total[1:].mean() * (rank > 0)
    return max(excess, 0.0) / found.gain


def _tested(problem: Problem, pilot: Pilot, all_or_none: bool) -> _Tested:
    full = len(pilot.values)
    pvalues = np.full(full + 1, np.nan)
    rng = np.random.default_rng(problem.options.seed)
    units = problem.rows.group_count("clusters") or problem.space.count
    # A fit of full rank to few units hides their noise.
    shows_noise = units >= _UNITS_PER_TERM * problem.space.coordinates.width
    # It also takes up the slow part of serial noise.
    shows_noise &= not problem.options.run_length
    clear = np.count_nonzero(pilot.values > _CLEAR * pilot.noise_level) if shows_noise else 0
    for rank in range(clear, min(full, 1) if all_or_none else full):
        fit = at_rank(problem, pilot, rank)
        found = test_of(problem, fit, FLIPS, rng)
        pvalues[rank + 1] = found.pvalue
        if found.pvalue > LEVEL:
            return _Tested(rank, fit, pvalues, _cut_variance(found, rank))
    return _Tested(full, None, pvalues)


@dataclass(frozen=True, eq=False)
class Solution:
    """``df`` are those of the t distribution for the ``errors``."""

    problem: Problem
    fit: Fit
    metric: Metric
    selection: Selection
    errors: Errors
    df: float


def solve(rows: Rows, options: Options) -> Solution:
    problem = problem_of(rows, options)
    shrunk = with_default_prior(problem)
    pilot = pilot_of(shrunk)
    full = len(pilot.values)
    tolerance = _SHRUNK if options.shrinks else _EXACT
    if options.fixed_rank is None:
        tested = _tested(shrunk, pilot, all_or_none=options.ridge == "auto")
    else:
        tested = _Tested(min(options.fixed_rank, full), None, np.full(full + 1, np.nan))
    if tested.fit is not None and problem.learns_prior:
        fit = problem.converged(tested.fit.point, tested.fit.slopes, tolerance * options.tol)
        fit = replace(fit, iterations=fit.iterations + tested.fit.iterations)
    else:
        fit = at_rank(problem, pilot, tested.rank, tolerance)

    rank = tested.rank
    chosen_by = given_by(options) or "score tests"
    if options.ridge == "auto" and options.fixed_rank is None and rank:
        # The others are shrunk to less than their own error, and change no prediction.
        rank = int(np.sum(svd(pilot.metric.of_slopes(fit.slopes.dense())).values > 1))
        chosen_by = "shrinkage"
    choice = Choice(rank, figures={"pvalue": tested.pvalues})
    selection = choice.selection(chosen_by, pilot.values, pilot.noise_level)
    errors, df = errors_of(problem, fit, options.cov_type, tested.doubt)
    return Solution(problem, fit, pilot.metric, selection, errors, df)


@serial_blas()
def correlations(rows: Rows, options: Options) -> Array:
    """Of all coefficients, by link and then term. Only the sandwich has those between variables."""
    solution = solve(rows, replace(options, progress=False))
    errors = solution.errors
    if errors.cov_type == "auto":
        errors = replace(errors, cov_type="HC2")
    cov = errors.whole(solution.problem.space.coordinates.of_params())
    deviations = np.sqrt(cov.diagonal())
    return divide_or_zero(cov, np.outer(deviations, deviations))


def errors_of(problem: Problem, fit: Fit, cov_type: str, doubt: float) -> tuple[Errors, float]:
    clusters = problem.rows.group_count("clusters") * (cov_type in ("cluster", "runs"))
    count = clusters or problem.space.count
    most = max(_SANDWICH_ENTRIES // max(fit.point.coefficients.size, 1), _FEWEST_UNITS)
    count = min(count, {"nonrobust": 1, "auto": _most_units(fit)}.get(cov_type, most))
    point = fit.point
    if cov_type in ("HC2", "HC3"):
        assert fit.tangent is not None
        model = Errors(Tangent.of(fit.tangent.quadratic, fit.slopes), "nonrobust")
        point = replace(point, covariances=model.by_variable())
    units = Units(count, _LEVERAGE_POWERS.get(cov_type, 0.0), bool(clusters))
    tangent = Tangent.of(problem.quadratic(point, units).with_ridge(problem.ridge), fit.slopes)

    rows = problem.space.count
    used = problem.space.own + tangent.used_df / problem.shape[0]
    inflation = rows / max(rows - used, 1) if cov_type == "HC1" else 1.0
    if clusters:
        inflation = count / max(count - 1, 1) * (rows - 1) / max(rows - used, 1)
    if cov_type == "runs":
        metric = Metric.of(tangent.quadratic, problem.space)
        inflation *= between_runs(metric.whitened(tangent.quadratic.unit_gradients))
    df = max(count - 1.0, 1.0) if clusters else np.inf
    # A learned prior suits the average slope, and shrinks the larger ones by more than it allows.
    bias = None
    if problem.options.ridge is None and fit.slopes.rank:
        plain = Tangent.of(tangent.quadratic, fit.slopes.without_prior())
        bias = plain.of_slopes(plain.solve(plain.quadratic.gradient(fit.slopes.dense())))
    return Errors(tangent, cov_type, inflation, doubt, bias), df
