"""``lag(x, k, by=g)`` and ``diff(x, k, by=g)`` in a formula.

The lag of a column becomes a column, which is made before rows are dropped. The lag of an
expression is that expression of the lagged columns, and a difference is an expression less its lag.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from tracereg.data.time import Lag
from tracereg.formula.functions import ELEMENTWISE
from tracereg.formula.tokens import Token, call, closing, present, split

SHIFTS = ("lag", "diff")
# More steps than this in one range are surely a mistake.
_MOST_STEPS = 5000
_USAGE = (
    "lag() and diff() take a column, an expression or cols(), then a number of steps from 0 or a "
    "range such as 1:3, and for a panel by=, as in lag(x, 2, by=firm)."
)


class _Series(NamedTuple):
    """One column or expression. ``name`` is how a formula would write it."""

    name: str
    tokens: list[Token]

    @property
    def is_column(self) -> bool:
        return len(self.tokens) == 1 and self.tokens[0].kind == "column"


@dataclass
class LagReader:
    """``functions`` are the `SHIFTS` that are to be read, and ``matching`` gives the columns of a
    call of ``cols()``. ``blocks`` has the variables that each call for several columns or steps
    stands for, by its text, and ``computed`` the tokens of those that are not columns."""

    text: str
    functions: Collection[str]
    matching: Callable[[list[Token]], list[str]]
    lags: dict[str, Lag] = field(default_factory=dict)
    blocks: dict[str, list[str]] = field(default_factory=dict)
    computed: dict[str, list[Token]] = field(default_factory=dict)

    def replaced(self, tokens: list[Token]) -> list[Token]:
        done: list[Token] = []
        position = 0
        while position < len(tokens):
            end = position
            is_method = bool(done) and done[-1].is_symbol(".")
            if _called(tokens, position) in self.functions and not is_method:
                end = closing(tokens, position + 1)
                done += self._shift(tokens[position : end + 1])
            else:
                done.append(tokens[position])
            position = end + 1
        return done

    def _shift(self, tokens: list[Token]) -> list[Token]:
        subject, *others = (present(each) for _, each in split(tokens[2:-1], ","))
        steps = [1]
        by = None
        for argument in others:
            name = argument[0].text if len(argument) > 2 and argument[1].is_symbol("=") else None
            value = argument[2:] if name else argument
            if name == "by" and len(value) == 1 and value[0].kind == "column":
                by = value[0].text
            elif name in (None, "k", "n", "lag") and argument is others[0]:
                steps = _steps(value)
            else:
                raise ValueError(_USAGE)
        shift = self._lagged if tokens[0].text == "lag" else self._differenced
        members = self._members(self.replaced(subject))
        shifted = [shift(member, step, by) for step in steps for member in members]
        start = tokens[0].start
        end = tokens[-1].end
        if len(shifted) > 1:
            self.blocks[self.text[start:end]] = [each.name for each in shifted]
            self.computed.update({x.name: x.tokens for x in shifted if not x.is_column})
            return [Token("name", self.text[start:end], start, end)]
        if shifted[0].is_column:
            return [Token("column", shifted[0].name, start, end)]
        return [tokens[0]._replace(text="I"), tokens[1], *shifted[0].tokens, tokens[-1]]

    def _members(self, subject: list[Token]) -> list[_Series]:
        """The subject itself or, if it holds a block, the subject of each of the block's own."""
        for position, token in enumerate(subject):
            end = position
            if _called(subject, position) in ("cols", "cbind"):
                end = closing(subject, position + 1)
            elif not (token.kind == "name" and token.text in self.blocks):
                continue
            members = self._block(subject[position : end + 1])
            before = subject[:position]
            after = subject[end + 1 :]
            if not (before or after):
                return members
            self._reject_whole_block([*before, *after], self._source(subject))
            opening = self.text[subject[0].start : token.start]
            ending = self.text[subject[end].end : subject[-1].end]
            return [
                _Series(opening + each.name + ending, [*before, *_bracketed(each.tokens), *after])
                for each in members
            ]
        return [_Series(self._source(subject), subject)]

    def _block(self, tokens: list[Token]) -> list[_Series]:
        name, inside = call(tokens)
        if name == "cbind":
            return [x for _, each in split(inside, ",") for x in self._members(present(each))]
        members = []
        for key in self.matching(tokens) if name else self.blocks[tokens[0].text]:
            is_plain = key.isidentifier() or key in self.lags or key in self.computed
            column = tokens[0]._replace(kind="column", text=key)
            members.append(
                _Series(key if is_plain else f"`{key}`", self.computed.get(key, [column]))
            )
        return members

    def _reject_whole_block(self, around: list[Token], written: str) -> None:
        """A block is shifted column by column, so what is around it must act on each alone."""
        called = {_called(around, position) for position in range(len(around))} - {""}
        has_second_block = any(x.kind == "name" and x.text in self.blocks for x in around)
        if has_second_block or not called <= ELEMENTWISE:
            raise ValueError(
                f"lag() and diff() take one block, in functions of single values such as log(); "
                f"found {written}. Put the lag inside the function, or make the columns beforehand."
            )

    def _lagged(self, series: _Series, steps: int, by: str | None) -> _Series:
        tokens = [
            x._replace(text=self._key(x.text, steps, by)) if x.kind == "column" else x
            for x in series.tokens
        ]
        name = tokens[0].text if series.is_column else _written("lag", series.name, steps, by)
        return _Series(name, tokens)

    def _differenced(self, series: _Series, steps: int, by: str | None) -> _Series:
        earlier = self._lagged(series, steps, by)
        minus = series.tokens[0]._replace(kind="symbol", text="-")
        name = _written("diff", series.name, None if steps == 1 else steps, by)
        return _Series(name, [*_bracketed(series.tokens), minus, *_bracketed(earlier.tokens)])

    def _source(self, tokens: list[Token]) -> str:
        return self.text[tokens[0].start : tokens[-1].end]

    def _key(self, column: str, steps: int, by: str | None) -> str:
        lag = Lag(column, steps, by)
        if column in self.lags:
            inner = self.lags[column]
            if inner.by != by:
                raise ValueError("A lag of a lag must have the same by=.")
            lag = Lag(inner.column, inner.steps + steps, by)
        key = _written("lag", lag.column, lag.steps, by)
        self.lags[key] = lag
        return key


def _written(function: str, subject: str, steps: int | None, by: str | None) -> str:
    arguments = [subject]
    if steps is not None:
        arguments.append(str(steps))
    if by is not None:
        arguments.append(f"by={by}")
    return f"{function}({', '.join(arguments)})"


def _bracketed(tokens: list[Token]) -> list[Token]:
    opening, ending = (tokens[0]._replace(kind="symbol", text=bracket) for bracket in "()")
    return [opening, *tokens, ending]


def _called(tokens: list[Token], position: int) -> str:
    """The name of the function whose call starts here, if one does."""
    opens = position + 1 < len(tokens) and tokens[position + 1].is_symbol("(")
    return tokens[position].text if opens and tokens[position].kind == "name" else ""


def _steps(tokens: list[Token]) -> list[int]:
    """From ``2``, ``1:3`` or ``c(1, 12)``."""
    name, inside = call(tokens)
    parts = [each for _, each in split(inside, ",")] if name == "c" else [tokens]
    steps: list[int] = []
    for part in parts:
        ends = [each for _, each in split(part, ":")]
        if len(ends) > 2 or not all(len(each) == 1 and each[0].text.isdecimal() for each in ends):
            raise ValueError(_USAGE)
        first, last = int(ends[0][0].text), int(ends[-1][0].text)
        if not 0 <= last - first < _MOST_STEPS:
            raise ValueError(_USAGE)
        steps += range(first, last + 1)
    return list(dict.fromkeys(steps))
