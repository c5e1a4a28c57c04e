"""The user's data, whatever their container, as named columns that are read without copying."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from tracereg.arguments import listing, suggestion
from tracereg.data.scanning import Scan
from tracereg.data.values import Factorized, as_numbers, kind_of, reject_extreme
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.columns import Columns

# What a model uses some columns for. `Block` has a field for each but the treatment.
Role: TypeAlias = Literal[
    "response", "covariates", "predictors", "offset", "weights", "row", "column", "treatment"
]
Tables: TypeAlias = Mapping[Role, "Table"]

# From here on it is cheaper to ask pandas for each column than to copy them all.
_TALL = 10_000


def key_of(label: Hashable) -> str:
    """How a formula spells a column label. Spreadsheets pad headers, so padding is ignored."""
    return str(label).strip()


class ByType(NamedTuple):
    """The keys of columns whose type is numeric, and the other keys."""

    numeric: Sequence[str]
    others: list[str]


class Table:
    """A data frame, with variables of more than one dimension beside it.

    `rows` holds the positions of the rows in use, or None for all. `labelled` says whether the
    index is the user's own, and `named` whether the column names are.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        arrays: dict[str, Array] | None = None,
        *,
        labelled: bool = True,
        named: bool = True,
    ) -> None:
        self.frame = frame
        self.arrays = arrays or {}
        self.labelled = labelled
        self.named = named
        self.rows: Indices | None = None
        self.keys = list(map(str.strip, map(str, frame.columns.tolist())))
        self._positions = dict(zip(self.keys, range(len(self.keys)), strict=True))
        self._repeated: set[str] = set()
        if len(self._positions) < len(self.keys):
            self._repeated = {key for key, count in Counter(self.keys).items() if count > 1}
        # Each column is read once, however many roles and passes ask for it.
        self._factorized: dict[str, Factorized] = {}
        self._extracted: dict[bytes, list[Array]] = {}
        self._scans: dict[bytes | str, Scan] = {}

    def __len__(self) -> int:
        return len(self.frame if self.rows is None else self.rows)

    def __contains__(self, key: str) -> bool:
        return key in self._positions or key in self.arrays

    @property
    def index(self) -> pd.Index:
        return self.frame.index if self.rows is None else self.frame.index[self.rows]

    def take(self, rows: Indices | None) -> Table:
        """A view of the rows at these positions."""
        if rows is None:
            return self
        view = copy.copy(self)
        view.rows = rows if self.rows is None else self.rows[rows]
        return view

    def renamed(self, keys: Sequence[str]) -> Table:
        frame = self.frame.copy(deep=False)
        frame.columns = pd.Index(keys, dtype=object)
        return Table(frame, labelled=self.labelled)

    def is_unchanged(self) -> bool:
        """Whether the numbers that `missing` has looked at are still what they were."""
        return all(scan.is_current() for scan in self._scans.values())

    def unwatched(self) -> Table:
        """For a model that has copied what it needs."""
        view = copy.copy(self)
        view._extracted = {}
        view._scans = {}
        return view

    def positions(self, keys: Sequence[str]) -> Indices:
        if repeated := self._repeated and self._repeated.intersection(keys):
            raise ValueError(
                f"The data have more than one column named {min(repeated)!r}. Rename or drop one."
            )
        try:
            return np.fromiter(map(self._positions.__getitem__, keys), np.intp, len(keys))
        except KeyError as error:
            raise self.unknown(error.args[0]) from None

    def unknown(self, key: str) -> ValueError:
        """The error for a name that is not a column, with the likeliest cause."""
        hint = suggestion(key, self.keys[:5000])
        if key in self.frame.index.names:
            hint = " It is in the index: call reset_index() first."
        names = listing(map(repr, [*self.keys, *self.arrays]))
        return ValueError(
            f"The data have no column {key!r}; they have {names}.{hint}{self.misread}"
        )

    @property
    def misread(self) -> str:
        """What the header suggests went wrong in reading a file, as sentences, if anything."""
        labels = [*self.keys[:2], *map(str, [*self.frame.index[:3], self.frame.index.name])]
        if len(self.keys) <= 2 and any(";" in label or "\t" in label for label in labels):
            return " The rows were not split: read the file with sep=';' or sep='\\t'."
        if len(self.keys) == 1 or len(self.unnamed) > 1:
            return " If the file has a title above its header, read it with skiprows=."
        return ""

    @cached_property
    def unnamed(self) -> set[str]:
        """The keys that pandas or polars has made of empty headers."""
        return {
            key for key in self.keys if not key or key.startswith(("Unnamed: ", "_duplicated_"))
        }

    def reject_unnamed(self, keys: Iterable[str]) -> None:
        """A saved index comes back from a file as a column without a name, and is no variable."""
        for key in filter(self.unnamed.__contains__, keys if self.unnamed else ()):
            raise ValueError(
                f"The column {key!r} had no header in the file. If it holds row labels, read the "
                "file with index_col=0. If it is a variable, rename it."
            )

    def labels(self, keys: Sequence[str]) -> pd.Index:
        """The user's own labels of these columns."""
        return self.frame.columns[as_slice(self.positions(keys))]

    @cached_property
    def number_types(self) -> Mask:
        return np.array([dtype.kind in "fiu" for dtype in self.frame.dtypes.tolist()], bool)

    def by_type(self, keys: Sequence[str]) -> ByType:
        arrays = [key for key in self.arrays if key in keys]
        flat = [key for key in keys if key not in self.arrays] if arrays else keys
        is_numeric = self.number_types[self.positions(flat)]
        if is_numeric.all():
            return ByType(flat, arrays)
        numeric = list(compress(flat, is_numeric))
        return ByType(numeric, [*compress(flat, ~is_numeric), *arrays])

    def series(self, key: str) -> pd.Series:
        """One column as it was given."""
        if key in self.arrays:
            raise ValueError(f"{key!r} must hold one value for each row, not an array.")
        return self.whole(key) if self.rows is None else self.whole(key).take(self.rows)

    def array(self, key: str) -> Array:
        """One variable of more than one dimension."""
        return self.arrays[key] if self.rows is None else self.arrays[key][self.rows]

    def whole(self, key: str) -> pd.Series:
        """One column with all its rows, in use or not."""
        return self.frame.iloc[:, self.positions([key])[0]]

    def factorized(self, key: str) -> Factorized:
        return self._all_factorized(key).take(self.rows)

    def _all_factorized(self, key: str) -> Factorized:
        if key not in self._factorized:
            self._factorized[key] = Factorized.of(self.whole(key))
        return self._factorized[key]

    def numbers(self, keys: Sequence[str]) -> Columns:
        """These columns as numbers, or an error that names the first that is not numeric."""
        columns = Columns(tuple(self._blocks(self.positions(keys))), len(self.frame))
        return columns if self.rows is None else columns.take(self.rows)

    def _blocks(self, positions: Indices) -> list[Array]:
        if positions.tobytes() not in self._extracted:
            self._extracted[positions.tobytes()] = self._extract(positions)
        return self._extracted[positions.tobytes()]

    def _extract(self, positions: Indices) -> list[Array]:
        """Views of the user's memory, wherever that saves a large copy."""
        if not len(positions):
            return []
        where = as_slice(positions)
        if self.number_types[positions].all():
            if len(self.frame) < _TALL:
                return [self.frame.iloc[:, where].to_numpy(dtype=float, na_value=np.nan)]
            if isinstance(where, slice) and _is_one_array(run := self.frame.iloc[:, where]):
                return [run.to_numpy()]
        if isinstance(where, slice):
            # Walking through columns is cheaper than asking for each.
            return [_as_block(column) for _, column in self.frame.iloc[:, where].items()]
        return [_as_block(self.frame.iloc[:, position]) for position in positions]

    def missing(self, keys: Sequence[str], fitted: Sequence[str] = ()) -> Mask:
        """Which rows lack a value in one of these variables.

        Infinite values are refused, and so are extreme units in those that are ``fitted``.
        """
        numeric, others = self.by_type(keys)
        positions = self.positions(numeric)
        missing = self._holes(positions.tobytes(), self._blocks(positions), numeric, fitted)
        for key in others:
            if key in self.arrays:
                array = self.arrays[key]
                flat = array.reshape(len(array), int(np.prod(array.shape[1:])))
                missing |= self._holes(key, [flat], [key] * flat.shape[1], fitted)
            elif kind_of(self.whole(key)) == "number":
                missing |= self._holes(key, self._blocks(self.positions([key])), [key], fitted)
            else:
                missing |= self._all_factorized(key).codes < 0
        return missing if self.rows is None else missing[self.rows]

    def count_missing(self, keys: Sequence[str]) -> pd.Series:
        """The number of missing values in each of these variables."""
        numeric, others = self.by_type(keys)
        counts = self.frame.iloc[:, self.positions(numeric)].isna().sum().tolist()
        counts += [self.missing([key]).sum() for key in others]
        return pd.Series(counts, pd.Index([*numeric, *others], dtype=object), int)

    def _holes(
        self, name: bytes | str, blocks: Sequence[Array], keys: Sequence[str], fitted: Sequence[str]
    ) -> Mask:
        """Of all rows, in use or not."""
        if name not in self._scans:
            self._scans[name] = Scan.of(blocks)
        for column in self._scans[name].extreme:
            if keys[column] in fitted:
                values = Columns(tuple(blocks), len(self.frame)).narrowed(slice(column, column + 1))
                reject_extreme(values.dense(), keys[column])
        suspect = self._scans[name].suspect
        if suspect is None:
            return np.zeros(len(self.frame), bool)
        start = 0
        for block in blocks:
            is_infinite = np.isinf(block[suspect])
            if is_infinite.any():
                row, column = np.argwhere(is_infinite)[0]
                label = self.frame.index[suspect].tolist()[row]
                raise ValueError(
                    f"Column {keys[start + column]!r} is infinite in row {label!r}. "
                    "Correct the value, or replace it by NaN to drop the row."
                )
            start += block.shape[1]
        return suspect.copy()

    def row_label(self, position: int) -> str:
        return repr(self.index[position : position + 1].tolist()[0])


def _as_block(column: pd.Series) -> Array:
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu"
    return (column.to_numpy() if is_plain else as_numbers(column, column.name))[:, None]


def _is_one_array(frame: pd.DataFrame) -> bool:
    """Whether pandas holds these columns side by side, so that it can give them without a copy."""
    head = frame.iloc[:2]
    return np.may_share_memory(head.to_numpy(), head.iloc[:, 0].to_numpy())


def as_slice(positions: Indices) -> slice | Indices:
    """Consecutive positions as a slice, for which pandas returns a view."""
    if len(positions) and (np.diff(positions) == 1).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions
