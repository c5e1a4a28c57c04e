"""Checks of the treatments in a panel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.core.rows import Block, Rows
from tracereg.data.rows import MemoryRows
from tracereg.data.values import kind_of
from tracereg.formula.design import Design
from tracereg.formula.parser import Term
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.grid import Range


def check_treated(design: Design, rows: MemoryRows) -> None:
    """Some treated cell can be compared with others, and the columns are times in their order."""
    treated = rows.treated
    assert treated is not None
    (name,) = design.names("treatment")
    unit, time = (design[axis].variables[0] for axis in ("row", "column"))
    block = rows.block
    has_outcome = ~np.isnan(treated.response.array()[:, 0])
    if not has_outcome.any():
        raise ValueError(f"No cell with an outcome is treated: {name!r} is 0 in all of them.")
    has_unit = np.isin(treated.row_codes, block.row_codes)
    has_time = np.isin(treated.column_codes, block.column_codes)
    if not (has_outcome & has_unit & has_time).any():
        raise ValueError(
            f"No treated cell has untreated ones both in its {unit} and in its {time}. {name!r} "
            "must be 1 only in the treated units, and only from when their treatment starts."
        )

    is_treated = np.repeat([0.0, 1.0], [len(block), len(treated)])
    row = np.r_[block.row_codes, treated.row_codes]
    column = np.r_[block.column_codes, treated.column_codes]
    if not (_steps(row, column, is_treated) < 0).any():
        return
    has_times_first = not (
        (_steps(column, row, is_treated) < 0).any() or _is_text(design.row_labels)
    )
    # One unit that is treated for a while can also be the last of the units.
    if has_times_first and (_is_text(design.column_labels) or np.ptp(treated.row_codes)):
        raise ValueError(
            f"{name!r} stays on as {unit} grows, but not as {time} does. The times come second: "
            f"write lowrank({time}, {unit})."
        )
    if _is_text(design.column_labels):
        raise ValueError(
            f"{name!r} switches off again when {time} is sorted as text: "
            f"{listing(map(repr, design.column_labels))}. Make it numbers, dates or an ordered "
            "categorical."
        )


def _is_text(labels: pd.Index) -> bool:
    return not isinstance(labels, pd.CategoricalIndex) and kind_of(labels.to_series()) == "text"


def reject_plain_treatments(design: Design, cells: Rows, controls: Sequence[Term]) -> None:
    """A dummy that switches on for good in some units looks like a factor, which then takes part
    of its effect. That does not matter in the ``controls``."""
    coding = design["covariates"]
    if not len(coding.names):
        return
    is_control = np.repeat([term in controls for term in coding.terms], coding.widths)
    levels = cells.reduce(_first_levels, _merged_levels)
    for position, name in enumerate(coding.names):
        if len(levels[position]) != 2 or (len(is_control) and is_control[position]):
            continue
        spans = cells.reduce(partial(_spans, position, levels[position][1]), _merged_spans)
        if all(x.switches for x in spans) and any(x.is_one_way for x in spans):
            raise ValueError(
                f"{name!r} switches once and for good in some units, as a treatment does, and the "
                "factors would absorb part of its effect. Write the formula as 'y ~ treated(d) + "
                "lowrank(unit, time)', and call treatment_effect(). If it is only a control, put "
                "it in Condition(). fit(rank=0) takes it as it is, with fixed effects."
            )


def _first_levels(block: Block) -> list[Array]:
    """Up to three distinct values of each covariate, which tells a dummy from the rest."""
    return [np.unique(values)[:3] for values in block.covariates.array().T]


def _merged_levels(first: list[Array], second: list[Array]) -> list[Array]:
    return [np.union1d(a, b)[:3] for a, b in zip(first, second, strict=True)]


class _Spans(NamedTuple):
    """For each line, the range of the places at which a dummy is ``off``, and ``on``."""

    off: Range
    on: Range

    @property
    def switches(self) -> bool:
        return bool(np.any(np.isfinite(self.off.least) & np.isfinite(self.on.least)))

    @property
    def is_one_way(self) -> bool:
        only_rises = np.all(self.off.greatest <= self.on.least)
        return bool(only_rises or np.all(self.on.greatest <= self.off.least))


def _spans(position: int, high: float, block: Block) -> list[_Spans]:
    """Along the rows, and along the columns."""
    is_on = block.covariates.array()[:, position] == high
    codes = block.row_codes, block.column_codes
    return [
        _Spans(*(Range.of(line[x], place[x].astype(float), count) for x in (~is_on, is_on)))
        for line, place, count in zip(codes, codes[::-1], block.shape, strict=True)
    ]


def _merged_spans(first: list[_Spans], second: list[_Spans]) -> list[_Spans]:
    pairs = zip(first, second, strict=True)
    return [_Spans(a.off.union(b.off), a.on.union(b.on)) for a, b in pairs]


def _steps(line: Indices, place: Indices, values: Array) -> Array:
    """The changes from each cell to the next in its line."""
    order = np.lexsort([place, line])
    return np.diff(values[order])[np.diff(line[order]) == 0]
