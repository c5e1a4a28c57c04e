"""The row of sums that a spreadsheet may end with, and that would swamp the data."""

from collections.abc import Sequence

import numpy as np

from tracereg.data.table import Table

_LONGEST_SHEET = 20_000
_COLUMNS_CHECKED = 6


def reject_totals(table: Table, keys: Sequence[str]) -> None:
    """Refuse a last row that is the sum of the others in most columns, and in at least two."""
    if len(table) > _LONGEST_SHEET:
        return
    values = table.numbers(table.by_type(keys[:_COLUMNS_CHECKED]).numeric).dense()
    filled = np.flatnonzero(np.isfinite(values).any(axis=1))
    if len(filled) < 4:
        return
    last = values[filled[-1]]
    above = np.nan_to_num(values[: filled[-1]])
    is_sum = np.isclose(last, above.sum(axis=0), rtol=1e-3, atol=0)
    is_sum &= (np.count_nonzero(above, axis=0) >= 3) & (last != 0)
    if is_sum.sum() > max(1, np.isfinite(last).sum() / 2):
        raise ValueError(
            f"Row {table.row_label(filled[-1])} holds the sums of the rows above it, like a "
            "spreadsheet's Total row. Drop it."
        )
