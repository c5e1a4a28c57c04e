"""What a fitted multi-task regression keeps. Its matrix is ``loadings @ scores.T``.

Task t has the slopes U v_t, and the covariates have g. An error D in what the tasks share (U, g
and the mean of the scores) moves the coefficients of task t by D [v_t, 1]. The task's own scores
then make up for a part K_t of that, and add an error of covariance S_t. So the error of the
coefficients of ``[predictors, covariates]`` in task t is

    (I − U K_t) (D [v_t, 1] + d_t) + U e_t,    Cov(e_t) = S_t,

where d_t is the part of the slopes that lies beyond the rank, if the data chose that.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tracereg.core.estimate import Coefficients, Factors
from tracereg.core.rows import Block
from tracereg.linalg.arrays import Array, Indices, row_squares
from tracereg.linalg.columns import chunks


class Population(NamedTuple):
    """The distribution of ``mean + root @ z`` for standard normal z, which may be degenerate."""

    mean: Array
    root: Array

    def mapped(self, matrix: Array) -> Population:
        """The distribution of ``x @ matrix``."""
        return Population(self.mean @ matrix, matrix.T @ self.root)


class Levels(NamedTuple):
    """The distribution over tasks of the response at the ``centre`` of the columns.

    An infinite ``variance`` leaves each task's intercept free. ``mean_variance`` is the squared
    standard error of the ``mean``.
    """

    centre: Array
    mean: float
    variance: float
    mean_variance: float = 0.0


def covariate_values(coefficients: Coefficients, block: Block) -> Array:
    """The coefficients without any intercept."""
    return coefficients.values[len(coefficients.values) - block.covariates.width :, 0]


@dataclass(frozen=True, eq=False)
class TaskCovariance:
    """The errors of the coefficients, in the symbols above.

    ``root`` is a root of the covariance of D, (columns, rank + 1, size). ``gains`` has each K_t
    and ``score_covs`` each S_t. A task's pivot is the point of the columns at which the error of
    its fitted mean is independent of the slopes' errors, and ``pivot_variances`` are those there.
    ``remainder`` is a root of the covariance of d_t.
    """

    root: Array
    gains: Array
    score_covs: Array
    pivots: Array
    pivot_variances: Array
    remainder: Array | None = None

    def of_contrasts(self, matrix: Factors, task: Indices, contrasts: Array) -> Array:
        """The variance of each row of ``contrasts`` times the coefficients of its task."""
        loadings, scores = matrix
        along = contrasts[:, : len(loadings)] @ loadings
        own = np.einsum("nk,nkl,nl->n", along, self.score_covs[task], along)
        uncompensated = contrasts - np.einsum("nk,nkj->nj", along, self.gains[task])
        if self.remainder is not None:
            own += row_squares(uncompensated @ self.remainder)
        with_one = np.column_stack([scores[task], np.ones(len(task))])
        shared = np.tensordot(uncompensated[:, :, None] * with_one[:, None, :], self.root)
        return np.maximum(own, 0) + row_squares(shared)

    @property
    def row_size(self) -> int:
        """The numbers that `of_contrasts` holds for each row."""
        return self.root.shape[0] * self.root.shape[1]


@dataclass(frozen=True, eq=False)
class TaskDetail:
    """A new task's scores come from the ``population``, and its intercept from the ``levels``.

    ``counts`` are the rows of the tasks that were fitted. ``has_average_slopes`` says that the
    covariates span the predictors, so that the matrix holds deviations, as in a mixed model.
    ``effects_root`` is a root of the covariance of ``[intercept, slopes]`` over the tasks.
    """

    intercepts: Array
    counts: Indices
    population: Population
    levels: Levels
    covariance: TaskCovariance | None = None
    has_average_slopes: bool = False
    effects_root: Array | None = None

    def predict(self, matrix: Factors, coefficients: Coefficients, block: Block) -> Array:
        task = block.column_codes
        along = block.predictors.times(matrix.left)
        own = self.intercepts[task] + np.einsum("nk,nk->n", along, matrix.right[task])
        params = covariate_values(coefficients, block)
        mean = self.population.mean
        typical = self.levels.mean - self.levels.centre @ np.r_[matrix.left @ mean, params]
        own = np.where(task < 0, typical + along @ mean, own)
        return block.covariates.times(params[:, None]) + own[:, None]

    def variances(self, matrix: Factors, coefficients: Coefficients, block: Block) -> Array | None:
        covariance = self.covariance
        if covariance is None:
            return None
        columns = block.predictors.beside(block.covariates)
        variances = covariance.pivot_variances[block.column_codes]
        for rows in chunks(len(block), covariance.row_size, least=64):
            task = block.column_codes[rows]
            contrasts = columns.read(rows) - covariance.pivots[task]
            variances[rows] += covariance.of_contrasts(matrix, task, contrasts)
        unseen = np.flatnonzero(block.column_codes < 0)
        if len(unseen):
            variances[unseen] = self._of_unseen(coefficients, block.take(unseen))
        return variances[:, None]

    def _of_unseen(self, coefficients: Coefficients, block: Block) -> Array | float:
        """How tasks differ, plus the error of their average."""
        if self.effects_root is None or coefficients.cov is None:
            return np.nan
        ones = np.ones((len(block), 1))
        own = np.hstack([ones, block.predictors.dense()]) @ self.effects_root
        shared = np.hstack([ones[:, : block.intercept], block.covariates.dense()])
        if self.has_average_slopes:
            return row_squares(own) + np.einsum("ni,ni->n", shared @ coefficients.cov, shared)
        # The mean slopes are not among the coefficients. They err as an average over the tasks.
        covariates = slice(int(block.intercept), None)
        centred = shared[:, covariates] - self.levels.centre[block.predictors.width :]
        cov = coefficients.cov[covariates, covariates]
        of_covariates = np.einsum("ni,ni->n", centred @ cov, centred)
        return row_squares(own) * (1 + 1 / len(self.counts)) + of_covariates

    def intercept_variances(self, matrix: Factors) -> Array | None:
        covariance = self.covariance
        if covariance is None:
            return None
        variances = covariance.pivot_variances.copy()
        for part in chunks(len(variances), covariance.row_size, least=64):
            task = np.arange(len(variances))[part]
            variances[part] += covariance.of_contrasts(matrix, task, -covariance.pivots[part])
        return variances

    def entry_variances(self, matrix: Factors) -> Array | None:
        covariance = self.covariance
        if covariance is None:
            return None
        shape = len(matrix.left), len(matrix.right)
        predictor, task = np.indices(shape).reshape(2, -1)
        units = np.eye(shape[0], len(covariance.root))
        variances = np.empty(len(task))
        for part in chunks(len(task), covariance.row_size, least=64):
            variances[part] = covariance.of_contrasts(matrix, task[part], units[predictor[part]])
        return variances.reshape(shape)

    def without_rows(self) -> Self:
        return self
