"""A piece of Python inside a formula, such as ``log(x + 1)``.

Columns appear in the code only as ``_0``, ``_1`` and so on, so a header is never evaluated.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import suggestion
from tracereg.formula.functions import CONSTANTS, FUNCTIONS, HANDLES_MISSING, R_SPELLINGS
from tracereg.formula.namespace import Reference, capture
from tracereg.formula.operators import OPERATOR_FUNCTIONS, with_r_operators
from tracereg.formula.table import Table
from tracereg.formula.tokens import Token
from tracereg.formula.transforms import TRANSFORMS
from tracereg.formula.values import kind_of, reject_disguised, tidy
from tracereg.linalg.arrays import Array
from tracereg.records import record


@dataclass
class Unlearned(Exception):
    """Evaluation reached a transform without a state. It carries what is needed to learn one."""

    transform: str
    arguments: tuple
    options: dict[str, Any]
    summary: Any
    example: Array

    def merge(self, other: Unlearned) -> Unlearned:
        return replace(self, summary=self.summary.merge(other.summary))

    def __reduce__(self) -> tuple:
        return Unlearned, tuple(vars(self).values())


@record("expression")
class Expression:
    """``states`` belong to the transforms in the code, in the order in which they are called.

    ``rowwise`` is False if a row's value was seen to depend on other rows, as in ``x - x.mean()``.
    """

    text: str
    code: str
    columns: tuple[str, ...]
    names: dict[str, Any]
    states: tuple[dict[str, Any], ...] = ()
    rowwise: bool = True

    @property
    def handles_missing(self) -> bool:
        return not HANDLES_MISSING.isdisjoint(_compiled(self.code).co_names)

    def evaluate(self, table: Table) -> Any:
        states = iter(self.states)

        def transform(name: str, x: Any, *arguments: Any, **options: Any) -> Any:
            chosen, x = TRANSFORMS[name], np.asarray(x, dtype=float)
            if not np.isfinite(x).all():
                raise ValueError(f"{name}() was given missing or infinite values")
            if (state := next(states, None)) is None:
                raise Unlearned(name, arguments, options, chosen.summarize(x), x[:1].copy())
            return chosen.apply(x, **state)

        scope = {
            **OPERATOR_FUNCTIONS,
            **CONSTANTS,
            **FUNCTIONS,
            **{name: partial(transform, name) for name in TRANSFORMS},
        }
        for name, value in self.names.items():
            scope[name] = value.resolve() if isinstance(value, Reference) else value
        scope.update(
            {f"_{number}": _operand(table, key) for number, key in enumerate(self.columns)}
        )
        try:
            with np.errstate(all="ignore"):
                return eval(_compiled(self.code), scope)
        except Unlearned:
            raise
        except Exception as error:
            self._blame_text(table)
            raise self.failure(error) from error

    def learn(self, reached: Unlearned) -> tuple[Expression, int | None]:
        """The expression with one more state, and its width if that transform is all of it."""
        chosen = TRANSFORMS[reached.transform]
        try:
            state = chosen.learn(reached.summary, *reached.arguments, **reached.options)
            width = chosen.apply(reached.example, **state).size
        except (TypeError, ValueError) as error:
            raise self.failure(error) from error
        root = ast.parse(self.code, mode="eval").body
        calls = [
            node
            for node in ast.walk(root)
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in TRANSFORMS
        ]
        is_all = root in calls and len(calls) == len(self.states) + 1
        return replace(self, states=(*self.states, state)), width if is_all else None

    def failure(self, error: Exception) -> ValueError:
        reason = re.sub(r"_learn_\w+\(\)", "the function", str(error))
        return ValueError(f"The term {self.text} could not be computed: {reason}")

    def _blame_text(self, table: Table) -> None:
        for key in self.columns:
            column = table.column(key)
            if key not in table.arrays and kind_of(column) == "text":
                reject_disguised(table.factorized(key).counts(), key, column)


def _operand(table: Table, key: str) -> Any:
    """A copy, because the user's function may write to its argument."""
    values = table.column(key)
    return values.astype(float) if key in table.arrays else tidy(values).copy()


@lru_cache(maxsize=1024)
def _compiled(code: str) -> Any:
    return compile(with_r_operators(ast.parse(code, mode="eval")), "<formula>", "eval")


def build(text: str, tokens: list[Token], table: Table, namespace: Mapping[str, Any]) -> Expression:
    columns = tuple(dict.fromkeys(token.text for token in tokens if token.kind == "column"))
    try:
        tree = ast.parse(" ".join(_spelling(token, columns) for token in tokens), mode="eval")
    except SyntaxError:
        raise ValueError(
            f"Cannot read {text!r} in the formula. Join terms with +, and put a column name that "
            "has spaces or symbols in `backticks`."
        ) from None
    names = _callers_names(tree, len(columns), table, namespace)
    if not columns:
        raise ValueError(
            f"The term {text} uses no column of the data. "
            "A column whose name is a number needs `backticks` here."
        )
    return Expression(text, ast.unparse(tree), columns, names)


def _spelling(token: Token, columns: tuple[str, ...]) -> str:
    if token.kind == "column":
        return f"_{columns.index(token.text)}"
    return R_SPELLINGS.get(token.text, token.text)


def _callers_names(
    tree: ast.AST, columns: int, table: Table, namespace: Mapping[str, Any]
) -> dict[str, Any]:
    nodes = list(ast.walk(tree))
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    local = {f"_{number}" for number in range(columns)}
    local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    uses = [node for node in nodes if isinstance(node, ast.Name)]
    local |= {node.id for node in uses if isinstance(node.ctx, ast.Store)}
    names = {}
    for node in uses:
        name, is_called = node.id, id(node) in called
        if name in local:
            continue
        if name in namespace and _shadows(name, namespace, is_called):
            names[name] = capture(name, _not_rows(name, namespace[name], table))
        elif not (name in FUNCTIONS or name in TRANSFORMS or name in CONSTANTS):
            _check_builtin(name, is_called, table)
    return names


def _shadows(name: str, namespace: Mapping[str, Any], is_called: bool) -> bool:
    """The caller's own definition hides ours; an import such as ``math.log`` does not."""
    if not (is_called and (name in FUNCTIONS or name in TRANSFORMS)):
        return True
    value = namespace[name]
    return callable(value) and getattr(value, "__module__", "") == namespace.get("__name__")


def _not_rows(name: str, value: Any, table: Table) -> Any:
    is_column = isinstance(value, np.ndarray | pd.Series) and value.shape[:1] == (len(table),)
    if is_column or isinstance(value, pd.DataFrame):
        raise ValueError(
            f"{name!r} is a variable of your program, not a column of the data, so it could not "
            "follow dropped or new rows. Add it to the data."
        )
    return value


def _check_builtin(name: str, is_called: bool, table: Table) -> None:
    if is_called and not hasattr(builtins, name):
        known = [*FUNCTIONS, *TRANSFORMS, "Condition", "cbind", "cols", "offset", "lowrank"]
        if name in known:
            raise ValueError(f"{name}() cannot stand inside another function or an interaction.")
        raise ValueError(
            f"The formula calls an unknown function {name!r}.{suggestion(name, known)}"
        )
    if not is_called and name not in ("float", "int", "str", "bool"):
        raise table.unknown(name)
