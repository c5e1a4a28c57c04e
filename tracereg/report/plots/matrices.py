"""Plots of a matrix and of its spectrum, which every model has."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tracereg.linalg.arrays import Array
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

_PAST_THE_CUT = 25


def spectrum(
    values: Array, rank: int, threshold: Array | float, noise_level: float, ax: Axes | None = None
) -> Axes:
    """``threshold`` is one number, or one for each of the first components."""
    ax = axes(ax)
    shown = values[: rank + _PAST_THE_CUT]
    numbers = np.arange(1, len(shown) + 1)
    ax.plot(numbers, shown, color=DROPPED, linewidth=0.8)
    if rank:
        ax.plot(numbers[:rank], shown[:rank], "o", color=KEPT, label=f"kept ({rank})")
    if rank < len(shown):
        ax.plot(numbers[rank:], shown[rank:], "o", color=DROPPED, mfc="white", label="dropped")
    if isinstance(threshold, np.ndarray):
        edges = np.arange(len(threshold) + 1) + 0.5
        ax.stairs(threshold, edges, baseline=None, color=ACCENT, linestyle="--", label="threshold")
    elif np.isfinite(threshold):
        ax.axhline(threshold, color=ACCENT, linestyle="--", label="threshold")
    if np.isfinite(noise_level):
        ax.axhline(noise_level, color="black", linestyle=":", linewidth=1, label="noise level")
    # On a linear axis one dominant component would flatten the part where the cut is made.
    near_the_cut = np.min(threshold) if np.isfinite(threshold).all() else noise_level
    if len(shown) and shown[0] > 30 * near_the_cut > 0:
        ax.set_yscale("symlog", linthresh=near_the_cut)
        ax.set_ylim(top=1.5 * shown[0])
    more = f" (first {len(shown)} of {len(values):,})" if len(shown) < len(values) else ""
    ax.set(xlabel=f"Component{more}", ylabel="Singular value", ylim=(0, None))
    whole_ticks(ax.xaxis)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)
    return ax


def heat_map(matrix: pd.DataFrame, label: str, ax: Axes | None = None) -> Axes:
    """The matrix in colours that diverge from zero."""
    ax = axes(ax, (6.4, 4.8))
    values = matrix.to_numpy()
    limit = np.nanmax(np.abs(values), initial=0) or 1.0
    image = ax.imshow(
        values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label=label)
    name_ticks(ax.xaxis, matrix.columns)
    name_ticks(ax.yaxis, matrix.index, most=24)
    ax.set(xlabel=literal(matrix.columns.name or ""), ylabel=literal(matrix.index.name or ""))
    return ax
