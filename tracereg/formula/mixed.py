"""A wide table with text, boolean or categorical columns, as a table of numbers and back."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.arguments import check_size, listing
from tracereg.core.families.distribution import COUNTS
from tracereg.data.families import Families, Named
from tracereg.data.rows import MemoryRows
from tracereg.data.table import Table
from tracereg.data.types import UserData
from tracereg.data.values import (
    Factorized,
    as_level,
    kind_of,
    reject_disguised,
    reject_two_spellings,
    reject_unordered,
)
from tracereg.data.wide import is_sparse, numbers_of, read_wide, wrapped_table
from tracereg.estimates.categories import Category
from tracereg.formula.survey import MAX_LEVELS, in_order
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.columns import Columns

# With fewer cells, a column whose values all differ may well be a category.
_FEW_CELLS = 5
_MOST_NUMBERED_LEVELS = 12
_CODE = re.compile(r"(?!(n\W?a|nan|null|none|missing|unknown)$)(\d{1,2}\+?|.*[^\W\d].*)", re.I)


class Levelled(NamedTuple):
    """A column with ``levels``. Unless it ``is_coded`` for the Gaussian model, its family takes the
    positions of the levels as they are."""

    levels: list[Hashable]
    category: Category
    is_coded: bool

    def positions(self, column: pd.Series) -> tuple[Indices, Mask]:
        """Of a column's values among the levels, or -1; and which values are of no known level."""
        found = Factorized.of(column)
        codes = found.recoded(list(map(as_level, self.levels))).codes
        return codes, (codes < 0) & (found.codes >= 0)


@dataclass(frozen=True, eq=False)
class Mixture:
    """The user's ``columns``. A type is a name, or an empty categorical. ``levelled`` has the
    columns that are not numbers, under their positions."""

    columns: pd.Index
    dtypes: list[str | pd.Categorical]
    levelled: dict[int, Levelled]

    @classmethod
    def of(cls, table: Table, families: Families) -> Mixture | None:
        """None for a table of numbers."""
        named = families.of(table.keys)
        if len(table.keys) <= 2 and "split" in table.misread:
            return None
        are_plain = table.number_types & [family.name != "categorical" for family in named]
        levelled: dict[int, Levelled] = {}
        added = 0
        for position in np.flatnonzero(~are_plain).tolist():
            column = table.frame.iloc[:, position]
            found = _levelled(column, position + added, named[position].name, families.differ)
            if found is not None:
                levelled[position] = found
                added += found.category.numbers.shape[1] - 1
        if not levelled:
            return None
        _reject_long_integers(table.frame.iloc[:, np.flatnonzero(are_plain)])
        check_size(len(table), len(named) + added, "The coded table", "Use fewer categories.")
        dtypes = [
            pd.Categorical([], dtype=x) if isinstance(x, pd.CategoricalDtype) else str(x)
            for x in table.frame.dtypes
        ]
        return cls(table.frame.columns, dtypes, levelled)

    @property
    def widths(self) -> Indices:
        widths = np.ones(len(self.columns), np.intp)
        for position, own in self.levelled.items():
            widths[position] = own.category.numbers.shape[1]
        return widths

    @property
    def starts(self) -> Indices:
        """Each column's first in the coded table."""
        return np.cumsum(self.widths) - self.widths

    @property
    def coded(self) -> list[Category]:
        return [own.category for own in self.levelled.values() if own.is_coded]

    def coded_families(self, families: Families) -> list[Named]:
        named = families.of(self.columns.tolist())
        for position, own in self.levelled.items():
            named[position] = Named("gaussian") if own.is_coded else named[position]
        return [x for x, width in zip(named, self.widths, strict=True) for _ in range(width)]

    @property
    def coded_labels(self) -> pd.Index:
        labels: list[Hashable] = []
        for position, label in enumerate(self.columns):
            own = self.levelled.get(position)
            if own is None or own.category.is_ordered:
                labels.append(label)
                continue
            for code in range(own.category.numbers.shape[1]):
                first, *others = np.flatnonzero(own.category.codes == code)
                labels.append(f"{label}[{own.levels[first]}{', ...' * bool(others)}]")
        return pd.Index(labels, tupleize_cols=False, name=self.columns.name)

    def values(self, table: Table) -> Array:
        """The numbers, and the positions of the levels, of a table with these columns."""
        values = np.empty((len(table), len(self.columns)))
        plain = np.delete(np.arange(len(self.columns)), list(self.levelled))
        if len(plain):
            values[:, plain] = numbers_of(Table(table.frame.iloc[:, plain]))
        for position, own in self.levelled.items():
            column = table.frame.iloc[:, position]
            codes, is_new = own.positions(column)
            if is_new.any():
                raise ValueError(
                    f"Column {self.columns[position]!r} has the level "
                    f"{column[is_new].tolist()[0]!r}, which the model has not seen. "
                    f"Its levels are {listing(map(repr, own.levels))}."
                )
            values[:, position] = np.where(codes < 0, np.nan, codes)
        return values

    def new_levels(self, frame: pd.DataFrame) -> Mask:
        is_new = np.zeros(frame.shape, bool)
        for position, own in self.levelled.items():
            is_new[:, position] = own.positions(frame.iloc[:, position])[1]
        return is_new

    def encoded(self, values: Array, index: pd.Index) -> pd.DataFrame:
        numbers = np.repeat(values, self.widths, axis=1)
        for position, (_, category, _) in self.levelled.items():
            is_known = ~np.isnan(values[:, position])
            codes = category.codes[values[is_known, position].astype(np.intp)]
            numbers[is_known, category.columns] = category.numbers[codes]
        return pd.DataFrame(numbers, index, self.coded_labels, copy=False)

    def decoded(self, values: Array, index: pd.Index) -> pd.DataFrame:
        """In the user's types."""
        columns = {}
        for position, dtype in enumerate(self.dtypes):
            column = pd.Series(values[:, position])
            if position in self.levelled:
                levels = pd.Series([*self.levelled[position].levels, np.nan], dtype=object)
                column = levels.take(np.asarray(column.fillna(-1), np.intp)).reset_index(drop=True)
            columns[position] = _as_type(column, dtype)
        return pd.DataFrame(columns).set_axis(index).set_axis(self.columns, axis=1)

    def spread(self, name: str, table: UserData, index: pd.Index) -> UserData:
        """A table of the user's shape, such as the weights, in the shape of the coded one."""
        if table is None:
            return None
        shape = len(index), len(self.columns)
        if np.shape(table) != shape:
            raise ValueError(f"{name} must have the table's shape {shape}, not {np.shape(table)}.")
        if not isinstance(table, pd.DataFrame):
            return np.repeat(table, self.widths, axis=1)
        return table[self.columns.repeat(self.widths)].set_axis(self.coded_labels, axis=1)


def read_table(
    table: UserData, weights: UserData, exog: UserData, missing: str, families: Families
) -> tuple[MemoryRows, Mixture | None]:
    """The cells of a wide table, coded if it has categories."""
    if families.per_trial and isinstance(weights, Real):
        weights = np.broadcast_to(float(weights), np.shape(table))
    wrapped = None if is_sparse(table) else wrapped_table(table, "table")
    mixture = None
    if wrapped is not None:
        wrapped.reject_unnamed(wrapped.keys)
        mixture = Mixture.of(wrapped, families)
    if wrapped is None or mixture is None:
        rows = read_wide(table if wrapped is None else wrapped, weights, exog, missing)
    elif exog:
        raise ValueError("A table with categories takes no exog. Add the covariates as columns.")
    else:
        values = mixture.values(wrapped)
        coded = mixture.encoded(values, wrapped.index)
        rows = read_wide(coded, mixture.spread("weights", weights, wrapped.index))
        is_given = np.zeros(coded.shape, bool)
        is_given[rows.block.row, rows.block.column] = True
        rows = replace(rows, values=np.where(is_given[:, mixture.starts], values, np.nan))
    if families.per_trial:
        assert rows.block.weights is not None
        shares = Columns.of(rows.block.response.array() / rows.block.weights[:, None])
        rows = replace(rows, block=replace(rows.block, response=shares))
    return rows, mixture


def _levelled(column: pd.Series, start: int, family: str, is_own_family: bool) -> Levelled | None:
    """None for what is to be read as numbers, or refused as that."""
    kind = kind_of(column)
    found = Factorized.of(column)
    counts = found.counts()
    has_levels = kind in ("text", "category", "boolean") or family == "categorical"
    if not (has_levels and counts) or kind in ("date", "complex"):
        return None
    if family in COUNTS and is_own_family:
        return None
    if kind == "text" and family != "categorical" and not _are_codes(list(counts)):
        reject_disguised(counts, column.name, column, may_be_category=False)
    if kind == "text":
        reject_two_spellings(counts, column.name)
    _reject_identifier(column.name, list(counts.values()))

    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    order = map(as_level, column.cat.categories.tolist()) if is_categorical else in_order(counts)
    levels = [level for level in dict.fromkeys(order) if level in counts]
    is_binomial = family == "binomial" and (len(levels) == 2 or is_own_family)
    has_family = is_binomial or family == "ordinal"
    if family == "ordinal":
        reject_unordered(column, column.name)
    is_ordered = has_family or (is_categorical and column.cat.ordered and family != "categorical")
    category = Category.of(start, np.array([counts[x] for x in levels]), bool(is_ordered))
    if is_categorical:  # A fill must be one of the categories, however that is padded.
        spelt = {as_level(x): x for x in column.cat.categories.tolist()}
        levels = [spelt[level] for level in levels]
    return Levelled(levels, category, is_coded=not has_family or len(levels) < 2)


def _are_codes(levels: Sequence[Hashable]) -> bool:
    """A few words or short whole numbers, as in "4", "6" and "rotary". Other text among numbers is
    likelier to be numbers that were misread, or to mark their holes."""
    texts = [str(level) for level in levels]
    return len(texts) <= _MOST_NUMBERED_LEVELS and all(map(_CODE.fullmatch, texts))


def _reject_identifier(name: Hashable, counts: Sequence[int]) -> None:
    if len(counts) > MAX_LEVELS or (len(counts) > _FEW_CELLS and max(counts) == 1):
        raise ValueError(
            f"Column {name!r} has {len(counts):,} different values in {sum(counts):,} rows, "
            "like an identifier. Leave it out, or make it the index."
        )


def _reject_long_integers(numbers: pd.DataFrame) -> None:
    for name, column in numbers.items():
        if column.dtype.kind in "iu" and (column.astype(float).abs() >= 2.0**53).any():
            raise ValueError(
                f"Column {name!r} has integers of 16 digits or more, which a fit would round. "
                "If it is an identifier, make it the index. Otherwise change its unit."
            )


def _as_type(column: pd.Series, dtype: str | pd.Categorical) -> pd.Series:
    if not isinstance(dtype, str):
        return column.astype(dtype.dtype)
    wanted = pd.api.types.pandas_dtype(dtype)
    if wanted.kind in "iu":
        limits = np.iinfo(f"{wanted.kind}{getattr(wanted, 'itemsize', 8)}")
        column = column.astype(float).round().clip(limits.min, limits.max)
    # NumPy's integers and booleans cannot hold a row that stays blank.
    if column.hasnans and isinstance(wanted, np.dtype) and wanted.kind in "iub":
        return column
    return column.astype(wanted).where(column.notna())
