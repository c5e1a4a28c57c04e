"""Covariates of whole rows or columns, such as a user's age, which the effects would absorb.

Least squares gives each row and each column a level, and these are regressed on the covariates'
own levels. The effects are then deviations from that regression, so it also serves unseen lines.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from tracereg.core.between import Between, weighted_mapping
from tracereg.core.estimate import Coefficients
from tracereg.linalg.aliasing import column_norms, independent_columns
from tracereg.linalg.arrays import EPS, Array, Indices
from tracereg.linalg.lazy import columns_of, side_by_side
from tracereg.linalg.whitening import r_factor
from tracereg.solvers.cells.additive import ABSORBED, Decomposition, Within, remove_effects
from tracereg.solvers.cells.cells import Cells, Effects


class _Side(NamedTuple):
    """The rows', or the columns', levels of the response and of each covariate, about their means,
    and the variance of the error in the first."""

    response: Array
    covariates: Array
    errors: Array


@dataclass(frozen=True, eq=False)
class WholeLines:
    """The effects absorb each column of ``covariates @ directions``, which begins at the covariate
    in ``added``. ``to_all`` puts the coefficients of the others in their places."""

    sides: list[_Side]
    directions: Array
    added: Indices
    to_all: Array

    @classmethod
    def of(cls, cells: Cells, within: Within, effects: Effects) -> WholeLines:
        terms = cells.exog.shape[1]
        to_all = np.eye(terms)[:, within.kept]
        absorbed = np.setdiff1d(np.arange(terms), within.kept)
        if not (len(absorbed) and effects.intercept):
            return cls([], np.empty((terms, 0)), absorbed[:0], to_all)
        parts = [remove_effects(cells, covariate, effects) for covariate in columns_of(cells.exog)]
        triangle = r_factor(side_by_side(part.rest for part in parts))
        sizes = column_norms(triangle[:, within.kept])
        scaled = triangle[:, within.kept] / sizes
        on_kept = np.linalg.lstsq(scaled, triangle[:, absorbed], rcond=None)[0] / sizes[:, None]
        directions = np.eye(terms)[:, absorbed] - to_all @ on_kept
        sides = _sides(cells, within, effects, parts)

        levels = np.vstack([side.covariates for side in sides])
        means = cells.exog.sum(axis=0) / len(cells.exog)
        deviations = np.sqrt(((cells.exog - means) ** 2).sum(axis=0) / len(cells.exog))
        spreads = deviations + EPS / ABSORBED * np.abs(cells.exog).max(axis=0)
        tolerances = ABSORBED * np.sqrt(len(levels)) * (spreads @ np.abs(directions))
        found = independent_columns(r_factor(levels @ directions), tolerances, len(levels))
        # A factor with a level for each line is those effects again, and leaves no residual.
        for side in sides:
            varies = column_norms(side.covariates @ directions[:, found]) > tolerances[found]
            if np.count_nonzero(varies) >= len(side.response) - 1:
                found = found[~varies]
        return cls(sides, directions[:, found], absorbed[found], to_all)

    def slopes(self, within: Coefficients) -> Coefficients:
        """Of all covariates, given those of the ones that the effects do not absorb."""
        assert within.cov is not None
        values = self.to_all @ within.values
        cov = self.to_all @ within.cov @ self.to_all.T
        dfs = np.full(len(values), np.inf)
        dfs[self.to_all.any(axis=1)] = within.df
        if not len(self.added):
            return Coefficients(values, cov, dfs)
        designs = [side.covariates @ self.directions for side in self.sides]
        sizes = column_norms(np.vstack(designs))
        precisions = []
        for side, design in zip(self.sides, designs, strict=True):
            varies = column_norms(design) > ABSORBED**0.5 * sizes
            own = np.column_stack([np.ones(len(design)), design[:, varies]])
            fit = Between.of(own, side.response - side.covariates @ values, side.errors)
            precisions.append(fit.precisions)
            dfs[self.added[varies]] = np.minimum(dfs[self.added[varies]], fit.df)

        intercepts = block_diag(*(np.ones((len(design), 1)) for design in designs))
        weights = np.concatenate(precisions)
        mapping = weighted_mapping(np.hstack([np.vstack(designs), intercepts]), weights)
        mapping = self.directions @ mapping[: len(self.added)]
        carried = np.eye(len(values)) - mapping @ np.vstack([x.covariates for x in self.sides])
        return Coefficients(
            values=carried @ values + mapping @ np.concatenate([x.response for x in self.sides]),
            cov=carried @ cov @ carried.T + (mapping / weights) @ mapping.T,
            df=dfs,
        )


def _sides(
    cells: Cells, within: Within, effects: Effects, parts: list[Decomposition]
) -> list[_Side]:
    """The table has no empty row or column."""
    grid = cells.grid
    response = remove_effects(cells, cells.value, effects)
    residuals = response.rest - within.exog @ within.coefficients
    df = len(residuals) - grid.shape[0] * effects.rows - grid.shape[1] * effects.columns
    variance = cells.weight @ residuals**2 / max(df, 1)
    levels = [response, *parts]
    candidates = [
        (effects.rows, [x.rows for x in levels], cells.row_weights),
        (effects.columns, [x.columns for x in levels], cells.column_weights),
    ]
    sides = []
    for has_effects, by_line, weights in candidates:
        if has_effects:
            known = np.column_stack(by_line)
            known -= known.mean(axis=0)
            sides.append(_Side(known[:, 0], known[:, 1:], variance / weights))
    return sides
