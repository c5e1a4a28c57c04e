"""The sufficient statistics of many regressions, and the sums over them that a sweep needs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from tracereg.bilinear.packed import pack, triangle, unpack
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.threads import parallel_map, product
from tracereg.linalg.whitening import whitener


@dataclass(frozen=True)
class TaskMoments:
    """Each task's cross-products, after its own unpenalised columns are partialled out.

    ``gram`` is (tasks, p, p), ``cross`` (tasks, p), ``squares`` and ``dof`` (tasks,). The last
    `shared` of the p columns are ordinary covariates, with one coefficient for all tasks.
    """

    gram: Array
    cross: Array
    squares: Array
    dof: Array
    shared: int = 0

    @property
    def predictors(self) -> int:
        return self.cross.shape[1] - self.shared

    def scores(self, coefficients: Array) -> Array:
        """The cross-products of each task's residuals, given (tasks, p) coefficients."""
        return self.cross - product(self.gram, coefficients[:, :, None])[:, :, 0]

    def rss(self, coefficients: Array) -> float:
        explained = np.vdot(self.cross + self.scores(coefficients), coefficients)
        return max(float(self.squares.sum() - explained), 0.0)

    def curvature(self, matrix: Array) -> float:
        """The sum of squares of the fitted values of a (predictors, tasks) matrix."""
        own = self.gram[:, : self.predictors, : self.predictors]
        return float(np.vdot(matrix.T, own @ matrix.T[:, :, None]))


@dataclass(frozen=True)
class WhitenedTasks:
    """The same tasks in coordinates where predictors, and covariates, have unit covariance.

    The fit then depends neither on units nor on the coding of factors. ``axes`` maps coefficients
    back. Only a triangle of each Gram matrix is kept, which halves the work of a sweep.

    Where the covariates span the predictors, they carry the average slopes, as fixed effects do in
    a mixed model. The tasks' own slopes are then `centred` deviations.
    """

    moments: TaskMoments
    axes: Array
    predictors: int
    packed: Array
    cross: Array
    centred: bool

    @classmethod
    def of(cls, moments: TaskMoments) -> WhitenedTasks:
        pooled, p = moments.gram.sum(axis=0) / max(moments.dof.sum(), 1), moments.predictors
        own = whitener(pooled[:p, :p])
        axes = block_diag(own, whitener(pooled[p:, p:]))
        packed = np.empty((len(moments.gram), len(triangle(axes.shape[1]).row)))

        def whiten(part: slice) -> None:
            packed[part] = pack(axes.T @ moments.gram[part] @ axes)

        parallel_map(whiten, list(chunks(len(packed), pooled.size)))
        kept = own.shape[1]
        centred = np.sum((axes.T @ pooled @ axes)[:kept, kept:] ** 2) > kept - 1e-8
        return cls(moments, axes, kept, packed, moments.cross @ axes, bool(centred))

    @property
    def width(self) -> int:
        return self.axes.shape[1]

    def within(self, moment: Array) -> Array:
        """Each task's E[L' G L], (tasks, r, r), from the moments E[L_ik L_jl] as (p, r, p, r)."""
        pairs = pack((moment + moment.transpose(2, 1, 0, 3)).transpose(1, 3, 0, 2))
        pairs *= triangle(self.width).multiplicity / 2
        return unpack(product(self.packed, pack(pairs.transpose(2, 0, 1))))

    def across(self, weights: Array) -> Array:
        """The sum over tasks of the Kronecker product of G and (r, r) weights, (p * r, p * r)."""
        size = self.width * weights.shape[1]
        sums = unpack(unpack(product(self.packed.T, pack(weights)).T).transpose(1, 2, 0))
        return sums.transpose(0, 2, 1, 3).reshape(size, size)
