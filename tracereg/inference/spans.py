"""What some of the predictors span, in the coordinates of the projection on all of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracereg.core.geometry import Geometry
from tracereg.core.rows import Block
from tracereg.inference.anova import permutation_tests, permuted_rows
from tracereg.inference.permutation import Hypothesis, Shuffle
from tracereg.linalg.arrays import Array, Mask
from tracereg.solvers.projection.spectrum import Spectrum

# Among columns that had unit length, a direction with a smaller singular value is rounding error.
_ROUNDING = 1e-9


def orthonormal(columns: Array) -> Array:
    left, values, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, values > _ROUNDING]


def beyond(columns: Array, basis: Array) -> Array:
    """An orthonormal basis for what the columns add to another one."""
    for _ in range(2):  # The second round removes the rounding error of the first.
        columns = columns - basis @ (basis.T @ columns)
    return orthonormal(columns)


@dataclass(frozen=True, eq=False)
class Submodel:
    """The least-squares fit of full rank to some predictors. Its shares of the variance leave out
    that of the conditions, and are adjusted by Ezekiel's formula."""

    span: Array
    rsquared: float
    rsquared_adj: float

    @property
    def df(self) -> int:
        return self.span.shape[1]


@dataclass(frozen=True, eq=False)
class Submodels:
    """Fits and tests for any subsets of the predictors, in a model with an intercept."""

    spectrum: Spectrum
    block: Block
    geometry: Geometry
    shuffle: Shuffle
    permutations: int

    @cached_property
    def _predictors(self) -> Array:
        return self.spectrum.projection.unit_predictors

    @cached_property
    def _rows(self) -> tuple[Array, Array]:
        return permuted_rows(self.spectrum, self.block)

    @cached_property
    def _df(self) -> int:
        """What the intercept and the conditions leave."""
        return len(self.block) - 1 - self.spectrum.projection.covariate_rank

    @cached_property
    def _total(self) -> float:
        norms = self.spectrum.scaling.apply(self.spectrum.projection.response_norms[None])
        return float(np.sum(norms**2) - self.geometry.shift * (len(self.block) - 1))

    @cached_property
    def unexplained(self) -> float:
        """The share that the conditions leave."""
        return float(self.spectrum.rss[0] - self.geometry.shift * self._df) / self._total

    def fit(self, columns: Mask, given: Submodel | None = None) -> Submodel:
        known = self._predictors[:, :0] if given is None else given.span
        span = np.hstack([known, beyond(self._predictors[:, columns], known)])
        df = span.shape[1]
        squares = np.sum((span.T @ self.spectrum.target) ** 2)
        share = float(squares - self.geometry.shift * df) / self._total
        conditions = self.spectrum.projection.covariate_rank
        before = len(self.block) - 1 - self.geometry.effective_df(conditions)
        after = len(self.block) - 1 - self.geometry.effective_df(conditions + df)
        left = (self.unexplained - share) * before / after if df < self._df else np.nan
        return Submodel(span, share, self.unexplained - left)

    def test(self, larger: Submodel, smaller: Submodel) -> tuple[float, float]:
        """F and its p-value. The ``larger`` one must have been fitted given the other."""
        df = larger.df - smaller.df
        if not df or larger.df >= self._df:
            return np.nan, np.nan
        basis, response = self._rows
        first = basis.shape[1] - len(larger.span)
        basis = np.hstack([basis[:, :first], basis[:, first:] @ larger.span])
        added = Hypothesis(np.eye(larger.df)[:, smaller.df :], df)
        tests = permutation_tests(basis, response, [added], self.block, self.geometry)
        pvalue = tests.pvalues(self.shuffle, self.permutations, progress=False)[0]
        noise = max(self.unexplained - larger.rsquared, 0) / (self._df - larger.df)
        gain = (larger.rsquared - smaller.rsquared) / df
        return gain / noise if noise else np.inf, float(pvalue)
