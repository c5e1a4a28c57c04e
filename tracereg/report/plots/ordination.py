"""The triplot, and the placing of labels so that they do not cover one another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tracereg.report.plots.canvas import ACCENT, DROPPED, KEPT, axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEVELS = "#2b7a3d"
_FONT = 8
_NAMED_ROWS = 30


def triplot(
    rows: pd.DataFrame,
    responses: pd.DataFrame,
    predictors: pd.DataFrame,
    centroids: pd.DataFrame,
    titles: Sequence[str],
    labels: int,
    ax: Axes | None = None,
) -> Axes:
    """Each table has two columns. Each kind of arrow is scaled, as a whole, to fill the plot."""
    ax = axes(ax, (6.6, 6.0))
    reach = np.quantile(np.hypot(*rows.to_numpy().T), 0.95) or 1.0
    ax.plot(
        *rows.to_numpy().T, ".", color=DROPPED, alpha=min(1, 9 / len(rows) ** 0.5), label="rows"
    )
    named = []
    for table, colour, kind in ((predictors, KEPT, "predictors"), (responses, ACCENT, "responses")):
        tips = _longest(table, labels)
        if len(tips):
            tips = tips * (reach / (np.hypot(*tips.to_numpy().T).max() or 1.0))
            count = f" ({len(tips)} of {len(table):,})" if len(tips) < len(table) else ""
            _arrows(ax, tips, colour, kind + count)
            named.append((tips, colour))
    if len(centroids := _longest(centroids, 2 * labels)):
        ax.plot(*centroids.to_numpy().T, "D", color=_LEVELS, ms=5, label="factor levels")
        named.insert(0, (centroids, _LEVELS))
    if len(rows) <= _NAMED_ROWS:
        named.append((rows, "#666666"))
    for line in (ax.axhline, ax.axvline):
        line(0, color="black", linewidth=0.4, linestyle=":")
    ax.margins(0.14)
    ax.set(xlabel=titles[0], ylabel=titles[1])
    ax.set_aspect("equal", "datalim")
    ax.legend(
        frameon=False,
        ncols=4,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        fontsize="small",
        columnspacing=1,
    )
    _place_labels(ax, named)
    return ax


def _longest(table: pd.DataFrame, count: int) -> pd.DataFrame:
    return table.iloc[np.argsort(-np.hypot(*table.to_numpy().T), kind="stable")[:count]]


def _arrows(ax: Axes, tips: pd.DataFrame, colour: str, label: str) -> None:
    style = {"arrowstyle": "-|>", "color": colour, "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
    for tip in tips.to_numpy():
        ax.annotate("", tip, (0, 0), arrowprops=style, annotation_clip=False)
    ax.update_datalim(tips.to_numpy())
    ax.plot([], [], color=colour, label=label)


def _place_labels(ax: Axes, named: Sequence[tuple[pd.DataFrame, str]]) -> None:
    """Each label takes the first free spot on rings round its point, outward from the origin."""
    ax.figure.figure.draw_without_rendering()
    to_points = 72 / ax.figure.dpi
    low, high = ax.bbox.get_points() * to_points
    # Boxes as (centre, half size). No label may hide the point of another.
    points = np.vstack([table.to_numpy() for table, _ in named])
    taken = np.c_[ax.transData.transform(points) * to_points, np.full((len(points), 2), 1.5)]
    turns = np.array([0, 1, -1, 2, -2, 3, -3, 4]) * np.pi / 4
    for table, colour in named:
        for name, point in zip(table.index, table.to_numpy(), strict=True):
            text = literal(name, 18)
            anchor = ax.transData.transform(point) * to_points
            half = np.array([0.31 * len(text), 0.55]) * _FONT
            angles = np.arctan2(point[1], point[0]) + turns
            directions = np.c_[np.cos(angles), np.sin(angles)]
            spots = np.vstack([anchor + directions * (half + gap) for gap in (5, 14, 24, 36, 50)])
            apart = np.abs(spots[:, None] - taken[:, :2]) >= half + taken[:, 2:]
            free = apart.any(axis=2).all(axis=1) & (
                (low < spots - half) & (spots + half < high)
            ).all(axis=1)
            if not free.any():
                continue
            spot = int(free.argmax())
            taken = np.vstack([taken, [*spots[spot], *half]])
            leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.3, "shrinkA": 0}
            ax.annotate(
                text,
                tuple(point),
                spots[spot] - anchor,
                textcoords="offset points",
                ha="center",
                va="center",
                color=colour,
                fontsize=_FONT,
                bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
                arrowprops=leader if spot >= len(turns) else None,
            )
