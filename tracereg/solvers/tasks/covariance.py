"""The joint uncertainty of loadings and scores, by Laplace's approximation.

The variational posterior takes the two as independent, which would understate it. Here the scores
are integrated out of the information about what the tasks share. `estimates.tasks` has the symbols.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import EPS, Array, row_squares
from tracereg.linalg.columns import chunks
from tracereg.linalg.packed import unpack
from tracereg.solvers.tasks.sweep import SweepFit, free_entries, with_one

# The least eigenvalue of the standardized information. A direction that the model does not identify
# gets a vast error, where a pseudo-inverse would give it a small one.
_LEAST_INFORMATION = 1e-10
# The values of τ² that are tried, as shares of the most that it can be.
_SHARES = np.geomspace(1e-6, 1, 100)


class Remainder(NamedTuple):
    """Roots of the covariance of the slopes beyond the rank. The ``estimate`` may be 0. Errors use
    the ``expected`` one, which allows for its own error and never is."""

    estimate: Array
    expected: Array


class JointCovariance(NamedTuple):
    """With the fields of the same names in `TaskCovariance`."""

    root: Array
    gains: Array
    score_covs: Array
    remainder: Remainder | None = None


def joint_covariance(fit: SweepFit, shrunk: bool, scale: float) -> JointCovariance:
    """A least-squares fit has no noise variances of its own, and is given the pooled ``scale``."""
    tasks = fit.tasks
    precisions = fit.precisions[:, None, None]
    loadings = tasks.axes @ fit.loadings.mean[:, :-1]
    weighted_cross = precisions * (loadings.T @ tasks.moments.gram)
    score_covs = fit.scores.cov
    if not shrunk:
        score_covs = np.linalg.pinv(weighted_cross @ loadings, hermitian=True)
    gains = score_covs @ weighted_cross

    scores = with_one(fit.scores).mean
    outer = scores[:, :, None] * scores[:, None, :]
    # The information about L is a Schur complement: that given the scores, less what they absorb.
    given_scores = tasks.across(precisions * outer)
    lost_to_scores = np.zeros_like(given_scores)
    for part in chunks(len(scores), len(lost_to_scores) * fit.rank):
        coupling = _kronecker(weighted_cross[part] @ tasks.axes, scores[part])
        lost_to_scores += coupling.T @ _kronecker(gains[part] @ tasks.axes, scores[part])

    basis = _shared_directions(fit)
    information = basis.T @ (given_scores - lost_to_scores) @ basis
    if shrunk:
        own = slice(tasks.predictors * fit.rank)
        prior = np.linalg.inv(fit.loadings.scatter(tasks.predictors))
        information[own, own] += np.kron(np.eye(tasks.predictors), prior)
    # The information is inverted at unit scale, so that its floor has no units.
    sizes = np.einsum("ij,ij->j", basis, given_scores @ basis)
    sizes = np.sqrt(np.maximum(sizes, information.diagonal()) + EPS * sizes.max(initial=0))
    sizes[sizes == 0] = 1
    eigenvalues, axes = np.linalg.eigh(information / np.outer(sizes, sizes))
    root = basis @ (axes / np.sqrt(np.maximum(eigenvalues, _LEAST_INFORMATION)) / sizes[:, None])
    root = np.tensordot(tasks.axes, root.reshape(tasks.width, fit.rank + 1, len(axes)), 1)
    unit = 1.0 if shrunk else scale * fit.precisions[0]
    return JointCovariance(root=root * np.sqrt(unit), gains=gains, score_covs=score_covs * unit)


def remainder_root(fit: SweepFit, gains: Array, scale_is_given: bool) -> Remainder:
    """τ times the whitening of the predictors, for slopes beyond the rank that are N(0, τ² I).

    Components too weak to be kept are part of the error. A task's score for its slopes,
    s_t = w_t X_t' r_t, has the covariance M_t + τ² M_t², with M_t = w_t G_t (I − U K_t). An
    estimate of the noise has taken in τ² (tr M_t)² / df_t of its trace. |s_t|² is then about a
    scaled chi-square, which gives τ a likelihood. The expected τ² is under a flat prior for τ.
    """
    tasks = fit.tasks
    p = tasks.predictors
    axes = tasks.axes[:, :p]
    loadings = fit.loadings.mean[:p, :-1]
    traces, squares = np.empty((2, len(gains)))
    for part in chunks(len(gains), tasks.width**2):
        information = fit.precisions[part, None, None] * unpack(tasks.packed[part])[:, :p, :p]
        information -= information @ loadings @ (gains[part] @ axes)
        traces[part] = np.einsum("tii->t", information)
        squares[part] = np.einsum("tij,tij->t", information, information)
    growth = squares if scale_is_given else squares - traces**2 / np.maximum(tasks.moments.dof, 1)
    informs = (traces > EPS * traces.max()) & (squares > 0)
    # Each component, and any average slope, uses up the worth of one task.
    used = fit.rank + tasks.centred
    if fit.rank == p or np.count_nonzero(informs) <= used or not np.any(growth[informs] > 0):
        return Remainder(axes[:, :0], axes[:, :0])

    # The remainder cannot account for more than all of the residuals.
    variances = tasks.moments.dof.sum() / traces.sum() * _SHARES
    scores = row_squares(fit.precisions[:, None] * fit.whitened_gradient)[informs]
    traces = traces[informs]
    dfs = traces**2 / squares[informs]
    ratios = 1 + variances[:, None] * np.maximum(growth[informs], 0) / traces
    deviances = (np.log(ratios) + scores / traces / ratios) @ dfs
    deviances += used * dfs.mean() * np.log(np.sum(traces / ratios, axis=1))
    chances = np.exp((deviances.min() - deviances) / 2) * np.sqrt(variances)
    likeliest = np.argmin(deviances)
    return Remainder(
        estimate=axes * np.sqrt(variances[likeliest] * (likeliest > 0)),
        expected=axes * np.sqrt(chances @ variances / chances.sum()),
    )


def _kronecker(matrices: Array, scores: Array) -> Array:
    """Each task's (rank, columns) matrix ⊗ its scores, stacked."""
    tasks, rank, columns = matrices.shape
    products = matrices[:, :, :, None] * scores[:, None, None, :]
    return products.reshape(tasks * rank, columns * scores.shape[1])


def _shared_directions(fit: SweepFit) -> Array:
    """How each entry of U and g, and of the scores' mean, moves the flattened L."""
    free = free_entries(fit.tasks, fit.rank)
    basis = np.eye(free.size)[:, free.ravel()]
    if fit.tasks.centred:
        return basis
    # The mean of the scores acts as covariates along the loadings would.
    last_column = np.eye(fit.rank + 1)[:, -1:]
    return np.hstack([basis, np.kron(fit.loadings.mean[:, :-1], last_column)])
