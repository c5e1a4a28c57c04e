"""Treatment effects in a panel: what was observed less what the untreated cells imply.

Standard errors come from placebos. Untreated units, a few at a time, have the same periods hidden
as a treated unit, and the table is fitted again. Their errors, in the units of the model's own
standard deviations, are then put on the scale of each treated unit. That allows for serial
correlation, for noise that differs by unit, and for a model that is only roughly right.

Treated units share the error of the time effects. As in a difference in differences, that
multiplies the variance of an average over n₁ of them by (n₀ + n₁) / (n₀ + 1), with n₀ untreated
ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracereg.core.estimate import Estimate
from tracereg.core.rows import Block
from tracereg.estimates.table import TableDetail, Treatment
from tracereg.inference.resampling import Problem, Refitter
from tracereg.linalg.arrays import Array, Indices, Mask, divide_or_zero

_FOLDS = 8
# With fewer units that are never treated, the others also serve, before their treatment.
_FEWEST_PLACEBOS = 5
_ENOUGH_PLACEBOS = 200


def steps_since_onset(treated: Block) -> Indices:
    """0 for the first treated column of each cell's row."""
    return treated.column_codes - onsets_of(treated)[treated.row_codes]


def onsets_of(cells: Block) -> Indices:
    """Each row's first column among these cells; the number of columns if it has none."""
    first = np.full(cells.shape[0], cells.shape[1])
    np.minimum.at(first, cells.row_codes, cells.column_codes)
    return first


def _last(cells: Block) -> Indices:
    last = np.full(cells.shape[0], -1)
    np.maximum.at(last, cells.row_codes, cells.column_codes)
    return last


def are_comparable(detail: TableDetail, treated: Block) -> Mask:
    """The cells with an outcome, whose unit and period both have untreated cells."""
    has_outcome = ~np.isnan(treated.response.array()[:, 0])
    has_unit = detail.row_counts[treated.row_codes] > 0
    return has_outcome & has_unit & (detail.column_counts[treated.column_codes] > 0)


def _gaps(estimate: Estimate[TableDetail], cells: Block) -> Array:
    return (cells.response.array() - estimate.means(cells))[:, 0]


def _deviations(estimate: Estimate[TableDetail], cells: Block) -> Array:
    """What the model takes for the standard deviations of those gaps."""
    of_mean = estimate.variances(cells)
    noise = estimate.noise.weighted_variances(cells)[:, 0]
    return np.sqrt(noise + (0.0 if of_mean is None else of_mean[:, 0]))


def overview(estimate: Estimate[TableDetail], treated: Block) -> Treatment:
    cells = treated.take(np.flatnonzero(are_comparable(estimate.detail, treated)))
    with_outcome = int(np.sum(~np.isnan(treated.response.array())))
    return Treatment(
        effect=float(_gaps(estimate, cells).mean()),
        cells=len(cells),
        units=len(np.unique(cells.row_codes)),
        left_out=with_outcome - len(cells),
    )


def backdated(untreated: Block, treated: Block, periods: int) -> Mask:
    """The cells in so many periods before each onset. A unit keeps at least its first."""
    onsets = onsets_of(treated)[untreated.row_codes]
    column = untreated.column_codes
    is_late = (onsets - periods <= column) & (column < onsets) & (onsets < untreated.shape[1])
    return is_late & (column > onsets_of(untreated)[untreated.row_codes])


class Effects(NamedTuple):
    """For each group of treated cells."""

    estimates: Array
    errors: Array
    df: Array


@dataclass(frozen=True, eq=False)
class Placebos:
    """``errors`` are standardized, (placebos, steps since the onset), with NaN where unknown."""

    errors: Array

    @classmethod
    def of(
        cls,
        refitter: Refitter[TableDetail],
        problem: Problem,
        treated: Block,
        rng: np.random.Generator,
    ) -> Placebos:
        block, options = problem
        folds = list(_placebo_folds(block, treated, rng))
        problems = (Problem(block.take(np.flatnonzero(~hidden)), options) for hidden in folds)
        errors = np.full(block.shape, np.nan)
        refits = refitter.fit_each(problems, len(folds), "Placebos")
        for hidden, estimate in zip(folds, refits, strict=True):
            cells = block.take(np.flatnonzero(hidden))
            steps = steps_since_onset(cells)
            errors[cells.row_codes, steps] = _gaps(estimate, cells) / _deviations(estimate, cells)
        return cls(errors[~np.isnan(errors).all(axis=1)])

    def effects(self, estimate: Estimate[TableDetail], cells: Block, groups: Indices) -> Effects:
        """The average gap in each group of comparable cells."""
        deviations = _deviations(estimate, cells)
        steps = steps_since_onset(cells)
        pairs, pair = np.unique(groups * cells.shape[0] + cells.row_codes, return_inverse=True)
        members = np.split(np.argsort(pair, kind="stable"), np.cumsum(np.bincount(pair))[:-1])
        variances, placebos = np.transpose([self._of_sum(steps[x], deviations[x]) for x in members])

        def total(by_pair: Array) -> Array:
            return np.asarray(np.bincount(pairs // cells.shape[0], by_pair), float)

        sizes = np.bincount(groups)
        controls = np.bincount(groups, estimate.detail.column_counts[cells.column_codes]) / sizes
        # The sum of the variances times the effective number of units is (Σ sd)².
        own = total(variances)
        shared = (total(np.sqrt(variances)) ** 2 - own) / (controls + 1)
        return Effects(
            estimates=np.bincount(groups, _gaps(estimate, cells)) / sizes,
            errors=np.sqrt(own + shared) / sizes,
            df=np.maximum(divide_or_zero(total(variances * placebos), own), 1),
        )

    @cached_property
    def _reach(self) -> int:
        """The last step that enough placebos reach. It stands in for any later one."""
        counts = np.count_nonzero(~np.isnan(self.errors), axis=0)
        return int(np.flatnonzero(counts >= min(_FEWEST_PLACEBOS, counts.max())).max())

    def _of_sum(self, steps: Indices, deviations: Array) -> tuple[float, float]:
        """The variance of the sum of one unit's errors, and how many placebos it rests on."""
        errors = self.errors[:, np.minimum(steps, self._reach)]
        covered = ~np.isnan(errors) @ deviations / deviations.sum()
        # The placebos that cover most of these steps are scaled up to stand for all of them.
        least = np.sort(covered)[-min(_FEWEST_PLACEBOS, len(covered))]
        used = (covered >= min(least, 0.75)) & (covered > 0)
        if not used.any():
            return np.nanmean(self.errors**2) * deviations.sum() ** 2, len(self.errors)
        sums = np.nan_to_num(errors[used]) @ deviations / covered[used]
        return float(np.mean(sums**2)), len(sums)


def _placebo_folds(block: Block, treated: Block, rng: np.random.Generator) -> Iterator[Mask]:
    """The cells to hide in each refit."""
    onsets = onsets_of(treated)
    lengths = _last(treated) + 1 - onsets
    first = onsets_of(block)
    last = _last(block)
    is_treated = lengths > 0
    can_serve = last > first
    if np.count_nonzero(can_serve & ~is_treated) >= _FEWEST_PLACEBOS:
        can_serve &= ~is_treated
    units = rng.permutation(np.flatnonzero(can_serve))
    if not len(units):
        raise ValueError("Standard errors need placebos, but no unit has two untreated periods.")
    fold_size = -(-len(units) // _FOLDS)
    units = units[:_ENOUGH_PLACEBOS]

    # The placebos imitate the treated units evenly, from the longest treated to the shortest.
    by_length = np.flatnonzero(is_treated)[np.argsort(-lengths[is_treated], kind="stable")]
    imitated = by_length[np.arange(len(units)) * len(by_length) // len(units)]
    start = np.zeros(block.shape[0], np.intp)
    stop = start.copy()
    latest = last[units] + 1 - lengths[imitated]
    start[units] = np.maximum(np.minimum(onsets[imitated], latest), first[units] + 1)
    stop[units] = start[units] + lengths[imitated]
    row = block.row_codes
    is_hidden = (start[row] <= block.column_codes) & (block.column_codes < stop[row])
    for fold in np.array_split(rng.permutation(units), -(-len(units) // fold_size)):
        yield is_hidden & np.isin(row, fold)
