"""The coefficient ρ of the `serial` filter, and whether the filter is safe to use.

ρ maximises the restricted likelihood, summed over the responses: it minimises

    df · mean_j log RSS_j(ρ) + log det(D'Ω⁻¹D) + log det Ω,

where D is the weighted design and Ω the rows' correlations. One factor of the weighted rows beside
their predecessors gives the filtered fit for every ρ.

The filter keeps the meaning of the coefficients only if a row's noise is unrelated to its
neighbours' predictors. That fails for lagged responses, and for rows sorted by a response or by an
omitted group. It is tested by adding those predictors to the filtered fit, forwards and backwards.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.core.solver import WorkingRule
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns, chunks
from tracereg.linalg.factor import Factor, compress, merge, triangularize
from tracereg.linalg.projection import Layout, Projection, project
from tracereg.solvers.noise import serial
from tracereg.solvers.noise.residuals import Residuals
from tracereg.solvers.noise.stretches import examined_columns
from tracereg.solvers.projection.remainder import remainder
from tracereg.solvers.projection.spectrum import decompose

# ρ is rounded to this many decimals, so that the figure in the summary repeats the fit.
_DECIMALS = 3
BOUND = 0.999
# With shorter chunks, merging their factors would cost more than reading them.
_ROWS_PER_COLUMN = 100


@dataclass(frozen=True)
class Neighbours:
    """The factor of the rows beside their predecessors, and that of the rows which have none.

    A row has the ``width`` columns of the design, which begin with the intercept's, and then the
    responses. It is multiplied by the root of its weight.
    """

    width: int
    pairs: Factor
    starts: Factor

    @classmethod
    def of(cls, rows: Rows, working: WorkingRule, options: Options, fit: Residuals) -> Neighbours:
        rows = serial.as_modelled(rows, working, Options())
        return rows.reduce(partial(_compress, fit, options, serial.seams(rows)), Neighbours.merged)

    def merged(self, other: Neighbours) -> Neighbours:
        pairs = merge([self.pairs, other.pairs])
        return Neighbours(self.width, pairs, merge([self.starts, other.starts]))

    def correlation(self) -> float:
        from scipy.optimize import minimize_scalar  # Slower to import than most fits are to run.

        found = minimize_scalar(self._deviance, bounds=(-BOUND, BOUND), method="bounded")
        return round(float(found.x), _DECIMALS)

    def _deviance(self, rho: float) -> float:
        current, previous = np.hsplit(_rows_of(self.pairs), 2)
        filtered = (current - rho * previous) / np.sqrt(1 - rho**2)
        rows = np.vstack([filtered, _rows_of(self.starts)])
        fit = _project(rows, self.pairs.count + self.starts.count, 0, self.width)
        log_det = 2 * np.log(np.abs(fit.design[:, fit.kept].diagonal())).sum()
        log_rss = 2 * np.log(np.maximum(fit.residual_norms, np.finfo(float).tiny)).mean()
        return float(fit.df * log_rss + log_det + self.pairs.count * np.log1p(-(rho**2)))

    def exogeneity_pvalue(self, rho: float) -> float:
        """The lesser of the two tests'."""
        current, previous = np.hsplit(_rows_of(self.pairs), 2)
        forwards = self._neighbour_test(current - rho * previous, previous)
        return min(forwards, self._neighbour_test(previous - rho * current, current))

    def _neighbour_test(self, filtered: Array, neighbours: Array) -> float:
        design, response = np.hsplit(filtered, [self.width])
        rows = np.hstack([design, neighbours[:, : self.width], response])
        fit = _project(rows, self.pairs.count, self.width, self.width)
        if not (fit.rank and fit.df):
            # Neighbours add nothing to a trend. Without residuals, nothing can be told.
            return float(fit.df > 0)
        return remainder(decompose(fit, "standardize"), kept=0).pvalue


def _rows_of(factor: Factor) -> Array:
    """A few rows with the cross-products of all."""
    return factor.about(np.zeros_like(factor.mean))


def _project(rows: Array, count: int, covariates: int, predictors: int) -> Projection:
    zero = np.zeros(rows.shape[1])
    factor = Factor(count, weight=count, log_weight=0.0, mean=zero, root=triangularize(rows))
    return project(factor, Layout(False, covariates, predictors))


def _compress(
    fit: Residuals, options: Options, last_rows: serial.Seams, block: Block
) -> Neighbours:
    before = serial.predecessors(block, options, last_rows)
    width = block.layout.width
    columns = np.r_[:width, fit.columns]
    centre = np.r_[fit.basis.centre, fit.mean]

    def weighted_rows(source: Block, roots: Array, some: slice) -> Array:
        values = examined_columns(source.design, source.response).read(some)[:, columns] - centre
        ones = np.ones((len(values), int(block.intercept)))
        return np.hstack([ones, values]) * roots[some, None]

    def of_chunk(some: slice) -> Neighbours:
        current = weighted_rows(block, before.roots, some)
        previous = weighted_rows(before.rows, before.earlier_roots, some)
        starts = before.starts[some]
        pairs = compress(Columns.of(np.hstack([current, previous])[~starts]))
        return Neighbours(block.intercept + width, pairs, compress(Columns.of(current[starts])))

    spans = chunks(max(len(block), 1), len(columns), least=_ROWS_PER_COLUMN * len(columns))
    return reduce(Neighbours.merged, map(of_chunk, spans))
