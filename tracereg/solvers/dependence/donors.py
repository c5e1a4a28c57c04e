"""The noise of a draw, borrowed from observed cells (Schenker and Taylor's local residuals).

A hole takes the standardized residual of a cell of the same entry whose fitted value is close to
its own. The draws are then as skewed, as long-tailed and as unequal in spread as the data are.
Where a line has several holes, their fitted values are in doubt too, and are drawn first. Otherwise
all would borrow from the middle of the table, where the residuals of a bounded entry are largest.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import Array, Indices, divide_or_zero
from tracereg.solvers.dependence.lines import LineFit

# An entry with fewer cells has normal errors.
_FEWEST = 30
# A hole has so many of n cells as donors: n to this power. They grow in number, but come ever
# closer.
_POWER = 0.6


class _Pool(NamedTuple):
    """One entry's ``holes``, and its observed cells in the order of their ``fitted`` values.
    ``window`` is the one that each belongs to."""

    holes: Indices
    fitted: Array
    residuals: Array
    window: Indices


@dataclass(frozen=True, eq=False)
class Donors:
    """A hole's fitted value is its fill, with a ``doubt`` that comes from the other holes."""

    pools: list[_Pool]
    fills: Array
    doubt: Array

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
        pools = []
        for place in np.unique(holes.place):
            window = np.flatnonzero(is_known[holes.lags :, place])
            window = window[np.argsort(fitted[window, place])]
            own = _without_trend(errors[window, place], fitted[window, place])
            own /= np.sqrt(noise_levels[window])
            if len(own) < _FEWEST or not own.std() > 0:
                continue
            residuals = (own - own.mean()) / own.std()
            own_holes = np.flatnonzero(holes.place == place)
            pools.append(_Pool(own_holes, fitted[window, place], residuals, window))
        factor = fit.factor(noise_levels)
        of_other_holes = np.maximum(factor.variances() - 1 / factor.precisions, 0)
        return cls(pools, fit.lines.in_holes, np.sqrt(of_other_holes))

    def draw(self, weights: Array, rng: np.random.Generator) -> Array:
        """One for each hole. A donor's chance goes with its window's weight in the bootstrap."""
        errors = rng.standard_normal(len(self.fills))
        fitted = self.fills + self.doubt * rng.standard_normal(len(self.fills))
        for pool in self.pools:
            size = len(pool.fitted)
            count = int(size**_POWER)
            nearest = np.searchsorted(pool.fitted, fitted[pool.holes])
            first = np.clip(nearest - count // 2, 0, size - count)
            stop = first + count
            totals = np.append(0, np.cumsum(weights[pool.window]))
            chosen = np.searchsorted(totals, rng.uniform(totals[first], totals[stop]), "right")
            errors[pool.holes] = pool.residuals[np.minimum(chosen, stop) - 1]
        return errors


def _without_trend(errors: Array, fitted: Array) -> Array:
    """A cell has helped to fill the holes from which it is fitted. That gives its error a trend,
    which the error of a hole has not."""
    centred = fitted - fitted.sum() / max(len(fitted), 1)
    return errors - centred * divide_or_zero(centred @ errors, centred @ centred)
