"""The saved form of results: versioned plain data, the same for files and for pickle.

A state is a tree of JSON values, in which a dictionary ``{"kind": ..., "value": ...}`` stands for
anything richer, and NumPy arrays of numbers. A file is an ``.npz`` archive of the arrays and of the
tree as JSON. Nothing in it is pickled.
"""

from __future__ import annotations

import dataclasses
import datetime
import json
import os
import zipfile
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import numpy as np
import pandas as pd

from tracereg.records import RECORD_NAMES, record_type

FORMAT_VERSION = 1


def _zone_name(zone: datetime.tzinfo) -> str:
    """A zone without a name that pandas can read back, such as dateutil's, is stored as UTC."""
    try:
        pd.Timestamp(0, tz=str(zone))
    except (KeyError, ValueError):
        return "UTC"
    return str(zone)


# Each entry: the type, its plain parts, and the way back. Subclasses stand before their bases.
_KINDS: dict[str, tuple[Any, Any, Any]] = {
    "tuple": (tuple, list, tuple),
    "range": (range, lambda x: [x.start, x.stop, x.step], lambda x: range(*x)),
    "dict": (dict, lambda x: [list(x), list(x.values())], lambda x: dict(zip(*x, strict=True))),
    "na": (type(pd.NA), lambda _: None, lambda _: pd.NA),
    "nat": (type(pd.NaT), lambda _: None, lambda _: pd.NaT),
    "timestamp": (datetime.datetime, lambda x: x.isoformat(), pd.Timestamp),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda x: pd.Timedelta(x).value, pd.Timedelta),
    "period": (pd.Period, lambda x: [str(x.start_time), x.freqstr], lambda x: pd.Period(*x)),
    "interval": (pd.Interval, lambda x: [x.left, x.right, x.closed], lambda x: pd.Interval(*x)),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, Fraction),
    "uuid": (UUID, str, UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "objects": (
        np.ndarray,
        lambda x: [list(x.flat), list(x.shape)],
        lambda x: np.fromiter(x[0], object, len(x[0])).reshape(x[1]),
    ),
    "range_index": (
        pd.RangeIndex,
        lambda x: [x.start, x.stop, x.step, x.name],
        lambda x: pd.RangeIndex(*x[:3], name=x[3]),
    ),
    "multi_index": (
        pd.MultiIndex,
        lambda x: [list(x.levels), list(x.codes), list(x.names)],
        lambda x: pd.MultiIndex(x[0], x[1], names=x[2]),
    ),
    "index": (
        pd.Index,
        lambda x: [x.array, x.name],
        lambda x: pd.Index(x[0], name=x[1], dtype=x[0].dtype, tupleize_cols=False),
    ),
    "categorical": (
        pd.Categorical,
        lambda x: [x.codes, x.categories, x.ordered],
        lambda x: pd.Categorical.from_codes(*x),
    ),
    "numpy_column": (pd.arrays.NumpyExtensionArray, np.asarray, lambda x: x),
    "dates": (
        pd.arrays.DatetimeArray,
        lambda x: [np.asarray(x.tz_convert(None) if x.tz else x), x.tz and _zone_name(x.tz)],
        lambda x: pd.array(x[0]).tz_localize("UTC").tz_convert(x[1]) if x[1] else x[0],
    ),
    "nullable": (
        pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray,
        lambda x: [x.tolist(), x.dtype.name],
        lambda x: pd.array(*x),
    ),
    "column": (
        pd.api.extensions.ExtensionArray,
        lambda x: list(x),
        lambda x: pd.Index(x, tupleize_cols=False).array,
    ),
    "series": (
        pd.Series,
        lambda x: [x.array, x.index, x.name],
        lambda x: pd.Series(x[0], index=x[1], name=x[2]),
    ),
    "frame": (
        pd.DataFrame,
        lambda x: [[column.array for _, column in x.items()], x.index, x.columns],
        lambda x: pd.DataFrame(dict(enumerate(x[0])), index=x[1]).set_axis(x[2], axis=1),
    ),
}
_JSON_TYPES = {str, int, float, bool, type(None)}


def to_plain(value: Any) -> Any:
    """Records, labels and containers as plain data."""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    elif isinstance(value, np.generic):
        value = value.item()
    if type(value) in _JSON_TYPES or (isinstance(value, np.ndarray) and value.dtype != object):
        return value
    if isinstance(value, list):
        return [item if type(item) in _JSON_TYPES else to_plain(item) for item in value]
    if type(value) in RECORD_NAMES:
        fields = {
            field.name.lstrip("_"): to_plain(getattr(value, field.name))
            for field in _stored_fields(type(value))
        }
        return {"kind": RECORD_NAMES[type(value)], "fields": fields}
    for kind, (cls, parts, _) in _KINDS.items():
        if isinstance(value, cls):
            return {"kind": kind, "value": to_plain(parts(value))}
    raise TypeError(
        f"Cannot save {value!r}, a {type(value).__name__}. "
        "Labels and formula constants must be numbers, text, dates or tuples of these."
    )


def from_plain(plain: Any) -> Any:
    if isinstance(plain, list):
        return [item if type(item) in _JSON_TYPES else from_plain(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    if "fields" not in plain:
        return _KINDS[plain["kind"]][2](from_plain(plain["value"]))
    cls = record_type(plain["kind"])
    names = {field.name.lstrip("_"): field.name for field in _stored_fields(cls)}
    return cls(**{names[name]: from_plain(value) for name, value in plain["fields"].items()})


def _stored_fields(cls: type) -> list[dataclasses.Field]:
    """A field declared with ``compare=False`` is a live handle, and is left out."""
    return [field for field in dataclasses.fields(cls) if field.compare]


def to_state(value: Any) -> dict[str, Any]:
    return {"format": FORMAT_VERSION, "content": to_plain(value)}


def from_state(state: dict[str, Any]) -> Any:
    """The inverse of `to_state`. Pickles name this function, so it must stay where it is."""
    if state["format"] > FORMAT_VERSION:
        raise ValueError(
            f"These results were saved in format {state['format']}, and this tracereg reads up to "
            f"format {FORMAT_VERSION}. Upgrade tracereg."
        )
    return from_plain(state["content"])


def write(value: Any, path: str | os.PathLike) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        arrays[name := f"array{len(arrays)}"] = array
        return {"array": name}

    tree = json.dumps(to_state(value), default=set_aside)
    # A save that fails half way must not destroy the file that it replaces.
    draft = Path(path).with_name(f".{uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            np.savez(file, tracereg=np.frombuffer(tree.encode(), np.uint8), **arrays)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike) -> Any:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            state = json.loads(
                archive["tracereg"].tobytes(),
                object_hook=lambda node: archive[node["array"]] if "array" in node else node,
            )
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{os.fspath(path)!r} is not a whole file written by save().") from error
    return from_state(state)
