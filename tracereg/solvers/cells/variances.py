"""The variances that are learned between sweeps: those of the effects, and the rows' noise."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tracereg.estimates.table import COLUMN_EFFECT, ROW_EFFECT
from tracereg.linalg.arrays import Array
from tracereg.linalg.packed import triangle
from tracereg.solvers.cells.pooling import pooled_noise
from tracereg.solvers.cells.sweep import NOISE_FLOOR, Priors, Response, State, Table, residual_df

# Tuned on the tables of benchmarks.completion_accuracy.
# Rows get noise levels if a typical one has so many degrees of freedom, and they outnumber the rank
# by twice as many. None gets less than this share of the typical variance, or the fit would follow
# it exactly and so find it quieter still.
_LEAST_ROW_DF = 4.0
_LEAST_ROW_SHARE = 0.1
# A scoring step changes a variance by at most this factor. An effect of which the data say less
# than this is left alone.
_MOST_STRETCH = 3.0
_LEAST_RELIABILITY = 1e-5


def hastened(table: Table, before: Priors, state: State) -> State:
    """With Fisher's scoring step for the variances of the effects, in place of EM's.

    EM hardly moves a variance that is near zero, and a long table then takes its error for signal.
    """
    priors = state.priors
    if table.effects.rows:
        own = state.rows.cov[:, triangle(state.rank + 2).position[ROW_EFFECT, ROW_EFFECT]]
        old, new = (x.row_cov[ROW_EFFECT, ROW_EFFECT] for x in (before, priors))
        stretch = np.ones(state.rank + 2)
        stretch[ROW_EFFECT] = np.sqrt(_scoring_ratio(old, new, own))
        priors = replace(priors, row_cov=priors.row_cov * np.outer(stretch, stretch))
    if table.effects.columns:
        own = state.columns.cov[:, COLUMN_EFFECT] * table.units.scale**2
        ratio = _scoring_ratio(before.level_variance, priors.level_variance, own)
        priors = replace(priors, level_variance=priors.level_variance * ratio)
    return replace(state, priors=priors)


def _scoring_ratio(before: float, after: float, posterior_variances: Array) -> float:
    """What Fisher scoring makes of a prior variance, over what EM made of it."""
    reliability = ((1 - posterior_variances / before) ** 2).sum() / len(posterior_variances)
    if not reliability > _LEAST_RELIABILITY:
        return 1.0
    scored = before + (after - before) / reliability
    return float(np.clip(scored / after, 1 / _MOST_STRETCH, _MOST_STRETCH))


def row_variances(table: Table, response: Response, state: State) -> Array:
    """Each row's noise variance over its columns', with a mean of 1."""
    grid = table.cells.grid
    spare_cells = float(np.median(grid.row_counts)) - state.rank - table.effects.rows
    if min(spare_cells, (grid.shape[0] - state.rank) / 2) < _LEAST_ROW_DF or not state.resid.any():
        return np.ones(grid.shape[0])
    precisions = table.cells.weight / grid.at_columns(state.noise)
    gram = table.weights @ (state.columns.moments / state.noise[:, None])
    expected = np.asarray((gram * state.rows.moments) @ triangle(state.rank + 2).multiplicity)
    leverage = expected - grid.row_sums(precisions * (response.values - state.resid) ** 2)
    squares = grid.row_sums(precisions * state.resid**2)
    if table.row_noise is not None:
        squares *= table.row_noise
    df = residual_df(grid.row_counts, np.maximum(leverage, 0))
    variances = pooled_noise(squares, df, np.zeros(len(df)))
    variances = np.maximum(variances, _LEAST_ROW_SHARE * np.median(variances) + NOISE_FLOOR)
    return variances / np.average(variances, weights=grid.row_counts)
