"""Expanding products such as ``(a + b)^2`` into terms. patsy does the algebra, on aliases."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import patsy

from tracereg.formula.tokens import Token, closing, present, split

OPERATORS = ("+", "-", "*", "/", ":", "^", "**")
MAX_CROSSED_TERMS = 20_000


@dataclass
class Crossing:
    """``variables`` gives the variables that an operand stands for; ``written`` is for errors."""

    variables: Callable[[list[Token]], list[str]]
    written: str
    aliases: dict[str, str] = field(default_factory=dict)

    def terms(self, tokens: list[Token]) -> list[tuple[str, ...]]:
        try:
            description = patsy.ModelDesc.from_formula(f"0 + {self._translated(tokens)[0]}")
        except patsy.PatsyError as error:
            raise ValueError(f"Cannot read {self.written!r}: {error.message}.") from None
        variables = {alias: variable for variable, alias in self.aliases.items()}
        terms = (term.factors for term in description.rhs_termlist if term.factors)
        return [tuple(variables[factor.code] for factor in factors) for factors in terms]

    def _translated(self, tokens: list[Token]) -> tuple[str, int]:
        """The tokens in patsy's language, and about how many terms they make."""
        text, total, count = "", 0, 1
        for operator, operand in split(tokens, *OPERATORS):
            if operator in ("^", "**"):
                power = _power(present(operand))
                text, count = f"{text}**{power}", min(count**power, 2**count)
                continue
            piece, size = self._operand(present(operand))
            text += f" {operator} {piece}"
            total, count = (
                (total + count, size) if operator in ("+", "-") else (total, count * size)
            )
        if total + count > MAX_CROSSED_TERMS:
            raise ValueError(
                f"{self.written!r} crosses too many variables; the limit is "
                f"{MAX_CROSSED_TERMS:,} products."
            )
        return text, total + count

    def _operand(self, tokens: list[Token]) -> tuple[str, int]:
        if tokens[0].is_symbol("(") and closing(tokens, 0) == len(tokens) - 1:
            text, size = self._translated(tokens[1:-1])
            return f"({text})", size
        aliases = self.aliases
        names = [aliases.setdefault(key, f"v{len(aliases)}") for key in self.variables(tokens)]
        return _balanced_sum(names), len(names)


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
