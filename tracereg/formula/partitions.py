"""Training rows that stay in Dask: each partition is encoded where it lives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from tracereg.extras import require
from tracereg.formula.coding import Part, columns_read
from tracereg.formula.containers import align, as_table, library_of
from tracereg.formula.design import WEIGHTS, Design, Encoded, complete_rows
from tracereg.formula.learning import Tables, learn
from tracereg.formula.sample import (
    Argument,
    Roles,
    argument_table,
    array_parts,
    formula_parts,
    group_labels,
    names_a_column,
)
from tracereg.formula.table import Table, key_of


def is_dask(value: Any) -> bool:
    return library_of(value) == "dask"


@dataclass(frozen=True)
class _FrameSource:
    """One Dask frame that serves every role."""

    frame: Any
    keys: Sequence[str]
    roles: Sequence[str]

    def header(self) -> Table:
        return as_table(require("dask.dataframe.utils", "dask").make_meta(self.frame))

    def pieces(self, more: Sequence[str]) -> list[Any]:
        """Selecting the columns first lets a Parquet reader skip the others."""
        keys = list(dict.fromkeys([*self.keys, *more]))
        return self.frame[self.header().labels(keys).tolist()].to_delayed()

    def opener(self) -> Callable[[Any], Tables]:
        return partial(_open_frame, self.roles)

    def schemas(self) -> Tables:
        return dict.fromkeys(self.roles, self.header())


def _open_frame(roles: Sequence[str], frame: pd.DataFrame) -> Tables:
    return dict.fromkeys(roles, as_table(frame))


@dataclass(frozen=True)
class _ArraySource:
    """One Dask array for each role, cut at the same rows."""

    arguments: Mapping[str, Argument]

    def pieces(self, more: Sequence[str]) -> list[Any]:
        if more:
            raise ValueError(f"Arrays have no column {more[0]!r}. Use a formula and a Dask frame.")
        arrays = [argument.value for argument in self.arguments.values()]
        blocks = zip(*(array.to_delayed().ravel() for array in arrays), strict=True)
        return list(zip(accumulate(arrays[0].chunks[0], initial=0), blocks, strict=False))

    def opener(self) -> Callable[[Any], Tables]:
        return partial(_open_arrays, {k: x._replace(value=None) for k, x in self.arguments.items()})

    def schemas(self) -> Tables:
        empty = [np.empty((0, *x.value.shape[1:]), x.value.dtype) for x in self.arguments.values()]
        return self.opener()((0, empty))


def _open_arrays(arguments: Mapping[str, Argument], piece: tuple[int, Sequence[Any]]) -> Tables:
    start, blocks = piece
    pairs = zip(arguments.items(), blocks, strict=True)
    tables = align({role: argument_table(x._replace(value=block)) for (role, x), block in pairs})
    for table in tables.values():
        table.frame.index = pd.RangeIndex(start, start + len(table))
    return tables


def _cut_alike(arguments: Mapping[str, Argument]) -> _ArraySource:
    array = require("dask.array", "dask")
    for name, value, *_ in arguments.values():
        if library_of(value) == "pandas" or (is_dask(value) and not isinstance(value, array.Array)):
            raise TypeError(f"With Dask, {name} must be an array. For frames, use a formula.")
    values = {role: array.asarray(argument.value) for role, argument in arguments.items()}
    lengths = {arguments[role].name: value.shape[0] for role, value in values.items()}
    if np.isnan(list(lengths.values())).any():
        raise ValueError("The Dask arrays have unknown lengths. Call compute_chunk_sizes() first.")
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The inputs must have the same number of rows, but they have {lengths}.")
    rows = max((value.chunks[0] for value in values.values()), key=len)
    cut = {role: value.rechunk((rows, *value.shape[1:])) for role, value in values.items()}
    return _ArraySource({role: x._replace(value=cut[role]) for role, x in arguments.items()})


def _merge_tree(tasks: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """The shape of the tree is fixed, so the result does not depend on who computes what."""
    merger = require("dask", "dask").delayed(merge)
    while len(tasks) > 1:
        pairs = [tasks[start : start + 2] for start in range(0, len(tasks), 2)]
        tasks = [merger(*pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return tasks[0].compute()


@dataclass(frozen=True)
class Partitions:
    """Rows that answer `reduce` and `map` as `Encoded` does, without ever being in one place.

    ``groups`` names further columns of labels to read, by role. ``counts`` are the numbers of
    (complete, all) rows in each partition, which the first pass fills in.
    """

    source: _FrameSource | _ArraySource
    design: Design
    missing: str = "drop"
    groups: Mapping[str, str] = field(default_factory=dict)
    counts: list[tuple[int, int]] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(complete for complete, _ in self.counts)

    @property
    def dropped(self) -> int:
        return sum(given - complete for complete, given in self.counts)

    def with_groups(self, role: str, column: Any) -> Partitions:
        if not names_a_column(column):
            raise TypeError("With Dask, groups must be given as the name of a column.")
        return replace(self, groups={**self.groups, role: key_of(column)})

    def reduce(self, job: Callable[[Encoded, int], Any], merge: Callable[[Any, Any], Any]) -> Any:
        result, counts = _merge_tree(self._tasks(partial(_counted, job)), partial(_joined, merge))
        self.counts[:] = counts
        return result

    def map(self, job: Callable[[Encoded], pd.DataFrame]) -> Any:
        """A lazy Dask frame."""
        meta = job(self.design.encode(self.source.schemas(), None))
        frames = require("dask.dataframe", "dask")
        divisions = getattr(getattr(self.source, "frame", None), "divisions", None)
        tasks = self._tasks(partial(_without_start, job))
        return frames.from_delayed(tasks, meta, divisions, verify_meta=False)

    def _tasks(self, job: Callable[[Encoded, int], Any]) -> list[Any]:
        encode = partial(_encode, self.design, self.missing, self.groups, self.source.opener())
        run = require("dask", "dask").delayed(partial(_run, job, encode))
        pieces = self.source.pieces(list(self.groups.values()))
        sizes = [complete for complete, _ in self.counts] or [0] * len(pieces)
        return list(map(run, pieces, accumulate(sizes, initial=0)))


def _encode(
    design: Design, missing: str, groups: Mapping[str, str], opener: Callable, piece: Any
) -> Encoded:
    tables = opener(piece)
    rows, table = design.encode_complete(tables, missing), next(iter(tables.values()))
    labels = {role: group_labels(key, table, rows) for role, key in groups.items()}
    return replace(rows, parts=rows.parts | labels)


def _run(job: Callable, encode: Callable, piece: Any, start: int) -> Any:
    return job(encode(piece), start)


def _without_start(job: Callable, rows: Encoded, _: int) -> Any:
    return job(rows)


def _counted(job: Callable, rows: Encoded, start: int) -> tuple[Any, list[tuple[int, int]]]:
    return job(rows, start), [(len(rows), len(rows.index))]


def _joined(merge: Callable, first: tuple, second: tuple) -> tuple:
    return merge(first[0], second[0]), first[1] + second[1]


def _survey(job: Callable, parts: Mapping, missing: str, opener: Callable, piece: Any) -> Any:
    tables = opener(piece)
    kept = complete_rows(parts, tables, missing)
    return job({role: table.take(kept) for role, table in tables.items()})


def _learned(
    source: _FrameSource | _ArraySource, blank: Design, parts: dict[str, Part], missing: str
) -> Partitions:
    def reduce(job: Callable, merge: Callable) -> Any:
        run = require("dask", "dask").delayed(
            partial(_survey, job, parts, missing, source.opener())
        )
        return _merge_tree(list(map(run, source.pieces([]))), merge)

    design = replace(blank, codings=learn(parts, source.schemas(), reduce))
    design.check_rowwise(parts)
    return Partitions(source, design, missing)


def partition_formula(
    formula: str,
    data: Any,
    roles: Roles,
    namespace: Mapping[str, Any],
    *,
    weights: Any,
    missing: str,
) -> Partitions:
    """`read_formula` for a Dask frame."""
    if not (weights is None or names_a_column(weights)):
        raise TypeError("With a Dask frame, weights must be given as the name of a column.")
    header = _FrameSource(data, [], []).header()
    parsed, parts = formula_parts(formula, header, roles, namespace, weights)
    keys = [key for x in parts.values() for key in columns_read(x.variables, x.expressions)]
    source = _FrameSource(data, keys, list(parts))
    return _learned(source, Design(formula, parsed.intercept, {}), parts, missing)


def partition_arrays(
    arguments: Mapping[str, Argument], *, intercept: bool, weights: Any, missing: str
) -> Partitions:
    """`read_arrays` for Dask arrays."""
    arguments = {**arguments, WEIGHTS: Argument(WEIGHTS, weights, "numbers", "weight")}
    source = _cut_alike({role: x for role, x in arguments.items() if x.value is not None})
    return _learned(source, *array_parts(source.arguments, source.schemas(), intercept), missing)


def partition_new_rows(design: Design, data: Any, roles: Sequence[str]) -> Partitions:
    """`Design.new_rows` for a Dask frame."""
    design.check_rowwise(roles := [role for role in roles if role in design])
    keys = [key for role in roles for key in design[role].columns]
    return Partitions(_FrameSource(data, keys, roles), design)


def partition_new_arrays(design: Design, arguments: Mapping[str, tuple[str, Any]]) -> Partitions:
    """`Design.new_arrays` for Dask arrays."""
    given = {}
    for role, (name, value) in arguments.items():
        design.check_width(role, name, value.shape[1] if np.ndim(value) > 1 else 1)
        given[role] = Argument(name, value, "numbers", names=design[role].variables)
    return Partitions(_cut_alike(given), design)
