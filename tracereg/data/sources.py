"""Dask frames and arrays as pieces, each of which opens as tables where it lives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from tracereg.data.containers import Argument, align, as_table, library_of
from tracereg.data.table import Role, Table, Tables
from tracereg.data.types import UserData
from tracereg.extras import require

if TYPE_CHECKING:
    from dask.delayed import Delayed


def is_dask(value: object) -> bool:
    return library_of(value) == "dask"


class Source(Protocol):
    def schemas(self) -> Tables:
        """The tables without their rows."""

    def with_column(self, key: str) -> Source: ...

    def pieces(self) -> list[Delayed]:
        """Each computes to `Tables`. How many there are may differ from call to call."""

    def divisions(self, count: int) -> tuple[object, ...] | None:
        """Dask's bounds on the row labels of so many pieces, if they are known."""


def delayed(function: Callable[..., object]) -> Callable[..., Delayed]:
    require("dask", "dask")
    from dask.delayed import delayed

    return delayed(function)


@dataclass(frozen=True)
class FrameSource:
    """One Dask frame that serves every role."""

    frame: UserData
    keys: Sequence[str] = ()
    roles: Sequence[Role] = ()

    def header(self) -> Table:
        from dask.dataframe.utils import make_meta

        return as_table(make_meta(self.frame))

    def schemas(self) -> Tables:
        return dict.fromkeys(self.roles, self.header())

    def with_column(self, key: str) -> FrameSource:
        return replace(self, keys=[*self.keys, key])

    def pieces(self) -> list[Delayed]:
        """Selecting the columns first lets a Parquet reader skip the others."""
        labels = self.header().labels(list(dict.fromkeys(self.keys))).tolist()
        opener = delayed(partial(_open_frame, self.roles))
        return [opener(piece) for piece in self.frame[labels].to_delayed()]

    def divisions(self, count: int) -> tuple[object, ...] | None:
        return tuple(self.frame.divisions) if self.frame.npartitions == count else None


def _open_frame(roles: Sequence[Role], frame: pd.DataFrame) -> Tables:
    return dict.fromkeys(roles, as_table(frame))


@dataclass(frozen=True)
class ArraySource:
    """One Dask array for each role, cut at the same rows."""

    arguments: Mapping[Role, Argument]

    @classmethod
    def of(cls, arguments: Mapping[Role, Argument]) -> ArraySource:
        from dask import array

        for name, value, *_ in arguments.values():
            is_dask_frame = is_dask(value) and not isinstance(value, array.Array)
            if library_of(value) == "pandas" or is_dask_frame:
                raise TypeError(f"With Dask, {name} must be an array. For frames, use a formula.")
        values = {role: array.asarray(argument.value) for role, argument in arguments.items()}
        lengths = {arguments[role].name: value.shape[0] for role, value in values.items()}
        if np.isnan(list(lengths.values())).any():
            raise ValueError(
                "The Dask arrays have unknown lengths. Call compute_chunk_sizes() first."
            )
        if len(set(lengths.values())) > 1:
            raise ValueError(
                f"The inputs must have the same number of rows, but they have {lengths}."
            )
        rows = max((value.chunks[0] for value in values.values()), key=len)
        cut = {role: value.rechunk((rows, *value.shape[1:])) for role, value in values.items()}
        return cls({role: x._replace(value=cut[role]) for role, x in arguments.items()})

    def schemas(self) -> Tables:
        empty = [np.empty((0, *x.value.shape[1:]), x.value.dtype) for x in self.arguments.values()]
        return self._opener(0, empty)

    def with_column(self, key: str) -> ArraySource:
        raise ValueError(f"Arrays have no column {key!r}. Use a formula and a Dask frame.")

    def pieces(self) -> list[Delayed]:
        arrays = [argument.value for argument in self.arguments.values()]
        blocks = zip(*(array.to_delayed().ravel() for array in arrays), strict=True)
        starts = accumulate(arrays[0].chunks[0], initial=0)
        return list(map(delayed(self._opener), starts, blocks))

    def divisions(self, count: int) -> None:
        return None

    @property
    def _opener(self) -> Callable[[int, Sequence[UserData]], Tables]:
        without_values = {role: x._replace(value=None) for role, x in self.arguments.items()}
        return partial(_open_arrays, without_values)


def _open_arrays(
    arguments: Mapping[Role, Argument], start: int, blocks: Sequence[UserData]
) -> Tables:
    pairs = zip(arguments.items(), blocks, strict=True)
    tables = align({role: x._replace(value=block).table() for (role, x), block in pairs})
    for table in tables.values():
        table.frame.index = pd.RangeIndex(start, start + len(table))
    return tables
