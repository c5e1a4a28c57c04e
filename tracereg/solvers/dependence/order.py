"""Whether the order of a table's rows, or of its columns, means something.

It does if neighbours are closer to each other than lines that lie far apart. The distances are
compared by their ranks, as in Wilcoxon's test, so that no outlier or unit decides.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracereg.core.options import Options
from tracereg.linalg.arrays import Array, Indices, Mask, divide_or_zero

# In standard errors. Lines in a random order pass less than once in 700 times.
_CLOSER = 3.0
# A sample of this many lines and entries, each with this many far partners, is enough.
_MOST_LINES = 1000
_MOST_ENTRIES = 64
_PARTNERS = 6
# A column is sorted, perhaps within groups, if this share of its steps go one way.
_ONE_WAY = 0.9


class Order(NamedTuple):
    rows: bool
    columns: bool


def order_of(centred: Array, options: Options) -> Order:
    """``centred`` is the table less each column's level, with NaN in its holes."""
    if options.ordered not in ("auto", "auto rows"):
        return Order(options.ordered in ("rows", "both"), options.ordered in ("columns", "both"))
    rows = _are_neighbours_closer(centred, _far(len(centred)))
    if rows and options.row_order is None:
        rows = not _were_sorted(centred)
    may_be_times = options.ordered == "auto"
    return Order(rows, may_be_times and _are_neighbours_closer(centred.T, _far(centred.shape[1])))


def _far(count: int) -> Indices:
    return np.unique(np.linspace(2, max(count // 2, 2), _PARTNERS).astype(np.intp))


def _were_sorted(table: Array) -> bool:
    """Rows that were sorted by a column have their holes of that column last, where a series would
    go on. In the other columns, such rows are no closer to the next than to the next few."""
    steps = np.diff(table, axis=0)
    rises = np.count_nonzero(steps > 0, axis=0)
    falls = np.count_nonzero(steps < 0, axis=0)
    is_sorted = np.maximum(rises, falls) > _ONE_WAY * (rises + falls)
    if is_sorted.all() or not is_sorted.any():
        return False
    return not _are_neighbours_closer(table[:, ~is_sorted], np.arange(2, 2 + _PARTNERS))


def _are_neighbours_closer(lines: Array, far: Indices) -> bool:
    count = len(lines)
    lines = lines[:, :: 1 + lines.shape[1] // _MOST_ENTRIES]
    first = np.arange(0, count - 1, 1 + count // _MOST_LINES)
    far = far[far < count - 1]
    partners = (first + np.append(1, far)[:, None]) % count
    differences = np.abs(lines[partners] - lines[first])
    is_known = ~np.isnan(differences)
    differences[~is_known] = 0
    # Each entry is put in the units of its own differences.
    differences = divide_or_zero(differences * is_known.sum((0, 1)), differences.sum((0, 1)))
    distances = divide_or_zero(differences.sum(axis=2), is_known.sum(axis=2))
    is_near = np.zeros(distances.shape, bool)
    is_near[0] = True
    is_pair = is_known.any(axis=2)
    return _rank_score(distances[is_pair], is_near[is_pair]) > _CLOSER


def _rank_score(distances: Array, is_near: Mask) -> float:
    near = np.count_nonzero(is_near)
    if not 0 < near < len(distances):
        return 0.0
    ordered = np.sort(distances)
    ranks = np.searchsorted(ordered, distances) + np.searchsorted(ordered, distances, "right")
    error = ranks.std() * np.sqrt(1 / near + 1 / (len(ranks) - near))
    return float((ranks[~is_near].mean() - ranks[is_near].mean()) / error) if error else 0.0
