"""The bootstrap samples and the folds of a regression, under its model of the noise."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from tracereg.core.estimate import Estimate
from tracereg.core.options import Options
from tracereg.core.rows import Block, weighted
from tracereg.core.solver import as_observed
from tracereg.estimates.regression import RegressionDetail
from tracereg.inference import resampling, sandwich
from tracereg.inference.resampling import Draw, Problem
from tracereg.linalg.arrays import Indices
from tracereg.solvers.noise.serial import as_modelled, unfiltered


def bootstrap_draw(estimate: Estimate[RegressionDetail], problem: Problem) -> Draw:
    """Least squares gets random signs for its filtered residuals, and ridge has rows drawn."""
    block, options = problem
    covariance = estimate.detail.covariance
    modelled = as_modelled(block, as_observed, options).in_memory("bootstrap()")
    if block.clusters is None:
        problem = Problem(replace(block, clusters=modelled.clusters), options)
    if covariance is None:
        return resampling.with_replacement(problem)
    # The residuals of the full-rank fit hold no signal, whatever rank was chosen.
    parts = sandwich.weighted_rows(covariance, modelled, leverage_power=0.5)
    noise = np.vstack([part.residuals for part in parts])
    noise = weighted(noise, None if modelled.weights is None else 1 / modelled.weights)
    fitted = estimate.predict(block)
    if not options.serial:
        return resampling.wild(problem, fitted, noise)
    colour = partial(unfiltered, block=block, options=options)
    if block.clusters is not None:  # The user's clusters hold all the dependence.
        return resampling.wild(problem, fitted, colour(noise))
    return resampling.wild(problem, fitted, noise, colour)


def bootstrap_of_fit(estimate: Estimate[RegressionDetail], problem: Problem) -> Draw:
    """Random signs for the fit's own residuals, by any clusters or runs."""
    block, options = problem
    if block.clusters is None:
        runs = as_modelled(block, as_observed, options).in_memory("bootstrap()").clusters
        problem = Problem(replace(block, clusters=runs), options)
    fitted = estimate.predict(block)
    used = (estimate.detail.unpenalised + estimate.detail.span) / len(block)
    return resampling.wild(problem, fitted, (block.response.array() - fitted) / np.sqrt(1 - used))


def runs_for_folds(block: Block, options: Options, folds: int) -> Indices:
    """The runs of a series, made shorter if there are too few of them."""
    if block.series is not None and len(np.unique(block.series)) < folds:
        block = replace(block, series=None)
    length = max(min(options.run_length, len(block) // folds), 1)
    runs = as_modelled(block, as_observed, Options(run_length=length))
    return resampling.units_of(runs.in_memory("cross_validate()"))
