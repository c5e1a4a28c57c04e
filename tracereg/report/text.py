"""A report as plain text, 78 columns wide."""

from __future__ import annotations

import re
import textwrap
from itertools import zip_longest

from tracereg.report.content import Report, Section

WIDTH = 78
_BAR = 12
_GAP = 3


def as_text(report: Report) -> str:
    lines = [report.title.center(WIDTH), "=" * WIDTH]
    if report.formula is not None:
        lines += _hanging("Formula:  ", brief_formula(report.formula, 2 * (WIDTH - 20)))
    lines += _facts(report)
    follows_a_line = False
    for part in report.parts:
        if isinstance(part, Section):
            lines += ["-" * WIDTH, *_section(part)]
        else:
            lines += [] if follows_a_line else ["-" * WIDTH]
            lines += _hanging(f"{part.label:<16} ", printable(part.text))
        follows_a_line = not isinstance(part, Section)
    lines.append("=" * WIDTH)
    for note in report.notes:
        lines += textwrap.wrap(printable(note), WIDTH, subsequent_indent="  ")
    return "\n".join(line.rstrip() for line in lines)


def printable(text: str) -> str:
    """Line breaks and terminal escapes in a name must not reach the screen as such."""
    return text if text.isprintable() else "".join(x if x.isprintable() else " " for x in text)


def shorten(text: str, width: int) -> str:
    """Names that share a stem differ at their end, so the middle goes."""
    if len(text) <= width:
        return text
    tail = (width - 3) // 2
    return f"{text[: width - 3 - tail]}...{text[len(text) - tail :]}"


def brief_formula(formula: str, width: int) -> str:
    """On one line if it is short. If not, with room to break, and without its middle terms."""
    formula = printable(" ".join(formula.split()))
    if len(formula) <= width / 2:
        return formula
    left, tilde, right = re.sub(r" ?([+~]) ?", r" \1 ", formula).partition(" ~ ")
    left = _brief_sum(left, max(width // 2, width - len(right)))
    return left + tilde + _brief_sum(right, width - len(left))


def _brief_sum(text: str, width: int) -> str:
    terms = text.split(" + ")
    if len(text) <= width or len(terms) < 3:
        return shorten(text, width)
    head = " + ".join(terms[:-1])[: max(width - len(terms[-1]) - 6, len(terms[0]) + 3)]
    return shorten(f"{head.rpartition(' + ')[0]} + ... + {terms[-1]}", width)


def _hanging(label: str, text: str) -> list[str]:
    indent = " " * len(label)
    return textwrap.wrap(text, WIDTH, initial_indent=label, subsequent_indent=indent) or [label]


def _facts(report: Report) -> list[str]:
    columns = []
    for facts in (report.left, report.right):
        width = max((len(label) for label, _ in facts), default=0) + 2
        columns.append([label.ljust(width) + printable(text) for label, text in facts])
    left, right = (max(map(len, column), default=0) for column in columns)
    start = max(left + 2, min(36, WIDTH - right))
    if start + right > WIDTH:
        return [shorten(line, WIDTH) for column in columns for line in column]
    return [a.ljust(start) + b for a, b in zip_longest(*columns, fillvalue="")]


def _section(section: Section) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in (section.header, *section.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    while section.labels and sum(widths) + _GAP * (len(widths) - 1) > WIDTH:
        widest = max(range(section.labels), key=widths.__getitem__)
        if widths[widest] <= 8:
            break
        widths[widest] -= 1
    lines = [
        (" " * _GAP).join(
            shorten(cell, width).ljust(width) if column < section.labels else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
    room = min(_BAR, WIDTH - len(lines[0]) - _GAP)
    for row, length in enumerate(section.bars, 1):
        lines[row] += " " * _GAP + "#" * round(length * room)
    if section.cut is not None:
        dashes = "- " * ((WIDTH - len(section.cut_label)) // 4)
        lines.insert(section.cut + 1, f"{dashes}{section.cut_label}{dashes[::-1]}")
    return lines
