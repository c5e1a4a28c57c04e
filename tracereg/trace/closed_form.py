"""The paper's estimator, for a known distribution of the design.

With ``|A|_Π = |R^½ A C^½| / μ`` and T the average of ``y_i X_i``, it keeps the singular values of
``μ² R^-½ T C^-½`` that reach the threshold ``μ √λ``.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from tracereg.bilinear.estimates import Cut, Ordinary
from tracereg.bilinear.masks import MaskFit, population_of
from tracereg.bilinear.ranks import Candidates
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


def inverse_root(cov: Array) -> Array:
    spread, axes = np.linalg.eigh(cov)
    return axes / np.sqrt(spread) @ axes.T


def fit_complete(
    X: Array, y: Array, covariates: Covariates, rule: Rule, mu: float, covs: tuple[Array, Array]
) -> TraceFit:
    """For (n, m1, m2) predictors whose rows and columns have the covariances `covs`."""
    left, right = map(inverse_root, covs)
    isotropic = all(np.array_equal(cov, np.eye(len(cov))) for cov in covs)
    response, sums, squares = covariates.split(y)[0], np.zeros(X.shape[1:]), np.zeros(X.shape[1:])
    for rows in chunks(len(y), X[0].size):
        terms = response[rows, None, None] * (X[rows] if isotropic else left @ X[rows] @ right)
        sums += terms.sum(axis=0)
        squares += np.einsum("nij,nij->ij", terms, terms)
    matrix, cut = thresholded(sums, squares, len(y), mu, rule)
    return _with_covariates(X, y, covariates, left @ matrix @ right, cut)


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
    inverse = axes @ axes.T
    partial = np.r_[np.zeros(p), -inverse @ moments.cross[:, p:].sum(axis=0), 1]
    left, right = inverse_root(row_cov), (shares * tasks) ** -0.5
    sums, squares = np.empty((tasks, p)), np.empty((tasks, p))
    for batch, block in blocks(columns, codes):
        block -= groups.means[batch, None]
        terms = (block @ partial * right[batch, None])[:, :, None] * (block[:, :, :p] @ left)
        sums[batch], squares[batch] = terms.sum(axis=1), np.sum(terms**2, axis=1)
    dof = moments.dof.sum()
    matrix, cut = thresholded(sums.T, squares.T, dof, np.sqrt(tasks), rule)
    matrix = left @ matrix * right
    coefficients = np.pad(matrix.T, ((0, 0), (0, moments.shared)))
    coefficients[:, p:] = params = inverse @ moments.scores(coefficients)[:, p:].sum(axis=0)
    df_resid = float(dof - axes.shape[1])
    scale = moments.rss(coefficients) / df_resid if df_resid > 0 else np.nan
    ordinary, low_rank = (
        Ordinary(params, scale * inverse, scale, df_resid),
        svd(matrix).truncate(cut.rank),
    )
    aliased = np.r_[np.zeros(p, bool), ~axes.any(axis=1)]
    return MaskFit(low_rank, ordinary, cut, population_of(low_rank), aliased)
