"""``lag(x, k, by=g)`` in a formula: each becomes a column, which is made before rows are dropped.

The lag of an expression is that expression of the lagged columns.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tracereg.data.time import Lag
from tracereg.formula.tokens import Token, call, closing, present, split

# More steps than this in one range are surely a mistake.
_MOST_STEPS = 5000
_USAGE = (
    "lag() takes a column, an expression or cols(), then a number of steps from 0 or a range such "
    "as 1:3, and for a panel by=, as in lag(x, 2, by=firm)."
)


@dataclass
class LagReader:
    """``matching`` gives the columns of a call of ``cols()``. ``blocks`` has the columns that each
    lag of several columns or steps stands for, by its text."""

    text: str
    matching: Callable[[list[Token]], list[str]]
    lags: dict[str, Lag] = field(default_factory=dict)
    blocks: dict[str, list[str]] = field(default_factory=dict)

    def replaced(self, tokens: list[Token]) -> list[Token]:
        done: list[Token] = []
        position = 0
        while position < len(tokens):
            end = position
            is_method = bool(done) and done[-1].is_symbol(".")
            if _opens_lag(tokens[position : position + 2]) and not is_method:
                end = closing(tokens, position + 1)
                done += self._lag(tokens[position : end + 1])
            else:
                done.append(tokens[position])
            position = end + 1
        return done

    def _lag(self, tokens: list[Token]) -> list[Token]:
        subject, *others = (present(each) for _, each in split(tokens[2:-1], ","))
        steps = [1]
        by = None
        for argument in others:
            name = argument[0].text if len(argument) > 2 and argument[1].is_symbol("=") else None
            value = argument[2:] if name else argument
            if name == "by" and len(value) == 1 and value[0].kind == "column":
                by = value[0].text
            elif name in (None, "k", "n") and argument is others[0]:
                steps = _steps(value)
            else:
                raise ValueError(_USAGE)
        subject = self.replaced(subject)
        start = tokens[0].start
        end = tokens[-1].end
        columns = self._columns(subject)
        if columns:
            keys = [self._key(column, step, by) for step in steps for column in columns]
            if len(keys) == 1:
                return [Token("column", keys[0], start, end)]
            self.blocks[self.text[start:end]] = keys
            return [Token("name", self.text[start:end], start, end)]
        if len(steps) > 1:
            raise ValueError("The lag of an expression takes one number of steps.")
        inside = [
            x._replace(text=self._key(x.text, steps[0], by)) if x.kind == "column" else x
            for x in subject
        ]
        return [tokens[0]._replace(text="I"), tokens[1], *inside, tokens[-1]]

    def _columns(self, subject: list[Token]) -> list[str]:
        """There are none if the subject is an expression."""
        name, inside = call(subject)
        if name == "cols":
            return self.matching(subject)
        listed = [each for _, each in split(inside, ",")] if name == "cbind" else [subject]
        if all(len(each) == 1 and each[0].kind == "column" for each in listed):
            return [each[0].text for each in listed]
        return []

    def _key(self, column: str, steps: int, by: str | None) -> str:
        lag = Lag(column, steps, by)
        if column in self.lags:
            inner = self.lags[column]
            if inner.by != by:
                raise ValueError("A lag of a lag must have the same by=.")
            lag = Lag(inner.column, inner.steps + steps, by)
        key = f"lag({lag.column}, {lag.steps}" + (")" if by is None else f", by={by})")
        self.lags[key] = lag
        return key


def _opens_lag(pair: list[Token]) -> bool:
    return [(token.kind, token.text) for token in pair] == [("name", "lag"), ("symbol", "(")]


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
