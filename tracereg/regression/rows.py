"""The training rows of a regression, in memory or in Dask, and the passes made over them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tracereg.formula import Encoded, Table
from tracereg.formula.partitions import Partitions
from tracereg.formula.sample import group_labels
from tracereg.formula.values import factorize
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns
from tracereg.linalg.factor import Factor, compress, merge
from tracereg.progress import track
from tracereg.records import record
from tracereg.regression.options import Options
from tracereg.regression.projection import Layout, Projection, project
from tracereg.regression.wide import project_strips

RESPONSE, PREDICTORS, CONDITION, OFFSET = "response", "predictors", "condition", "offset"
FOLD_GROUPS, CLUSTERS = "fold_groups", "clusters"

# Long data go to folds in short runs of rows, which memory serves far faster than single rows.
_MOST_RUNS = 10_000
_MANY_RESPONSES = 200
_WITNESS_CELLS = 20_000


def design_of(rows: Encoded) -> Columns:
    """``[Z X]``."""
    return rows[CONDITION].beside(rows[PREDICTORS]) if CONDITION in rows.parts else rows[PREDICTORS]


def offset_of(rows: Encoded) -> Array | None:
    return rows[OFFSET].dense().sum(axis=1, keepdims=True) if OFFSET in rows.parts else None


def response_of(rows: Encoded) -> Columns:
    """Y less any offset."""
    offset = offset_of(rows)
    return rows[RESPONSE] if offset is None else Columns.of(rows[RESPONSE].dense() - offset)


def data_of(rows: Encoded) -> Columns:
    return design_of(rows).beside(response_of(rows))


@record("regression_training")
class Training:
    """``splits`` are a splitter's (training, held-out) positions. ``table`` has the data's other
    columns, to look groups up in; it is not saved."""

    rows: Encoded | Partitions
    splits: list[tuple[Array, Array]] | None = None
    table: Table | None = field(default=None, compare=False)
    witness: Array | None = field(default=None, compare=False)

    @classmethod
    def of(cls, rows: Encoded, table: Table | None) -> Training:
        return cls(rows, None, table, _witness(rows))

    def unchanged(self) -> Training:
        """The rows are views of the user's arrays, which may since have been overwritten."""
        if self.witness is not None and not np.array_equal(
            self.witness, _witness(self.in_memory("This")), equal_nan=True
        ):
            raise ValueError(
                "The data were changed in place after the model was made. Make the model again, "
                "from a copy if they are to change."
            )
        return self

    def in_memory(self, what: str) -> Encoded:
        if isinstance(self.rows, Partitions):
            raise ValueError(
                f"{what} needs all rows in memory, and these are in Dask. Fit data.compute() or a "
                "sample of it."
            )
        return self.rows

    def with_groups(self, role: str, groups: Any) -> Training:
        if isinstance(rows := self.rows, Partitions):
            return replace(self, rows=rows.with_groups(role, groups))
        labels = group_labels(groups, self.table, rows)
        return replace(self, rows=replace(rows, parts=rows.parts | {role: labels}))

    def with_splitter(self, splitter: Any) -> Training:
        """A scikit-learn splitter sees the complete rows, and their groups if there are any."""
        rows = self.in_memory("A cv splitter")
        if hasattr(splitter, "split") and not hasattr(splitter, "test_fold"):
            groups = rows[FOLD_GROUPS].to_numpy() if self.has(FOLD_GROUPS) else None
            # The groups are the classes of a stratified splitter.
            roles = ["y"] if "Stratified" in type(splitter).__name__ else ["y", "groups"]
            splits = list(splitter.split(np.empty((len(rows), 1)), **dict.fromkeys(roles, groups)))
        else:
            # These positions were fixed beforehand, so they count all the rows given.
            fixed = splitter.split() if hasattr(splitter, "split") else splitter
            splits = [(_complete(rows, train), _complete(rows, test)) for train, test in fixed]
        if not (splits := [(a, b) for a, b in splits if len(a) and len(b)]):
            raise ValueError("No split of cv= has both training and held-out rows.")
        return replace(self, splits=splits)

    def has(self, role: str) -> bool:
        return role in (self.rows.groups if isinstance(self.rows, Partitions) else self.rows.parts)

    def levels(self, role: str) -> pd.Index:
        """The distinct groups, sorted so that the order of the rows does not matter."""
        levels = self.rows.reduce(partial(_levels, role), _union)
        if len(levels) < 2:
            raise ValueError(f"At least two groups are needed, but every row is in {levels[0]!r}.")
        return factorize(levels.to_series(), role)[1]

    def projection(self, layout: Layout) -> Projection:
        rows = self.rows
        if isinstance(rows, Encoded) and rows[RESPONSE].width > max(len(rows), _MANY_RESPONSES):
            return project_strips(design_of(rows), response_of(rows), rows.weights, layout)
        return project(self._factor(), layout)

    def _factor(self) -> Factor:
        (factor,) = self.rows.reduce(partial(_factors, None, 1), _merge_each)
        if not factor.count:
            raise ValueError("No row is complete in the columns that the model uses.")
        return factor

    def split(self, options: Options, progress: bool = False) -> Iterator[tuple[Factor, Factor]]:
        """The factors of the training and the held-out rows of each fold."""
        self.unchanged()
        if self.splits is not None:
            rows = self.in_memory("A cv splitter")
            for train, test in track(self.splits, "Cross-validating", progress):
                yield _factor_of(rows, train), _factor_of(rows, test)
            return
        folds = self.rows.reduce(partial(_factors, *self._folds(options)), _merge_each)
        folds = [fold for fold in folds if fold.count]
        for number, test in enumerate(track(folds, "Cross-validating", progress)):
            yield merge(folds[:number] + folds[number + 1 :]), test

    def _folds(self, options: Options) -> tuple[Any, int]:
        """A function that gives each row of a partition its fold, and the number of folds."""
        rng, count = np.random.default_rng(options.seed), len(self.rows)
        if self.has(FOLD_GROUPS):
            levels = self.levels(FOLD_GROUPS)
            folds = min(options.folds, len(levels))
            return partial(_by_group, levels, rng.permutation(len(levels)) % folds), folds
        if count < 3:
            raise ValueError(f"Cross-validation needs at least 3 rows, not {count}. Pass rank=.")
        run = 1 + count // _MOST_RUNS
        folds = min(options.folds, runs := -(-count // run))
        return partial(_by_position, run, rng.permutation(runs) % folds), folds


def _complete(rows: Encoded, positions: Any) -> Array:
    """Positions among the rows given, as positions among the complete rows."""
    found = rows.spread(np.arange(len(rows), dtype=float))[np.asarray(positions, int)]
    return found[~np.isnan(found)].astype(int)


def _witness(rows: Encoded) -> Array:
    """A few evenly spaced rows."""
    columns = design_of(rows).beside(rows[RESPONSE])
    count = min(1 + _WITNESS_CELLS // columns.width, len(rows))
    return columns.read(slice(0, None, -(-len(rows) // count)))


def _by_group(levels: pd.Index, folds: Array, rows: Encoded, _: int) -> Array:
    return folds[levels.get_indexer(rows[FOLD_GROUPS])]


def _by_position(run: int, folds: Array, rows: Encoded, start: int) -> Array:
    return folds[np.arange(start, start + len(rows)) // run]


def _factors(assign: Any, folds: int, rows: Encoded, start: int) -> list[Factor]:
    data, weights = data_of(rows), rows.weights
    if assign is None:
        return [compress(data, weights)]
    fold = assign(rows, start)
    return [_subset(data, weights, np.flatnonzero(fold == number)) for number in range(folds)]


def _factor_of(rows: Encoded, positions: Array) -> Factor:
    return _subset(data_of(rows), rows.weights, positions)


def _subset(data: Columns, weights: Array | None, positions: Array) -> Factor:
    return compress(data.take(positions), None if weights is None else weights[positions])


def _merge_each(first: list[Factor], second: list[Factor]) -> list[Factor]:
    return [merge(pair) for pair in zip(first, second, strict=True)]


def _levels(role: str, rows: Encoded, _: int) -> pd.Index:
    return pd.Index(np.asarray(rows[role].unique()))


def _union(first: pd.Index, second: pd.Index) -> pd.Index:
    return (
        first.append(second).unique() if len(first) and len(second) else max(first, second, key=len)
    )
