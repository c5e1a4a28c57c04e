"""What a summary says, apart from the format in which it is printed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.linalg.arrays import Array

MAX_COEFFICIENT_ROWS = 16
_MAX_COMPONENT_ROWS = 8


class Line(NamedTuple):
    label: str
    text: str


@dataclass(frozen=True)
class Section:
    """A table of text whose first ``labels`` columns are names and the rest figures.

    ``cut`` is the row above which the threshold is drawn, and ``bars`` are lengths from 0 to 1.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    cut: int | None = None
    cut_label: str = "threshold"
    bars: Sequence[float] = ()


@dataclass(frozen=True)
class Report:
    """``left`` and ``right`` are two columns of facts."""

    title: str
    formula: str | None
    left: Sequence[Line]
    right: Sequence[Line]
    parts: Sequence[Section | Line] = ()
    notes: Sequence[str] = field(default_factory=list)


def number(value: float, digits: int = 4) -> str:
    """A figure with this many significant digits; nothing for NaN."""
    if np.isnan(value):
        return ""
    if value == 0:
        return "0"
    if 10 ** (digits - 1) <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".")


def spectrum_section(
    values: Array,
    rank: int,
    columns: Mapping[str, Array],
    shares: Array | None,
    share_label: str,
    cut_label: str,
) -> Section:
    """The components kept and the first that is not, with any others pooled.

    ``columns`` are further figures for each component, and ``shares`` the R² that each adds.
    """
    header = ["Component", "Sing. value", *columns]
    header += [] if shares is None else [share_label, "Cumulative"]
    spans = _component_spans(len(values), rank)
    rows = []
    bars = []
    for span in spans:
        if len(span) == 1:
            row = [str(span.stop), number(values[span.start])]
            for title, column in columns.items():
                value = column[span.start]
                row.append(_figure("pvalue", value) if title == "P-value" else number(value))
        else:
            row = [f"{span.start + 1}-{span.stop}", f"<= {number(values[span].max())}"]
            row += [""] * len(columns)
        if shares is not None:
            totals = shares[span].sum(), shares[: span.stop].sum()
            row += ["" if np.isnan(total) else f"{total:.3f}" for total in totals]
        rows.append(row)
        has_bar = len(span) == 1 and values[span.start] > 0
        bars.append(values[span.start] / values.max() if has_bar else 0.0)
    cut = sum(span.stop <= rank for span in spans) if rank < len(values) else None
    return Section(header, rows, labels=0, cut=cut, cut_label=cut_label, bars=bars)


def _component_spans(count: int, rank: int) -> list[range]:
    edges = {*range(min(rank, _MAX_COMPONENT_ROWS - 2) + 1), rank - 1, rank, rank + 1, count}
    if rank > _MAX_COMPONENT_ROWS:
        edges -= {_MAX_COMPONENT_ROWS - 2}
    ordered = sorted(edge for edge in edges if 0 <= edge <= count)
    return [range(start, stop) for start, stop in pairwise(ordered)]


def coefficient_section(table: pd.DataFrame) -> Section | Line:
    """A table from ``coef_table()`` or, if it is too long for the screen, where to find it."""
    if len(table) > MAX_COEFFICIENT_ROWS:
        return Line("Coefficients", f"{len(table):,}: see .params and .coef_table()")
    titles = {"estimate": "Estimate", "std_err": "Std. err.", "t": "t", "pvalue": "P>|t|"}
    titles = {name: title for name, title in titles.items() if name in table}
    names = [name for name in ("response", "term") if name in table]
    rows = [
        [str(row[name]) for name in names] + [_figure(name, row[name]) for name in titles]
        for row in table.to_dict("records")
    ]
    return Section([*map(str.capitalize, names), *titles.values()], rows, labels=len(names))


def _figure(column: str, value: float) -> str:
    if np.isnan(value) or column in ("estimate", "std_err"):
        return number(value)
    if column == "pvalue":
        return f"{value:.3f}" if value >= 0.001 else "<0.001"
    return f"{value:.2f}" if abs(value) < 1e4 else f"{value:.1e}"
