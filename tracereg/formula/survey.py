"""Learning each variable's type, levels and transform states from the training rows.

What is found in one partition of the rows merges with what is found in another.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace

import pandas as pd

from tracereg.core.families.distribution import LEVELLED
from tracereg.data.table import Table
from tracereg.data.values import (
    as_level,
    reject_disguised,
    reject_extreme,
    reject_two_spellings,
    reject_unordered,
    reject_unusable,
)
from tracereg.formula.coding import Part
from tracereg.formula.expression import Lessons
from tracereg.formula.variables import Variable

MAX_LEVELS = 5_000
# Below this many rows, a factor whose values all differ may well be meant.
_FEW_ROWS = 10


@dataclass(frozen=True)
class Quantity:
    """A numeric variable, or one that is used as it is."""

    width: int = 1
    rowwise: bool = True

    def merge(self, other: Quantity) -> Quantity:
        return replace(self, rowwise=self.rowwise and other.rowwise)


@dataclass(frozen=True)
class Levels:
    """A categorical variable. ``order`` is the order of levels that the user declared, if any.

    Levels are held as integers where they are whole. ``are_floats`` says that patsy would see them
    as floats, and name them so.
    """

    name: str
    counts: dict[Hashable, int]
    is_text: bool
    order: tuple[Hashable, ...] | None
    reference: str | int | None = None
    contrast: object = None
    rowwise: bool = True
    are_floats: bool = False

    def __post_init__(self) -> None:
        if len(self.counts) > MAX_LEVELS:
            if self.is_text:
                reject_disguised(dict(zip(self.counts, [1] * MAX_LEVELS, strict=False)), self.name)
            raise ValueError(
                f"{self.name!r} has {len(self.counts):,} or more levels; the limit is "
                f"{MAX_LEVELS:,}. If it is an identifier, leave it out; if not, pool rare levels."
            )

    def merge(self, other: Levels) -> Levels:
        return replace(
            self,
            counts=Counter(self.counts) + Counter(other.counts),
            order=self.order if self.order == other.order else None,
            rowwise=self.rowwise and other.rowwise,
            are_floats=self.are_floats and other.are_floats,
        )

    def as_shown(self, levels: list[Hashable]) -> list[Hashable]:
        return [float(x) if self.are_floats and isinstance(x, int) else x for x in levels]

    def arranged(self, table: Table) -> list[Hashable]:
        """The levels that occur, the reference level first."""
        if self.is_text:
            self._check_text(table)
        levels = self._declared() if self.order else in_order(self.counts)
        if self.reference is None:
            return levels
        first = self._reference_among(list(self.order or levels))
        if first not in levels:
            raise ValueError(f"In {self.name}, no row has the reference level {self.reference!r}.")
        return sorted(levels, key=lambda level: level != first)

    def _reference_among(self, levels: list[Hashable]) -> Hashable:
        if isinstance(self.reference, int):
            return dict(enumerate(levels, 1)).get(self.reference)
        return {str(level): level for level in levels}.get(str(self.reference))

    def _declared(self) -> list[Hashable]:
        assert self.order is not None
        if extra := self.counts.keys() - set(self.order):
            raise ValueError(f"In {self.name}, levels= lacks the value {in_order(extra)[0]!r}.")
        return [level for level in dict.fromkeys(self.order) if level in self.counts]

    def _check_text(self, table: Table) -> None:
        if self.name in table:  # Text that a term has made is no misread number.
            reject_disguised(self.counts, self.name, table.whole(self.name))
        reject_two_spellings(self.counts, self.name)
        if len(self.counts) > _FEW_ROWS and max(self.counts.values()) == 1:
            raise ValueError(
                f"Column {self.name!r} has a different value in every row, like an identifier. "
                f"Leave it out with '- {self.name}', or write C({self.name}) if it is meant."
            )


def in_order(levels: Collection[Hashable]) -> list[Hashable]:
    try:
        return sorted(levels)  # type: ignore[type-var]
    except TypeError:
        return sorted(levels, key=str)


Finding = Quantity | Levels | Lessons


def open_questions(part: Part, table: Table) -> list[str]:
    """The variables that cannot be coded from the types of the columns alone."""
    bare = part.variables
    if part.expressions:
        bare = [name for name in bare if name not in part.expressions]
    others = table.by_type(bare).others
    if part.kind != "terms":
        others = [name for name in others if name in table.arrays or name in part.families]
    levelled = [name for name, family in part.families.items() if family in LEVELLED]
    return list(dict.fromkeys([*others, *levelled, *part.expressions]))


def examine(name: str, part: Part, table: Table) -> Finding:
    expression = part.expressions.get(name)
    lessons = None if expression is None else expression.lessons(table)
    if lessons is not None:
        return lessons
    variable = Variable.read(name, table, expression)
    if part.kind in ("labels", "array"):
        return Quantity(rowwise=variable.is_rowwise())
    kind = variable.kind
    family = part.families.get(name)
    has_levels = family in LEVELLED or (family and kind not in ("number", "boolean"))
    if not has_levels and (part.kind == "numbers" or kind == "number"):
        values = variable.matrix(part.optional)
        reject_extreme(values, name)
        return Quantity(values.shape[1], variable.is_rowwise())
    reject_unusable(kind, name)
    declared = variable.declared
    order = None
    if declared and declared.levels:
        order = declared.levels
    elif isinstance(variable.series.dtype, pd.CategoricalDtype):
        order = tuple(variable.series.cat.categories.tolist())
    if family == "ordinal" and not (declared and declared.levels):
        reject_unordered(variable.series, name)
    return Levels(
        name,
        variable.factorized().counts(),
        is_text=kind == "text" and family != "categorical",
        order=order and tuple(map(as_level, order)),
        reference=None if declared is None else declared.reference,
        contrast=declared and declared.contrast,
        rowwise=variable.is_rowwise(),
        are_floats=_are_floats(variable),
    )


def _are_floats(variable: Variable) -> bool:
    """In ``C()``, whole numbers count as floats unless they came as integers, or may have: a
    column of integers becomes one of floats when it has a hole."""
    expression = variable.expression
    if expression is None or not expression.code.startswith("C("):
        return False
    if variable.series.dtype.kind != "f":
        return False
    columns = [
        variable.table.whole(key) for key in expression.columns if key in variable.table.keys
    ]
    has_fractions = bool((variable.series % 1 != 0).any())
    return has_fractions or any(x.dtype.kind == "f" and not x.hasnans for x in columns)
