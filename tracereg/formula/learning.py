"""Learning the codings of a model's parts, in as few passes over the rows as they allow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from tracereg.formula.coding import Coding, Part
from tracereg.formula.contrasts import lay_out
from tracereg.formula.expression import Unlearned
from tracereg.formula.survey import Quantity, examine, merge_findings, open_questions
from tracereg.formula.table import Table

Tables: TypeAlias = Mapping[str, Table]
# Applies a function to the complete rows of each partition, and merges the answers in pairs.
Reducer: TypeAlias = Callable[[Callable[[Tables], Any], Callable[[Any, Any], Any]], Any]


def learn(parts: Mapping[str, Part], schemas: Tables, reduce: Reducer) -> dict[str, Coding]:
    """``schemas`` give the names and types of the columns; they need have no rows."""
    parts = dict(parts)
    found: dict[str, dict[str, Any]] = {role: {} for role in parts}
    asked = [(role, name) for role in parts for name in open_questions(parts[role], schemas[role])]
    while asked:
        findings = reduce(partial(_examine_all, asked, dict(parts)), merge_findings)
        if not findings:
            raise ValueError("No row is complete in the columns that the formula uses.")
        for (role, name), finding in findings.items():
            if isinstance(finding, Unlearned):
                expression, width = parts[role].expressions[name].learn(finding)
                expressions = parts[role].expressions | {name: expression}
                parts[role] = replace(parts[role], expressions=expressions)
                finding = width and Quantity(width)
            found[role][name] = finding
        asked = [(role, name) for role, name in asked if not found[role][name]]
    return {role: lay_out(part, found[role], schemas[role]) for role, part in parts.items()}


def _examine_all(
    asked: Sequence[tuple[str, str]], parts: Mapping[str, Part], tables: Tables
) -> dict[tuple[str, str], Any]:
    return {
        (role, name): examine(name, parts[role], tables[role])
        for role, name in asked
        if len(tables[role])
    }
