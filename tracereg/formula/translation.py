"""From the tokens of an expression to its name, its Python code, and the caller's names in it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Sequence

import numpy as np
import pandas as pd
import patsy

from tracereg.arguments import suggestion
from tracereg.data.table import Table
from tracereg.formula.expression import Expression
from tracereg.formula.functions import CONSTANTS, FUNCTIONS, R_SPELLINGS
from tracereg.formula.namespace import Namespace, capture
from tracereg.formula.tokens import OPENING, Token, closing
from tracereg.formula.transforms import TRANSFORMS

# R's %% and its like bind more tightly than * and /, and less tightly than a sign or a power.
_SPECIAL = ("%%", "%/%", "%in%")
_TIGHT = ("^", "**", ".")
# These look like functions, but are part of the formula's own syntax.
_READ_BY_PARSER = ("Condition", "cbind", "cols", "lag", "diff", "offset", "lowrank", "treated")


def translate(
    text: str, tokens: list[Token], table: Table, namespace: Namespace, block: Sequence[str] = ()
) -> Expression:
    """``block`` has the columns that any tokens of that kind stand for."""
    columns = tuple(dict.fromkeys(token.text for token in tokens if token.kind == "column"))
    try:
        tree = ast.parse(_as_python(tokens, columns), mode="eval")
    except SyntaxError:
        raise ValueError(
            f"Cannot read {text!r} in the formula. Join terms with +, and put a column name that "
            "has spaces or symbols in `backticks`."
        ) from None
    names = _callers_names(tree, len(columns) + bool(block), table, namespace)
    if not (columns or block):
        raise ValueError(
            f"The term {text} uses no column of the data. "
            "A column whose name is a number needs `backticks` here."
        )
    return Expression(text, ast.unparse(tree), (*columns, *block), names, block=len(block))


def patsy_name(text: str, tokens: list[Token]) -> str:
    """With patsy's spacing, unless it has syntax that patsy would not read as we do."""
    for token in tokens:
        written = text[token.start - tokens[0].start : token.end - tokens[0].start]
        is_odd_name = token.kind == "column" and not (written.isidentifier() or written[:2] == "Q(")
        if is_odd_name or (written in R_SPELLINGS and written not in ("&", "|")):
            return text
    return str(patsy.EvalFactor(text).name())


def _as_python(tokens: list[Token], columns: tuple[str, ...]) -> str:
    """With brackets around each chain of special operators."""
    done = ""
    chain = ""
    is_special = False
    wants_operand = True
    position = 0
    while position < len(tokens):
        token = tokens[position]
        text = _spelling(token, columns)
        is_operand = token.kind != "symbol" or token.is_symbol(*OPENING)
        if token.is_symbol(*OPENING):
            end = closing(tokens, position)
            text += _as_python(tokens[position + 1 : end], columns) + tokens[end].text
            position = end
        is_sign = wants_operand and token.is_symbol("+", "-")
        if is_operand or is_sign or token.is_symbol(*_SPECIAL, *_TIGHT):
            chain += f" {text}"
            is_special |= token.is_symbol(*_SPECIAL)
        else:
            done += f"({chain}) {text} " if is_special else f"{chain} {text} "
            chain = ""
            is_special = False
        wants_operand = not is_operand
        position += 1
    return (done + (f"({chain})" if is_special else chain)).strip()


def _spelling(token: Token, columns: tuple[str, ...]) -> str:
    if token.kind == "column":
        return f"_{columns.index(token.text)}"
    if token.kind == "block":
        return f"_{len(columns)}"
    return R_SPELLINGS.get(token.text, token.text)


def _callers_names(
    tree: ast.AST, columns: int, table: Table, namespace: Namespace
) -> dict[str, object]:
    nodes = list(ast.walk(tree))
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    uses = [node for node in nodes if isinstance(node, ast.Name)]
    local = {f"_{number}" for number in range(columns)}
    local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {node.id for node in uses if isinstance(node.ctx, ast.Store)}
    names = {}
    for node in uses:
        name = node.id
        is_called = id(node) in called
        if name in local:
            continue
        if name in namespace and _hides_ours(name, namespace, is_called):
            _reject_rows(name, namespace[name], table)
            names[name] = capture(name, namespace[name])
        elif not (name in FUNCTIONS or name in TRANSFORMS or name in CONSTANTS):
            _check_builtin(name, is_called, table)
    return names


def _hides_ours(name: str, namespace: Namespace, is_called: bool) -> bool:
    """The caller's own definition hides ours; an import such as ``math.log`` does not."""
    if not (is_called and (name in FUNCTIONS or name in TRANSFORMS)):
        return True
    value = namespace[name]
    return callable(value) and getattr(value, "__module__", "") == namespace.get("__name__")


def _reject_rows(name: str, value: object, table: Table) -> None:
    is_column = isinstance(value, np.ndarray | pd.Series) and value.shape[:1] == (len(table),)
    if is_column or isinstance(value, pd.DataFrame):
        raise ValueError(
            f"{name!r} is a variable of your program, not a column of the data, so it could not "
            "follow dropped or new rows. Add it to the data."
        )


def _check_builtin(name: str, is_called: bool, table: Table) -> None:
    if is_called and not hasattr(builtins, name):
        known = [*FUNCTIONS, *TRANSFORMS, *_READ_BY_PARSER]
        if name in known:
            raise ValueError(f"{name}() cannot stand inside another function or an interaction.")
        raise ValueError(
            f"The formula calls an unknown function {name!r}.{suggestion(name, known)}"
        )
    if not is_called and name not in ("float", "int", "str", "bool"):
        raise table.unknown(name)
