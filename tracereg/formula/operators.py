"""R's meaning for operators: logic acts on whole columns, and in arithmetic TRUE is 1."""

from __future__ import annotations

import ast
from functools import reduce

import numpy as np

from tracereg.data.types import UserData


def _counted(values: UserData) -> UserData:
    """NumPy would add booleans as "or"."""
    is_boolean = getattr(getattr(values, "dtype", None), "kind", "") == "b"
    return values.astype(float) if is_boolean else values


OPERATOR_FUNCTIONS = {
    "_counted": _counted,
    "_And": lambda *operands: reduce(np.logical_and, operands),
    "_Or": lambda *operands: reduce(np.logical_or, operands),
    "_Not": np.logical_not,
}


def _call(name: str, *operands: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(operands), [])


class _Rewriter(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left, right = (_call("_counted", self.visit(side)) for side in (node.left, node.right))
        return ast.BinOp(left, node.op, right)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return _call(f"_{type(node.op).__name__}", *map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("_Not", operand)
        return ast.UnaryOp(node.op, _call("_counted", operand))


def with_r_operators(tree: ast.Expression) -> ast.Expression:
    return ast.fix_missing_locations(_Rewriter().visit(tree))
