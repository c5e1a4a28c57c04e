"""A fit at one rank: rounds of a pass over the rows, and of steps on its quadratic."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tracereg.core.families.distribution import Distribution
from tracereg.core.families.shapes import (
    are_learned,
    with_better_dispersions,
    with_first_dispersions,
)
from tracereg.core.families.totals import Totals, start_from
from tracereg.core.options import Options
from tracereg.core.reweighting import Round, reweight
from tracereg.core.rows import Rows
from tracereg.linalg.arrays import Array
from tracereg.solvers.glm import steps
from tracereg.solvers.glm.errors import local_covariances
from tracereg.solvers.glm.moves import Move
from tracereg.solvers.glm.passes import GroupSums, Point, Units, sums_at
from tracereg.solvers.glm.quadratic import Equations, Quadratic
from tracereg.solvers.glm.space import Space
from tracereg.solvers.glm.tangent import Slopes, Tangent

# The steps on each quadratic, which cost less than a pass over long data.
_STEPS_PER_ROUND = 2
_MOST_RETREATS = 8
# Priors that switch between their limits can keep up a change of this many times ``tol``.
_FLOOR = 20.0
# With this many rows for each coordinate, the leverages are taken as 0.
_ROWS_FOR_NO_LEVERAGE = 200


@dataclass(frozen=True, eq=False)
class Fit:
    """``tangent`` is that of the last step, whose ``moves`` led to the ``point``."""

    point: Point
    slopes: Slopes
    tangent: Tangent | None = None
    moves: list[Move] | None = None
    converged: bool = True
    iterations: int = 0


@dataclass(frozen=True, eq=False)
class Problem:
    rows: Rows
    space: Space
    totals: Totals
    options: Options

    @property
    def family(self) -> Distribution:
        assert self.options.family is not None
        return self.options.family

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.family.link_counts.sum()), self.space.span

    @property
    def learns_prior(self) -> bool:
        return self.options.ridge in (None, "auto")

    @property
    def ridge(self) -> float:
        """The penalty that the user gave, or 0."""
        return 0.0 if self.learns_prior else float(self.options.ridge or 0)

    @cached_property
    def link_units(self) -> Array:
        return np.where(self.family.are("gaussian"), np.sqrt(self.totals.variances), 1.0)

    def without_slopes(self) -> Point:
        first = with_first_dispersions(self.family, self.totals, self.options)
        distribution, links = start_from(self.totals, first)
        coefficients = np.zeros((len(links), self.space.coordinates.width))
        coefficients[:, : self.space.coordinates.intercept] = links[:, None]
        return self._adopted(
            Point(
                coordinates=self.space.coordinates,
                coefficients=coefficients,
                distribution=distribution,
                smoothing=np.zeros(len(distribution.names)),
                learns=distribution.is_given,
            )
        )

    def _adopted(self, point: Point) -> Point:
        """Under these options, which may not be those that it was found with."""
        learns = are_learned(self.family, self.options)
        dispersions = np.where(learns, point.distribution.dispersions, self.family.dispersions)
        return replace(
            point,
            distribution=replace(point.distribution, dispersions=dispersions),
            smoothing=self.options.shrinks / np.maximum(self.totals.cells, 1),
            learns=learns,
            covariances=point.covariances if self.options.shrinks else None,
        )

    def converged(self, point: Point, slopes: Slopes, tolerance: float) -> Fit:
        start = Fit(self._adopted(point), slopes)
        floor = _FLOOR * self.options.tol * self.options.shrinks
        found = reweight(self._round, start, self.options, tolerance, floor)
        return replace(found.state, converged=found.converged, iterations=found.iterations)

    def at_rank_zero(self, tolerance: float) -> Fit:
        none = steps.at_zero(self.shape, is_full=False)
        return self.converged(self.without_slopes(), none, tolerance)

    def quadratic(self, point: Point, units: Units | None = None) -> Quadratic:
        return self._quadratic(point, sums_at(self.rows, point, units))

    def _quadratic(self, point: Point, sums: list[GroupSums]) -> Quadratic:
        each = zip(point.distribution.groups, sums, point.parameters, strict=True)
        groups = [Equations.of(*x, self.space.own, self.link_units) for x in each]
        return Quadratic(groups, self.shape)

    def _round(self, fit: Fit, step: float) -> Round[Fit]:
        point, sums = self._safe_point(fit)
        quadratic = self._quadratic(point, sums).with_ridge(self.ridge)
        slopes = fit.slopes
        for _ in range(_STEPS_PER_ROUND if slopes.rank else 1):
            slopes, tangent = steps.step(quadratic, slopes)

        of_dispersions = np.zeros((4, len(point.learns)))
        for group, found in zip(point.distribution.groups, sums, strict=True):
            of_dispersions[:, group.variables] = found.dispersion
        distribution, change = with_better_dispersions(
            point.distribution, of_dispersions, self.options, step
        )
        each = zip(point.distribution.groups, sums, point.parameters, quadratic.groups, strict=True)
        moves = [
            Move.towards(
                equations.parameters(slopes.dense()),
                present,
                found,
                group,
                self.space.extremes,
                step,
            )
            for group, found, present, equations in each
        ]
        moved = replace(point, distribution=distribution).with_parameters([x.end for x in moves])
        is_long = self.space.count > _ROWS_FOR_NO_LEVERAGE * self.space.coordinates.width
        covariances = local_covariances(tangent) if self.options.shrinks and not is_long else None
        moved = replace(moved, covariances=covariances)
        return Round(Fit(moved, slopes, tangent, moves), max(change, *(x.distance for x in moves)))

    def _safe_point(self, fit: Fit) -> tuple[Point, list[GroupSums]]:
        """The fit's point, or one nearer the last for any variable that has overshot."""
        point = fit.point
        moves = fit.moves or []
        sums = sums_at(self.rows, point)
        for _ in range(_MOST_RETREATS):
            shorter = [move.checked(found) for move, found in zip(moves, sums, strict=False)]
            if all(new is old for new, old in zip(shorter, moves, strict=True)):
                break
            moves = shorter
            point = point.with_parameters([move.end for move in moves])
            sums = sums_at(self.rows, point)
        return point, sums
