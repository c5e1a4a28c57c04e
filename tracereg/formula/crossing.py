"""Expanding products such as ``(a + b)^2`` into terms. patsy does the algebra, on aliases."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import patsy

from tracereg.formula.tokens import Token, is_bracketed, present, split

OPERATORS = ("+", "-", "*", "/", ":", "^", "**", "%in%")
MAX_CROSSED_TERMS = 20_000


class _Translated(NamedTuple):
    """Some tokens in patsy's language, and about how many terms they make."""

    text: str
    terms: int


class Crossing:
    """One summand. ``variables`` gives those that an operand stands for."""

    def __init__(
        self, tokens: list[Token], variables: Callable[[list[Token]], list[str]], written: str
    ) -> None:
        self._variables = variables
        self._written = written
        self._aliases: dict[str, str] = {}
        self.mentions_intercept = False
        self._text = self._translated(tokens).text

    def terms(self) -> list[tuple[str, ...]]:
        variables = {alias: variable for variable, alias in self._aliases.items()}
        terms = (term.factors for term in self._expanded("0 +") if term.factors)
        return [tuple(variables[factor.code] for factor in factors) for factors in terms]

    def intercept_after(self, intercept: bool, sign: str) -> bool:
        """Whether a formula has an intercept once this summand is added or subtracted."""
        return patsy.INTERCEPT in self._expanded(f"{int(intercept)} {sign}")

    def _expanded(self, before: str) -> list[patsy.Term]:
        try:
            return list(patsy.ModelDesc.from_formula(f"{before} ({self._text})").rhs_termlist)
        except patsy.PatsyError as error:
            raise ValueError(f"Cannot read {self._written!r}: {error.message}.") from None

    def _translated(self, tokens: list[Token]) -> _Translated:
        text = ""
        # The terms of the earlier summands, and of the product that is being read.
        summed = 0
        product = 0
        operands = list(split(tokens, *OPERATORS))
        for position, (operator, operand) in enumerate(operands):
            following = operands[position + 1][0] if position + 1 < len(operands) else ""
            if not operand and following in ("+", "-"):  # The next operator is a sign.
                text += f" {operator}"
            elif operator in ("^", "**"):
                power = _power(present(operand))
                text += f"**{power}"
                product = min(product**power, 2**product)
            else:
                piece = self._operand(present(operand))
                if operator == "%in%":
                    operator = _nesting(piece)
                text += f" {operator} {piece.text}"
                summed += product if operator in ("+", "-") else 0
                product = _count_after(product, operator, piece.terms)
            if summed + product > MAX_CROSSED_TERMS:
                raise ValueError(
                    f"{self._written!r} crosses too many variables; the limit is "
                    f"{MAX_CROSSED_TERMS:,} products."
                )
        return _Translated(text, summed + product)

    def _operand(self, tokens: list[Token]) -> _Translated:
        if is_bracketed(tokens):
            inside = self._translated(tokens[1:-1])
            return _Translated(f"({inside.text})", inside.terms)
        if is_intercept(tokens):
            self.mentions_intercept = True
            return _Translated(tokens[0].text, 1)
        aliases = self._aliases
        names = [aliases.setdefault(key, f"v{len(aliases)}") for key in self._variables(tokens)]
        return _Translated(_balanced_sum(names), len(names))


def is_intercept(tokens: list[Token]) -> bool:
    return len(tokens) == 1 and tokens[0].kind == "number" and tokens[0].text in ("0", "1")


def _nesting(outer: _Translated) -> str:
    """R's ``a %in% b`` is the interaction."""
    if outer.terms > 1:
        raise ValueError("%in% takes one term on its right. Write the interaction with ':'.")
    return ":"


def _count_after(left: int, operator: str, right: int) -> int:
    counts = {":": left * right, "*": left * right + left + right, "/": left + right}
    return counts.get(operator, right)


def _power(tokens: list[Token]) -> int:
    if len(tokens) > 1 or not tokens[0].text.isdecimal():
        raise ValueError("In a formula ^ crosses terms. For a power write I(x^0.5).")
    return min(int(tokens[0].text), 20)


def _balanced_sum(names: list[str]) -> str:
    """patsy recurses once for each operator in a flat sum, and would run out of stack."""
    if len(names) == 1:
        return names[0]
    half = len(names) // 2
    return f"({_balanced_sum(names[:half])} + {_balanced_sum(names[half:])})"
