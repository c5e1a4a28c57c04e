"""A piece of Python inside a formula, such as ``log(x + 1)``.

Columns appear in the code only as ``_0``, ``_1`` and so on, so a header is never evaluated. patsy
finds the stateful transforms in the code, and the order of the passes in which they must learn.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import patsy

from tracereg.data.table import Table
from tracereg.data.types import UserData
from tracereg.data.values import kind_of, reject_disguised, tidy
from tracereg.formula.functions import CONSTANTS, FUNCTIONS
from tracereg.formula.holes import Holes, columns_in, holes_of
from tracereg.formula.namespace import Reference
from tracereg.formula.operators import OPERATOR_FUNCTIONS, with_r_operators
from tracereg.formula.summaries import Call
from tracereg.formula.transforms import TRANSFORMS, Lesson, State, Transform
from tracereg.linalg.arrays import Mask


@dataclass(frozen=True)
class Lessons:
    """What one pass over the rows has for the transforms that were ready, by their positions."""

    by_transform: dict[int, Lesson]

    def merge(self, other: Lessons) -> Lessons:
        pairs = self.by_transform.items()
        return Lessons({n: lesson.merge(other.by_transform[n]) for n, lesson in pairs})


class _Plan(NamedTuple):
    """The code with an object in place of each stateful transform, and their names by pass."""

    code: str
    transforms: dict[str, Transform]
    memorize_code: dict[str, str]
    passes: list[set[str]]


@dataclass(frozen=True, eq=False)
class Expression:
    """``states`` belong to the transforms in the code, by their positions from the left.

    ``names`` are the caller's functions and constants. ``rowwise`` is False if a row's value was
    seen to depend on other rows, as in ``x - x.mean()``. The last ``block`` of the ``columns``
    are one operand, a matrix, as in ``log(cols('y*'))``.
    """

    text: str
    code: str
    columns: tuple[str, ...]
    names: dict[str, object]
    states: dict[int, State] = field(default_factory=dict)
    rowwise: bool = True
    block: int = 0

    @cached_property
    def _used_names(self) -> set[str]:
        nodes = ast.walk(ast.parse(self.code))
        return {getattr(node, "id", getattr(node, "attr", "")) for node in nodes}

    @cached_property
    def _python(self) -> str:
        return ast.unparse(with_r_operators(ast.parse(self.code, mode="eval")))

    @cached_property
    def _holes(self) -> Holes:
        return holes_of(self.code, self.names)

    @property
    def required(self) -> list[str]:
        """The columns in which a missing value makes the term missing, whatever the others hold."""
        single = self._single_columns
        return [*(single[x] for x in self._holes.columns if x < len(single)), *self.block_columns]

    @property
    def _single_columns(self) -> tuple[str, ...]:
        return self.columns[: len(self.columns) - self.block]

    @property
    def block_columns(self) -> tuple[str, ...]:
        return self.columns[len(self.columns) - self.block :]

    def missing(self, table: Table) -> Mask:
        """The rows in which the term is missing for any other reason."""
        missing = np.zeros(len(table), bool)
        for code in self._holes.parts:
            read = [self.columns[position] for position in columns_in(ast.parse(code))]
            # Without a missing input or an NA of its own, NaN is an error, as in log(-1).
            may_be_missing = table.missing(read) | ("NA" in self._used_names)
            if may_be_missing.any():
                values = np.asarray(pd.isna(replace(self, code=code).evaluate(table)))
                missing |= may_be_missing & values.reshape(len(table), -1).any(axis=1)
        return missing

    def evaluate(self, table: Table) -> UserData:
        scope = self._scope()
        plan = self._plan(scope)
        with self._blaming(table):
            values = eval(plan.code, scope | plan.transforms | self._operands(table))
        if self.block and np.shape(values) == (len(table), self.block):
            # A comparison would turn a hole into False.
            holes = np.isnan(table.numbers(self.block_columns).array())
            return np.where(holes, np.nan, values) if holes.any() else values
        return values

    def lessons(self, table: Table) -> Lessons | None:
        """For the next pass of transforms, or None if all have learned."""
        scope = self._scope()
        plan = self._plan(scope)
        position = {name: number for number, name in enumerate(plan.transforms)}
        waiting = [names for names in plan.passes if position[min(names)] not in self.states]
        if not waiting:
            return None
        scope |= {**plan.transforms, **self._operands(table)}
        recorder = SimpleNamespace(memorize_chunk=lambda *given, **named: Call(given, named))
        found = {}
        with self._blaming(table):
            for name in waiting[0]:
                call = eval(plan.memorize_code[name], scope | {name: recorder})
                found[position[name]] = Lesson.of(plan.transforms[name], call)
        return Lessons(found)

    def learn(self, lessons: Lessons) -> Expression:
        transforms = list(self._plan(self._scope()).transforms.values())
        with self._blaming():
            learned = {n: lesson.teach(transforms[n]) for n, lesson in lessons.by_transform.items()}
        return replace(self, states=self.states | learned)

    def width_from(self, lessons: Lessons) -> int | None:
        """If the code is one transform of a bare column, its width, which then takes no pass."""
        call = self._call_of(TRANSFORMS)
        if call is None or self.block or not isinstance(call.args[0], ast.Name):
            return None
        transforms = list(self._plan(self._scope()).transforms.values())
        if len(transforms) != 1:
            return None
        example = lessons.by_transform[0].example
        if not example.arguments:
            return None
        with self._blaming():
            return int(np.size(transforms[0].transform(*example.arguments, **example.keywords)))

    def without_contrast(self) -> Expression:
        """Once the columns are laid out, ``C()`` needs no contrast, which may not be savable."""
        call = self._call_of(["C"])
        if call is None or "C" in self.names:
            return self
        bare = replace(self, code=ast.unparse(ast.Call(call.func, call.args[:1], [])))
        return replace(bare, names={x: y for x, y in self.names.items() if x in bare._used_names})

    def _call_of(self, functions: Collection[str]) -> ast.Call | None:
        """The whole code, if it calls one of these functions with a positional argument."""
        root = ast.parse(self.code, mode="eval").body
        if isinstance(root, ast.Call) and getattr(root.func, "id", "") in functions and root.args:
            return root
        return None

    def _scope(self) -> dict[str, object]:
        own = {x: y.resolve() if isinstance(y, Reference) else y for x, y in self.names.items()}
        return {**OPERATOR_FUNCTIONS, **CONSTANTS, **FUNCTIONS, **TRANSFORMS, **own}

    def _plan(self, scope: Mapping[str, object]) -> _Plan:
        """patsy would also run the code, but a lambda in it could then see no name."""
        if not any(hasattr(scope.get(x), "__patsy_stateful_transform__") for x in self._used_names):
            return _Plan(self._python, {}, {}, [])
        memo: dict[str, UserData] = {}
        patsy.EvalFactor(self._python).memorize_passes_needed(memo, patsy.EvalEnvironment([scope]))
        for number, transform in enumerate(memo["transforms"].values()):
            vars(transform).update(self.states.get(number, {}))
        return _Plan(
            memo["eval_code"], memo["transforms"], memo["memorize_code"], memo["pass_bins"]
        )

    def _operands(self, table: Table) -> dict[str, object]:
        """Copies, because the user's function may write to its argument."""
        operands = [
            table.array(key).astype(float)
            if key in table.arrays
            else tidy(table.series(key)).copy()
            for key in self._single_columns
        ]
        if self.block:  # As in R, a column then applies to each column of the block.
            operands = [np.asarray(x)[:, None] if x.ndim == 1 else x for x in operands]
            operands.append(table.numbers(self.block_columns).dense())
        return {f"_{number}": operand for number, operand in enumerate(operands)}

    @contextmanager
    def _blaming(self, table: Table | None = None) -> Iterator[None]:
        """Any failure names the term or, if that is the likely cause, a column of text."""
        try:
            with np.errstate(all="ignore"):
                yield
        except Exception as error:
            if table is not None:
                for key in self.columns:
                    if key not in table.arrays and kind_of(table.series(key)) == "text":
                        reject_disguised(table.factorized(key).counts(), key, table.series(key))
            raise ValueError(f"The term {self.text} could not be computed: {error}") from error
