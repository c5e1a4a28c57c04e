"""The noise of a draw, borrowed from observed cells (Schenker and Taylor's local residuals).

A hole takes the standardized residual of a cell of the same entry whose fitted value is close to
its own. The draws are then as skewed, as long-tailed and as unequal in spread as the data are.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array, Indices, Mask, divide_or_zero
from tracereg.solvers.dependence.lines import LineFit

# An entry with fewer cells has normal errors.
_FEWEST = 30
# A hole has so many of n cells as donors: n to this power. They grow in number, but come ever
# closer.
_POWER = 0.6


@dataclass(frozen=True, eq=False)
class Donors:
    """Each hole that ``has_donors`` draws among the ``residuals`` from ``first`` up to ``stop``.
    ``window`` is the one that each residual belongs to."""

    residuals: Array
    window: Indices
    has_donors: Mask
    first: Indices
    stop: Indices

    @classmethod
    def of(cls, fit: LineFit, noise_levels: Array) -> Donors:
        holes = fit.lines.holes
        size = holes.shape[1]
        # The error of each cell's regression on the others in its window.
        errors = (
            fit.lines.moments().windows @ fit.precision[:, :size] / fit.precision.diagonal()[:size]
        )
        fitted = fit.lines.values[holes.lags :] - errors
        is_known = np.ones(holes.shape, bool)
        is_known[holes.line, holes.place] = False
        fills = fit.lines.in_holes
        first, stop = np.zeros((2, len(fills)), np.intp)
        residuals = [np.empty(0)]
        windows = [np.empty(0, np.intp)]
        total = 0
        for place in np.unique(holes.place):
            window = np.flatnonzero(is_known[holes.lags :, place])
            window = window[np.argsort(fitted[window, place])]
            own = _without_trend(errors[window, place], fitted[window, place])
            own /= np.sqrt(noise_levels[window])
            if len(own) < _FEWEST or not own.std() > 0:
                continue
            count = int(len(own) ** _POWER)
            mine = holes.place == place
            nearest = np.searchsorted(fitted[window, place], fills[mine])
            first[mine] = total + np.clip(nearest - count // 2, 0, len(own) - count)
            stop[mine] = first[mine] + count
            residuals.append((own - own.mean()) / own.std())
            windows.append(window)
            total += len(own)
        has_donors = stop > first
        return cls(
            np.concatenate(residuals),
            np.concatenate(windows),
            has_donors,
            first[has_donors],
            stop[has_donors],
        )

    def draw(self, weights: Array, rng: np.random.Generator) -> Array:
        """One for each hole. A donor's chance goes with its window's weight in the bootstrap."""
        totals = np.append(0, np.cumsum(weights[self.window]))
        chosen = np.searchsorted(
            totals, rng.uniform(totals[self.first], totals[self.stop]), "right"
        )
        errors = rng.standard_normal(len(self.has_donors))
        errors[self.has_donors] = self.residuals[np.minimum(chosen, self.stop) - 1]
        return errors


def _without_trend(errors: Array, fitted: Array) -> Array:
    """A cell has helped to fill the holes from which it is fitted. That gives its error a trend,
    which the error of a hole has not."""
    centred = fitted - fitted.sum() / max(len(fitted), 1)
    return errors - centred * divide_or_zero(centred @ errors, centred @ centred)
