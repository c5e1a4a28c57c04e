"""The triplot, and the placing of labels so that they do not cover one another."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from tracereg.linalg.arrays import Array
from tracereg.report.plots.canvas import ACCENT, DROPPED, KEPT, PALETTE, axes, literals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEVELS = "#262626"
_FONT = 8
_NAMED_ROWS = 30
_MOST_GROUPS = 21
# From a point to the rings of its label, in points.
_GAPS = (5, 14, 24, 36, 50, 68)


class Scores(NamedTuple):
    """Each table has two columns. With ``masses``, the responses are points among the rows."""

    rows: pd.DataFrame
    responses: pd.DataFrame
    predictors: pd.DataFrame
    centroids: pd.DataFrame
    masses: Array | None


class _Named(NamedTuple):
    points: pd.DataFrame
    colour: str
    is_needed: bool = True


def triplot(
    scores: Scores,
    groups: pd.Series | None,
    titles: Sequence[str],
    labels: int,
    ax: Axes | None = None,
) -> Axes:
    """Each kind of arrow is stretched, as a whole, to fill the plot. The legend says how far."""
    ax = axes(ax, (6.6, 6.4))
    rows = scores.rows
    _rows(ax, rows.to_numpy(), groups)
    reach = np.quantile(_lengths(rows), 0.95) or 1.0
    named = []
    kinds = ("predictors", scores.predictors, KEPT), ("responses", scores.responses, ACCENT)
    for kind, table, colour in kinds:
        masses = scores.masses if kind == "responses" else None
        tips = _strongest(table, labels, masses)
        if not len(tips):
            continue
        label = kind + f" ({len(tips)} of {len(table):,})" * (len(tips) < len(table))
        if masses is None:
            stretch = float(f"{reach / (_lengths(tips).max() or 1.0):.2g}")
            tips = tips * stretch
            _arrows(ax, tips, colour, f"{label} \N{MULTIPLICATION SIGN}{stretch:g}")
        else:
            ax.plot(*tips.to_numpy().T, "+", color=colour, label=label)
        named.append(_Named(tips, colour))
    if len(centroids := _strongest(scores.centroids, 2 * labels)):
        ax.plot(*centroids.to_numpy().T, "D", color=_LEVELS, ms=5, label="factor levels")
        named.append(_Named(centroids, _LEVELS))
    if len(rows) <= _NAMED_ROWS:
        named.append(_Named(rows, "#777777", is_needed=False))
    for line in (ax.axhline, ax.axvline):
        line(0, color="black", linewidth=0.4, linestyle=":")
    ax.margins(0.14)
    ax.set(xlabel=titles[0], ylabel=titles[1])
    ax.set_aspect("equal", "datalim")
    ax.legend(
        frameon=False,
        ncols=3,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        fontsize="small",
        columnspacing=1,
    )
    _place_labels(ax, named)
    return ax


def _rows(ax: Axes, points: Array, groups: pd.Series | None) -> None:
    alpha = min(1, 9 / len(points) ** 0.5)
    if groups is None:
        ax.plot(*points.T, ".", color=DROPPED, alpha=alpha, label="rows")
        return
    codes, levels = pd.factorize(groups, sort=groups.dtype != object)
    if len(levels) > _MOST_GROUPS:
        raise ValueError(f"Rows can be coloured by {_MOST_GROUPS} groups, not {len(levels):,}.")
    styles = zip(cycle(PALETTE), cycle("os^vPX"))  # The shapes serve in black and white.
    for code, (label, (colour, marker)) in enumerate(zip(literals(levels), styles, strict=False)):
        ax.plot(*points[codes == code].T, marker, color=colour, ms=4, alpha=alpha, label=label)


def _lengths(table: pd.DataFrame) -> Array:
    return np.asarray(np.hypot(*table.to_numpy().T))


def _strongest(table: pd.DataFrame, count: int, masses: Array | None = None) -> pd.DataFrame:
    """By their parts in the variance of the plane. A rare species is far out, but has little."""
    parts = _lengths(table) ** 2 * (1.0 if masses is None else masses)
    return table.iloc[np.argsort(-parts, kind="stable")[:count]]


def _arrows(ax: Axes, tips: pd.DataFrame, colour: str, label: str) -> None:
    style = {"arrowstyle": "-|>", "color": colour, "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
    for tip in tips.to_numpy():
        ax.annotate("", tip, (0, 0), arrowprops=style, annotation_clip=False)
    ax.update_datalim(tips.to_numpy())
    ax.plot([], [], color=colour, label=label)


def _place_labels(ax: Axes, named: Sequence[_Named]) -> None:
    """Each label takes the first free spot on rings round its point, outward from the origin. If
    there is none, one that is needed takes the spot at which it covers least."""
    if not named:
        return
    ax.figure.figure.draw_without_rendering()
    to_points = 72 / ax.figure.dpi
    low, high = ax.bbox.get_points() * to_points
    # Boxes as (centre, half size). No label may hide the point of another.
    points = np.vstack([own.points.to_numpy() for own in named])
    taken = np.c_[ax.transData.transform(points) * to_points, np.full((len(points), 2), 1.5)]
    turns = np.array([0, 1, -1, 2, -2, 3, -3, 4]) * np.pi / 4
    texts = iter(literals([name for own in named for name in own.points.index], 28))
    for table, colour, is_needed in named:
        for point, text in zip(table.to_numpy(), texts, strict=False):
            anchor = ax.transData.transform(point) * to_points
            half = np.array([0.31 * len(text), 0.55]) * _FONT
            angles = np.arctan2(point[1], point[0]) + turns
            directions = np.c_[np.cos(angles), np.sin(angles)]
            spots = np.vstack([anchor + directions * (half + gap) for gap in _GAPS])
            overlaps = np.maximum(half + taken[:, 2:] - np.abs(spots[:, None] - taken[:, :2]), 0)
            outside = np.maximum(np.maximum(low - spots + half, spots + half - high), 0)
            covered = overlaps.prod(axis=2).sum(axis=1) + 2 * outside @ half[::-1]
            spot = int(covered.argmin())
            if covered[spot] and not is_needed:
                continue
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
