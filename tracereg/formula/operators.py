"""R's meaning for operators: logic acts on whole columns, TRUE counts as 1, and NA stays NA."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pandas as pd

from tracereg.data.types import UserData
from tracereg.data.values import as_level


def counted(values: UserData) -> UserData:
    """NumPy would add booleans as "or", and take their logarithms in half precision."""
    is_boolean = getattr(getattr(values, "dtype", None), "kind", "") == "b"
    return values.astype(float) if is_boolean else values


def logical(values: UserData) -> UserData:
    """True, false or NA."""
    if np.ndim(values) == 0:
        return pd.NA if pd.isna(values) else bool(values)
    if np.ndim(values) > 1:
        return np.asarray(values, bool)
    is_missing = np.array(pd.isna(values))
    return pd.arrays.BooleanArray(np.where(is_missing, False, values).astype(bool), is_missing)


def _plain(truth: UserData, *operands: UserData) -> UserData:
    """As an ordinary column, with the labels of the operands."""
    if not isinstance(truth, pd.arrays.BooleanArray):
        return truth
    index = next((x.index for x in operands if isinstance(x, pd.Series)), None)
    return pd.Series(truth if truth.isna().any() else truth.to_numpy(bool), index)


def _connect(connective: Callable[..., UserData], *operands: UserData) -> UserData:
    """pandas has R's logic, in which ``NA | TRUE`` is true."""
    return _plain(reduce(connective, map(logical, operands)), *operands)


def _negate(operand: UserData) -> UserData:
    truth = logical(operand)
    return not truth if isinstance(truth, bool) else _plain(~truth, operand)


def _compare(name: str, left: UserData, right: UserData) -> UserData:
    truth = logical(getattr(operator, name)(left, right))
    if isinstance(truth, pd.arrays.BooleanArray):
        truth[np.asarray(pd.isna(left) | pd.isna(right))] = pd.NA
    return _plain(truth, left, right)


def _is_in(values: UserData, among: UserData) -> UserData:
    """Never NA. As in R, 2 and "2" match."""
    if np.ndim(values) == 0:
        return values in among
    wanted = {_as_text(x) for x in (among if pd.api.types.is_list_like(among) else [among])}
    codes, distinct = pd.factorize(pd.Series(values), use_na_sentinel=False)
    matches = np.array([_as_text(x) in wanted for x in distinct], bool)
    return _plain(logical(matches[codes]), values)


def _as_text(value: UserData) -> str | None:
    return None if pd.isna(value) else str(as_level(value))


OPERATOR_FUNCTIONS = {
    "_counted": counted,
    "_And": partial(_connect, operator.and_),
    "_Or": partial(_connect, operator.or_),
    "_Not": _negate,
    "_Compare": _compare,
    "_In": _is_in,
}
_COMPARISONS = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def _call(name: str, *operands: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(operands), [])


class _Rewriter(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return ast.BinOp(self._counted(node.left), node.op, self._counted(node.right))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return _call(f"_{type(node.op).__name__}", *map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("_Not", self.visit(node.operand))
        return ast.UnaryOp(node.op, self._counted(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        kind = type(node.ops[0])
        if len(node.ops) > 1 or kind not in (ast.In, *_COMPARISONS):
            return node
        if kind is ast.In:
            return _call("_In", node.left, node.comparators[0])
        return _call("_Compare", ast.Constant(_COMPARISONS[kind]), node.left, node.comparators[0])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        is_where = ast.unparse(node.func) == "np.where" and len(node.args) == 3
        return _call("ifelse", *node.args) if is_where else node

    def _counted(self, node: ast.expr) -> ast.expr:
        operand: ast.expr = self.visit(node)
        return operand if isinstance(operand, ast.BinOp) else _call("_counted", operand)


def with_r_operators(tree: ast.Expression) -> ast.Expression:
    return ast.fix_missing_locations(_Rewriter().visit(tree))
