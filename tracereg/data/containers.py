"""From pandas and polars frames, mappings and arrays to tables with matching rows."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.data.table import Table, key_of
from tracereg.data.types import UserData
from tracereg.linalg.arrays import Array, Indices

Name = TypeVar("Name", bound=str)
# What a model wants of some columns; `Part` explains each.
Kind: TypeAlias = Literal["numbers", "terms", "labels", "array"]


class Argument(NamedTuple):
    """One argument of an array constructor. Unnamed columns are called ``prefix`` 1, 2, ..."""

    name: str
    value: UserData
    kind: Kind
    prefix: str = ""
    names: Sequence[str] | None = None

    def table(self) -> Table:
        if self.kind == "array":
            return as_table({self.name: self.value})
        table = array_table(self.value, self.name, self.prefix)
        return table if self.names is None else table.renamed(self.names)


def library_of(value: object) -> str:
    """The package that defines a value's type, found without importing any optional one."""
    return type(value).__module__.partition(".")[0]


def is_frame(value: object) -> bool:
    """Whether it is a pandas or polars frame."""
    is_polars = library_of(value) == "polars" and hasattr(value, "get_columns")
    return is_polars or isinstance(value, pd.DataFrame)


def one_row(data: UserData) -> UserData:
    """A Series as a frame of one row; anything else as it is."""
    return data.to_frame().T.infer_objects() if isinstance(data, pd.Series) else data


def as_table(data: UserData) -> Table:
    """The ``data`` of a formula."""
    if isinstance(data, pd.DataFrame):
        return _without_blank_columns(_from_pandas(data))
    if is_frame(data):
        columns = {column.name: _from_polars(column) for column in data.get_columns()}
        return _without_blank_columns(_from_mapping(columns))
    if isinstance(data, Mapping):
        return _from_mapping(data)
    raise TypeError(
        "data must be a pandas or polars DataFrame or a mapping from names to columns, "
        f"not a {type(data).__name__} from {library_of(data)}."
    )


def _without_blank_columns(table: Table) -> Table:
    """A comma at the end of each line of a file makes a column with neither name nor values."""
    if not table.unnamed:
        return table
    unnamed = [number for number, key in enumerate(table.keys) if key in table.unnamed]
    blank = [x for x in unnamed if len(table) and table.frame.iloc[:, x].isna().all()]
    if not blank:
        return table
    frame = table.frame.iloc[:, np.delete(np.arange(len(table.keys)), blank)]
    return Table(frame, table.arrays, labelled=table.labelled)


def _from_pandas(frame: pd.DataFrame) -> Table:
    # With copy-on-write, a shallow copy is a snapshot that later edits cannot reach.
    table = Table(frame.copy(deep=False))
    others = frame.iloc[:, np.flatnonzero(~table.number_types)]
    stacked = {name: x for name, column in others.items() if (x := _unstacked(column)).ndim > 1}
    if not stacked:
        return table
    arrays = {key_of(name): numeric_array(x, repr(name)) for name, x in stacked.items()}
    return Table(frame.drop(columns=list(stacked)), arrays)


def _from_polars(column: UserData) -> UserData:
    if hasattr(column.dtype, "categories") and type(column.dtype).__name__ == "Enum":
        return pd.Categorical(column.to_numpy(), column.dtype.categories.to_list(), ordered=True)
    if column.dtype.is_integer() and column.null_count():
        # As floats, long identifiers would merge.
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    return column.to_numpy()


def _from_mapping(data: Mapping[Hashable, UserData]) -> Table:
    variables = {name: _as_variable(value) for name, value in data.items()}
    indexes = {
        repr(name): value.index
        for name, value in variables.items()
        if isinstance(value, pd.Series | pd.DataFrame)
    }
    lengths = {repr(name): len(value) for name, value in variables.items()}
    index, orders = common_index(indexes, lengths)
    flat = {}
    arrays = {}
    for name, value in variables.items():
        if (order := orders.get(repr(name))) is not None:
            value = value.take(order)
        if value.ndim == 1:
            flat[name] = value.array if isinstance(value, pd.Series) else value
        else:
            arrays[key_of(name)] = numeric_array(value, repr(name))
    return Table(pd.DataFrame(flat, index=index, copy=False), arrays, labelled=bool(indexes))


def _as_variable(value: UserData) -> UserData:
    if library_of(value) == "polars":
        return _from_polars(value)
    if library_of(value) == "pandas" and np.ndim(value):
        return _unstacked(value)
    if isinstance(value, np.ndarray):
        return _unstacked(np.atleast_1d(_unmasked(value)))
    # pandas keeps the numbers in a list of mixed values as numbers, where NumPy makes them text.
    items = list(value) if pd.api.types.is_list_like(value) else [value]
    return np.asarray(items) if items and np.ndim(items[0]) else pd.array(items)


def _unstacked(value: UserData) -> UserData:
    """A column whose entries are arrays, as one array."""
    if value.ndim != 1 or value.dtype != object:
        return value
    first = next((x for x in value if np.ndim(x) or not pd.isna(x)), None)
    if not isinstance(first, np.ndarray | pd.DataFrame):
        return value
    entries = [x if np.ndim(x) else np.full(first.shape, np.nan) for x in value]
    if odd := {np.shape(x) for x in entries} - {first.shape}:
        name = getattr(value, "name", "a variable")
        raise ValueError(f"The arrays in {name!r} differ in shape: {first.shape} and {min(odd)}.")
    return np.stack(entries)


def _unmasked(array: UserData) -> Array:
    if isinstance(array, np.ma.MaskedArray):
        return np.ma.filled(array.astype(float if array.dtype.kind in "fiub" else object), np.nan)
    return np.asarray(array)


def numeric_array(value: UserData, name: str) -> Array:
    """An array of real numbers of any shape, not copied if it is one already."""
    try:
        array = _unmasked(np.asanyarray(value))
        if array.dtype.kind not in "fiubO":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a regular array of real numbers: {error}") from None


def array_table(value: UserData, name: str, prefix: str) -> Table:
    """One argument of an array constructor. Unnamed columns become ``prefix`` 1, 2 and so on."""
    if isinstance(value, pd.Series):
        named = value.name is not None
        return Table(value.to_frame(value.name if named else f"{prefix}1"), named=named)
    if is_frame(value) or isinstance(value, Mapping):
        return as_table(value)
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    array = _unmasked(np.asanyarray(value))
    if array.dtype.kind in "US":
        array = np.asarray(value, dtype=object)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions, not shape {array.shape}.")
    array = array[:, None] if array.ndim == 1 else array
    names = pd.Index([f"{prefix}{number}" for number in range(1, array.shape[1] + 1)], dtype=object)
    return Table(pd.DataFrame(array, columns=names, copy=False), labelled=False, named=False)


def diagonals(predictors: UserData) -> UserData:
    """A stack of diagonal matrices as their diagonals; anything else as it is."""
    if not isinstance(predictors, np.ndarray) or predictors.ndim != 3:
        return predictors
    entries = np.diagonal(predictors, axis1=1, axis2=2)
    is_square = predictors.shape[1] == predictors.shape[2]
    if not is_square or np.count_nonzero(entries) != np.count_nonzero(predictors):
        raise ValueError(
            "With structure='diagonal' the matrices must be diagonal, or be given as an (n, p) "
            "table of their diagonals."
        )
    return entries


class CommonIndex(NamedTuple):
    """The row labels that several inputs share, and the orders that bring the others into line."""

    labels: pd.Index
    orders: dict[str, Indices]


def common_index(indexes: Mapping[str, pd.Index], lengths: Mapping[str, int]) -> CommonIndex:
    if len(set(lengths.values())) > 1:
        examples = {length: name for name, length in lengths.items()}
        found = listing(f"{name} has {length:,}" for length, name in examples.items())
        raise ValueError(f"The inputs must have the same number of rows, but {found}.")
    if not indexes:
        return CommonIndex(pd.RangeIndex(next(iter(lengths.values()), 0)), {})
    leader, index = next(iter(indexes.items()))
    orders = {}
    for name, other in indexes.items():
        if other.equals(index):
            continue
        unique = index.is_unique and other.is_unique
        if not unique or (order := other.get_indexer(index)).min() < 0:
            raise ValueError(
                f"{leader} and {name} have different row labels. To match their rows by position, "
                "call reset_index(drop=True) on both, or pass one as an array."
            )
        orders[name] = order
    return CommonIndex(index, orders)


def order_of(given: pd.Index, wanted: pd.Index, name: str) -> Indices:
    """Where each of the model's labels stands among those of the argument ``name``."""
    indexes = {"the model": wanted, name: given}
    orders = common_index(indexes, {key: len(index) for key, index in indexes.items()}).orders
    return orders.get(name, np.arange(len(wanted)))


def align(tables: Mapping[Name, Table]) -> dict[Name, Table]:
    """The tables with their rows matched by label where they have labels, else by position."""
    index, orders = common_index(
        {name: table.index for name, table in tables.items() if table.labelled},
        {name: len(table) for name, table in tables.items()},
    )
    aligned = {}
    for name, table in tables.items():
        if name in orders:
            arrays = {key: array[orders[name]] for key, array in table.arrays.items()}
            table = Table(table.frame.take(orders[name]), arrays, named=table.named)
        elif not table.labelled:
            # These frames are our own wrappers, never the user's.
            table.frame.index = index
        aligned[name] = table
    return aligned


def joined(table: Table, others: Mapping[str, Table]) -> Table:
    """With the columns of other tables, which take the place of any of the same names."""
    if not others:
        return table
    first, *rest = align({"data": table, **others}).values()
    replaced = {key for other in rest for key in other.keys}
    frames = [first.frame.loc[:, [key not in replaced for key in first.keys]]]
    frames += [other.frame.set_axis(first.index) for other in rest]
    return Table(pd.concat(frames, axis=1), first.arrays)


def weights_for(weights: UserData, data: UserData, index: pd.Index) -> Array:
    """A weight for each new row, from one number, a column of the data, or an array."""
    if isinstance(weights, str):
        table = as_table(data)
        weights = table.numbers([key_of(weights)]).dense()[:, 0]
    elif np.ndim(weights):
        rows = Table(pd.DataFrame(index=index))
        table = align({"new": rows, "weights": array_table(weights, "weights", "")})["weights"]
        weights = table.numbers(table.keys[:1]).dense()[:, 0]
    if np.any(np.less_equal(weights, 0)):
        raise ValueError("weights must be positive.")
    return np.broadcast_to(np.asarray(weights, float), len(index))
