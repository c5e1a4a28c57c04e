"""The bootstrap samples and the folds of a model of one response whose rows are serial."""

from __future__ import annotations

from functools import partial

import numpy as np

from tracereg.core.estimate import D, Estimate
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.core.solver import as_observed
from tracereg.inference import resampling
from tracereg.inference.resampling import Draw, Problem
from tracereg.linalg.arrays import Indices
from tracereg.solvers.noise.serial import run_length, unfiltered
from tracereg.solvers.series.filtering import filtered, in_series


def bootstrap_draw(estimate: Estimate[D], problem: Problem) -> Draw:
    """Random signs for the filtered residuals, which then get their correlation back."""
    block, options = problem
    rows = filtered(block, as_observed(block), options)
    residuals = rows.response.array() - estimate.predict(rows)
    leverage = np.array(1 - estimate.noise.df_resid / len(block))
    if options.filters_estimate:
        leverage = resampling.leverage(estimate, rows)
    noise = residuals / (1 - leverage)
    colour = partial(unfiltered, block=in_series(block), options=options)
    return resampling.wild(problem, estimate.predict(block), noise, colour)


def fold_units(block: Block, options: Options, folds: int) -> Indices:
    """A held-out row would otherwise have its noise told by its neighbours."""
    if options.serial and block.clusters is None:
        return runs(block, folds)
    return resampling.units_of(block)


def runs(block: Block, count: int | None = None) -> Indices:
    """Cuts each series into so many runs of neighbouring rows, or else into the usual ones."""
    rows = in_series(block)
    assert rows.series is not None
    assert rows.times is not None
    sizes = np.bincount(rows.series)
    count = count or sizes.max() // run_length(sizes.max())
    since_start = rows.times - (sizes.cumsum() - sizes)[rows.series]
    # The shift keeps series that are shorter than the count from all having the same runs.
    run = (since_start * count // sizes[rows.series] + rows.series) % count
    return np.unique(run, return_inverse=True)[1]
