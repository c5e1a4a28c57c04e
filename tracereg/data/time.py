"""The order of rows in time, where their index gives one."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tracereg.linalg.arrays import Indices


def is_time(index: pd.Index) -> bool:
    return isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)


def time_level(index: pd.Index) -> int | None:
    """The position of the last level that holds times."""
    levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
    return max((number for number, level in enumerate(levels) if is_time(level)), default=None)


def time_ranks(index: pd.Index) -> Indices | None:
    """Each row's place by time, within the units that any other levels of the index name.

    It is None if the rows are to be taken as they come: they are in that order already, or the
    index has no times, or it does not tell the rows apart.
    """
    level = time_level(index)
    if level is None or not index.is_unique:
        return None
    others = [number for number in range(index.nlevels) if number != level]
    keys = [pd.factorize(index.get_level_values(x), sort=True)[0] for x in [level, *others]]
    order = np.lexsort(keys)
    return None if (np.diff(order) == 1).all() else np.argsort(order)
