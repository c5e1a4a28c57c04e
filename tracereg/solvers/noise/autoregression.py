"""The coefficient ρ of the `serial` filter, and whether the filter is safe to use.

ρ maximises the restricted likelihood, summed over the responses: it minimises

    df · mean_j log RSS_j(ρ) + log det(D'Ω⁻¹D) + (n − 1) log(1 − ρ²),

where D is the design and Ω the rows' correlations. One factor of the rows beside their predecessors
gives the filtered fit for every ρ.

The filter keeps the meaning of the coefficients only if a row's noise is unrelated to its
neighbours' predictors. That fails for lagged responses, and for rows sorted by a group that the
model omits. It is tested by adding those predictors to the filtered fit, forwards and backwards.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.core.solver import WorkingRule, as_observed
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.factor import Factor, compress, merge, triangularize
from tracereg.linalg.projection import Layout, project
from tracereg.solvers.noise import serial
from tracereg.solvers.noise.stretches import examined_columns
from tracereg.solvers.projection.remainder import remainder
from tracereg.solvers.projection.spectrum import decompose

# ρ is rounded to this many decimals, so that the figure in the summary repeats the fit.
_DECIMALS = 3
BOUND = 0.999
# The level at which neighbours' predictors speak against the filter.
_NEIGHBOUR_LEVEL = 0.001


@dataclass(frozen=True)
class Neighbours:
    """The factor of all rows but the first beside their predecessors, and that of the first."""

    layout: Layout
    pairs: Factor
    first: Factor

    @classmethod
    def of(cls, rows: Rows, working: WorkingRule, responses: Indices) -> Neighbours:
        """``responses`` are positions among the examined columns."""
        rows = serial.as_modelled(rows, working, Options())
        seams = serial.seams(rows, as_observed)
        whole = rows.reduce(partial(_compress, seams), Neighbours.merged)
        columns = np.r_[np.arange(rows.layout.width), responses]
        twice = np.r_[columns, len(whole.first.mean) + columns]
        return cls(rows.layout, whole.pairs.columns(twice), whole.first.columns(columns))

    def merged(self, other: Neighbours) -> Neighbours:
        pairs = merge([self.pairs, other.pairs])
        return Neighbours(self.layout, pairs, merge([self.first, other.first]))

    def correlation(self) -> float:
        from scipy.optimize import minimize_scalar  # Slower to import than most fits are to run.

        found = minimize_scalar(self._deviance, bounds=(-BOUND, BOUND), method="bounded")
        return round(float(found.x), _DECIMALS)

    def _deviance(self, rho: float) -> float:
        weight = (1 - rho) / (1 + rho)
        filtered = Factor(
            count=self.pairs.count,
            weight=self.pairs.weight * weight,
            log_weight=0.0,
            mean=_filter(self.pairs.mean, rho),
            root=triangularize(_filter(self.pairs.root, rho) * np.sqrt(weight)),
        )
        fit = project(merge([filtered, self.first]), self.layout)
        log_det = 2 * np.log(np.abs(fit.design[:, fit.kept].diagonal())).sum()
        log_det += self.layout.intercept * np.log(fit.weight)
        log_rss = 2 * np.log(np.maximum(fit.residual_norms, np.finfo(float).tiny)).mean()
        return float(fit.df * log_rss + log_det + self.pairs.count * np.log1p(-(rho**2)))

    def are_exogenous(self, rho: float) -> bool:
        width = len(self.first.mean)
        backwards = self.pairs.columns(np.roll(np.arange(2 * width), width))
        pvalues = (self._neighbour_test(pairs, rho) for pairs in (self.pairs, backwards))
        return all(pvalue > _NEIGHBOUR_LEVEL for pvalue in pvalues)

    def _neighbour_test(self, pairs: Factor, rho: float) -> float:
        width = self.layout.width

        def with_neighbours(values: Array) -> Array:
            filtered = _filter(values, rho)
            neighbours = values[..., filtered.shape[-1] :][..., :width]
            return np.concatenate([filtered[..., :width], neighbours, filtered[..., width:]], -1)

        root = triangularize(with_neighbours(pairs.root))
        factor = replace(pairs, mean=with_neighbours(pairs.mean), root=root)
        fit = project(factor, Layout(self.layout.intercept, covariates=width, predictors=width))
        if not (fit.rank and fit.df):
            # Neighbours add nothing to a trend. Without residuals, nothing can be told.
            return float(fit.df > 0)
        return remainder(decompose(fit, "standardize"), kept=0).pvalue


def _filter(pairs: Array, rho: float) -> Array:
    current, previous = np.split(pairs, 2, axis=-1)
    return previous + (current - previous) / (1 - rho)


def _compress(seams: dict[int, Array], block: Block) -> Neighbours:
    current = examined_columns(block.design, block.response)
    if not len(block):
        return Neighbours(block.layout, compress(current.beside(current)), compress(current))
    before = serial.predecessors(block, seams)
    pairs = current.beside(examined_columns(before.rows.design, before.rows.response))
    others = np.delete(np.arange(len(block)), before.first)
    weights = np.ones(len(block)) if block.weights is None else block.weights
    return Neighbours(
        layout=block.layout,
        pairs=compress(pairs.take(others), weights[others]),
        first=compress(current.take(before.first), weights[before.first]),
    )
