"""The arguments that only completion has, checked against its table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.data.labels import locate
from tracereg.data.time import is_time
from tracereg.data.types import UserData
from tracereg.formula.design import Design
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.grid import Range

ORDERS = ("auto", "rows", "columns", "both", None)


def time_order(labels: pd.Index) -> Indices | None:
    """From the first line to the last, if the labels are times that tell the lines apart."""
    are_times = is_time(labels) or labels.inferred_type in ("date", "datetime")
    is_clear = are_times and labels.is_unique and not labels.hasnans
    return labels.argsort() if is_clear else None


def checked_correlated(
    correlated: bool | str, ordered: str | None, options: Options
) -> bool | Literal["auto"]:
    if not (isinstance(correlated, bool | np.bool_) or correlated == "auto"):
        raise ValueError(f"correlated must be 'auto', True or False, not {correlated!r}.")
    is_forced = correlated != "auto" and bool(correlated)
    is_forced |= correlated == "auto" and ordered not in ("auto", None)
    if is_forced and options.is_spectral:
        raise ValueError("method='spectral' takes neither ordered= nor correlated=True.")
    if is_forced and options.family:
        raise ValueError("ordered= and correlated=True are for family='gaussian'.")
    is_free = options.rank_is_free and options.sigma is None
    is_free &= not (options.is_spectral or options.family)
    return "auto" if correlated == "auto" and is_free and not is_forced else is_forced


def checked_bounds(bounds: UserData, cells: Rows, design: Design) -> Array:
    """(2, columns + 1), with NaN for the columns that were given none."""
    columns = design.column_labels
    ends = np.full((2, len(columns) + 1), np.nan)
    if isinstance(bounds, pd.DataFrame):
        bounds = dict(zip(bounds.index, bounds.to_numpy(), strict=True))
    if isinstance(bounds, Mapping):
        named = pd.Index(list(bounds), tupleize_cols=False)
        positions = locate(columns, named, "column")
        if (positions < 0).any():
            raise ValueError(
                f"bounds names {listing(map(repr, named[positions < 0]))}, but the table's columns "
                f"are {listing(map(repr, columns))}."
            )
        for position, pair in zip(positions, bounds.values(), strict=True):
            ends[:, position] = _pair(pair)
    elif bounds is not None:
        ends[:] = np.array(_pair(bounds))[:, None]
    for own in () if design.mixture is None else design.mixture.levelled.values():
        # Numbers that only stand for levels have no range to keep.
        ends[:, own.category.columns] = [[-np.inf], [np.inf]]
    if bounds is not None:
        _reject_broken(ends, cells, columns)
    return ends


def _pair(bounds: UserData) -> tuple[float, float]:
    try:
        low, high = bounds
        low = -np.inf if low is None else float(low)
        high = np.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise TypeError(
            f"bounds must be a pair (low, high), or map columns to such pairs, not {bounds!r}."
        ) from None
    if not low <= high:
        raise ValueError(f"bounds must be (low, high) with low at most high, not {bounds!r}.")
    return low, high


def _reject_broken(ends: Array, cells: Rows, columns: pd.Index) -> None:
    least, greatest = cells.reduce(_column_range, Range.union)
    low, high = ends[:, :-1]
    broken = np.flatnonzero((least < low) | (greatest > high))
    if len(broken):
        first = broken[0]
        value = least[first] if least[first] < low[first] else greatest[first]
        raise ValueError(
            f"The data break the bounds in {listing(map(repr, columns[broken].tolist()))}: "
            f"{value:g} is outside [{low[first]:g}, {high[first]:g}]. Correct the data, "
            "or give bounds by column, as in bounds={'age': (0, None)}."
        )


def _column_range(block: Block) -> Range:
    return Range.of(block.column_codes, block.response.array()[:, 0], block.shape[1])
