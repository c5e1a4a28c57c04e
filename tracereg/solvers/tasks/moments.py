"""The sufficient statistics of many regressions, and the sums over them that a sweep needs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.columns import chunks
from tracereg.linalg.packed import pack, triangle, unpack
from tracereg.linalg.threads import parallel_map, product
from tracereg.linalg.whitening import whitener

# The covariates span the predictors if their squared canonical correlations sum to within this of
# the number of predictors.
_SPANNED = 1e-8


@dataclass(frozen=True)
class TaskMoments:
    """Each task's weighted cross-products, after its own unpenalised columns are partialled out.

    ``gram`` is X'X, (tasks, p, p); ``cross`` is X'y, (tasks, p); ``squares`` is y'y and ``dof``
    the degrees of freedom, (tasks,). The last ``shared`` of the p columns are ordinary covariates,
    with one coefficient for all tasks.
    """

    gram: Array
    cross: Array
    squares: Array
    dof: Indices
    shared: int = 0

    def __add__(self, other: TaskMoments) -> TaskMoments:
        return replace(
            self,
            gram=self.gram + other.gram,
            cross=self.cross + other.cross,
            squares=self.squares + other.squares,
            dof=self.dof + other.dof,
        )

    @property
    def predictors(self) -> int:
        return self.cross.shape[1] - self.shared

    def gradient(self, coefficients: Array) -> Array:
        """Each task's X'(y − Xb), given the (tasks, p) coefficients b."""
        return self.cross - product(self.gram, coefficients[:, :, None])[:, :, 0]

    def explained(self, coefficients: Array) -> Array:
        """How far those coefficients lower each task's sum of squares."""
        return np.einsum("tp,tp->t", self.cross + self.gradient(coefficients), coefficients)

    def rss(self, coefficients: Array) -> float:
        return max(float(self.squares.sum() - self.explained(coefficients).sum()), 0.0)

    def without_first(self, count: int, singular: float) -> Eliminated:
        """Partial out the first columns, of which each task has coefficients of its own."""
        inverse = np.linalg.pinv(self.gram[:, :count, :count], singular, hermitian=True)
        coupling = self.gram[:, count:, :count]
        of_others = inverse @ coupling.transpose(0, 2, 1)
        of_response = np.einsum("tij,tj->ti", inverse, self.cross[:, :count])
        rest = replace(
            self,
            gram=self.gram[:, count:, count:] - coupling @ of_others,
            cross=self.cross[:, count:] - np.einsum("tij,tj->ti", coupling, of_response),
            squares=self.squares - np.einsum("ti,ti->t", self.cross[:, :count], of_response),
        )
        return Eliminated(rest, of_response, of_others)


@dataclass(frozen=True)
class Eliminated:
    """The moments that are left, and the regressions on the columns that were partialled out."""

    moments: TaskMoments
    of_response: Array
    of_others: Array

    def coefficients(self, others: Array) -> Array:
        """Of the columns that were partialled out, given those of the others."""
        return self.of_response - np.einsum("tij,tj->ti", self.of_others, others)


@dataclass(frozen=True)
class WhitenedTasks:
    """The same tasks in coordinates where predictors, and covariates, have unit covariance.

    The fit then depends neither on units nor on the coding of factors. ``pooled`` is the
    covariance of the columns, and ``axes`` maps coefficients back. Only a triangle of each Gram
    matrix is kept, which halves the work of a sweep.

    Where the covariates span the predictors, they carry the average slopes, as fixed effects do in
    a mixed model. The tasks' own slopes are then ``centred`` deviations.
    """

    moments: TaskMoments
    pooled: Array
    axes: Array
    predictors: int
    packed: Array
    cross: Array
    centred: bool

    @classmethod
    def of(cls, moments: TaskMoments) -> WhitenedTasks:
        pooled = moments.gram.sum(axis=0) / max(moments.dof.sum(), 1)
        p = moments.predictors
        own = whitener(pooled[:p, :p])
        axes = block_diag(own, whitener(pooled[p:, p:]))
        packed = np.empty((len(moments.gram), len(triangle(axes.shape[1]).row)))

        def whiten(part: slice) -> None:
            packed[part] = pack(axes.T @ moments.gram[part] @ axes)

        parallel_map(whiten, list(chunks(len(packed), pooled.size)))
        kept = own.shape[1]
        correlations = (axes.T @ pooled @ axes)[:kept, kept:]
        return cls(
            moments=moments,
            pooled=pooled,
            axes=axes,
            predictors=kept,
            packed=packed,
            cross=moments.cross @ axes,
            centred=bool(np.sum(correlations**2) > kept - _SPANNED),
        )

    @property
    def width(self) -> int:
        return self.axes.shape[1]

    @property
    def sizes(self) -> Array:
        """The number of typical rows that would say as much about the slopes as each task does."""
        diagonal = triangle(self.width).position.diagonal()[: self.predictors]
        return self.packed[:, diagonal].sum(axis=1) / max(self.predictors, 1)

    def whitened(self, loadings: Array, params: Array) -> Array:
        """``[[loadings, 0], [0, params]]`` in the whitened coordinates."""
        p = self.moments.predictors
        inverse = self.axes.T @ block_diag(self.pooled[:p, :p], self.pooled[p:, p:])
        return inverse @ block_diag(loadings, params[:, None])

    def within(self, moment: Array) -> Array:
        """Each task's E[L' G L], (tasks, r, r), from the moments E[L_ik L_jl] as (p, r, p, r)."""
        symmetric = (moment + moment.transpose(2, 1, 0, 3)) / 2
        by_kl = pack(symmetric.transpose(1, 3, 0, 2)) * triangle(self.width).multiplicity
        by_ij = pack(by_kl.transpose(2, 0, 1))
        return unpack(product(self.packed, by_ij))

    def across(self, weights: Array) -> Array:
        """The sum over tasks of the Kronecker product of G and (r, r) weights, (p * r, p * r)."""
        both_packed = product(self.packed.T, pack(weights))
        by_kl = unpack(both_packed.T)
        by_ijkl = unpack(by_kl.transpose(1, 2, 0))
        size = self.width * weights.shape[1]
        return by_ijkl.transpose(0, 2, 1, 3).reshape(size, size)
