"""What a summary says, apart from the format in which it is printed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

MAX_COEFFICIENT_ROWS = 16
_MAX_COMPONENT_ROWS = 8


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
    """``left`` and ``right`` are columns of (label, text); a pair in ``parts`` is one line."""

    title: str
    formula: str | None
    left: Sequence[tuple[str, str]]
    right: Sequence[tuple[str, str]]
    parts: Sequence[Section | tuple[str, str]] = ()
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
    values: Any,
    rank: int,
    columns: Mapping[str, Any] | None = None,
    shares: Any = None,
    heading: str = "Sing. value",
    cut_label: str = "threshold",
) -> Section:
    """The components kept and the first that is not, with any others pooled.

    ``columns`` are further figures for each component, and ``shares`` the R² that each adds.
    """
    values = np.asarray(values)
    extra = {name: np.asarray(column, float) for name, column in (columns or {}).items()}
    header = ["Component", heading, *extra]
    rows, bars, spans = [], [], _component_spans(len(values), rank)
    for start, stop in spans:
        alone = stop == start + 1
        row = [str(stop) if alone else f"{start + 1}-{stop}"]
        row += [number(column[start]) if alone else "" for column in (values, *extra.values())]
        row[1] = row[1] or f"<= {number(values[start:stop].max())}"
        if shares is not None:
            row += [f"{np.sum(np.asarray(shares)[first:stop]):.3f}" for first in (start, 0)]
        rows.append(row)
        bars.append(values[start] / values.max() if alone and values[start] > 0 else 0.0)
    header += [] if shares is None else ["R2 added", "Cumulative"]
    cut = sum(stop <= rank for _, stop in spans) if rank < len(values) else None
    return Section(header, rows, labels=0, cut=cut, cut_label=cut_label, bars=bars)


def _component_spans(count: int, rank: int) -> list[tuple[int, int]]:
    edges = {*range(min(rank, _MAX_COMPONENT_ROWS - 2) + 1), rank - 1, rank, rank + 1, count}
    if rank > _MAX_COMPONENT_ROWS:
        edges -= {_MAX_COMPONENT_ROWS - 2}
    ordered = sorted(edge for edge in edges if 0 <= edge <= count)
    return list(pairwise(ordered))


def coefficient_section(table: pd.DataFrame) -> Section | tuple[str, str]:
    """A table from ``coef_table()`` or, if it is too long for the screen, where to find it."""
    if len(table) > MAX_COEFFICIENT_ROWS:
        return "Coefficients", f"{len(table):,}: see .params and .coef_table()"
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
