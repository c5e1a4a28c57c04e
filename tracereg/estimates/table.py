"""What a fitted table keeps: a Gaussian posterior for each row and each column.

Row i has the vector (1, a_i, u_i) and column j has (b_j, g_j, v_j). Their inner product is the
cell's mean in the column's standard units: column effect, row effect and low-rank part. g_j is
known: it turns a row effect in the user's units into those of the standardised column.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tracereg.core.estimate import ByCell, Coefficients, Factors
from tracereg.core.rows import Block
from tracereg.estimates.categories import Category
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.grid import products_at
from tracereg.linalg.packed import PackedGaussians, outer, triangle, unpack
from tracereg.linalg.whitening import covariance_root

# The places in those vectors.
COLUMN_EFFECT = 0
ROW_EFFECT = 1
FACTORS = slice(2, None)
# The position of a row or column that the model has not seen.
UNSEEN = -1


@dataclass(frozen=True, eq=False)
class Side:
    """The vectors of all rows or all columns, and last that of an unseen one.

    ``cov`` is packed, and None for the closed form. ``block`` numbers the connected blocks, with
    -1 for a row or column that was not fitted. ``blank`` marks those that are predicted as NaN.
    """

    mean: Array
    cov: Array | None
    block: Indices
    blank: Mask

    @cached_property
    def posteriors(self) -> PackedGaussians:
        assert self.cov is not None
        return PackedGaussians.of(self.mean, self.cov)

    def drawn(self, rng: np.random.Generator) -> Side:
        """With one draw from each posterior in place of its mean."""
        noise = np.einsum("gij,gj->gi", self._roots, rng.standard_normal(self.mean.shape))
        return replace(self, mean=self.mean + noise)

    @cached_property
    def _roots(self) -> Array:
        return covariance_root(unpack(self.posteriors.cov))


class RowModel(NamedTuple):
    """The Gaussian distribution of a row's cells in these columns."""

    columns: Indices
    mean: Array
    precision: Array


@dataclass(frozen=True, eq=False)
class Dependence:
    """What the cells say about the holes beyond the low rank.

    The noise is ``"independent"``, ``"serial"`` in each series on its own, or ``"correlated"``
    across the table. ``means`` and their ``variances`` replace the low-rank ones.
    """

    rows_ordered: bool
    columns_ordered: bool
    kind: str = "independent"
    means: ByCell | None = None
    variances: ByCell | None = None
    row_model: RowModel | None = None


class Treatment(NamedTuple):
    """The average ``effect`` in so many cells and units, and the treated cells that it lacks."""

    effect: float
    cells: int
    units: int
    left_out: int


@dataclass(frozen=True, eq=False)
class TableDetail:
    """A cell's mean is ``centre[j] + scale[j] * rows.mean[i] @ columns.mean[j]``, plus the part of
    the covariates less their ``covariate_centre``.

    ``row_counts`` and ``column_counts`` count observations, and ``distinct`` counts cells.
    ``rsquared_within`` is about each column's mean and in its own units. ``categories`` are
    the user's columns that were coded as numbers.
    """

    rows: Side
    columns: Side
    centre: Array
    scale: Array
    covariate_centre: Array
    row_counts: Indices
    column_counts: Indices
    distinct: int
    rsquared_within: float = np.nan
    dependence: Dependence | None = None
    treatment: Treatment | None = None
    categories: tuple[Category, ...] = ()

    def predict(self, matrix: Factors, coefficients: Coefficients, block: Block) -> Array:
        row = block.row_codes
        column = block.column_codes
        values = products_at(row, column, self.rows.mean, self.columns.mean)
        apart = self.between_blocks(block)
        if len(apart):
            # Factors of different blocks have no common basis; only the effects carry over.
            effects = self.rows.mean.copy()
            effects[:, FACTORS] = effects[UNSEEN, FACTORS]
            values[apart] = products_at(row[apart], column[apart], effects, self.columns.mean)
        values *= self.scale[column]
        values += self.centre[column]
        values[self._is_blank(block)] = np.nan
        if self.dependence and self.dependence.means:
            self.dependence.means.put(block, values)
        if block.covariates.width:
            values += self.covariate_part(coefficients, block)
        return values[:, None]

    def _is_blank(self, block: Block) -> Mask:
        is_blank = self.rows.blank[block.row_codes] | self.columns.blank[block.column_codes]
        if self.dependence and self.dependence.columns_ordered:
            # Nothing says where in the order a new label belongs.
            is_blank |= block.column_codes == UNSEEN
        return is_blank

    def slopes(self, coefficients: Coefficients) -> Array:
        return coefficients.values[self._covariates(coefficients)]

    def covariate_part(self, coefficients: Coefficients, block: Block) -> Array:
        return block.covariates.times(self.slopes(coefficients), self.covariate_centre)[:, 0]

    def variances(self, matrix: Factors, coefficients: Coefficients, block: Block) -> Array | None:
        if coefficients.cov is None:
            return None
        variances = self.table_variances(block)
        variances[self._is_blank(block)] = np.nan
        if self.dependence and self.dependence.variances:
            self.dependence.variances.put(block, variances)
        covariates = self._covariates(coefficients)
        centred = block.covariates.read(slice(None), self.covariate_centre)
        cov = coefficients.cov[covariates, covariates]
        return (variances + np.einsum("ci,ci->c", centred @ cov, centred))[:, None]

    def table_variances(self, block: Block) -> Array:
        """Those of the effects and the low-rank part together."""
        row = block.row_codes.copy()
        column = block.column_codes.copy()
        apart = self.between_blocks(block)
        row[apart] = column[apart] = UNSEEN
        terms = [products_at(row, column, x.left, x.right) for x in self._variance_terms]
        return np.maximum(np.sum(terms, axis=0), 0) * self.scale[column] ** 2

    def entry_variances(self, matrix: Factors) -> None:
        return None

    def without_rows(self) -> Self:
        return self

    def between_blocks(self, block: Block) -> Indices:
        """The positions of the cells whose row and column are not connected by observed cells."""
        if self.rows.block.max() <= 0 and self.columns.block.max() <= 0:
            return np.empty(0, int)
        row = self.rows.block[block.row_codes]
        column = self.columns.block[block.column_codes]
        return np.flatnonzero((row != column) & (row >= 0) & (column >= 0))

    def interaction(self) -> Factors:
        """The low-rank part. Like both kinds of effect, it averages zero over a typical row."""
        rows = self.rows.mean[:-1, FACTORS] - self.rows.mean[UNSEEN, FACTORS]
        return Factors(rows, (self.scale[:, None] * self.columns.mean[:, FACTORS])[:-1])

    @property
    def row_effects(self) -> Array:
        unit = self.scale[UNSEEN] * self.columns.mean[UNSEEN, ROW_EFFECT]
        return unit * (self.rows.mean[:-1, ROW_EFFECT] - self.rows.mean[UNSEEN, ROW_EFFECT])

    @property
    def column_effects(self) -> Array:
        return np.where(self.columns.blank, np.nan, self.column_levels - self.level)[:-1]

    @property
    def level(self) -> float:
        """The mean of a typical cell, at the centre of the covariates."""
        return float(self.column_levels[self.columns.block >= 0].mean())

    @property
    def column_levels(self) -> Array:
        """Each column's mean in a typical row."""
        return self.centre + self.scale * (self.columns.mean @ self.rows.mean[UNSEEN])

    def _covariates(self, coefficients: Coefficients) -> slice:
        """Their positions among the coefficients, which may begin with an intercept."""
        return slice(len(coefficients.values) - len(self.covariate_centre), None)

    @cached_property
    def _variance_terms(self) -> list[Factors]:
        """Var(x'z) = tr(Cov x E[zz']) + E[x]' Cov z E[x], as two products of packed matrices."""
        rows = self.rows.posteriors
        columns = self.columns.posteriors
        multiplicity = triangle(rows.mean.shape[1]).multiplicity
        return [
            Factors(rows.cov * multiplicity, columns.moments),
            Factors(outer(rows.mean) * multiplicity, columns.cov),
        ]
