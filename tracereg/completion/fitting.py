"""Fits by either method, on all the cells, on folds of them and on resampled rows."""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tracereg.bilinear.convergence import ConvergenceWarning, warn_unconverged
from tracereg.completion.cells import Cells
from tracereg.completion.estimate import Fit, Query
from tracereg.completion.options import Options
from tracereg.completion.spectral import fit_spectral
from tracereg.completion.variational import fit_variational
from tracereg.linalg.arrays import Array
from tracereg.linalg.threads import serial_blas
from tracereg.progress import track


def fit_cells(cells: Cells, options: Options, progress: bool = False) -> Fit:
    if options.method == "spectral":
        return fit_spectral(cells, options)
    # Only the products with a large dense table gain from BLAS's own threads.
    is_large = cells.grid.dense and prod(cells.grid.shape) > 300_000
    with nullcontext() if is_large else serial_blas():
        fit = fit_variational(cells, options, progress)
    if not fit.converged:
        warn_unconverged(fit.sweeps)
    if fit.capped:
        message = f"The rank stopped at {fit.estimate.rank}, the most that memory allows here."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return fit


@dataclass(frozen=True)
class HeldOut:
    """Each observation as predicted without its fold: by the model and by two baselines."""

    model: Array
    variances: Array
    effects_only: Array
    column_means: Array


def held_out(
    cells: Cells, options: Options, folds: int, rng: np.random.Generator, progress: bool
) -> HeldOut:
    """Repeats of a cell stay in one fold, so that none is predicted from itself."""
    cell = np.cumsum(~cells.grid.repeats) - 1
    fold = (rng.permutation(cell[-1] + 1) % folds)[cell]
    additive = replace(options, effects_name="both", method="variational", rank=0, threshold=None)
    out = HeldOut(*np.full((4, len(fold)), np.nan))
    for number in track(range(folds), "Folds", progress):
        test = fold == number
        known, query = cells.select(~test), Query.of(cells.select(test))
        estimate = fit_cells(known, options).estimate
        out.model[test] = estimate.predict(query)
        if estimate.rows.cov is not None:
            noise = estimate.noise_variances[query.column] / cells.weight[test]
            out.variances[test] = estimate.variances(query) + noise
        out.effects_only[test] = fit_cells(known, additive).estimate.predict(query)
        out.column_means[test] = known.column_means(known.value)[query.column]
    return out


def coefficients_of(fit: Fit, terms: int, intercept: bool) -> Array:
    """The intercept if there is one, then each covariate's coefficient; NaN if it is aliased."""
    values, estimate = np.full(terms, np.nan), fit.estimate
    values[estimate.coefficients.kept] = estimate.coefficients.values
    return np.concatenate([[estimate.intercept], values]) if intercept else values


def resampled_coefficients(
    cells: Cells, options: Options, replicates: int, rng: np.random.Generator, progress: bool
) -> Array:
    """Coefficients of tables whose rows are drawn with replacement, (replicates, terms)."""
    rows, draws = np.flatnonzero(cells.grid.row_counts), []
    for _ in track(range(replicates), "Resamples", progress):
        taken, sampling = rng.choice(rows, len(rows)), options
        if options.row_probabilities is not None:
            sampling = replace(options, row_probabilities=options.row_probabilities[taken])
        fit = fit_cells(cells.take_rows(taken), sampling)
        draws.append(coefficients_of(fit, cells.exog.shape[1], options.effects.intercept))
    return np.array(draws)
