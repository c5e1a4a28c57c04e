"""Plots of a regression's cross-validation, loadings and residuals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tracereg.linalg.arrays import Array
from tracereg.report.plots.canvas import (
    ACCENT,
    DROPPED,
    KEPT,
    MAX_TICKS,
    axes,
    literal,
    name_ticks,
    say,
    whole_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 10
_MOST_POINTS = 5_000
_PAST_THE_CHOICE = 25


def cv_curve(selection: pd.DataFrame, ax: Axes | None = None) -> Axes:
    ax = axes(ax)
    rank = int(selection["chosen"].argmax())
    shown = selection.iloc[: rank + 1 + _PAST_THE_CHOICE]
    error = shown["cv_error"]
    ax.errorbar(shown.index, error, shown["cv_se"], fmt="o-", color=KEPT, ecolor=DROPPED, ms=4)
    ax.plot(rank, error[rank], "o", color=ACCENT, ms=10, mfc="none", label=f"chosen: rank {rank}")
    if error.max() > 20 * error.min() > 0:
        ax.set_yscale("log")
    ax.set(xlabel="Rank", ylabel="Held-out mean squared error")
    whole_ticks(ax.xaxis)
    ax.legend(frameon=False)
    return ax


def loadings(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Bars for a few responses, profiles while all can be named, and dots beyond that."""
    ax = axes(ax)
    positions = np.arange(len(table))
    if table.empty:
        return say(ax, "Rank 0: there are no loadings to plot.")
    width = 0.8 / table.shape[1]
    for number, (component, values) in enumerate(table.items()):
        label = f"Component {component}"
        if len(table) <= _MOST_BARS:
            ax.bar(positions - 0.4 + (number + 0.5) * width, values, width, label=label)
        else:
            style = "o-" if len(table) <= MAX_TICKS else "."
            size = 4 if len(table) <= 300 else 1.5
            ax.plot(positions, values.to_numpy(), style, linewidth=0.8, ms=size, label=label)
    ax.axhline(0, color="black", linewidth=0.6)
    name_ticks(ax.xaxis, table.index)
    ax.set(xlabel="Response", ylabel="Loading")
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize="small")
    return ax


def against_fitted(fitted: Array, residuals: Array, ax: Axes | None = None) -> Axes:
    ax = axes(ax)
    known = np.isfinite(residuals) & np.isfinite(fitted)
    x = fitted[known]
    y = residuals[known]
    if len(x) > _MOST_POINTS and np.ptp(x) > 0:
        cells = ax.hexbin(x, y, gridsize=60, mincnt=1, bins="log", cmap="viridis_r")
        ax.figure.colorbar(cells, ax=ax, label="Cells")
    else:
        ax.plot(x, y, ".", color=KEPT, alpha=0.5)
    ax.axhline(0, color=ACCENT, linewidth=0.8)
    ax.set(xlabel="Fitted value (standard deviations)", ylabel="Standardized residual")
    return ax


def normal_quantiles(residuals: Array, ax: Axes | None = None) -> Axes:
    ax = axes(ax)
    ordered = np.sort(residuals[np.isfinite(residuals)])
    normal = ndtri((np.arange(len(ordered)) + 0.5) / max(len(ordered), 1))
    # Thinning evenly along the axis keeps every point in the tails.
    shown = np.unique(np.round(normal * _MOST_POINTS / 10), return_index=True)[1]
    ax.plot(normal[shown], ordered[shown], ".", color=KEPT)
    ax.axline((0, 0), slope=1, color=ACCENT, linewidth=0.8)
    ax.set(xlabel="Normal quantile", ylabel="Standardized residual")
    return ax


def leverage(influence: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The three rows with the largest Cook's distance are named."""
    ax = axes(ax)
    ax.plot(
        influence["leverage"].to_numpy(), influence["residual_distance"].to_numpy(), ".", color=KEPT
    )
    for name, row in influence.dropna().nlargest(3, "cooks_distance").iterrows():
        point = row["leverage"], row["residual_distance"]
        ax.annotate(
            literal(name), point, (-3, 3), textcoords="offset points", color=ACCENT, ha="right"
        )
    ax.set(xlabel="Leverage", ylabel="Residual distance", xlim=(0, None), ylim=(0, None))
    return ax
