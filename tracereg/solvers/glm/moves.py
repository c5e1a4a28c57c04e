"""How far each variable's parameters go towards the solution of a quadratic.

The quadratic holds only while the links change little. So a move is cut short if it would carry a
remote row's link too far, and is halved if the likelihood then turns out to have bent much more.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tracereg.core.families.distribution import Group
from tracereg.linalg.arrays import Array
from tracereg.solvers.glm.passes import GroupSums
from tracereg.solvers.glm.quadratic import times

# No link moves further than this in one round, unless the links are already spread so widely.
_LONGEST_MOVE = 3.0
# Within this change of the links, the quadratic is close enough not to be checked.
_SAFE_MOVE = 1.0
# At twice the expected curvature, a move would gain nothing.
_MOST_CURVATURE = 1.8
_LEAST_GAP_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Move:
    """For a group's variables. ``sums`` are those at the ``start``, and ``reach`` is the largest
    change of a link. ``distance`` is the longest way to a solution, in standard errors."""

    start: Array
    change: Array
    sums: GroupSums
    reach: Array
    distance: float

    @classmethod
    def towards(
        cls, target: Array, start: Array, sums: GroupSums, group: Group, remote: Array, step: float
    ) -> Move:
        """``remote`` has the coordinates of the most remote rows."""
        whole = target - start
        cuts = group.free_cuts

        def links(parameters: Array) -> Array:
            return parameters[:, cuts:].reshape(*group.links.shape, remote.shape[1]) @ remote.T

        reach = np.abs(links(whole)).max(axis=(1, 2)) * (group.name != "gaussian")
        allowed = np.maximum(np.ptp(links(start), axis=2).max(axis=1) / 2, _LONGEST_MOVE)
        narrowing = -np.diff(whole[:, :cuts], prepend=0) / np.diff(start[:, :cuts], prepend=0)
        excess = np.maximum(reach / allowed, narrowing.max(axis=1, initial=0) / _LEAST_GAP_SHARE)
        shares = 1 / np.maximum(excess, 1 / step)
        distance = np.sqrt(np.max(_curvatures(whole, sums), initial=0))
        return cls(start, shares[:, None] * whole, sums, shares * reach, float(distance))

    @property
    def end(self) -> Array:
        return self.start + self.change

    def checked(self, at_end: GroupSums) -> Move:
        """This very move, or one that is shorter for some variables."""
        found = np.sum((self.sums.gradient - at_end.gradient) * self.change, axis=1)
        expected = _curvatures(self.change, self.sums)
        overshoots = (self.reach > _SAFE_MOVE) & (found > _MOST_CURVATURE * expected)
        if not overshoots.any():
            return self
        shares = np.where(overshoots, 0.5, 1.0)
        return replace(self, change=shares[:, None] * self.change, reach=shares * self.reach)


def _curvatures(change: Array, sums: GroupSums) -> Array:
    return np.sum(change * times(sums.information, change), axis=1)
