"""What any fit finds, without labels. It is the only fitted thing that is saved."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Generic, Literal, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from tracereg.core.families.distribution import Distribution
from tracereg.core.rows import Block
from tracereg.linalg.aliasing import Aliases
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.columns import chunks
from tracereg.linalg.lowrank import svd_of_product
from tracereg.linalg.threads import blas_for

# The figures that may be known about each candidate rank.
Figure: TypeAlias = Literal[
    "threshold", "rss", "rsquared", "criterion", "log_evidence", "cv_error", "cv_se", "pvalue"
]


class Factors(NamedTuple):
    """The matrix ``left @ right.T``, in whichever basis its solver found it."""

    left: Array
    right: Array

    def dense(self, out: Array | None = None) -> Array:
        with blas_for(self.left.shape[1]):
            return np.matmul(self.left, self.right.T, out=out)

    def principal(self, rank: int) -> Factors:
        """The same matrix with an orthonormal right factor, and the largest component first."""
        right = svd_of_product(self.left, self.right).truncate(rank).oriented().right
        return Factors(self.left @ (self.right.T @ right), right)


class Coefficients(NamedTuple):
    """Of the intercept, if there is one, and the covariates: (terms, responses).

    An aliased column has 0 in both fields. ``cov`` is given for a single response, where there is
    a formula for it. ``df`` has each one's degrees of freedom, where they are not the residuals'.
    """

    values: Array
    cov: Array | None = None
    df: Array | None = None


class ByCell(NamedTuple):
    """Values for some cells of a table, under their sorted flat positions."""

    keys: Indices
    values: Array

    @classmethod
    def of(cls, cells: Block, values: Array) -> ByCell:
        keys = cells.row_codes * cells.shape[1] + cells.column_codes
        order = np.argsort(keys, kind="stable")
        return cls(keys[order], values[order])

    def put(self, block: Block, values: Array) -> None:
        """Overwrites the values of those rows of the block that are such cells."""
        if not len(self.keys):
            return
        keys = block.row_codes * block.shape[1] + block.column_codes
        found = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        is_here = (self.keys[found] == keys) & (block.column_codes >= 0)
        values[is_here] = self.values[found[is_here]]


class Limits(NamedTuple):
    """The range of each column of a table, and last that of an unseen one."""

    low: Array
    high: Array

    def of(self, block: Block) -> tuple[Array, Array]:
        return self.low[block.column_codes], self.high[block.column_codes]


@dataclass(frozen=True, eq=False)
class Selection:
    """The spectrum of the data, and how the rank was chosen.

    ``noise_level`` is the largest singular value to expect of noise alone. ``threshold`` is NaN
    unless one chose the rank. Each of the ``figures`` has an entry for every rank from 0.
    """

    rank: int
    chosen_by: str
    threshold: float
    singular_values: Array
    noise_level: float
    figures: dict[Figure, Array] = field(default_factory=dict)


class VarianceFunction(NamedTuple):
    """``constant + Σ weights · max(signs · (x − knots), 0)²``, for these columns x of ``[Z X]``."""

    columns: Indices
    knots: Array
    signs: Array
    weights: Array
    constant: float

    def terms(self, design: Array) -> Array:
        return np.maximum(self.signs * (design[:, self.columns] - self.knots), 0) ** 2

    def at(self, block: Block) -> Array:
        design = block.design
        values = np.empty(len(block))
        for rows in chunks(len(block), design.width):
            values[rows] = self.constant + self.terms(design.read(rows)) @ self.weights
        return values


@dataclass(frozen=True, eq=False)
class Noise:
    """The distribution of an observation of weight 1 about its mean.

    ``by_column`` has a variance for each column of the matrix, where the model lets them differ.
    ``by_row`` multiplies it for each row of a table, and ``by_cell`` replaces both. Among tasks,
    ``by_design`` multiplies it, and an unseen one has ``sigma``.
    """

    sigma: float
    df_resid: float
    by_column: Array | None = None
    by_row: Array | None = None
    by_cell: ByCell | None = None
    by_design: VarianceFunction | None = None

    def variances(self, block: Block) -> Array:
        """(rows, responses), or a shape that broadcasts to it."""
        if self.by_column is None:
            return np.full((len(block), 1), self.sigma**2)
        if block.column is None:
            return np.broadcast_to(self.by_column, (len(block), len(self.by_column)))
        variances = self.by_column[block.column]
        if block.row is None:
            variances[block.column < 0] = self.sigma**2
        if self.by_design is not None:
            variances *= self.by_design.at(block)
        if self.by_row is not None:
            variances *= self.by_row[block.row_codes]
        if self.by_cell is not None:
            self.by_cell.put(block, variances)
        return variances[:, None]

    def weighted_variances(self, block: Block) -> Array:
        """The same for observations that have the block's own weights."""
        variances = self.variances(block)
        return variances if block.weights is None else variances / block.weights[:, None]


class OutOfRange(NamedTuple):
    """The ``share`` of a Gaussian fit's values that its "counts" or "shares" could not have."""

    kind: str
    share: float


@dataclass(frozen=True, eq=False)
class Status:
    """How the fit ended and how well it does. ``capped`` says that a size limit held the rank.

    ``set_aside`` has the positions of the observations that a robust fit left out of its ``nobs``.
    ``unbounded`` says that the likelihood rises for ever as some coefficients grow.
    """

    nobs: int
    rsquared: float
    dropped: int = 0
    log_likelihood: float = np.nan
    converged: bool = True
    iterations: int = 0
    capped: bool = False
    set_aside: Indices | None = None
    unbounded: bool = False
    out_of_range: OutOfRange | None = None


class FamilyFit(NamedTuple):
    """The learned distribution, and each variable's deviance in the fit and about a constant.

    ``pearson`` has each one's sum of squared Pearson residuals. With ``averages``, means are
    averaged over the errors of their links, which predicts better where those are large.
    """

    distribution: Distribution
    deviances: Array
    null_deviances: Array
    pearson: Array
    averages: bool = False


class Detail(Protocol):
    """What one design keeps beyond the common fields, and the predictions that rest on it."""

    def predict(self, matrix: Factors, coefficients: Coefficients, block: Block) -> Array:
        """The means of the rows, (rows, responses), without their offset."""

    def variances(self, matrix: Factors, coefficients: Coefficients, block: Block) -> Array | None:
        """The variances of those means, or None where there is no formula."""

    def entry_variances(self, matrix: Factors) -> Array | None:
        """The variances of the entries of the matrix, or None where there is no formula."""

    def without_rows(self) -> Self:
        """Without any part from which the training rows could be read back."""


D = TypeVar("D", bound=Detail)


@dataclass(frozen=True, eq=False)
class Estimate(Generic[D]):
    """``aliased`` has the columns of ``[Z X]`` that were left out."""

    matrix: Factors
    coefficients: Coefficients
    aliased: Aliases
    selection: Selection
    noise: Noise
    status: Status
    detail: D
    limits: Limits | None = None
    family: FamilyFit | None = None

    def predict(self, block: Block) -> Array:
        """The rows' linear predictors, (rows, links), with their offset."""
        means = self.detail.predict(self.matrix, self.coefficients, block)
        if block.offset is not None:
            means += block.offset[:, None]
        return means

    def means(self, block: Block) -> Array:
        """On the scale of the responses, and within any limits."""
        means = self.predict(block)
        if self.family is not None:
            means = self.family.distribution.means(block, means, self.averaged_over(block))
        if self.limits is not None:
            np.clip(means[:, 0], *self.limits.of(block), out=means[:, 0])
        return means

    def variances(self, block: Block) -> Array | None:
        return self.detail.variances(self.matrix, self.coefficients, block)

    def averaged_over(self, block: Block) -> Array | None:
        """The variances of the links, if the means are to allow for them."""
        return self.variances(block) if self.family and self.family.averages else None

    def without_rows(self) -> Estimate[D]:
        return replace(self, detail=self.detail.without_rows())
