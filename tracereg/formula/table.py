"""The user's data, whatever their container, as named columns that are read without copying."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import listing, suggestion
from tracereg.formula.values import Factorized, as_numbers, kind_of
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import COPY_WORK, Columns, chunks
from tracereg.linalg.threads import parallel_map, pieces, serial_blas

# From here on it is cheaper to ask pandas for each column than to copy them all.
_TALL = 10_000


def key_of(label: Hashable) -> str:
    """How a formula spells a column label. Spreadsheets pad headers, so padding is ignored."""
    return str(label).strip()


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
        self.frame, self.arrays = frame, arrays or {}
        self.labelled, self.named = labelled, named
        self.rows: Array | None = None
        self.keys = list(map(str.strip, map(str, frame.columns.tolist())))
        self._positions = dict(zip(self.keys, range(len(self.keys)), strict=True))
        self._repeated: set[str] = set()
        if len(self._positions) < len(self.keys):
            self._repeated = {key for key, count in Counter(self.keys).items() if count > 1}
        self._factorized: dict[str, Factorized] = {}
        self._located: dict[int, tuple[Sequence[str], Array]] = {}
        self._extracted: dict[bytes, Columns] = {}

    def __len__(self) -> int:
        return len(self.frame if self.rows is None else self.rows)

    def __contains__(self, key: str) -> bool:
        return key in self._positions or key in self.arrays

    @property
    def index(self) -> pd.Index:
        return self.frame.index if self.rows is None else self.frame.index[self.rows]

    def take(self, rows: Array | None) -> Table:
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

    def positions(self, keys: Sequence[str]) -> Array:
        if repeated := self._repeated and self._repeated.intersection(keys):
            raise ValueError(
                f"The data have more than one column named {min(repeated)!r}. Rename or drop one."
            )
        # A model asks for one long list several times over.
        if (known := self._located.get(len(keys))) and known[0] == keys:
            return known[1]
        try:
            positions = np.fromiter(map(self._positions.__getitem__, keys), np.intp, len(keys))
        except KeyError as error:
            raise self.unknown(error.args[0]) from None
        self._located[len(keys)] = keys, positions
        return positions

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
        if len(self.keys) == 1 or sum(key.startswith("Unnamed: ") for key in self.keys) > 1:
            return " If the file has a title above its header, read it with skiprows=."
        return ""

    def labels(self, keys: Sequence[str]) -> pd.Index:
        """The user's own labels of these columns."""
        return self.frame.columns[as_slice(self.positions(keys))]

    @cached_property
    def number_types(self) -> Array:
        return np.array([dtype.kind in "fiu" for dtype in self.frame.dtypes.tolist()], bool)

    def split(self, keys: Sequence[str]) -> tuple[Sequence[str], list[str]]:
        """The keys of columns whose type is numeric, and the other keys."""
        arrays = [key for key in self.arrays if key in keys]
        flat = [key for key in keys if key not in self.arrays] if arrays else keys
        numeric = self.number_types[self.positions(flat)]
        if numeric.all():
            return flat, arrays
        pairs = list(zip(flat, numeric.tolist(), strict=True))
        return [key for key, yes in pairs if yes], [key for key, yes in pairs if not yes] + arrays

    def column(self, key: str) -> Any:
        """One variable as it was given: a Series, or an array of more dimensions."""
        values = self.arrays[key] if key in self.arrays else self.whole(key)
        return values if self.rows is None else values.take(self.rows, axis=0)

    def whole(self, key: str) -> pd.Series:
        """One column with all its rows, in use or not."""
        return self.frame.iloc[:, self.positions([key])[0]]

    def factorized(self, key: str) -> Factorized:
        if key not in self._factorized:
            self._factorized[key] = Factorized.of(self.whole(key))
        return self._factorized[key].take(self.rows)

    def numbers(self, keys: Sequence[str]) -> Columns:
        """These columns as numbers, or an error that names the first that is not numeric."""
        positions = self.positions(keys)
        if (known := positions.tobytes()) not in self._extracted:
            self._extracted[known] = Columns(tuple(self._blocks(positions)), len(self.frame))
        columns = self._extracted[known]
        return columns if self.rows is None else columns.take(self.rows)

    def _blocks(self, positions: Array) -> list[Array]:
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

    def missing(self, keys: Sequence[str]) -> Array:
        """Which rows lack a value in one of these variables. Infinite values are refused."""
        numeric, others = self.split(keys)
        missing = np.zeros(len(self), bool)
        columns = self.numbers(numeric)
        for span, block in () if _all_finite(columns) else columns.spans():
            missing |= self._holes(block, numeric[span])
        for key in others:
            values = self.column(key)
            if key in self.arrays:
                flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
                missing |= self._holes(flat, [key] * flat.shape[1])
            elif kind_of(values) == "number":
                missing |= self._holes(as_numbers(values, key)[:, None], [key])
            else:
                missing |= self.factorized(key).codes < 0
        return missing

    def _holes(self, block: Any, keys: Sequence[str]) -> Array:
        holes = np.zeros(block.shape[0], bool)
        for rows in chunks(*block.shape):
            if _is_finite(values := block[rows]):
                continue
            if np.isinf(values).any():
                row, column = np.argwhere(np.isinf(values))[0]
                raise ValueError(
                    f"Column {keys[column]!r} is infinite in row {self.row_label(rows.start + row)}"
                    ". Correct the value, or replace it by NaN to drop the row."
                )
            holes[rows] = np.isnan(values).any(axis=1)
        return holes

    def row_label(self, position: int) -> str:
        return repr(self.index[position : position + 1].tolist()[0])


def _as_block(column: pd.Series) -> Array:
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub"
    return (column.to_numpy() if is_plain else as_numbers(column, column.name))[:, None]


@serial_blas()
def _all_finite(columns: Columns) -> bool:
    def check(rows: slice) -> bool:
        return all(_is_finite(block[rows]) for block in columns.blocks)

    work = columns.length * columns.width * COPY_WORK / 4
    return all(parallel_map(check, pieces(columns.length, work, most=2)))


def _is_finite(block: Array) -> bool:
    """One pass at the speed of memory: a sum is finite only if every term is."""
    if block.dtype.kind != "f":
        return True
    with np.errstate(all="ignore"):
        # One column is too short a job to be worth NumPy's general machinery.
        total = block[:, 0] @ block[:, 0] if block.shape[1] == 1 else np.einsum("ij->", block)
    return bool(np.isfinite(total))


def _is_one_array(frame: pd.DataFrame) -> bool:
    head = frame.iloc[:2]
    return np.may_share_memory(head.to_numpy(), head.iloc[:, 0].to_numpy())


def as_slice(positions: Array) -> slice | Array:
    """Consecutive positions as a slice, for which pandas returns a view."""
    if len(positions) and (np.diff(positions) == 1).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions
