"""What all plots share: the axes, the colours, and labels that stay text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from tracereg.extras import require
from tracereg.report.text import printable, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

KEPT = "#1f5fa8"
DROPPED = "#9a9a9a"
ACCENT = "#c8442c"
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#000000", "#8c6d31")
MAX_TICKS = 30


def axes(ax: Axes | None = None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    if ax is None:
        require("matplotlib.pyplot", "plot")
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=size, layout="constrained")
    return ax


def literal(name: object, width: int = 24) -> str:
    """A name that matplotlib will neither typeset as mathematics nor hide from a legend."""
    text = shorten(printable(str(name)), width).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def literals(names: Iterable[object], width: int = 24) -> list[str]:
    """The same for several names. Those that would look alike are cut less, or not at all."""
    full = list(map(str, names))
    texts = [literal(name, width) for name in full]
    while width < max(map(len, full), default=0):
        counts = Counter(dict(zip(full, texts, strict=True)).values())
        width += 4
        texts = [
            literal(x, width) if counts[y] > 1 else y for x, y in zip(full, texts, strict=True)
        ]
    return texts


def name_ticks(axis: Axis, names: pd.Index, most: int = MAX_TICKS) -> None:
    """Label positions 0, 1, ... with names, or with evenly spaced ones if they are many."""
    positions = range(0, len(names), max(1, -(-len(names) // most)))
    labels = literals(names[position] for position in positions)
    upright = axis is axis.axes.xaxis and len(labels) * max(map(len, labels), default=0) > 45
    axis.set_ticks(positions, labels, rotation=90 * upright, fontsize="small")


def whole_ticks(axis: Axis) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def say(ax: Axes, message: str) -> Axes:
    """Put a message where there is nothing to draw."""
    ax.text(0.5, 0.5, message, ha="center", va="center", transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])
    return ax
