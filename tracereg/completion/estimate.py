"""A fitted table: predictions, their variances, posterior draws, and new rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tracereg.bilinear.packed import PackedGaussians, outer, triangle, unpack
from tracereg.completion.cells import Cells
from tracereg.completion.grid import products_at
from tracereg.completion.posterior import FACTORS, ROW_EFFECT, row_posteriors
from tracereg.linalg.arrays import Array
from tracereg.linalg.lowrank import LowRank, svd_of_product
from tracereg.records import record

UNSEEN = -1


@record("completion_query")
class Query:
    """Cells by position, `UNSEEN` for a new label, with covariates (cells, terms) and offsets."""

    row: Array
    column: Array
    exog: Array
    offset: Array | float = 0.0

    @classmethod
    def of(cls, cells: Cells) -> Query:
        return cls(cells.grid.row, cells.grid.column, cells.exog)

    def select(self, keep: Array) -> Query:
        offset = self.offset[keep] if isinstance(self.offset, np.ndarray) else self.offset
        return Query(self.row[keep], self.column[keep], self.exog[keep], offset)


@record("completion_side")
class Side:
    """The vectors of all rows or all columns, as in `posterior`, and last that of an unseen one.

    ``cov`` is packed, and None for the closed form. ``block`` numbers the connected blocks, with
    -1 where no cell links a line to others. ``blank`` marks lines about which nothing can be said.
    """

    mean: Array
    cov: Array | None
    block: Array
    blank: Array

    @cached_property
    def posteriors(self) -> PackedGaussians:
        assert self.cov is not None
        return PackedGaussians.of(self.mean, self.cov)

    def drawn(self, rng: np.random.Generator) -> Side:
        noise = np.einsum("gij,gj->gi", self._roots, rng.standard_normal(self.mean.shape))
        return replace(self, mean=self.mean + noise)

    @cached_property
    def _roots(self) -> Array:
        # Cholesky would fail on the entries that are known exactly.
        variances, axes = np.linalg.eigh(unpack(self.posteriors.cov))
        return axes * np.sqrt(np.maximum(variances, 0))[:, None, :]


@record("completion_coefficients")
class Coefficients:
    """Of the covariates at positions ``kept``, which enter less their ``centre``."""

    kept: Array
    centre: Array
    values: Array
    cov: Array

    def times(self, exog: Array) -> Array | float:
        return (exog[:, self.kept] - self.centre) @ self.values if len(self.kept) else 0.0

    def variances(self, exog: Array) -> Array:
        centred = exog[:, self.kept] - self.centre
        return np.einsum("ci,ci->c", centred @ self.cov, centred)

    def drawn(self, rng: np.random.Generator) -> Coefficients:
        noise = np.linalg.cholesky(self.cov) @ rng.standard_normal(len(self.values))
        return replace(self, values=self.values + noise)


@dataclass(frozen=True)
class Parts:
    """With the intercept, the parts whose sum is the fitted table."""

    row_effects: Array
    column_effects: Array
    interaction: LowRank


@record("completion_estimate")
class Estimate:
    """A cell's mean is ``centre[j] + scale[j] * rows.mean[i] @ columns.mean[j]`` plus covariates.

    ``noise`` is each standardised column's variance for an observation of weight 1.
    """

    rows: Side
    columns: Side
    centre: Array
    scale: Array
    noise: Array
    coefficients: Coefficients

    @property
    def rank(self) -> int:
        return self.rows.mean.shape[1] - 2

    @property
    def noise_variances(self) -> Array:
        return self.noise * self.scale**2

    def predict(self, query: Query) -> Array:
        row, column = query.row, query.column
        values = products_at(row, column, self.rows.mean, self.columns.mean)
        if len(apart := self._apart(query)):
            # Factors of different blocks have no common basis; only the effects carry over.
            plain = self.rows.mean.copy()
            plain[:, FACTORS] = plain[UNSEEN, FACTORS]
            values[apart] = products_at(row[apart], column[apart], plain, self.columns.mean)
        values *= self.scale[column]
        values += self.centre[column]
        values += self.coefficients.times(query.exog) + query.offset
        values[self.rows.blank[row] | self.columns.blank[column]] = np.nan
        return values

    def variances(self, query: Query) -> Array:
        """Posterior variances of the cells' means."""
        row, column, apart = query.row.copy(), query.column.copy(), self._apart(query)
        row[apart] = column[apart] = UNSEEN
        variances = sum(products_at(row, column, *pair) for pair in self._variance_factors)
        variances = np.maximum(variances, 0) * self.scale[column] ** 2
        variances[self.rows.blank[query.row] | self.columns.blank[query.column]] = np.nan
        return variances + self.coefficients.variances(query.exog)

    @cached_property
    def _variance_factors(self) -> list[tuple[Array, Array]]:
        """Var(x'z) = tr(Cov x E[zz']) + E[x]' Cov z E[x], as two products of packed matrices."""
        rows, columns = self.rows.posteriors, self.columns.posteriors
        twice = triangle(self.rank + 2).multiplicity
        return [(rows.cov * twice, columns.moments), (outer(rows.mean) * twice, columns.cov)]

    def _apart(self, query: Query) -> Array:
        """The positions of the cells whose row and column lie in different blocks."""
        if self.rows.block.max() <= 0 and self.columns.block.max() <= 0:
            return np.empty(0, int)
        row, column = self.rows.block[query.row], self.columns.block[query.column]
        return np.flatnonzero((row != column) & (row >= 0) & (column >= 0))

    def drawn(self, rng: np.random.Generator) -> Estimate:
        """The estimate with one posterior draw in place of its means."""
        rows, columns = self.rows.drawn(rng), self.columns.drawn(rng)
        return replace(self, rows=rows, columns=columns, coefficients=self.coefficients.drawn(rng))

    def observe(self, query: Query, rng: np.random.Generator) -> Array:
        """Predictions with noise, and across blocks with all that the factors could add."""
        variances = self.noise_variances[query.column]
        if len(apart := self._apart(query)):
            variances[apart] += self.variances(query.select(apart))
        return self.predict(query) + np.sqrt(variances) * rng.standard_normal(len(variances))

    def for_rows(self, cells: Cells) -> Estimate:
        """The same columns with other rows, each fitted to its own cells alone."""
        grid, prior = cells.grid, self.rows.posteriors
        values = cells.value - self.coefficients.times(cells.exog) - self.centre[grid.column]
        weighted = cells.weight * values / self.scale[grid.column]
        columns = PackedGaussians.of(self.columns.mean[:-1], self.columns.posteriors.cov[:-1])
        sums = grid.matrix(cells.weight), grid.matrix(weighted)
        rows = row_posteriors(
            *sums, columns, self.noise[:-1], prior.mean[UNSEEN], unpack(prior.cov[UNSEEN])
        )
        block = np.full(grid.shape[0] + 1, -1)
        np.maximum.at(block, grid.row, self.columns.block[grid.column])
        mean, cov = np.vstack([rows.mean, prior.mean[-1:]]), np.vstack([rows.cov, prior.cov[-1:]])
        return replace(self, rows=Side(mean, cov, block, (block < 0) & self.rows.blank[UNSEEN]))

    @cached_property
    def parts(self) -> Parts:
        """Both kinds of effect sum to zero over the lines that have cells."""
        rows = self.rows.mean[:-1] - self.rows.mean[UNSEEN]
        columns = self.scale[:, None] * self.columns.mean
        row_effects = rows[:, ROW_EFFECT] * columns[UNSEEN, ROW_EFFECT]
        interaction = svd_of_product(rows[:, FACTORS], columns[:-1, FACTORS]).oriented()
        column_effects = np.where(self.columns.blank, np.nan, self._levels - self._level)[:-1]
        return Parts(row_effects, column_effects, interaction)

    @property
    def intercept(self) -> float:
        return float(self._level - self.coefficients.centre @ self.coefficients.values)

    @cached_property
    def _levels(self) -> Array:
        """Each column's mean in a typical row."""
        return self.centre + self.scale * (self.columns.mean @ self.rows.mean[UNSEEN])

    @property
    def _level(self) -> float:
        return float(self._levels[self.columns.block >= 0].mean())


@record("completion_fit")
class Fit:
    """An estimate, with its spectrum, the log evidence of its components, and how it ended."""

    estimate: Estimate
    singular_values: Array
    threshold: float
    noise_level: float
    log_evidence: Array
    sweeps: int = 0
    converged: bool = True
    capped: bool = False
