"""Learning the codings of a model's parts, in as few passes over the rows as they allow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from tracereg.data.table import Role, Tables
from tracereg.formula.coding import Coding, Part
from tracereg.formula.contrasts import lay_out
from tracereg.formula.expression import Lessons
from tracereg.formula.survey import Finding, Levels, Quantity, examine, open_questions


@dataclass(frozen=True)
class Question:
    role: Role
    variable: str


Findings: TypeAlias = dict[Question, Finding]
# Applies a function to the complete rows of each partition, and merges the answers.
Surveyor: TypeAlias = Callable[[Callable[[Tables], Findings]], Findings]


def learn(parts: Mapping[Role, Part], schemas: Tables, survey: Surveyor) -> dict[Role, Coding]:
    """``schemas`` give the names and types of the columns; they need have no rows."""
    parts = dict(parts)
    found: dict[Role, dict[str, Levels | Quantity]] = {role: {} for role in parts}
    asked = [
        Question(role, name)
        for role in parts
        for name in open_questions(parts[role], schemas[role])
    ]
    while asked:
        findings = survey(partial(_examine_all, asked, dict(parts)))
        if not findings:
            raise ValueError("No row is complete in the columns that the formula uses.")
        for question, finding in findings.items():
            role = question.role
            name = question.variable
            if not isinstance(finding, Lessons):
                found[role][name] = finding
                continue
            expression = parts[role].expressions[name].learn(finding)
            expressions = parts[role].expressions | {name: expression}
            parts[role] = replace(parts[role], expressions=expressions)
            width = expression.width_from(finding)
            if width is not None:
                found[role][name] = Quantity(width)
        asked = [question for question in asked if question.variable not in found[question.role]]
    return {role: lay_out(part, found[role], schemas[role]) for role, part in parts.items()}


def _examine_all(asked: Sequence[Question], parts: Mapping[Role, Part], tables: Tables) -> Findings:
    return {
        question: examine(question.variable, parts[question.role], tables[question.role])
        for question in asked
        if len(tables[question.role])
    }


def merge_findings(first: Findings, second: Findings) -> Findings:
    """A partition without complete rows has none."""
    if not (first and second):
        return first or second
    return {
        question: _merged(finding, second[question], question.variable)
        for question, finding in first.items()
    }


def _merged(first: Finding, second: Finding, name: str) -> Finding:
    match first, second:
        case (Quantity(), Quantity()):
            return first.merge(second)
        case (Levels(), Levels()):
            return first.merge(second)
        case (Lessons(), Lessons()):
            return first.merge(second)
    raise TypeError(f"{name!r} is numeric in some partitions and not in others.")
