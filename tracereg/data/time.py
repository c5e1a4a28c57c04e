"""The order of rows in time, where their index gives one, and the lags of columns."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.data.containers import as_table
from tracereg.data.sources import FrameSource, delayed
from tracereg.data.table import Table
from tracereg.data.types import UserData
from tracereg.linalg.arrays import Indices


def is_time(index: pd.Index) -> bool:
    return isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)


def time_level(index: pd.Index) -> int | None:
    """The position of the last level that holds times."""
    levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
    return max((number for number, level in enumerate(levels) if is_time(level)), default=None)


class Timing(NamedTuple):
    """Each row's place by unit and then by time, and its unit if the index has other levels."""

    ranks: Indices | None = None
    units: Indices | None = None


def timing_of(index: pd.Index) -> Timing:
    """There is none if the index has no times, or does not tell the rows apart."""
    level = time_level(index)
    if level is None or not index.is_unique:
        return Timing()
    if index.nlevels == 1 and index.is_monotonic_increasing:
        return Timing(np.arange(len(index)))
    times = pd.factorize(index.get_level_values(level), sort=True)[0]
    if not isinstance(index, pd.MultiIndex):
        return Timing(times)
    units = index.droplevel(level).factorize(sort=True)[0]
    return Timing(np.argsort(np.lexsort([times, units])), units)


class Lag(NamedTuple):
    """The value that a column had so many steps before, within each group of ``by``."""

    column: str
    steps: int
    by: str | None = None


def dask_with_lags(frame: UserData, lags: Mapping[str, Lag]) -> UserData:
    """Each partition is handed the last rows before it."""
    if not lags:
        return frame
    if any(lag.by for lag in lags.values()):
        raise ValueError("On Dask, lag() takes no by=. Make the lagged column beforehand.")
    from dask.dataframe import from_delayed

    source = FrameSource(frame)
    empty = source.header().frame
    extend = delayed(partial(_lagged_partition, lags))
    last_rows = delayed(partial(_last_rows, max(lag.steps for lag in lags.values())))
    before: object = empty
    pieces = []
    for piece in frame.to_delayed():
        pieces.append(extend(before, piece))
        before = last_rows(before, piece)
    meta = _lagged_partition(lags, empty, empty)
    return from_delayed(pieces, meta, source.divisions(len(pieces)), verify_meta=False)


def _last_rows(count: int, before: pd.DataFrame, piece: pd.DataFrame) -> pd.DataFrame:
    return _after(before, piece.tail(count)).tail(count)


def _after(before: pd.DataFrame, piece: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([before, piece]) if len(before) else piece


def _lagged_partition(
    lags: Mapping[str, Lag], before: pd.DataFrame, piece: pd.DataFrame
) -> pd.DataFrame:
    frame = _after(before, piece)
    if is_time(frame.index) and not frame.index.is_monotonic_increasing:
        raise ValueError("On Dask, lag() needs rows that are sorted by time.")
    return with_lags(as_table(frame), lags).frame.iloc[len(before) :]


def with_lags(table: Table, lags: Mapping[str, Lag]) -> Table:
    """With a further column for each lag."""
    if not lags:
        return table
    frames = [table.frame.loc[:, [key not in lags for key in table.keys]]]
    for steps, by in dict.fromkeys((lag.steps, lag.by) for lag in lags.values()):
        columns = {
            key: lag.column for key, lag in lags.items() if (lag.steps, lag.by) == (steps, by)
        }
        source = table.frame.iloc[:, table.positions(list(columns.values()))]
        # The position -1 is no label of the numbered rows, and so gives missing values.
        shifted = source.reset_index(drop=True).reindex(_earlier(table, steps, by))
        frames.append(shifted.set_axis(table.index).set_axis(list(columns), axis=1))
    return Table(pd.concat(frames, axis=1), table.arrays, labelled=table.labelled)


def _earlier(table: Table, steps: int, by: str | None) -> Indices:
    """The position of the row so many steps before each, or -1.

    Periods say how far apart they are. Otherwise each row is one step from the one before it.
    """
    index = table.index
    level = time_level(index)
    units = [np.zeros(len(index), np.intp) if by is None else table.factorized(by).codes]
    times = pd.Series(np.arange(len(index)))
    if level is None:
        _reject_unclear_order(index, units[0])
    else:
        others = (x for x in range(index.nlevels) if x != level)
        units += [pd.factorize(index.get_level_values(x))[0] for x in others]
        times = pd.Series(index.get_level_values(level))
    if times.hasnans or pd.MultiIndex.from_arrays([*units, times]).has_duplicates:
        raise ValueError(
            "lag() needs each time of the index once, and none missing. For a panel, name its "
            "units, as in lag(x, 1, by=firm)."
        )
    is_period = isinstance(times.dtype, pd.PeriodDtype)
    clock = (times if is_period else times.groupby(units).rank()).astype("int64")
    now = pd.MultiIndex.from_arrays([*units, clock])
    earlier = now.get_indexer(pd.MultiIndex.from_arrays([*units, clock - steps]))
    return np.where(units[0] < 0, -1, earlier)


def _reject_unclear_order(index: pd.Index, units: Indices) -> None:
    """A named index of numbers may be years, and one of several levels may be a panel's."""
    if index.nlevels > 1 and not units.any():
        raise ValueError(
            "The index has several levels and no times, so lag() cannot tell the units from the "
            "periods. Call reset_index(), and name the units, as in lag(x, 1, by=firm)."
        )
    is_numbered = index.name is not None and index.dtype.kind in "iuf"
    if is_numbered and (pd.Series(index, dtype=float).groupby(units).diff() < 0).any():
        raise ValueError(
            f"The rows are not in the order of their index {index.name!r}, so lag() cannot tell "
            "which comes before. Call sort_index() or reset_index(). For a panel, add by=."
        )
