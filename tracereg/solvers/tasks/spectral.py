"""The closed form for column masks, in which a row falls in each task with a known chance."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracereg.core.closed_form import InverseRoot, threshold_sum
from tracereg.core.estimate import Factors, Selection
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.core.solver import Working
from tracereg.linalg.arrays import Array
from tracereg.linalg.whitening import whitener
from tracereg.solvers.tasks.intercepts import Tasks, batches


class ClosedForm(NamedTuple):
    """``unscaled_cov`` is the covariance of the ``params`` at unit noise, given the matrix."""

    matrix: Factors
    selection: Selection
    params: Array
    unscaled_cov: Array


def threshold_tasks(block: Block, working: Working, tasks: Tasks, options: Options) -> ClosedForm:
    p, count = block.shape
    moments = tasks.moments
    covariate_axes = whitener(moments.gram[:, p:, p:].sum(axis=0))
    inverse = covariate_axes @ covariate_axes.T
    to_residual = np.r_[np.zeros(p), -inverse @ moments.cross[:, p:].sum(axis=0), 1]
    left = InverseRoot.of(options.row_cov, p)
    right = InverseRoot.of_chances(options.column_cov, count)

    sums = np.zeros((count, p))
    squares = np.zeros((count, p))
    for batch in batches(block, working):
        responses = batch.rows @ to_residual * right.root[batch.tasks, None]
        terms = responses[:, :, None] * left.times(batch.rows[:, :, :p], axis=2)
        sums[batch.tasks] = terms.sum(axis=1)
        squares[batch.tasks] = np.sum(terms**2, axis=1)
    # μ² / n, where each intercept uses up one row of average weight.
    gain = count / (moments.dof.sum() * tasks.weights.sum() / len(block))
    matrix, selection = threshold_sum(
        gain * sums.T, gain**2 * squares.T, left, right, np.sqrt(count), options
    )

    slopes_alone = np.pad(matrix.dense().T, [(0, 0), (0, moments.shared)])
    params = inverse @ moments.gradient(slopes_alone)[:, p:].sum(axis=0)
    return ClosedForm(matrix, selection, params, inverse)
