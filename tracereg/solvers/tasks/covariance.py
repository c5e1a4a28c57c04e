"""The joint uncertainty of loadings and scores, by Laplace's approximation.

The variational posterior takes the two as independent, which would understate it. Here the scores
are integrated out of the information about what the tasks share. `estimates.tasks` has the symbols.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import EPS, Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.packed import unpack
from tracereg.solvers.tasks.sweep import SweepFit, free_entries, with_one

# The least eigenvalue of the standardized information. A direction that the model does not identify
# gets a vast error, where a pseudo-inverse would give it a small one.
_LEAST_INFORMATION = 1e-10


class JointCovariance(NamedTuple):
    """With the fields of the same names in `TaskCovariance`."""

    root: Array
    gains: Array
    score_covs: Array
    remainder: Array | None = None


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


def remainder_root(fit: SweepFit, gains: Array, scale_is_given: bool) -> Array:
    """τ times the whitening of the predictors, for slopes beyond the rank that are N(0, τ² I).

    Components too weak to be kept are part of the error. A task's score for its slopes,
    s_t = w_t X_t' r_t, has the covariance M_t + τ² M_t², with M_t = w_t G_t (I − U K_t). τ² is the
    moment estimate from Σ |s_t|², as DerSimonian and Laird's is in a meta-analysis. An estimate
    of the noise has taken in τ² (tr M_t)² / df_t of that sum.
    """
    tasks = fit.tasks
    p = tasks.predictors
    axes = tasks.axes[:, :p]
    loadings = fit.loadings.mean[:p, :-1]
    traces = 0.0
    squares = 0.0
    for part in chunks(len(gains), tasks.width**2):
        information = fit.precisions[part, None, None] * unpack(tasks.packed[part])[:, :p, :p]
        information -= information @ loadings @ (gains[part] @ axes)
        own_traces = np.einsum("tii->t", information)
        traces += own_traces.sum()
        squares += np.vdot(information, information)
        if not scale_is_given:
            squares -= np.sum(own_traces**2 / np.maximum(tasks.moments.dof[part], 1))
    # Each component, and any average slope, uses up the worth of one task.
    spare = 1 - (fit.rank + tasks.centred) / len(gains)
    excess = np.sum((fit.precisions[:, None] * fit.whitened_gradient) ** 2) - spare * traces
    if fit.rank == p or min(spare, excess, squares) <= 0:
        return axes[:, :0]
    # The remainder cannot account for more than all of the residuals.
    most = tasks.moments.dof.sum() / traces
    return axes * np.sqrt(min(excess / (spare * squares), most))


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
