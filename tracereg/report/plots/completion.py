"""Plots of a table with holes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tracereg.linalg.arrays import Indices
from tracereg.report.plots.canvas import (
    ACCENT,
    DROPPED,
    KEPT,
    axes,
    literal,
    name_ticks,
    whole_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Larger tables are shown as the share of observed cells in each of this many bins a side.
_PIXELS = 300
_MANY_COLUMNS = 200


def pattern(
    row: Indices, column: Indices, rows: pd.Index, columns: pd.Index, ax: Axes | None = None
) -> Axes:
    """The observed cells, given by position, in a table with these labels."""
    ax = axes(ax, (6.4, 4.8))
    down = _bins(len(rows))
    across = _bins(len(columns))
    sizes = np.outer(np.bincount(down), np.bincount(across))
    counts = np.bincount(down[row] * sizes.shape[1] + across[column], minlength=sizes.size)
    shares = counts.reshape(sizes.shape) / sizes
    extent = (-0.5, len(columns) - 0.5, len(rows) - 0.5, -0.5)
    binned = sizes.max() > 1
    top = np.quantile(shares[shares > 0], 0.99) if binned else 1.3
    image = ax.imshow(
        shares,
        vmin=0,
        vmax=top,
        cmap="Blues",
        aspect="auto",
        interpolation="nearest",
        extent=extent,
    )
    if binned:
        ax.figure.colorbar(image, ax=ax, label="Share of cells observed")
    name_ticks(ax.xaxis, columns)
    name_ticks(ax.yaxis, rows, most=24)
    share = f"{100 * len(row) / (len(rows) * len(columns)):.3g}%"
    title = f"{share} of the cells are observed" + ("" if binned else " (blue)")
    ax.set(xlabel=literal(columns.name), ylabel=literal(rows.name), title=title)
    return ax


def _bins(count: int) -> Indices:
    """Each line's bin."""
    return np.arange(count) * min(count, _PIXELS) // count


def row_profile(
    observed: pd.Series,
    treated: pd.Series,
    fitted: pd.Series,
    band: pd.DataFrame | None,
    level: float,
    columns: pd.Index,
    title: object,
    ax: Axes | None = None,
) -> Axes:
    """Values indexed by the columns' positions. Only numbers and dates are joined by a line."""
    ax = axes(ax)
    ordered = columns.dtype.kind in "iufM" and columns.is_monotonic_increasing
    place = columns.to_numpy() if ordered else np.arange(len(columns))
    x = place[fitted.index]
    size = 2 if len(columns) > _MANY_COLUMNS else 5
    if band is not None:
        label = f"{100 * level:g}% prediction interval"
        if ordered and len(x) > 1:
            ax.fill_between(x, band.lower, band.upper, color=KEPT, alpha=0.2, lw=0, label=label)
        else:
            ax.vlines(x, band.lower, band.upper, color=KEPT, alpha=0.3, lw=size, label=label)
    ax.plot(x, fitted, "-" if ordered and len(x) > 1 else "_", color=KEPT, label="fitted")
    ax.plot(place[observed.index], observed, "o", color=ACCENT, ms=size - 1, label="observed")
    if len(treated):
        ax.plot(place[treated.index], treated, "x", color="black", ms=size, label="treated")
    if not ordered:
        name_ticks(ax.xaxis, columns)
    elif columns.dtype.kind in "iu":
        whole_ticks(ax.xaxis)
    ax.set(xlabel=literal(columns.name or ""), title=literal(title, 60))
    ax.margins(y=0.12)
    ax.legend(frameon=False, loc="upper center", ncols=4, fontsize="small")
    return ax


def event_study(before: pd.DataFrame, after: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Tables of effects, indexed by the periods since the onset."""
    ax = axes(ax)
    ax.axhline(0, color=DROPPED, lw=0.8)
    ax.axvline(-0.5, color=DROPPED, lw=0.8, ls="--")
    for table, colour, label in [(before, DROPPED, "placebo"), (after, KEPT, "effect")]:
        margins = table["upper"] - table["estimate"]
        if len(table):
            ax.errorbar(table.index, table["estimate"], margins, fmt="o", color=colour, label=label)
    whole_ticks(ax.xaxis)
    title = literal(after["term"].iloc[0], 60)
    ax.set(
        xlabel="Periods since the treatment began", ylabel="Observed less untreated", title=title
    )
    ax.margins(y=0.12)
    ax.legend(frameon=False, loc="upper center", ncols=2, fontsize="small")
    return ax
