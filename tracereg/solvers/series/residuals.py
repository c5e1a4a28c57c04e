"""The residuals of a small regression in each task, and what they say of the serial correlation.

The tests and the restricted likelihood are the regression's, but each task has its own design.
All tasks are solved at once, as a stack of arrays that are padded with zeros.
A model without tasks is one task.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from tracereg.core.rows import Block
from tracereg.linalg.aliasing import RELATIVE_TOLERANCE
from tracereg.linalg.arrays import Array, Indices, Mask, divide_or_zero
from tracereg.solvers.noise import screen
from tracereg.solvers.noise.autoregression import BOUND
from tracereg.solvers.series.filtering import in_series

# So many rows give ρ to about 0.015. A task is not cut shorter than the second figure for that.
_SAMPLE = 5000
_LEAST_CUT = 500


class Sample(NamedTuple):
    """The first rows of the longest tasks, in their order. The masks are (tasks, rows): where the
    stack ``has_row``, and where that ``follows`` the one before it in a series. ``series_length``
    counts the rows of a typical row's task, before any cut."""

    block: Block
    has_row: Mask
    follows: Mask
    series_length: int

    @classmethod
    def of(cls, block: Block) -> Sample:
        task = np.zeros(len(block), np.intp) if block.column is None else block.column
        counts = np.bincount(task)
        ascending = np.sort(counts)
        of_median_row = ascending[np.searchsorted(ascending.cumsum(), len(block) / 2)]
        length = min(of_median_row, max(_SAMPLE // len(counts), _LEAST_CUT))
        longest = np.argsort(-np.minimum(counts, length), kind="stable")[: _SAMPLE // length]
        chosen = np.flatnonzero(np.isin(task, longest))
        candidates = in_series(block.take(chosen))
        assert candidates.times is not None
        assert candidates.series is not None

        sizes = counts[np.sort(longest)][:, None]
        has_row = np.arange(length) < sizes
        places = sizes.cumsum(axis=0) - sizes + np.arange(length)
        rows = np.argsort(candidates.times)[places[has_row]]
        series = np.full(has_row.shape, -1)
        series[has_row] = candidates.series[rows]
        follows = has_row & (np.diff(series, prepend=-1) == 0)
        return cls(block.take(chosen[rows]), has_row, follows, int(of_median_row))

    def stacked(self, values: Array) -> Array:
        """(tasks, rows, columns)."""
        stack = np.zeros((*self.has_row.shape, values.shape[1]))
        stack[self.has_row] = values
        return stack


class LeastSquares(NamedTuple):
    """In each task. The orthonormal ``basis`` has a column of zeros for each aliased one."""

    basis: Array
    residuals: Array
    ranks: Indices

    @classmethod
    def of(cls, design: Array, response: Array) -> LeastSquares:
        design = divide_or_zero(design, np.linalg.norm(design, axis=1, keepdims=True))
        left, values, _ = np.linalg.svd(design, full_matrices=False)
        is_kept = values > RELATIVE_TOLERANCE
        basis = left * is_kept[:, None]
        return cls(basis, response - basis @ _products(basis, response), is_kept.sum(axis=1))


def _products(first: Array, second: Array) -> Array:
    return first.swapaxes(1, 2) @ second


@dataclass(frozen=True)
class TaskResiduals:
    """``rows`` has the basis of each task's weighted design, and last its standardized residuals.

    Only the tasks with two degrees of freedom are kept, as one would go to their variance.
    """

    rows: Array
    follows: Mask
    df: Indices
    variances: Array

    @classmethod
    def of(cls, sample: Sample, design: Array, response: Array, weights: Array) -> TaskResiduals:
        """Each task gets a constant, if the model has one, beside the ``design``."""
        ones = np.ones((len(design), int(sample.block.intercept)))
        stack = sample.stacked(np.column_stack([ones, design, response]) * weights[:, None] ** 0.5)
        fit = LeastSquares.of(stack[..., :-1], stack[..., -1:])
        df = sample.has_row.sum(axis=1) - fit.ranks
        rss = np.sum(fit.residuals**2, axis=(1, 2))
        has_noise = rss > RELATIVE_TOLERANCE**2 * np.sum(stack[..., -1] ** 2, axis=1)
        kept = (df >= 2) & has_noise
        variances = rss[kept] / df[kept]
        rows = np.dstack([fit.basis[kept], fit.residuals[kept] / variances[:, None, None] ** 0.5])
        return cls(rows, sample.follows[kept], df[kept], variances)

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """The rows that follow another, and those others."""
        paired = self.follows[:, 1:, None]
        return self.rows[:, 1:] * paired, self.rows[:, :-1] * paired

    def serial_pvalue(self) -> float:
        current, previous = (rows[self.follows[:, 1:]] for rows in self._pairs)
        # With the basis among the columns, this adds back what fitting took from each product.
        lagged = np.einsum("ij,ij->i", current, previous)[:, None]
        sums = screen.Sums(
            pairs=len(lagged),
            pair_shares=float(len(lagged) - np.sum(current[:, :-1] ** 2)),
            lagged=lagged.sum(axis=0),
            lagged_squares=np.sum(lagged**2, axis=0),
        )
        return screen.serial_pvalue(sums)

    def _filtered_products(self, rho: float) -> Array:
        """Each task's cross-products, with 1 on the diagonal for an aliased column."""
        current, previous = self._pairs
        filtered = self.rows.copy()
        steps = (current - rho * previous) / np.sqrt(1 - rho**2)
        np.copyto(filtered[:, 1:], steps, where=self.follows[:, 1:, None])
        is_aliased = np.count_nonzero(self.rows, axis=1) == 0
        return _products(filtered, filtered) + is_aliased[:, None] * np.eye(filtered.shape[2])

    def correlation(self) -> float:
        """Minimises df log RSS + Σ_t log det(D_t'Ω⁻¹D_t) + log det Ω."""
        from scipy.optimize import minimize_scalar  # Slower to import than most fits are to run.

        def deviance(rho: float) -> float:
            root = np.linalg.cholesky(self._filtered_products(rho))
            logs = 2 * np.log(root.diagonal(axis1=1, axis2=2))
            of_rows = self.follows.sum() * np.log1p(-(rho**2))
            rss = self.variances @ np.exp(logs[:, -1])
            return float(self.df.sum() * np.log(rss) + logs[:, :-1].sum() + of_rows)

        found = minimize_scalar(deviance, bounds=(-BOUND, BOUND), method="bounded")
        return round(float(found.x), 3)

    def inflation(self, rho: float) -> float:
        """The variance of least squares under ρ, over what it would state for independent rows.

        It is that of the most affected combination of a task's slopes, or else of its level.
        """
        from scipy.signal import lfilter

        basis = self.rows[..., :-1]
        has_row = self.rows.any(axis=2, keepdims=True)

        def covariance(columns: Array) -> Array:
            forwards = _products(columns, lfilter([1], [1, -rho], columns, axis=1))
            return forwards + forwards.swapaxes(1, 2) - _products(columns, columns)

        # What the fit takes of the noise is missing from the residuals' variance.
        counts = has_row.sum(axis=(1, 2))
        in_residuals = counts - np.trace(covariance(basis), axis1=1, axis2=2)
        slopes = basis
        if basis.shape[2] > 1:
            slopes = basis - has_row * basis.sum(axis=1, keepdims=True) / counts[:, None, None]
        largest = np.linalg.eigvalsh(covariance(slopes)).max(axis=1, initial=0)
        return max(float(largest.mean() * self.df.sum() / in_residuals.sum()), 1.0)

    def agreement_pvalue(self, rho: float) -> float:
        """Hausman's test that the filter leaves the coefficients as they are, which fails in rows
        that were sorted by their outcome.

        The change varies less than least squares does. With M the lag-1 correlations of the basis,
        that has the covariance (I + ρM) / (I − ρM), by Bartlett's formula.
        """
        products = self._filtered_products(rho)
        change = np.linalg.solve(products[:, :-1, :-1], products[:, :-1, -1:])
        lagged = _products(*self._pairs)[:, :-1, :-1]
        correlations, axes = np.linalg.eigh((lagged + lagged.swapaxes(1, 2)) / 2)
        variances = (1 + rho * correlations) / (1 - rho * correlations)
        statistic = np.sum(_products(axes, change)[..., 0] ** 2 / variances)
        return float(special.chdtrc(self.rows[..., :-1].any(axis=1).sum(), statistic))
