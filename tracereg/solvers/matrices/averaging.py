"""The default estimate: low rank where the data bear it out, and otherwise near ridge regression.

Unless the low-rank fit beats ridge, the two fits are averaged with the weights

    share of ridge = logistic((deviance of the low-rank fit − deviance of ridge) / temperature),

and the average is cut where further components no longer move the fitted values.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from tracereg.core.covariates import Covariates
from tracereg.core.estimate import Factors, Figure
from tracereg.core.options import Options
from tracereg.core.search import MARGIN, Outcome, solve
from tracereg.linalg.arrays import EPS, Array
from tracereg.linalg.lowrank import LowRank, svd, svd_of_product
from tracereg.solvers.matrices.gauss_newton import GaussNewton, LinearizedFit
from tracereg.solvers.matrices.ridge import RidgeFit, tuned_ridge
from tracereg.solvers.matrices.stack import Sample

# Ridge costs the cube of the smaller of rows and entries. Up to the first size it is always tried,
# up to the second only if the residuals hold signal, and beyond that never.
_CHEAP_RIDGE = 1_000
_LARGEST_RIDGE = 5_000

# Tuned on the real matrices of benchmarks.trace_accuracy.
# The gap in deviance that gives odds of e to 1. Exact Bayes would take 2, but trusts both priors.
_TEMPERATURE = 10.0
# The averaged fit keeps a component that moves the fitted values by this many noise variances.
_LEAST_CHANGE = 0.5
# Near full rank, the low-rank fit wins if its last component gains this many times ridge's lead.
_CLEAR_RANK = 10
# The range of the scales within which the evidence decides whether they are units.
_DOUBTFUL_SCALES = (2.0, 1e6)

_BALANCING_STEPS = 30
# Data with this many rows for each entry are compressed before the search.
_TALL = 4


@dataclass(frozen=True)
class Averaging:
    """``pruned`` is the part of the average that was cut, and ``figures`` say why."""

    ridge: RidgeFit
    share: float
    pruned: Array
    figures: dict[Figure, Array]


@dataclass(frozen=True)
class Candidate:
    """An estimate for a sample at one choice of scales. ``low_rank`` is its low-rank part."""

    sample: Sample
    matrix: LowRank
    low_rank: LinearizedFit
    outcome: Outcome[LinearizedFit]
    used_dof: float
    deviance: float
    averaging: Averaging | None = None


def best_candidate(
    sample: Sample, covariates: Covariates, options: Options, start: Factors | None
) -> Candidate:
    """Rows and columns of unequal spread may differ in units, or only in how much they vary.

    Shrinkage should treat them alike in the first case and not in the second: the evidence decides.
    """
    scaled = _balanced(sample)
    balanced = _candidate(scaled, covariates, options, start)
    log_range = np.ptp(np.log(scaled.stack.row_scales)) + np.ptp(np.log(scaled.stack.column_scales))
    least, most = np.log(_DOUBTFUL_SCALES)
    if options.shrinks and least <= log_range <= most:
        plain = _candidate(sample, covariates, options, start)
        if plain.deviance < balanced.deviance + MARGIN:
            return plain
    return balanced


def _balanced(sample: Sample) -> Sample:
    """With scales that give each row and each column a mean variance of 1 (Sinkhorn's method)."""
    variances = sample.stack.squares / len(sample.y)
    rows: Array = np.ones(len(variances))
    columns: Array = np.ones(variances.shape[1])
    for _ in range(_BALANCING_STEPS):
        rows = _median_where_zero(np.mean(variances / columns, axis=1))
        columns = _median_where_zero(np.mean(variances / rows[:, None], axis=0))
    stack = replace(sample.stack, row_scales=np.sqrt(rows), column_scales=np.sqrt(columns))
    return Sample(stack, sample.y)


def _median_where_zero(values: Array) -> Array:
    return np.where(values > 0, values, np.median(values[values > 0]) if values.any() else 1)


def _candidate(
    sample: Sample, covariates: Covariates, options: Options, start: Factors | None
) -> Candidate:
    stack = sample.stack
    entries = stack.squares.size
    is_tall = len(sample.y) >= _TALL * entries and entries <= _CHEAP_RIDGE
    warm = None
    if start is not None:
        left = start.left * stack.row_scales[:, None]
        warm = svd_of_product(left, start.right * stack.column_scales[:, None])
    searched = sample.shortened() if is_tall else sample
    moves = partial(GaussNewton, searched, covariates.dof, options, warm)
    outcome = solve(moves, options, options.penalty(covariates.total_weight, options.mu))
    best = outcome.best
    low_rank = Candidate(
        sample=sample,
        matrix=best.matrix,
        low_rank=best,
        outcome=outcome,
        used_dof=best.used_dof,
        deviance=best.deviance + MARGIN * best.rank,
    )
    if not (options.rank_is_free and options.shrinks and _is_ridge_worth_trying(sample, best)):
        return low_rank
    ridge = tuned_ridge(stack.flat(), sample.y, covariates, options.scale)
    if _beats_ridge(low_rank, ridge):
        return low_rank
    return _averaged(low_rank, ridge, options.scale)


def _is_ridge_worth_trying(sample: Sample, fit: LinearizedFit) -> bool:
    size = min(len(sample.y), sample.stack.squares.size)
    if not (sample.stack.squares.any() and sample.y.any()) or size > _LARGEST_RIDGE:
        return False
    return size <= _CHEAP_RIDGE or fit.leaves_signal()


def _beats_ridge(candidate: Candidate, ridge: RidgeFit) -> bool:
    fit = candidate.low_rank
    ridges_lead = fit.deviance - ridge.deviance
    if not fit.rank:
        return ridges_lead < MARGIN
    if 2 * fit.rank > min(fit.stack.shape):
        # Near full rank the two differ in little but their priors, so a clear rank outweighs this.
        smaller = candidate.outcome.tried.get(fit.rank - 1)
        return smaller is None or _CLEAR_RANK * ridges_lead < smaller.deviance - fit.deviance
    # The low-rank fit must also win on generalised cross-validation, which is biased its way.
    left_out_error = len(candidate.sample.y) * fit.rss / (fit.dof - fit.used_dof) ** 2
    return ridges_lead < 0 and left_out_error < ridge.left_out_error


def _averaged(candidate: Candidate, ridge: RidgeFit, scale: float | None) -> Candidate:
    stack, y = candidate.sample
    low_rank = min(candidate.outcome.tried.values(), key=lambda fit: fit.deviance)
    share = float(expit((low_rank.deviance - ridge.deviance) / _TEMPERATURE))
    dense = share * ridge.coefficients.reshape(stack.shape) + (1 - share) * low_rank.matrix.dense()
    used_dof = share * ridge.used_dof + (1 - share) * low_rank.used_dof
    average = svd(dense)

    # The fitted values of the first 0, 1, 2, ... components.
    times_right = stack.jacobian(average.left, average.right)[:, : average.left.size]
    times_right = times_right.reshape(-1, *average.left.shape)
    by_component = np.einsum("nik,ik->nk", times_right, average.left * average.values)
    fitted = np.column_stack([np.zeros(len(y)), by_component.cumsum(axis=1)])
    rss = np.sum((y[:, None] - fitted) ** 2, axis=0)
    if scale is None:
        scale = rss[-1] / max(low_rank.dof - used_dof, 1)
    change = np.sum((fitted - fitted[:, -1:]) ** 2, axis=0) / max(scale, EPS * rss[0])
    criterion = change + _LEAST_CHANGE * np.arange(average.rank + 1)
    kept = average.truncate(int(np.argmin(criterion)))
    figures: dict[Figure, Array] = {"rss": rss, "criterion": criterion}
    return replace(
        candidate,
        matrix=kept,
        low_rank=low_rank,
        used_dof=used_dof,
        deviance=min(low_rank.deviance, ridge.deviance),
        averaging=Averaging(ridge, share, pruned=dense - kept.dense(), figures=figures),
    )
