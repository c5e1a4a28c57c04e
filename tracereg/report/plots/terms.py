"""Plots of which terms matter: inclusion probabilities, and a partition of the variance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tracereg.report.plots.canvas import DROPPED, KEPT, PALETTE, axes, literals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For two to four sets: each ellipse's centre, half axes and angle in degrees.
_ELLIPSES: dict[int, list[tuple[float, ...]]] = {
    2: [(-0.3, 0, 0.6, 0.6, 0), (0.3, 0, 0.6, 0.6, 0)],
    3: [(-0.3, 0.2, 0.58, 0.58, 0), (0.3, 0.2, 0.58, 0.58, 0), (0, -0.32, 0.58, 0.58, 0)],
    4: [
        (-0.3, -0.17, 0.75, 0.45, -42),
        (0, 0.07, 0.75, 0.42, -42),
        (0, 0.07, 0.75, 0.42, 42),
        (0.3, -0.17, 0.75, 0.45, 42),
    ],
}
_GRID = 200


def inclusion(table: pd.DataFrame, most: int, keeps_others: bool, ax: Axes | None = None) -> Axes:
    """Bars for the likeliest terms, of a table with ``inclusion`` and ``selected``."""
    others = "not selected, but kept" if keeps_others else "left out"
    shown = table.sort_values(["selected", "inclusion"], ascending=False, kind="stable").head(most)
    ax = axes(ax, (6.4, 1.2 + 0.22 * len(shown)))
    for is_selected, colour, label in ((True, KEPT, "selected"), (False, DROPPED, others)):
        positions = np.flatnonzero(shown["selected"] == is_selected)
        if len(positions):
            ax.barh(positions, shown["inclusion"].iloc[positions], color=colour, label=label)
    ax.set_yticks(range(len(shown)), literals(shown.index), fontsize="small")
    ax.invert_yaxis()
    count = f" ({len(shown)} of {len(table):,} terms)" * (len(shown) < len(table))
    ax.set(xlim=(0, 1), xlabel="Inclusion probability" + count)
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def venn(
    names: Sequence[str],
    fractions: Mapping[tuple[int, ...], float],
    residual: float,
    ax: Axes | None = None,
) -> Axes:
    """``fractions`` are under the positions of the sets that share them. Areas mean nothing."""
    ax = axes(ax, (5.6, 5.4))
    from matplotlib.patches import Ellipse
    from scipy.ndimage import distance_transform_edt

    x, y = np.meshgrid(*[np.linspace(-1.1, 1.1, _GRID)] * 2)
    inside = []
    for name, colour, shape in zip(literals(names), PALETTE, _ELLIPSES[len(names)], strict=False):
        across, up, long, short, angle = shape
        ellipse = Ellipse((across, up), 2 * long, 2 * short, angle=angle, label=name)
        ellipse.set(facecolor=(colour, 0.18), edgecolor=colour)
        ax.add_patch(ellipse)
        turned = (x - across + 1j * (y - up)) * np.exp(-1j * np.radians(angle))
        inside.append(np.hypot(turned.real / long, turned.imag / short) < 1)
    for members, share in fractions.items():
        region = np.all([own == (number in members) for number, own in enumerate(inside)], axis=0)
        # The point of the region that is furthest from its edge.
        spot = np.argmax(distance_transform_edt(region))
        size = "small" if len(names) > 3 else "medium"
        ax.text(x.flat[spot], y.flat[spot], f"{share:z.3f}", ha="center", va="center", size=size)
    ax.text(1, 0, f"Residual {residual:.3f}", ha="right", va="bottom", transform=ax.transAxes)
    ax.set(aspect="equal")
    ax.autoscale_view()
    ax.margins(0.06)
    ax.set_axis_off()
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax
