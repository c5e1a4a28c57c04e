"""From the text of a formula to lists of terms.

Sums are handled here, at the cost of a dictionary entry for each column. `crossing` expands
whatever has another operator in it.
"""

from __future__ import annotations

import ast
import fnmatch
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple, TypeAlias

from tracereg.data.table import Table, key_of
from tracereg.data.time import Lag
from tracereg.formula.crossing import OPERATORS, Crossing, is_intercept
from tracereg.formula.expression import Expression
from tracereg.formula.functions import FUNCTIONS
from tracereg.formula.lags import SHIFTS, LagReader
from tracereg.formula.namespace import Namespace
from tracereg.formula.tokens import Token, call, closing, is_bracketed, present, scan, split
from tracereg.formula.transforms import TRANSFORMS
from tracereg.formula.translation import patsy_name, translate

# A variable is the key of a column or the text of an expression; a term is a product of variables.
Term: TypeAlias = tuple[str, ...]

_SPECIALS = ("Condition", "offset", "lowrank", "treated")


@dataclass
class Formula:
    """A parsed formula. ``lowrank`` and ``by`` hold the arguments of ``lowrank()``.

    ``spellings`` has patsy's names for the columns that were written as ``Q('name')``, and
    ``lags`` the columns that ``lag()`` adds to the data.
    """

    text: str
    responses: list[str] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    intercept: bool = True
    condition: list[Term] = field(default_factory=list)
    offsets: list[str] = field(default_factory=list)
    treatments: list[str] = field(default_factory=list)
    lowrank: list[list[Term]] = field(default_factory=list)
    by: str | None = None
    expressions: dict[str, Expression] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    lags: dict[str, Lag] = field(default_factory=dict)

    def reject_treatments(self) -> None:
        if self.treatments:
            raise ValueError(
                "treated() belongs to MatrixCompletion, as in 'y ~ treated(d) + lowrank(unit, "
                "time)'. Here, write the treatment as an ordinary term."
            )

    @property
    def outside_lowrank(self) -> list[Term]:
        return _in_order([*self.condition, *self.terms])

    @property
    def on_right_side(self) -> list[str]:
        """The variables of all terms, whatever their role."""
        return variables_of(chain(self.terms, self.condition, *self.lowrank))

    def columns(self, variables: Iterable[str]) -> set[str]:
        """The columns that these variables read."""
        columns = set(variables)
        for text in columns & self.expressions.keys():
            columns.remove(text)
            columns.update(self.expressions[text].columns)
        return columns


def variables_of(terms: Iterable[Term]) -> list[str]:
    return list(dict.fromkeys(variable for term in terms for variable in term))


def parse(
    text: str,
    table: Table,
    namespace: Namespace,
    reserved: Iterable[str],
    frames: Mapping[str, list[str]],
) -> Formula:
    """``reserved`` names columns that ``.`` leaves out, beside those with a role in the formula.
    ``frames`` has the columns that each of the caller's frames of responses stands for."""
    sides = [tokens for _, tokens in split(scan(text, table, [*FUNCTIONS, *TRANSFORMS]), "~")]
    if len(sides) != 2 or not all(sides):
        raise ValueError(f"A formula has the form 'responses ~ terms'; found {text!r}.")
    parser = _Parser(Formula(text), table, namespace, set(reserved), frames)
    reader = LagReader(
        text=text,
        functions=[
            name for name in SHIFTS if not (name in namespace and callable(namespace[name]))
        ],
        matching=parser.matching,
        lags=parser.formula.lags,
        blocks=parser.blocks,
        computed=parser.computed,
    )
    sides = [reader.replaced(side) for side in sides]
    parser.read_responses(sides[0])
    parser.read_right_side(sides[1])
    return parser.formula


class _Summand(NamedTuple):
    sign: str
    tokens: list[Token]


@dataclass
class _Parser:
    formula: Formula
    table: Table
    namespace: Namespace
    reserved: set[str]
    frames: Mapping[str, list[str]]
    blocks: dict[str, list[str]] = field(default_factory=dict)
    computed: dict[str, list[Token]] = field(default_factory=dict)
    on_right_side: bool = False

    def read_responses(self, tokens: list[Token]) -> None:
        self.formula.responses = list(dict.fromkeys(self._responses(tokens)))
        self.reserved |= self.formula.columns(self.formula.responses)
        self._reject_unnamed(self.formula.responses, tokens)

    def _responses(self, tokens: list[Token]) -> list[str]:
        responses: list[str] = []
        for sign, summand in split(tokens, "+", "-"):
            name, inside = call(present(summand))
            if sign == "-" or (len(summand) > 1 and len(list(split(summand, *OPERATORS))) > 1):
                written = self._source(tokens)
                raise ValueError(
                    f"The left side {written!r} may only list responses, joined by +. "
                    f"For arithmetic write I({written})."
                )
            if name == "cbind":
                responses += self._bound(inside)
            elif is_bracketed(summand):
                responses += self._responses(summand[1:-1])
            elif summand[0].is_symbol("."):
                raise ValueError("'.' belongs on the right side. Choose responses with cols().")
            else:
                responses += self._variables(summand)
        return responses

    def _bound(self, tokens: list[Token]) -> list[str]:
        """The arguments of cbind, in which operators are arithmetic, as in R."""
        return [key for _, each in split(tokens, ",") for key in self._variables(present(each))]

    def read_right_side(self, tokens: list[Token]) -> None:
        self.on_right_side = True
        ordinary = []
        deferred = []
        for sign, summand in self._summands(tokens):
            name, inside = call(summand)
            if name not in _SPECIALS:
                ordinary.append(_Summand(sign, summand))
            elif sign == "-":
                raise ValueError(f"{name}() cannot be subtracted.")
            elif name == "lowrank":
                deferred.append(inside)
            else:
                self._read_special(name, present(inside))
        self._read_lowrank(deferred, ordinary)
        self.formula.terms = self._sum(ordinary, sets_intercept=True)
        self._reject_unnamed(self.formula.on_right_side, tokens)
        self._reject_responses_on_the_right()

    def _read_special(self, name: str, inside: list[Token]) -> None:
        if name == "offset":
            variables = self._variables(inside)
            self.formula.offsets = list(dict.fromkeys(self.formula.offsets + variables))
        elif name == "treated":
            variables = self._variables(inside)
            self.formula.treatments += variables
        else:
            terms = self._sum(self._summands(inside))
            self.formula.condition = _in_order([*self.formula.condition, *terms])
            variables = variables_of(terms)
        self.reserved |= self.formula.columns(variables)

    def _read_lowrank(self, calls: list[list[Token]], ordinary: list[_Summand]) -> None:
        if len(calls) > 1:
            raise ValueError("A formula can have only one lowrank() term.")
        arguments = []
        for _, argument in split(calls[0], ",") if calls else ():
            if len(argument) > 2 and argument[1].is_symbol("="):
                if argument[0].text != "by":
                    raise ValueError(f"lowrank() has no argument {argument[0].text!r}, only by=.")
                if len(list(split(argument[2:], *OPERATORS))) > 1:
                    raise ValueError("by= takes one column. To cross two, make a column of pairs.")
                self.formula.by = self._variables(argument[2:])[0]
                self.reserved |= self.formula.columns([self.formula.by])
            else:
                arguments.append(present(argument))
        if any(token.is_symbol(".") for argument in arguments for token in argument):
            self.reserved |= {t.text for _, each in ordinary for t in each if t.kind == "column"}
        self.formula.lowrank = [self._sum(self._summands(argument)) for argument in arguments]
        for terms in self.formula.lowrank:
            self.reserved |= self.formula.columns(variables_of(terms))

    def _reject_unnamed(self, variables: list[str], tokens: list[Token]) -> None:
        """A column that had no header is used only if the formula spells it out."""
        written = {token.text for token in tokens}
        self.table.reject_unnamed(self.formula.columns(variables) - written)

    def _reject_responses_on_the_right(self) -> None:
        formula = self.formula
        right = formula.on_right_side
        # A baseline may stand on both sides, as in I(after - before) ~ before.
        alone = {
            read.columns[0]
            for text, read in formula.expressions.items()
            if len(read.columns) == 1 and text in formula.responses
        }
        on_right = formula.columns(right).union(right)
        for text in formula.expressions.keys() & set(formula.responses):
            alone.update(formula.expressions[text].block_columns)
        if both := on_right.intersection(formula.responses) | (on_right & alone):
            raise ValueError(
                f"{min(both)!r} is a response and also stands on the right side. Drop it there."
            )

    def _summands(self, tokens: list[Token]) -> list[_Summand]:
        """Signs that follow one another, as in ``a + -1``, are multiplied."""
        summands = []
        is_negative = False
        stretches = list(split(tokens, "+", "-"))
        present(stretches[-1].tokens)
        for sign, stretch in stretches:
            is_negative ^= sign == "-"
            if stretch:
                summands.append(_Summand("-" if is_negative else "+", stretch))
                is_negative = False
        return summands

    def _sum(self, summands: list[_Summand], sets_intercept: bool = False) -> list[Term]:
        terms: dict[Hashable, Term] = {}
        for summand in summands:
            for term in self._terms(summand, sets_intercept):
                if summand.sign == "-":
                    terms.pop(_identity(term), None)
                else:
                    terms.setdefault(_identity(term), term)
        return sorted(terms.values(), key=len)

    def _terms(self, summand: _Summand, sets_intercept: bool) -> list[Term]:
        tokens = summand.tokens
        if (len(tokens) == 1 and not is_intercept(tokens)) or call(tokens).name:
            return [(variable,) for variable in self._variables(tokens)]
        crossing = Crossing(tokens, self._variables, self._source(tokens))
        if crossing.mentions_intercept:
            if not sets_intercept:
                raise ValueError("0 and 1 set the intercept, and belong outside any function.")
            self.formula.intercept = crossing.intercept_after(self.formula.intercept, summand.sign)
        return crossing.terms()

    def _variables(self, tokens: list[Token]) -> list[str]:
        """The one variable, or the many, that an operand stands for."""
        first = tokens[0]
        if call(tokens).name == "cols":
            return self.matching(tokens)
        if len(tokens) > 1:
            return [self._expression(tokens)]
        if first.is_symbol("."):
            return self._remaining()
        if first.kind == "number" and (first.text in ("0", "1") or first.text not in self.table):
            raise ValueError(
                f"The number {first.text} cannot stand here. Put arithmetic inside I(), and a "
                "column named by a number in `backticks`."
            )
        if first.text in self.frames and not self.on_right_side:
            return self.frames[first.text]
        if first.text in self.blocks:
            return list(map(self._member, self.blocks[first.text]))
        if first.text not in self.table and first.text not in self.formula.lags:
            raise self.table.unknown(first.text)
        if self.on_right_side and self.formula.text.startswith("Q(", first.start):
            self.formula.spellings[first.text] = patsy_name(self._source(tokens), tokens)
        return [first.text]

    def _member(self, name: str) -> str:
        """Of a block of lags or differences."""
        if name not in self.computed:
            return name
        return self._entered(translate(name, self.computed[name], self.table, self.namespace))

    def _remaining(self) -> list[str]:
        keys = [key for key in (*self.table.keys, *self.table.arrays) if key not in self.reserved]
        if not keys:
            raise ValueError(
                f"'.' stands for no column: all have another role.{self.table.misread}"
            )
        return keys

    def matching(self, tokens: list[Token]) -> list[str]:
        """The columns of a call of ``cols()``."""
        keys: list[str] = []
        for pattern in _flattened(self._constant(tokens, call(tokens).inside)):
            key = key_of(pattern)
            if key in self.table:
                keys.append(key)
            elif found := list(filter(re.compile(fnmatch.translate(key)).match, self.table.keys)):
                keys += found
            else:
                raise self.table.unknown(key)
        if not keys:
            raise ValueError(f"{self._source(tokens)} selects no column.")
        return keys

    def _constant(self, tokens: list[Token], inside: list[Token]) -> list[object]:
        code = f"[{self._source(inside) if inside else ''}]"
        try:
            names = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
            scope = {name: self.namespace[name] for name in names if name in self.namespace}
            return list(eval(code, scope))
        except Exception as error:
            raise ValueError(
                f"Cannot read {self._source(tokens)}: {error}. It takes patterns in quotes, as in "
                "cols('y*'), or a list of names."
            ) from error

    def _expression(self, tokens: list[Token]) -> str:
        inside, block = self._with_block(tokens)
        new = translate(self._source(tokens), inside, self.table, self.namespace, block)
        if self.on_right_side and not block:
            new = replace(new, text=patsy_name(new.text, tokens))
        return self._entered(new)

    def _entered(self, new: Expression) -> str:
        """Its text, or that of an equal expression which came before."""
        for known in self.formula.expressions.values():
            if (known.code, known.columns) == (new.code, new.columns):
                return known.text
        self.formula.expressions[new.text] = new
        return new.text

    def _with_block(self, tokens: list[Token]) -> tuple[list[Token], list[str]]:
        """The tokens with one in place of any block of columns, and those columns."""
        done = []
        blocks = set()
        named = {**self.frames, **self.blocks}
        position = 0
        while position < len(tokens):
            token = tokens[position]
            is_call = position + 1 < len(tokens) and tokens[position + 1].is_symbol("(")
            end = position
            if token.kind == "name" and token.text in ("cols", "cbind") and is_call:
                end = closing(tokens, position + 1)
                blocks.add(tuple(dict.fromkeys(self._block(tokens[position : end + 1]))))
                token = Token("block", "", token.start, tokens[end].end)
            elif token.kind == "name" and token.text in named:
                if self.computed.keys() & set(named[token.text]):
                    raise ValueError(
                        f"{token.text} is several terms, and cannot stand inside a function. Put "
                        "the function inside, as in diff(log(cols('y*')))."
                    )
                blocks.add(tuple(named[token.text]))
                token = token._replace(kind="block")
            done.append(token)
            position = end + 1
        if len(blocks) > 1:
            raise ValueError(f"{self._source(tokens)} has two blocks of columns. It can have one.")
        return done, list(*blocks)

    def _block(self, tokens: list[Token]) -> list[str]:
        name, inside = call(tokens)
        if name == "cols":
            return self.matching(tokens)
        keys = self._bound(inside)
        if self.formula.expressions.keys() & set(keys):
            raise ValueError("Inside a function, cbind() takes only columns.")
        return keys

    def _source(self, tokens: list[Token]) -> str:
        return self.formula.text[tokens[0].start : tokens[-1].end]


def _identity(term: Term) -> Hashable:
    return term if len(term) == 1 else frozenset(term)


def _in_order(terms: list[Term]) -> list[Term]:
    """Each term once, main effects before interactions, as in R."""
    return sorted({_identity(term): term for term in terms}.values(), key=len)


def _flattened(patterns: list[object]) -> list[object]:
    nested = (
        item if isinstance(item, Iterable) and not isinstance(item, str) else [item]
        for item in patterns
    )
    return [pattern for group in nested for pattern in group]
