"""The range within which a column's fills and draws are kept.

A column has a limit where the data show one:

- at 0, if its values have one sign;
- at its least or greatest value, if several cells have that value;
- there too, if the fit would have put several cells beyond it, as with percentages, or if the
  column is a short scale of whole numbers. A series is spared these, as it may set a record.

A column that has few cells, or is one time among others, has the limits of the whole table.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from tracereg.core.estimate import Estimate, Limits
from tracereg.core.families.distribution import Distribution
from tracereg.core.goodness import assess
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.estimates.table import Dependence, TableDetail
from tracereg.linalg.arrays import Array, Indices, Mask, divide_or_zero
from tracereg.solvers.cells.cells import are_telling
from tracereg.solvers.cells.outcome import is_exact

# Under a right model without a limit, so many cells are expected beyond the extreme 1 time in 150.
_EXPECTED_BEYOND = 5.0
_TIES = 3
_FEWEST_CELLS = 6
_LONGEST_SCALE = 10
# Cells that are further from the extreme, in standard deviations, add nothing to that count.
_WITHIN_REACH = 4.0


def with_limits(
    estimate: Estimate[TableDetail], block: Block, options: Options
) -> Estimate[TableDetail]:
    """The user's bounds, and those of the data where they are NaN. R² is that within them."""
    if options.bounds is None:
        return estimate
    values = block.response.array()[:, 0]
    if estimate.family is not None:
        of_family = _of_families(estimate.family.distribution, block.column_codes, values)
        return replace(
            estimate, limits=Limits(*np.where(np.isnan(options.bounds), of_family, options.bounds))
        )
    fitted = estimate.predict(block)[:, 0]
    shown = np.array([[-np.inf], [np.inf]])
    if not (options.is_spectral or is_exact(estimate)):
        weights = 1.0 if block.weights is None else block.weights
        deviations = np.sqrt(estimate.noise.variances(block)[:, 0] / weights)
        # A floor is a ceiling of the table with its signs reversed.
        cells = _Cells(block.column_codes, values, fitted, deviations)
        floors = 0.0 - _ceilings(estimate.detail, cells._replace(values=-values, fitted=-fitted))
        shown = np.array([floors, _ceilings(estimate.detail, cells)])
    limits = Limits(*np.where(np.isnan(options.bounds), shown, options.bounds))
    clipped = np.clip(fitted, *limits.of(block))
    status = estimate.status
    if (clipped != fitted).any():
        offset = 0.0 if block.offset is None else block.offset
        has_intercept = options.effects != "none"
        within = assess(values - offset, clipped - offset, block.weights, has_intercept, 1.0)
        status = replace(status, rsquared=within.rsquared)
    return replace(estimate, limits=limits, status=status)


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


class _Cells(NamedTuple):
    """``deviations`` are those of the noise."""

    group: Indices
    values: Array
    fitted: Array
    deviations: Array


def _ceilings(detail: TableDetail, cells: _Cells) -> Array:
    """For each column, and last for an unseen one."""
    order = detail.dependence or Dependence(rows_ordered=False, columns_ordered=False)
    is_series = order.rows_ordered or order.columns_ordered
    counts = detail.column_counts
    is_telling = are_telling(detail.row_counts, counts) & (counts >= _FEWEST_CELLS)
    is_telling = np.append(is_telling & (not order.columns_ordered), False)
    # A column that has cells but was not fitted is constant.
    is_constant = np.append(counts > 0, False) & (detail.columns.block < 0)

    greatest = np.full(len(is_telling), -np.inf)
    np.maximum.at(greatest, cells.group, cells.values)
    below = greatest[cells.group] - cells.values
    reach = cells.fitted + _WITHIN_REACH * cells.deviations
    is_near = (below == 0) | (reach >= greatest[cells.group])
    near = _Cells(
        cells.group[is_near],
        cells.values[is_near],
        cells.fitted[is_near],
        cells.deviations[is_near],
    )
    is_shown = is_constant | _are_limits(near, greatest, is_series)
    if not is_series:
        is_off_scale = (cells.values != np.rint(cells.values)) | (below > _LONGEST_SCALE)
        is_shown |= np.bincount(cells.group, is_off_scale, len(greatest)) == 0

    top = greatest.max(keepdims=True)
    top_is_shown = _are_limits(near._replace(group=0 * near.group), top, is_series)
    has_own = is_telling | is_constant
    greatest = np.where(has_own, greatest, top)
    is_shown = np.where(has_own, is_shown, top_is_shown)
    return np.where(is_shown, greatest, np.where(greatest <= 0, 0.0, np.inf))


def _are_limits(cells: _Cells, greatest: Array, is_series: bool) -> Mask:
    """Whether the cells of each group press against its ``greatest`` value."""
    ceiling = greatest[cells.group]
    has_ties = np.bincount(cells.group, cells.values == ceiling, len(greatest)) >= _TIES
    if is_series:
        return has_ties
    chances = ndtr(divide_or_zero(cells.fitted - ceiling, cells.deviations))
    return has_ties | (np.bincount(cells.group, chances, len(greatest)) >= _EXPECTED_BEYOND)
