"""The plot of a sparse vector of coefficients."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tracereg.report.plots.canvas import DROPPED, KEPT, axes, name_ticks, say

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def stems(coefficients: pd.Series, ax: Axes | None = None) -> Axes:
    """The non-zero coefficients, from top to bottom in the order of the predictors."""
    ax = axes(ax)
    kept = coefficients[coefficients.to_numpy() != 0]
    ax.set_title(f"{len(kept):,} of {len(coefficients):,} predictors selected")
    if kept.empty:
        return say(ax, "Every coefficient is zero")
    positions = np.arange(len(kept))
    ax.axvline(0, color=DROPPED, linewidth=0.8)
    ax.hlines(positions, 0, kept.to_numpy(), color=KEPT)
    ax.plot(kept.to_numpy(), positions, "o", color=KEPT)
    name_ticks(ax.yaxis, kept.index, most=24)
    ax.set(xlabel="Coefficient", ylim=(len(kept) - 0.5, -0.5))
    return ax
