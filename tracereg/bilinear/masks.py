"""Column masks: many regressions whose coefficients are the columns of one low-rank matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tracereg.bilinear.estimates import Cut, Ordinary, cut_of
from tracereg.bilinear.gradient import beyond, residual_spectrum, with_components
from tracereg.bilinear.population import Population
from tracereg.bilinear.ranks import Request, rank_limit, solve
from tracereg.bilinear.sweeps import SweepFit, SweepSolver, free_entries, with_one
from tracereg.bilinear.tasks import TaskMoments, WhitenedTasks
from tracereg.linalg.arrays import EPS, Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.lowrank import LowRank, svd_of_product
from tracereg.linalg.threads import blas_for

# A component that was asked for and has collapsed is given this share of its least-squares size.
_TOKEN = 0.1


@dataclass(frozen=True)
class MaskFit:
    """The (predictors, tasks) matrix, and the population from which a new task's column comes."""

    matrix: LowRank
    ordinary: Ordinary
    cut: Cut
    population: Population
    aliased: Array


def fit_tasks(moments: TaskMoments, request: Request) -> MaskFit:
    """Fit all tasks at once, from their sufficient statistics."""
    limit = rank_limit(moments.cross.shape[1], request.rank, spare=1)
    with blas_for(moments.cross.shape[1]):
        tasks = WhitenedTasks.of(moments)
        found = solve(partial(SweepSolver, tasks), request)
        while found.best.collapsed:
            found = solve(partial(SweepSolver, tasks), replace(request, rank=found.best.rank - 1))
    fit, p, aliased = found.best, moments.predictors, np.count_nonzero(tasks.axes, axis=1) == 0
    loadings = (tasks.axes @ fit.loadings.mean)[:p, :-1]
    matrix = _decomposed(loadings, fit.scores.mean)
    gradient = (moments.scores(fit.coefficients) * ~aliased)[:, :p].T
    rest = residual_spectrum(matrix, gradient, moments.curvature)
    tokens = _TOKEN * rest[rest > 0][: max((request.rank or 0) - fit.rank, 0)]
    if len(tokens):
        matrix = with_components(matrix, beyond(gradient, matrix), tokens)
    cut = cut_of(
        matrix.values,
        rest[len(tokens) :],
        found.candidates,
        converged=found.converged,
        capped=request.rank is None and fit.rank == limit < min(gradient.shape),
        padded=len(tokens),
    )
    population = fit.population.mapped(loadings.T) if request.shrinks else population_of(matrix)
    return MaskFit(matrix, _ordinary(fit, request.shrinks), cut, population, aliased)


def _decomposed(loadings: Array, scores: Array) -> LowRank:
    """``loadings @ scores.T``, with each row accurate in its own units."""
    matrix = svd_of_product(loadings, scores)
    values = np.maximum(matrix.values, EPS * matrix.values[:1])
    return LowRank(loadings @ (scores.T @ matrix.right) / values, values, matrix.right)


def population_of(matrix: LowRank) -> Population:
    """The mean and spread of a matrix's columns."""
    mean = matrix.right.mean(axis=0)
    centred = matrix.right - mean
    scores = Population.of(mean, centred.T @ centred / len(centred))
    return scores.mapped((matrix.left * matrix.values).T)


def adapt(population: Population, moments: TaskMoments, scale: float) -> Array:
    """The (tasks, predictors) coefficients that new tasks' rows suggest, given the population."""
    root = population.root
    residual = moments.scores(np.broadcast_to(population.mean, moments.cross.shape))
    precision = root.T @ moments.gram @ root + scale * np.eye(root.shape[1])
    # Without noise, a task with few rows leaves the equations singular.
    scores = np.linalg.pinv(precision, 1e-13, hermitian=True) @ (residual @ root)[:, :, None]
    return population.mean + scores[:, :, 0] @ root.T


def _ordinary(fit: SweepFit, shrunk: bool) -> Ordinary:
    tasks, dof = fit.tasks, fit.tasks.moments.dof.sum()
    sides = tasks.predictors + np.count_nonzero(tasks.moments.dof)
    df_resid = dof - fit.rank * (sides - fit.rank) - (tasks.width - tasks.predictors)
    if shrunk:
        # The posterior's spread makes up the sum of squares that fitting has used.
        df_resid = max(df_resid, dof * fit.rss / fit.expected_rss)
    scale = fit.rss / df_resid if df_resid > 0 else np.nan
    axes = tasks.axes[tasks.moments.predictors :, tasks.predictors :]
    cov = axes @ _covariance(fit, shrunk) @ axes.T if axes.size else np.zeros((len(axes),) * 2)
    if not shrunk:
        cov *= scale * fit.weights[0]
    return Ordinary(axes @ fit.loadings.mean[tasks.predictors :, -1], cov, scale, float(df_resid))


def _covariance(fit: SweepFit, shrunk: bool) -> Array:
    """Of the whitened covariates' coefficients, with everything else integrated out.

    The variational posterior takes scores and loadings as independent, which would understate it.
    """
    tasks, free = fit.tasks, free_entries(fit.tasks, fit.rank)
    basis, own = np.eye(free.size)[:, free.ravel()], tasks.predictors * fit.rank
    covariates = slice(own, basis.shape[1])
    if not tasks.centred:
        # The population's mean acts like covariates along the loadings.
        basis = np.hstack([basis, np.kron(fit.loadings.mean[:, :-1], np.eye(fit.rank + 1)[:, -1:])])
    whole, precision = (basis.T @ matrix @ basis for matrix in _information(fit, shrunk))
    if shrunk:
        prior = np.linalg.inv(fit.loadings.scatter(tasks.predictors))
        precision[:own, :own] += np.kron(np.eye(tasks.predictors), prior)
    size = np.sqrt(np.maximum(whole.diagonal(), precision.diagonal()) + EPS * whole.max())
    spread, axes = np.linalg.eigh(precision / np.outer(size, size))
    # A coefficient that the model does not identify gets a vast error, where a pseudo-inverse
    # would give it a small one.
    root = (axes / np.sqrt(np.maximum(spread, 1e-10)) / size[:, None])[covariates]
    return root @ root.T


def _information(fit: SweepFit, shrunk: bool) -> tuple[Array, Array]:
    """On the entries of the loadings: given the scores, and with the scores integrated out."""
    tasks, scores, weights = fit.tasks, with_one(fit.scores).mean, fit.weights[:, None, None]
    whole = tasks.across(weights * scores[:, :, None] * scores[:, None, :])
    directions, absorbed = tasks.axes @ fit.loadings.mean[:, :-1], np.zeros_like(whole)
    for part in chunks(len(scores), len(whole) * fit.rank):
        images = weights[part] * (tasks.moments.gram[part] @ directions)
        spread = fit.scores.cov[part] if shrunk else np.linalg.pinv(directions.T @ images)
        coupling = np.einsum("tik,tl->tkil", tasks.axes.T @ images, scores[part])
        coupling = coupling.reshape(len(images), fit.rank, len(whole))
        absorbed += np.tensordot(coupling, spread @ coupling, ([0, 1], [0, 1]))
    return whole, whole - absorbed
