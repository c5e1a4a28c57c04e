"""Splitting a formula into tokens. Wherever the text spells a column's name, that name wins,
unless the same text is also a formula of other columns.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tracereg.data.table import Table, key_of

_TOKEN = re.compile(
    r"""`(?P<quoted>[^`]*)`
      | Q\(\s*(?P<quote>['"])(?P<wrapped>.*?)(?P=quote)\s*\)
      | (?P<string>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?![\w.])
      | (?P<name>\.?\w[\w.]*)
      | (?P<symbol>%%|%/%|%in%|\*\*|//|<<|>>|[=!<>]=|\S)""",
    re.VERBOSE,
)
# After a column's name, these mean that it was only the start of a word, a function or a keyword.
_CONTINUES = re.compile(r"\w|\s*\(|\s*=(?!=)")
_NEVER_STARTS_A_NAME = set("`'\"~+-*/:^(),[]=")
_IN_FORMULAS = {*"+-*/:^(),", "**"}
OPENING = "([{"
CLOSING = ")]}"


class Token(NamedTuple):
    """``kind`` is column, name, number, string, symbol or block. It is at ``start:end``."""

    kind: str
    text: str
    start: int
    end: int

    def is_symbol(self, *symbols: str) -> bool:
        return self.kind == "symbol" and self.text in symbols


def scan(formula: str, table: Table, functions: Collection[str]) -> list[Token]:
    lengths = sorted({*map(len, table.keys), *map(len, table.arrays)} - {0}, reverse=True)
    tokens = []
    position = 0
    while position < len(formula):
        if formula[position].isspace():
            position += 1
            continue
        token = _plain_token(formula, position)
        if formula[position] not in _NEVER_STARTS_A_NAME:
            column = _column_token(formula, token, table, lengths)
            if column and column.end > token.end and _is_formula(column.text, table, functions):
                raise ValueError(
                    f"{column.text!r} is a column's name, and also a formula of other columns. "
                    "For the column, put it in `backticks`. For the formula, space it differently."
                )
            token = column or token
        tokens.append(token)
        position = token.end
    return tokens


def _is_formula(text: str, table: Table, functions: Collection[str]) -> bool:
    """Whether the text is made of columns, joined by a formula's operators or inside functions."""
    spelt = []
    for match in _TOKEN.finditer(text):
        if match[0] in table and match.lastgroup == "name":
            spelt.append("column")
        elif match[0] in functions and text[match.end() :].startswith("("):
            spelt.append("function")
        elif match.lastgroup == "number" or match[0] in _IN_FORMULAS:
            spelt.append(match[0].replace(":", "*"))
        else:
            return False
    code = " ".join(spelt)
    try:
        ast.parse(code, mode="eval")
    except SyntaxError:
        return False
    return "column" in code and "column (" not in code


def _plain_token(formula: str, position: int) -> Token:
    match = _TOKEN.match(formula, position)
    assert match is not None
    assert match.lastgroup is not None
    if match.lastgroup in ("quoted", "wrapped"):
        return Token("column", key_of(match[match.lastgroup]), *match.span())
    if match[0] in "`'\"":
        raise ValueError(f"The formula opens a {match[0]} that it does not close.")
    return Token(match.lastgroup, match[0], *match.span())


def _column_token(formula: str, plain: Token, table: Table, lengths: list[int]) -> Token | None:
    """The longest column name that starts where ``plain`` does."""
    for length in lengths:
        end = plain.start + length
        key = formula[plain.start : end]
        if end > len(formula) or key not in table or _CONTINUES.match(formula, end):
            continue
        # A bare number is a number until the parser finds it standing where a term belongs.
        if key == "." or (plain.kind in ("number", "column") and end <= plain.end):
            return None
        return Token("column", key, plain.start, end)
    return None


class Stretch(NamedTuple):
    separator: str
    tokens: list[Token]


def split(tokens: list[Token], *separators: str) -> Iterator[Stretch]:
    """The stretches between separators outside all brackets, each with the separator before it."""
    separator = ""
    start = 0
    depth = 0
    for position, token in enumerate(tokens):
        if token.kind != "symbol":
            continue
        depth += (token.text in OPENING) - (token.text in CLOSING)
        if depth < 0:
            break
        if depth == 0 and token.text in separators:
            yield Stretch(separator, tokens[start:position])
            separator = token.text
            start = position + 1
    if depth:
        raise ValueError("The formula's brackets do not match.")
    yield Stretch(separator, tokens[start:])


def closing(tokens: list[Token], opening: int) -> int:
    """The position of the bracket that closes the one at ``opening``."""
    depth = 0
    for position in range(opening, len(tokens)):
        depth += tokens[position].is_symbol(*OPENING) - tokens[position].is_symbol(*CLOSING)
        if depth == 0:
            return position
    raise ValueError("The formula's brackets do not match.")


def is_bracketed(tokens: list[Token]) -> bool:
    """Whether one pair of round brackets holds all the others."""
    return tokens[0].is_symbol("(") and closing(tokens, 0) == len(tokens) - 1


class FunctionCall(NamedTuple):
    name: str
    inside: list[Token]


def call(tokens: list[Token]) -> FunctionCall:
    """The name and the inside of ``name(...)``, or no name if the tokens are anything else."""
    if len(tokens) > 2 and tokens[0].kind == "name" and is_bracketed(tokens[1:]):
        return FunctionCall(tokens[0].text, tokens[2:-1])
    return FunctionCall("", tokens)


def present(tokens: list[Token]) -> list[Token]:
    if not tokens:
        raise ValueError("The formula has an operator or a bracket with nothing beside it.")
    return tokens
