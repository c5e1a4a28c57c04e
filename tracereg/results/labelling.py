"""Putting the user's labels on arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, cast

import numpy as np
import pandas as pd
from scipy import special

from tracereg.arguments import check_level
from tracereg.core.rows import Block
from tracereg.data.rows import Labelled, MemoryRows
from tracereg.linalg.arrays import Array


def components(count: int) -> pd.Index:
    """The labels of components, which count from 1."""
    return pd.RangeIndex(1, count + 1, name="component")


def labels_of(names: Iterable[Hashable]) -> pd.Index:
    return pd.Index(list(names), tupleize_cols=False)


@dataclass(frozen=True)
class Labeller(Generic[Labelled]):
    """Makes a frame with these ``columns`` or, if ``is_series``, a Series named by the only one.

    It holds no results, so that it is cheap to send to Dask's workers.
    """

    columns: pd.Index
    is_series: bool = False

    def __call__(self, values: Array, index: pd.Index) -> Labelled:
        """The values are (rows, columns), and are not copied."""
        table: pd.Series | pd.DataFrame
        if self.is_series:
            table = pd.Series(values[:, 0], index, name=self.columns[0], copy=False)
        else:
            table = pd.DataFrame(values, index, self.columns, copy=False)
        return cast("Labelled", cast(object, table))

    def on_complete_rows(self, compute: Callable[[Block], Array], rows: MemoryRows) -> Labelled:
        return self(compute(rows.block), rows.index)

    def on_given_rows(self, compute: Callable[[Block], Array], rows: MemoryRows) -> Labelled:
        """An incomplete row gets NaN."""
        return self(rows.spread(compute(rows.block)), rows.given_index)


def flat(table: pd.DataFrame | pd.Series | Array) -> Array:
    """One column after another."""
    return np.asarray(table, float).ravel(order="F")


def flat_index(table: pd.DataFrame | pd.Series, names: tuple[Hashable, Hashable]) -> pd.Index:
    """The labels of `flat`. ``names`` are those of the columns' level and the rows' level."""
    if isinstance(table, pd.Series):
        return table.index.rename(names[1])
    levels = [table.columns.to_flat_index(), table.index.to_flat_index()]
    return pd.MultiIndex.from_product(levels, names=names)


def term_index(params: pd.DataFrame | pd.Series) -> pd.Index:
    return flat_index(params, ("response", "term"))


def entry_index(matrix: pd.DataFrame) -> pd.Index:
    return flat_index(matrix, (matrix.columns.name or "column", matrix.index.name or "row"))


def estimates_table(
    estimates: Array, errors: Array, df: Array | float, alpha: float, index: pd.Index
) -> pd.DataFrame:
    """With t statistics, p-values and intervals. An estimate without error has no test."""
    t = estimates / np.where(errors > 0, errors, np.nan)
    pvalues = 2 * special.stdtr(df, -np.abs(t))
    table = t_intervals(estimates, errors, df, alpha, index)
    columns = {"estimate": estimates, "std_err": errors, "t": t, "pvalue": pvalues}
    for position, (name, values) in enumerate(columns.items()):
        table.insert(position, name, values)
    return table


def t_intervals(
    estimates: Array, errors: Array, df: Array | float, alpha: float, index: pd.Index
) -> pd.DataFrame:
    margins = special.stdtrit(df, 1 - check_level(alpha) / 2) * errors
    return pd.DataFrame({"lower": estimates - margins, "upper": estimates + margins}, index)
