"""Labels and containers as plain data: JSON values and NumPy arrays of numbers.

A dictionary ``{"kind": ..., "value": ...}`` stands for a value of one of the kinds below, and
``{"kind": ..., "fields": ...}`` for a record. The kinds are the same in all formats.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from types import UnionType
from typing import NamedTuple, TypeAlias
from uuid import UUID

import numpy as np
import pandas as pd

from tracereg.data.types import UserData

# A saved tree is data from outside, whose types are known only once it has been read.
Plain: TypeAlias = UserData


class Node:
    """A record that has been read but not yet constructed. Its fields are read by name."""

    def __init__(self, kind: str, /, **fields: Plain) -> None:
        self.kind = kind
        self.fields = fields

    def __getitem__(self, name: str) -> Plain:
        return self.fields[name]


class _Codec(NamedTuple):
    cls: type | UnionType
    take_apart: Callable[[Plain], Plain]
    put_together: Callable[[Plain], Plain]


def _zone_name(zone: datetime.tzinfo) -> str:
    """A name that pandas reads back. A zone that has none is stored by its offset, or as UTC."""
    # zoneinfo, pytz and dateutil each keep the name in their own attribute. dateutil's is the path
    # of a file, which differs between machines.
    for attribute in ("key", "zone", "_filename"):
        if name := getattr(zone, attribute, None):
            return str(name).rpartition("zoneinfo/")[2]
    offset = zone.utcoffset(None)
    return "UTC" if offset is None else str(datetime.timezone(offset))


# Subclasses stand before their bases.
_CODECS = {
    "tuple": _Codec(tuple, list, tuple),
    "range": _Codec(range, lambda x: [x.start, x.stop, x.step], lambda x: range(*x)),
    "dict": _Codec(
        dict, lambda x: [list(x), list(x.values())], lambda x: dict(zip(*x, strict=True))
    ),
    "na": _Codec(type(pd.NA), lambda _: None, lambda _: pd.NA),
    "nat": _Codec(type(pd.NaT), lambda _: None, lambda _: pd.NaT),
    "timestamp": _Codec(datetime.datetime, lambda x: x.isoformat(), pd.Timestamp),
    "date": _Codec(datetime.date, str, datetime.date.fromisoformat),
    "time": _Codec(datetime.time, str, datetime.time.fromisoformat),
    "timedelta": _Codec(datetime.timedelta, lambda x: pd.Timedelta(x).value, pd.Timedelta),
    "period": _Codec(pd.Period, lambda x: [str(x.start_time), x.freqstr], lambda x: pd.Period(*x)),
    "interval": _Codec(
        pd.Interval, lambda x: [x.left, x.right, x.closed], lambda x: pd.Interval(*x)
    ),
    "decimal": _Codec(Decimal, str, Decimal),
    "fraction": _Codec(Fraction, str, Fraction),
    "uuid": _Codec(UUID, str, UUID),
    "bytes": _Codec(bytes, bytes.hex, bytes.fromhex),
    "objects": _Codec(
        np.ndarray,
        lambda x: [list(x.flat), list(x.shape)],
        lambda x: np.fromiter(x[0], object, len(x[0])).reshape(x[1]),
    ),
    "range_index": _Codec(
        pd.RangeIndex,
        lambda x: [x.start, x.stop, x.step, x.name],
        lambda x: pd.RangeIndex(x[0], x[1], x[2], name=x[3]),
    ),
    "multi_index": _Codec(
        pd.MultiIndex,
        lambda x: [list(x.levels), list(x.codes), list(x.names)],
        lambda x: pd.MultiIndex(x[0], x[1], names=x[2]),
    ),
    "index": _Codec(
        pd.Index,
        lambda x: [x.array, x.name],
        lambda x: pd.Index(x[0], name=x[1], dtype=x[0].dtype, tupleize_cols=False),
    ),
    "categorical": _Codec(
        pd.Categorical,
        lambda x: [x.codes, x.categories, x.ordered],
        lambda x: pd.Categorical.from_codes(*x),
    ),
    "numpy_column": _Codec(pd.arrays.NumpyExtensionArray, np.asarray, lambda x: x),
    "dates": _Codec(
        pd.arrays.DatetimeArray,
        lambda x: [np.asarray(x.tz_convert(None) if x.tz else x), x.tz and _zone_name(x.tz)],
        lambda x: pd.array(x[0]).tz_localize("UTC").tz_convert(x[1]) if x[1] else x[0],
    ),
    "nullable": _Codec(
        pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray,
        lambda x: [x.tolist(), x.dtype.name],
        lambda x: pd.array(*x),
    ),
    "column": _Codec(
        pd.api.extensions.ExtensionArray,
        lambda x: list(x),
        lambda x: pd.Index(x, tupleize_cols=False).array,
    ),
    "series": _Codec(
        pd.Series,
        lambda x: [x.array, x.index, x.name],
        lambda x: pd.Series(x[0], index=x[1], name=x[2]),
    ),
    "frame": _Codec(
        pd.DataFrame,
        lambda x: [[column.array for _, column in x.items()], x.index, x.columns],
        lambda x: pd.DataFrame(dict(enumerate(x[0])), index=x[1]).set_axis(x[2], axis=1),
    ),
}
_JSON_TYPES = {str, int, float, bool, type(None)}


def to_plain(value: Plain, as_node: Callable[[object], Node | None]) -> Plain:
    """``as_node`` takes a record apart, and gives None for anything else."""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    elif isinstance(value, np.generic):
        value = float(value) if isinstance(value, np.floating) else value.item()
    if type(value) in _JSON_TYPES or (isinstance(value, np.ndarray) and value.dtype != object):
        return value
    if isinstance(value, list):
        return [item if type(item) in _JSON_TYPES else to_plain(item, as_node) for item in value]
    node = as_node(value)
    if node is not None:
        fields = {name: to_plain(field, as_node) for name, field in node.fields.items()}
        return {"kind": node.kind, "fields": fields}
    for kind, codec in _CODECS.items():
        if isinstance(value, codec.cls):
            return {"kind": kind, "value": to_plain(codec.take_apart(value), as_node)}
    raise TypeError(
        f"Cannot save {value!r}, a {type(value).__name__}. Labels, a formula's constants and the "
        "state of its transforms must be numbers, text, dates, arrays or tuples of these."
    )


def from_plain(plain: Plain) -> Plain:
    """The values, with a `Node` for each record."""
    if isinstance(plain, list):
        return [item if type(item) in _JSON_TYPES else from_plain(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    if "fields" in plain:
        return Node(plain["kind"], **{x: from_plain(y) for x, y in plain["fields"].items()})
    return _CODECS[plain["kind"]].put_together(from_plain(plain["value"]))
