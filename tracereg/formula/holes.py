"""Which missing values make a term missing, so that their rows are dropped.

R computes the term and drops the rows in which it is NA. That is safe only for operations that are
known to pass NA on: a function of the user's might turn it into anything. So R's way is followed in
the largest parts of a term that are made of such operations. Elsewhere any missing value drops its
row, unless the term asks somewhere whether that very column is missing.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tracereg.formula.functions import CONSTANTS, ELEMENTWISE, FUNCTIONS

_COLUMN = re.compile(r"_\d+")
# These look at whether their first argument is missing, and give a value anyway.
_HANDLERS = {"is_na", "isna", "isnull", "notna", "notnull", "isnan", "fillna", "nan_to_num"}
# With these, a missing input need not make a missing value, or the reverse.
_CONDITIONALS = {"ifelse", "where", "na_rm", "NA"}
_OURS = {*FUNCTIONS, *CONSTANTS}


class Holes(NamedTuple):
    """A row is dropped if it lacks one of the ``columns``, given by their positions, or if the
    value of one of the ``parts``, given as code, is missing."""

    columns: list[int]
    parts: list[str]


def holes_of(code: str, users_names: Collection[str]) -> Holes:
    tree = ast.parse(code, mode="eval").body
    handled = {column for subject in _subjects(tree) for column in columns_in(subject)}
    columns: set[int] = set()
    parts = []
    for part in _known_parts(tree, users_names):
        if _is_conditional(part):
            parts.append(ast.unparse(part))
        else:
            columns |= columns_in(part) - handled
    return Holes(sorted(columns), parts)


def columns_in(node: ast.AST) -> set[int]:
    names = (x.id for x in ast.walk(node) if isinstance(x, ast.Name))
    return {int(name[1:]) for name in names if _COLUMN.fullmatch(name)}


def _name(node: ast.AST) -> str:
    """Of a variable, attribute or keyword."""
    return (
        getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", "") or ""
    )


def _subjects(tree: ast.AST) -> Iterator[ast.AST]:
    """What the handlers are asked about: x in ``is_na(x)`` and in ``x.fillna(0)``."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _name(node.func) in _HANDLERS:
            is_method = isinstance(node.func, ast.Attribute) and columns_in(node.func)
            yield from [node.func] if is_method else node.args[:1]


def _is_conditional(part: ast.AST) -> bool:
    return any(
        isinstance(node, ast.BoolOp | ast.In) or _name(node) in _HANDLERS | _CONDITIONALS
        for node in ast.walk(part)
    )


def _known_parts(node: ast.AST, users_names: Collection[str]) -> Iterator[ast.AST]:
    if not columns_in(node):
        return
    if isinstance(node, ast.Name) or _passes_na_on(node, users_names):
        yield node
        return
    for child in ast.iter_child_nodes(node):
        yield from _known_parts(child, users_names)


def _passes_na_on(node: ast.AST, users_names: Collection[str]) -> bool:
    if not columns_in(node) or isinstance(node, ast.Name):
        # The variables of a lambda or comprehension mean nothing outside it.
        names = [x.id for x in ast.walk(node) if isinstance(x, ast.Name)]
        return all(_COLUMN.fullmatch(x) or x in users_names or x in _OURS for x in names)
    if isinstance(node, ast.Call):
        name = _name(node.func)
        if name not in _HANDLERS and (name not in ELEMENTWISE | {"where"} or name in users_names):
            return False
        owner = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        operands: list[ast.AST] = [*owner, *node.args, *(x.value for x in node.keywords)]
    elif isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare):
        operands = list(ast.iter_child_nodes(node))
    else:
        return False
    return all(_passes_na_on(operand, users_names) for operand in operands)
