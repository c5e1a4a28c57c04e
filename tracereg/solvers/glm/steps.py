"""Better slopes for a given quadratic, with better priors for them.

At full rank
    each link's slopes have the prior N(0, Σ). With S their expected scatter, Σ is
    (ν τ² I + S) / (ν + links): a ridge penalty, moved towards the directions that the links share.
At a lower rank
    the entries of component k have the prior N(0, 1 / λ_k) in both factors, which penalises its
    singular value d_k by λ_k d_k. With γ_k effective parameters, λ_k = γ_k / d_k. In white
    noise, that shrinks a singular value s of the data by the optimal (links + predictors) / s.

Both scales are found as in MacKay's method. A flat prior on a scale adds 1 to the sum of squares
that it explains, which keeps it above zero.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.linalg.lowrank import svd, svd_of_product
from tracereg.solvers.glm.quadratic import Quadratic
from tracereg.solvers.glm.tangent import Slopes, Tangent

# Tuned on the communities of benchmarks.families. It is ν for each predictor.
_RIDGE_LINKS = 3.0
# The slopes of standardized predictors seldom exceed this (Gelman and others 2008). It is the
# scale of a half-normal prior on their size, which holds where the outcomes are separated.
_USUAL_SLOPE = 2.5
_MOST_STRETCH = 3.0
_MOST_HALVINGS = 12
_LEAST_VALUE = 1e-12


class Stepped(NamedTuple):
    """``tangent`` is that from which the step was taken."""

    slopes: Slopes
    tangent: Tangent


def at_zero(shape: tuple[int, int], is_full: bool) -> Slopes:
    """Under a first prior with which the links have about unit variance."""
    links, p = shape
    if not is_full:
        return Slopes(np.zeros((links, 0)), np.zeros((p, 0)), np.zeros((0, 0)))
    return Slopes(np.zeros(shape), np.eye(p), p * np.eye(p), is_full=True)


def truncated(slopes: Array, rank: int, spreads: Array, sizes: Array, learns: bool) -> Slopes:
    """The components that matter most to the fit, as a start."""
    weighted = np.sqrt(sizes)[:, None] * slopes
    combinations = svd(weighted * spreads).truncate(rank).left
    directions = np.linalg.qr(weighted.T @ combinations)[0]
    scores = directions * spreads[:, None]
    loadings = np.linalg.lstsq(scores, (slopes * spreads).T, rcond=None)[0].T
    start = _balanced(loadings, directions, np.zeros((rank, rank)))
    return start._replace(prior=np.diag(learns / _values(start)))


def step(quadratic: Quadratic, slopes: Slopes) -> Stepped:
    """Slopes without a prior stay without one."""
    tangent = _newton(quadratic, slopes) or Tangent.of(quadratic, slopes)
    if not slopes.rank:
        return Stepped(slopes, tangent)
    if slopes.is_full:
        found = slopes._replace(loadings=tangent.solve(quadratic.cross).loadings)
    else:
        found = _along(tangent)
    if slopes.prior.any():
        learn = _shared_prior if slopes.is_full else _component_priors
        found = found._replace(prior=learn(found, tangent))
    return Stepped(found, tangent)


def _newton(quadratic: Quadratic, slopes: Slopes) -> Tangent | None:
    """Maximum likelihood is wanted to many digits, which Gauss and Newton's steps near slowly."""
    if slopes.is_full or not slopes.rank or slopes.prior.any():
        return None
    tangent = Tangent.of(quadratic, slopes, quadratic.gradient(slopes.dense()))
    return tangent if np.linalg.eigvalsh(tangent.shared)[0] > 0 else None


def _shared_prior(slopes: Slopes, tangent: Tangent) -> Array:
    links, p = slopes.loadings.shape
    squares = slopes.loadings.T @ slopes.loadings
    scatter = squares + tangent.loading_cov
    ridge_variance = p / np.trace(slopes.prior)
    weight = _RIDGE_LINKS * p
    prior = np.linalg.inv((weight * ridge_variance * np.eye(p) + scatter) / (weight + links))

    explained = np.sum(slopes.prior * squares) + 1
    ratio = explained / (tangent.used_df + ridge_variance / _USUAL_SLOPE**2)
    ridge_variance *= np.clip(ratio, 1 / _MOST_STRETCH, _MOST_STRETCH)
    return prior * p / (np.trace(prior) * ridge_variance)


def _component_priors(slopes: Slopes, tangent: Tangent) -> Array:
    penalties = slopes.prior.diagonal()
    values = _values(slopes)
    of_usual = values**2 / (_USUAL_SLOPE**2 * len(slopes.loadings) * len(slopes.directions))
    ratios = (tangent.determined + of_usual) / (penalties * values + 1)
    penalties = penalties * np.clip(ratios, 1 / _MOST_STRETCH, _MOST_STRETCH)
    # A smaller component with a smaller penalty would trade places with the one before it.
    return np.diag(np.maximum.accumulate(penalties))


def _along(tangent: Tangent) -> Slopes:
    """The step that the equations give, halved until it gains."""
    quadratic = tangent.quadratic
    slopes = tangent.slopes

    def objective(trial: Slopes) -> float:
        return quadratic.value(trial.dense()) - float(trial.prior.diagonal() @ _values(trial))

    change = tangent.solve(quadratic.gradient(slopes.dense()), with_prior=True)
    before = objective(slopes)
    for length in 0.5 ** np.arange(_MOST_HALVINGS):
        loadings = slopes.loadings + length * change.loadings
        trial = _balanced(loadings, slopes.directions + length * change.directions, slopes.prior)
        if objective(trial) >= before:
            return trial
    return slopes


def _balanced(loadings: Array, directions: Array, prior: Array) -> Slopes:
    """The same slopes with orthogonal factors of equal size, which the priors like best."""
    found = svd_of_product(loadings, directions)
    roots = np.sqrt(np.maximum(found.values, _LEAST_VALUE))
    return Slopes(found.left * roots, found.right * roots, prior)


def _values(balanced: Slopes) -> Array:
    return np.sum(balanced.loadings**2, axis=0)
