"""Rows that belong to tasks: their sufficient statistics, and each task's intercept.

A task's level is its mean response at the overall centre of the columns. The levels are taken as
draws from one normal distribution, as random intercepts are, once the slopes and the covariates
of whole tasks are known.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracereg.arguments import check_size
from tracereg.core.rows import Block
from tracereg.core.solver import Working
from tracereg.estimates.tasks import Levels
from tracereg.linalg.arrays import Array, Indices, divide_or_zero
from tracereg.linalg.columns import chunks
from tracereg.solvers.tasks.moments import TaskMoments


class Batch(NamedTuple):
    """Tasks with equally many rows, as (tasks, rows, [predictors, covariates, response]).

    The rows are weighted, and are less each task's ``means``, which are 0 without intercepts.
    """

    tasks: Indices
    rows: Array
    means: Array


def batches(block: Block, working: Working) -> Iterator[Batch]:
    columns = block.predictors.beside(block.covariates, working.response)
    weights = working.value_weights
    counts = np.bincount(block.column_codes)
    order = np.argsort(block.column_codes, kind="stable")
    starts = np.cumsum(counts) - counts
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for part in chunks(len(alike), max(count, columns.width) * columns.width):
            positions = order[starts[alike[part], None] + np.arange(count)]
            rows = np.empty((*positions.shape, columns.width))
            columns.take(positions.ravel()).read(slice(None), out=rows.reshape(-1, columns.width))
            own_weights = None if weights is None else weights[positions]
            means: Array = np.zeros((len(rows), columns.width))
            if block.intercept:
                means = _centre(rows, own_weights)
            if own_weights is not None:
                rows *= np.sqrt(own_weights)[:, :, None]
            yield Batch(alike[part], rows, means)


def _centre(rows: Array, weights: Array | None) -> Array:
    """Take out each task's means and return them. A constant column becomes exactly zero."""
    first = rows[:, 0].copy()
    rows -= first[:, None]
    if weights is None:
        means = rows.mean(axis=1)
    else:
        means = np.einsum("tn,tnp->tp", weights / weights.sum(axis=1, keepdims=True), rows)
    rows -= means[:, None]
    return first + means


class Intercepts(NamedTuple):
    """With the fields of the same names in `TaskCovariance`."""

    values: Array
    pivots: Array
    pivot_variances: Array


@dataclass(frozen=True)
class Tasks:
    """Each task's moments about its ``means``, with the count and total weight of its rows."""

    moments: TaskMoments
    means: Array
    counts: Indices
    weights: Array
    intercept: bool

    @classmethod
    def of(cls, block: Block, working: Working) -> Tasks:
        count = block.shape[1]
        width = block.layout.width + 1
        remedy = "Use fewer predictors and covariates, or fewer tasks."
        check_size(count, width**2, "The tasks' cross-products", remedy)
        products = np.zeros((count, width, width))
        means = np.zeros((count, width))
        for batch in batches(block, working):
            means[batch.tasks] = batch.means
            products[batch.tasks] = batch.rows.transpose(0, 2, 1) @ batch.rows
        counts = np.bincount(block.column_codes, minlength=count)
        moments = TaskMoments(
            gram=products[:, :-1, :-1],
            cross=products[:, -1, :-1],
            squares=products[:, -1, -1],
            dof=np.maximum(counts - block.intercept, 0),
            shared=block.covariates.width,
        )
        weights = np.bincount(block.column_codes, working.value_weights, count).astype(float)
        return cls(moments, means, counts, weights, block.intercept)

    def intercepts(
        self, prior: Levels, coefficients: Array, noise: Array | float, prior_errors: Array | float
    ) -> Intercepts:
        """Best linear unbiased predictions: each level is shrunk towards the mean.

        ``noise`` has each task's variance, and ``prior_errors`` that of the mean it is drawn to.
        """
        if np.isfinite(prior.variance) and np.all(np.greater(noise, 0)):
            towards_mean = noise / (noise + self.weights * prior.variance)
            of_prior = towards_mean**2 * (prior.variance + prior_errors)
        else:
            towards_mean = (self.weights == 0).astype(float)
            of_prior = np.where(self.weights == 0, np.nan, 0.0)
        own_share = 1 - towards_mean
        levels = self.levels(coefficients, prior.centre)
        levels -= towards_mean * (levels - prior.mean)
        of_rows = divide_or_zero(own_share**2 * noise, self.weights)
        return Intercepts(
            values=levels - coefficients @ prior.centre,
            pivots=prior.centre + own_share[:, None] * (self.means[:, :-1] - prior.centre),
            pivot_variances=of_rows + of_prior if self.intercept else np.zeros(len(levels)),
        )

    def levels(self, coefficients: Array, centre: Array) -> Array:
        return self.means[:, -1] - np.einsum("tp,tp->t", self.means[:, :-1] - centre, coefficients)
