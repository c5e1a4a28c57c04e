"""The paper's estimator, for a known distribution of the design.

With ``|A|_Π = |R^½ A C^½| / μ`` and T the average of ``y_i X_i``, it keeps the singular values of
``μ² R^-½ T C^-½`` that reach the threshold ``μ √λ``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from tracereg.bilinear.estimates import Cut, Ordinary
from tracereg.bilinear.masks import MaskFit, population_of
from tracereg.bilinear.ranks import Candidates
from tracereg.bilinear.tasks import TaskMoments
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns, chunks
from tracereg.linalg.lowrank import rank_at, svd
from tracereg.linalg.whitening import whitener
from tracereg.trace.covariates import Covariates, TraceFit
from tracereg.trace.groups import Groups, blocks
from tracereg.trace.subsets import FALSE_ALARMS


@dataclass(frozen=True)
class Rule:
    """A fixed rank, a fixed threshold, or else a multiple of the noise level."""

    rank: int | None = None
    threshold: float | None = None
    multiple: float = 1.0

    def cut(self, values: Array, noise_level: float, mu: float) -> Cut:
        threshold = self.multiple * noise_level if self.threshold is None else self.threshold
        if self.rank is not None:
            bounds = np.r_[2 * values[0], values, 0]
            threshold = bounds[self.rank : self.rank + 2].mean()
        rank = rank_at(values, threshold) if self.rank is None else rank_at(values[: self.rank], 0)
        ranks = np.arange(len(values) + 1)
        criterion = np.r_[0, np.cumsum(threshold**2 - values**2)] / mu**2
        candidates = Candidates(ranks, np.full(len(ranks), np.nan), criterion)
        return Cut(rank, values, float(noise_level), float(threshold), candidates)


def thresholded(sums: Array, squares: Array, n: int, mu: float, rule: Rule) -> tuple[Array, Cut]:
    """From the sums of ``y_i X_i`` and of its squared entries, in isotropic coordinates."""
    spectrum = svd(sums * (mu**2 / n))
    edge = np.sqrt(squares.sum(axis=1).max()) + np.sqrt(squares.sum(axis=0).max())
    cut = rule.cut(spectrum.values, edge * mu**2 / n, mu)
    return spectrum.truncate(cut.rank).dense(), cut


def inverse_root(cov: Array) -> Callable[[Array], Array]:
    """Multiplication of the last axis by ``cov^-½``; a vector stands for a diagonal matrix."""
    if cov.ndim == 1:
        return lambda values: values * cov**-0.5
    spread, axes = np.linalg.eigh(cov)
    root = axes / np.sqrt(spread) @ axes.T
    return lambda values: values @ root


def fit_complete(
    X: Array, y: Array, covariates: Covariates, rule: Rule, mu: float, covs: tuple[Array, Array]
) -> TraceFit:
    """For (n, m1, m2) predictors whose rows and columns have the covariances `covs`."""
    left, right = map(inverse_root, covs)

    def whitened(matrices: Array) -> Array:
        return left(right(matrices).swapaxes(-1, -2)).swapaxes(-1, -2)

    response, sums, squares = covariates.split(y)[0], np.zeros(X.shape[1:]), np.zeros(X.shape[1:])
    for rows in chunks(len(y), X[0].size):
        terms = whitened(response[rows, None, None] * X[rows])
        sums += terms.sum(axis=0)
        squares += np.einsum("nij,nij->ij", terms, terms)
    matrix, cut = thresholded(sums, squares, len(y), mu, rule)
    return _with_covariates(X, y, covariates, whitened(matrix), cut)


def fit_diagonal(X: Array, y: Array, covariates: Covariates, rule: Rule, mu: float) -> TraceFit:
    """For the (n, p) diagonals of the predictors: entrywise thresholding."""
    response, gain = covariates.split(y)[0], mu**2 / len(y)
    entries = gain * (response @ X)
    spread = gain * np.sqrt(np.einsum("n,nj,nj->j", response**2, X, X).max())
    order = np.argsort(-np.abs(entries), kind="stable")
    cut = rule.cut(np.abs(entries[order]), -ndtri(FALSE_ALARMS / 2 / len(order)) * spread, mu)
    entries[order[cut.rank :]] = 0
    return _with_covariates(X, y, covariates, entries, cut)


def _with_covariates(
    X: Array, y: Array, covariates: Covariates, coefficients: Array, cut: Cut
) -> TraceFit:
    # The design is taken to be independent of the covariates, so the error of the low-rank term
    # acts on them as more noise, and it is in the residuals.
    resid, scores = covariates.split(y - X.reshape(len(X), -1) @ coefficients.ravel())
    ordinary = covariates.estimate(scores, float(resid @ resid), 0, np.zeros((len(scores),) * 2))
    return TraceFit(coefficients, ordinary, cut)


def fit_masks(
    columns: Columns, codes: Array, groups: Groups, rule: Rule, row_cov: Array, shares: Array
) -> MaskFit:
    """For rows [predictors, covariates, response] that fall in task t with chance ``shares[t]``."""
    moments, p, tasks = groups.moments, len(row_cov), len(shares)
    axes = whitener(moments.gram[:, p:, p:].sum(axis=0))
    residual = np.r_[np.zeros(p), -axes @ (moments.cross[:, p:].sum(axis=0) @ axes), 1]
    left, right = inverse_root(row_cov), (shares[:, None] * tasks) ** -0.5
    sums, squares = np.empty((tasks, p)), np.empty((tasks, p))
    for batch, block in blocks(columns, codes):
        block -= groups.means[batch, None]
        terms = (block @ residual * right[batch])[:, :, None] * left(block[:, :, :p])
        sums[batch], squares[batch] = terms.sum(axis=1), np.sum(terms**2, axis=1)
    slopes, cut = thresholded(sums, squares, moments.dof.sum(), np.sqrt(tasks), rule)
    slopes = left(slopes) * right
    matrix, aliased = svd(slopes.T).truncate(cut.rank), np.r_[[False] * p, ~axes.any(axis=1)]
    return MaskFit(matrix, _shared(moments, slopes, axes), cut, population_of(matrix), aliased)


def _shared(moments: TaskMoments, slopes: Array, axes: Array) -> Ordinary:
    """Least squares on the covariates, whose whitener is `axes`, given the tasks' slopes."""
    coefficients, p = np.pad(slopes, ((0, 0), (0, moments.shared))), moments.predictors
    coefficients[:, p:] = params = axes @ (moments.scores(coefficients)[:, p:].sum(axis=0) @ axes)
    df_resid = float(moments.dof.sum() - axes.shape[1])
    scale = moments.rss(coefficients) / df_resid if df_resid > 0 else np.nan
    return Ordinary(params, scale * axes @ axes.T, scale, df_resid)
