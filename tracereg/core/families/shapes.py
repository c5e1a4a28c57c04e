"""Learning the dispersions, and the cuts of a table's ordinal columns, for given links.

Each call takes one step of Newton's method, on a logarithmic scale. A response with few cells or
events says little about its own parameter, so by default the parameters of a family are drawn
together, as far as they are found to be alike (empirical Bayes).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tracereg.core.between import Between
from tracereg.core.families.binomial import Binomial
from tracereg.core.families.counts import Counts
from tracereg.core.families.distribution import COUNTS, Distribution, Part
from tracereg.core.families.family import Derivatives, averaged
from tracereg.core.families.gaussian import Gaussian
from tracereg.core.families.levels import Ordinal, cut_information
from tracereg.core.families.totals import Totals
from tracereg.core.options import Options
from tracereg.linalg.arrays import EPS, Array, Mask, divide_or_zero

# The most that one step changes the logarithm of a parameter.
_LONGEST_STEP = 1.0
_MOST_CORRELATION = 0.99
# The mean of an exponential prior on the typical α. Without it, all zeros make α infinite.
_USUAL_ALPHA = 10.0


def are_learned(distribution: Distribution, options: Options) -> Mask:
    """The variables whose dispersions are estimated.

    Maximum likelihood, and ``sigma=1``, keep the Poisson's and the binomial's own variance.
    """
    free = ["gaussian", "negbin"]
    if options.shrinks and options.sigma is None:
        free += ["poisson"] + ["binomial"] * distribution.has_trials
    return distribution.are(*free) & ~distribution.is_given


def with_first_dispersions(
    distribution: Distribution, totals: Totals, options: Options
) -> Distribution:
    """By moments, as if there were no signal. Only a likelihood can show more than α = 1."""
    means = totals.means
    variances = totals.variances - (means - totals.origin) ** 2
    alphas = np.clip(divide_or_zero(variances - means, means**2), 0, 1)
    of_gaussians = totals.variances / distribution.units**2
    first = np.where(distribution.are("gaussian"), of_gaussians, alphas * distribution.are(*COUNTS))
    is_learned = are_learned(distribution, options)
    return replace(distribution, dispersions=np.where(is_learned, first, distribution.dispersions))


def dispersion_sums(part: Part, eta: Array, leverage: Array | float) -> Array:
    """For each variable: the score and information of its dispersion, its cells, and the sum over
    them of what the dispersion multiplies."""
    family = part.family
    assert isinstance(family, Binomial | Counts | Gaussian)
    is_seen = np.broadcast_to(family.weights > 0, eta.shape)
    excess = np.where(is_seen, family.excess(eta), 0.0)
    terms = [*family.by_dispersion(part.y, eta, leverage), 1.0 * is_seen, excess]
    return np.array([part.sums(term) for term in terms])


def with_better_dispersions(
    distribution: Distribution, sums: Array, options: Options, step: float
) -> tuple[Distribution, float]:
    """From the `dispersion_sums` of all variables. Also how far they moved, in standard errors."""
    dispersions = distribution.dispersions.copy()
    is_learned = are_learned(distribution, options)
    change = 0.0
    for group in distribution.groups:
        variables = group.variables[is_learned[group.variables]]
        score, information, cells, excess = sums[:, variables]
        if not excess.sum() > 0:
            continue
        if options.shrinks and group.name in COUNTS:
            score = score - 1 / (_USUAL_ALPHA * len(variables))
        # The logarithm is that of the variance in a typical cell, which is finite at 0.
        origin = cells.sum() / excess.sum()
        size = dispersions[variables] + origin
        # Where the likelihood is flat or convex, the score alone gives the direction.
        information = np.maximum(information * size**2, np.abs(score * size) / _LONGEST_STEP)
        moves = _moves(np.log(size), Derivatives(score * size, information), options.shrinks)
        most = _MOST_CORRELATION if group.name == "binomial" else np.inf
        least = 0.0 if origin else EPS * size
        dispersions[variables] = np.clip(size * np.exp(step * moves) - origin, least, most)
        moved = np.log((dispersions[variables] + origin) / size) / step
        change = max(change, float(np.sqrt(np.mean(information * moved**2))))
    return replace(distribution, dispersions=dispersions), change


def _moves(values: Array, found: Derivatives, is_pooled: bool) -> Array:
    """To each value's own estimate, or to its posterior mean among the others."""
    moves = divide_or_zero(found.score, found.information)
    is_known = found.information > 1e-8 * found.information.max()
    if is_pooled and is_known.any():
        errors = 1 / found.information[is_known]
        between = Between.of(np.ones((len(errors), 1)), (values + moves)[is_known], errors)
        (mean,) = between.mapping @ (values + moves)[is_known]
        reliability = between.variance * found.information
        moves = (reliability * moves + mean - values) / (reliability + 1)
    return np.clip(moves, -_LONGEST_STEP, _LONGEST_STEP)


def better_cuts(
    part: Part, cuts: Array, eta: Array, variance: Array | None, smoothing: float, step: float
) -> Array:
    """The cuts of an ordinal part's variables. Their mean stays, as it is a column's effect."""
    family = part.family
    assert isinstance(family, Ordinal)
    count = cuts.shape[1]
    if count == 1:
        return cuts
    terms = averaged(
        lambda x: np.concatenate(family.by_cuts(part.y, x, smoothing, expected=True), -1),
        eta,
        variance,
    )
    score, through_eta, of_gaps = np.split(part.sums(terms), [count, 2 * count], axis=1)

    # How each cut moves with the logarithm of each gap.
    gaps = np.diff(cuts)
    above = np.tri(count, count - 1, -1)
    shares = divide_or_zero(through_eta, through_eta.sum(axis=1, keepdims=True))
    by_gaps = above - (shares @ above)[:, None, :]
    by_logs = by_gaps * gaps[:, None, :]
    information = by_logs.swapaxes(1, 2) @ cut_information(through_eta, of_gaps) @ by_logs
    cov = np.linalg.inv(information + np.sqrt(EPS) * np.eye(count - 1))
    newton = np.einsum("jgh,jch,jc->gj", cov, by_logs, score)
    precisions = 1 / np.einsum("jgg->gj", cov)
    moves = [
        _moves(np.log(gap), Derivatives(move * precision, precision), is_pooled=True)
        for gap, move, precision in zip(gaps.T, newton, precisions, strict=True)
    ]
    return cuts + np.einsum("jcg,jg->jc", by_gaps, gaps * np.expm1(step * np.transpose(moves)))
