"""The range within which a column's fills and draws are kept.

A column has a limit where the data show one:

- at 0, if its values have one sign;
- at its least or greatest value, if several cells have that value;
- there too, if the fit would have put several cells beyond it, as with percentages, or if the
  column is a short scale of whole numbers. A series is spared these, as it may set a record.

A column that has few cells, or is one time among others, has the limits of the whole table.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from tracereg.core.estimate import Estimate, Limits
from tracereg.core.families.distribution import Distribution
from tracereg.core.goodness import rsquared
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.estimates.table import Dependence, TableDetail
from tracereg.linalg.arrays import Array, Indices, Mask, divide_or_zero
from tracereg.linalg.lazy import linewise
from tracereg.solvers.cells.cells import Cells, are_telling
from tracereg.solvers.cells.outcome import fitted_values, is_exact, noise_variances

# Under a right model without a limit, so many cells are expected beyond the extreme 1 time in 150.
_EXPECTED_BEYOND = 5.0
_TIES = 3
_FEWEST_CELLS = 6
_LONGEST_SCALE = 10
# Cells that are further from the extreme, in standard deviations, add nothing to that count.
_WITHIN_REACH = 4.0


def with_limits(
    estimate: Estimate[TableDetail], cells: Cells, options: Options
) -> Estimate[TableDetail]:
    """The user's bounds, and those of the data where they are NaN. R² is that within them."""
    if options.bounds is None:
        return estimate
    grid = cells.grid
    detail = estimate.detail
    fitted = fitted_values(detail, detail.slopes(estimate.coefficients)[:, 0], cells)
    offset = None if cells.with_offset is None else cells.with_offset - cells.value
    if offset is not None:
        fitted += offset
    shown = np.array([[-np.inf], [np.inf]])
    if not (options.is_spectral or is_exact(estimate)):
        shown = _Evidence(estimate, cells, fitted).limits()
    limits = Limits(*np.where(np.isnan(options.bounds), shown, options.bounds))
    estimate = replace(estimate, limits=limits)
    if not np.isfinite(limits).any():
        return estimate
    low, high = (grid.at_columns(end[:-1]) for end in limits)
    clipped = np.minimum(np.maximum(fitted, low), high)
    if offset is not None:
        clipped -= offset
    within = rsquared(cells.value, clipped, cells.weight, options.effects != "none")
    return replace(estimate, status=replace(estimate.status, rsquared=within))


def with_family_limits(
    estimate: Estimate[TableDetail], block: Block, options: Options
) -> Estimate[TableDetail]:
    if options.bounds is None:
        return estimate
    assert estimate.family is not None
    values = block.response.array()[:, 0]
    of_family = _of_families(estimate.family.distribution, block.column_codes, values)
    limits = Limits(*np.where(np.isnan(options.bounds), of_family, options.bounds))
    return replace(estimate, limits=limits)


def _of_families(distribution: Distribution, column: Indices, values: Array) -> Array:
    """Each family's own range. A Gaussian column among them keeps only its sign."""
    count = len(distribution.names)
    is_gaussian = distribution.are("gaussian")
    has_negatives, has_positives = (
        np.bincount(column, x, count) > 0 for x in (values < 0, values > 0)
    )
    low = np.where(is_gaussian & has_negatives, -np.inf, 0.0)
    high = np.where(is_gaussian & has_negatives & ~has_positives, 0.0, np.inf)
    high[distribution.are("binomial")] = 1.0
    scores = distribution.scores
    ends = np.array([scores[:, 0], np.fmax.reduce(scores, axis=1)])
    return np.where(distribution.are("ordinal"), ends, [low, high])


@dataclass(frozen=True)
class _Evidence:
    """What the observed cells and their ``fitted`` values say about limits."""

    estimate: Estimate[TableDetail]
    cells: Cells
    fitted: Array

    def limits(self) -> Array:
        """The floors and the ceilings of each column, and last those of an unseen one."""
        # A floor is a ceiling of the table with its signs reversed.
        least, greatest = self.cells.range
        return np.array([0.0 - self._ceilings(-1.0, -least), self._ceilings(1.0, greatest)])

    @cached_property
    def _order(self) -> Dependence:
        found = self.estimate.detail.dependence
        return found or Dependence(rows_ordered=False, columns_ordered=False)

    @cached_property
    def _are_scales(self) -> Mask:
        least, greatest = self.cells.range
        is_short = greatest - least <= _LONGEST_SCALE
        is_short &= (least == np.rint(least)) & (greatest == np.rint(greatest))
        if not (is_short & (greatest >= least)).any():
            return is_short
        values = self.cells.observed
        return is_short & (self.cells.grid.column_sums(values != np.rint(values)) == 0)

    def _ceilings(self, sign: float, greatest: Array) -> Array:
        detail = self.estimate.detail
        grid = self.cells.grid
        counts = detail.column_counts
        is_telling = are_telling(detail.row_counts, counts) & (counts >= _FEWEST_CELLS)
        is_telling &= not self._order.columns_ordered
        # A column that has cells but was not fitted is constant.
        is_constant = (counts > 0) & (detail.columns.block[:-1] < 0)
        top = greatest.max()

        ties = grid.column_sums(self.cells.observed == grid.at_columns(sign * greatest))
        is_shown = is_constant | (ties >= _TIES)
        top_is_shown = ties[greatest == top].sum() >= _TIES
        if not (self._order.rows_ordered or self._order.columns_ordered):
            is_shown |= self._are_scales
            if not is_shown[is_telling].all():
                is_shown |= self._expected_beyond(sign, greatest) >= _EXPECTED_BEYOND
            if not top_is_shown:
                beyond = self._expected_beyond(sign, np.full(len(counts), top))
                top_is_shown = beyond.sum() >= _EXPECTED_BEYOND

        has_own = is_telling | is_constant
        ceilings = np.append(np.where(has_own, greatest, top), top)
        is_shown = np.append(np.where(has_own, is_shown, top_is_shown), top_is_shown)
        return np.where(is_shown, ceilings, np.where(ceilings <= 0, 0.0, np.inf))

    @cached_property
    def _deviations(self) -> Array:
        """Those of the noise."""
        variances = noise_variances(self.estimate.noise, self.cells.grid)
        return np.sqrt(variances / self.cells.weight)

    def _expected_beyond(self, sign: float, ceilings: Array) -> Array:
        """How many cells of each column the fit would put beyond its ceiling."""
        grid = self.cells.grid
        excess = sign * self.fitted - grid.at_columns(ceilings)
        return grid.column_sums(linewise(_chances, excess, self._deviations))


def _chances(excess: Array, deviations: Array) -> Array:
    near = np.flatnonzero(excess >= -_WITHIN_REACH * deviations)
    chances = np.zeros(len(excess))
    chances[near] = ndtr(divide_or_zero(excess[near], deviations[near]))
    return chances
