"""The bootstrap of a regression, which chooses the rank anew in every replicate.

Resampled rows carry the sample's own noise components as if they were signal, and so overstate the
rank. A least-squares fit therefore keeps its fitted values and gives the residuals of each row or
cluster a random sign (the wild bootstrap). A ridge fit has no such residuals, and resamples rows.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from tracereg.arguments import check_size
from tracereg.formula import Encoded
from tracereg.formula.design import WEIGHTS
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns
from tracereg.progress import track
from tracereg.regression.available import Available
from tracereg.regression.clusters import with_clusters
from tracereg.regression.estimator import Coefficients, solve
from tracereg.regression.fit import Fit
from tracereg.regression.rows import (
    CLUSTERS,
    FOLD_GROUPS,
    PREDICTORS,
    RESPONSE,
    Training,
    design_of,
    response_of,
)
from tracereg.regression.sandwich import inflation, weighted_rows

Draw = Callable[[np.random.Generator], Training]


def replicate(
    training: Training, fit: Fit, count: int, rng: np.random.Generator, progress: bool
) -> tuple[Array, Array]:
    """The rank and the coefficients of each replicate."""
    rows, shape = training.in_memory("bootstrap()"), fit.coefficients.params().shape
    check_size(count, shape[0] * shape[1], "The replicates", "Ask for fewer replications.")
    units = np.arange(len(rows))
    if training.has(CLUSTERS):
        units = training.levels(CLUSTERS).get_indexer(rows[CLUSTERS])
    is_least_squares = fit.covariance is not None or fit.sizes.holes
    draw = _wild(training, units, fit) if is_least_squares else _pairs(training, units)
    ranks, params = np.empty(count, int), np.empty((count, *shape))
    for number in track(range(count), "Bootstrapping", progress):
        refit = _refit(draw(rng), fit)
        ranks[number], params[number] = refit.rank, refit.params()
    return ranks, params


def _refit(sample: Training, fit: Fit) -> Coefficients:
    if fit.sizes.holes:
        return _available(sample.in_memory("bootstrap()"), fit).fit(fit.options)[0].coefficients
    projection = sample.projection(fit.coefficients.layout)
    if sample.has(CLUSTERS) and fit.options.rank == "auto":
        projection = with_clusters(projection, sample)
    return solve(projection, fit.options, sample.split).coefficients


def _available(rows: Encoded, fit: Fit) -> Available:
    response = response_of(rows).dense()
    return Available.of(design_of(rows), response, rows.weights, fit.coefficients.layout)


def _noise(rows: Encoded, fit: Fit) -> Array:
    """The residuals of the full-rank fit, at the size of the noise."""
    if fit.covariance is None:
        return _available(rows, fit).noise
    noise = np.vstack([e * inflation(x, 0.5) for _, x, e in weighted_rows(fit.covariance, rows)])
    return noise if rows.weights is None else noise / np.sqrt(rows.weights)[:, None]


def _encoded(
    design: Columns, response: Array, weights: Array | None, groups: Array | None
) -> Encoded:
    parts = {PREDICTORS: design, RESPONSE: Columns.of(response)}
    parts |= {} if weights is None else {WEIGHTS: Columns.of(weights[:, None])}
    labels = {} if groups is None else {FOLD_GROUPS: pd.Series(groups)}
    return Encoded(pd.RangeIndex(len(response)), None, parts | labels)


def _fold_groups(rows: Encoded) -> Array | None:
    return pd.factorize(rows[FOLD_GROUPS])[0] if FOLD_GROUPS in rows.parts else None


def _wild(training: Training, units: Array, fit: Fit) -> Draw:
    rows = training.in_memory("bootstrap()")
    design, weights, groups = design_of(rows), rows.weights, _fold_groups(rows)
    fitted, noise = fit.coefficients.predict(design), _noise(rows, fit)

    def draw(rng: np.random.Generator) -> Training:
        signs = rng.choice([-1.0, 1.0], units.max() + 1)[units, None]
        sample = Training(
            _encoded(design, fitted + signs * noise, weights, groups), training.splits
        )
        return sample.with_groups(CLUSTERS, units) if training.has(CLUSTERS) else sample

    return draw


def _pairs(training: Training, units: Array) -> Draw:
    rows = training.in_memory("bootstrap()")
    design, response, weights = design_of(rows), response_of(rows).dense(), rows.weights
    # Copies of a row share a fold, or cross-validation would test on what it has seen.
    groups = units if (given := _fold_groups(rows)) is None else given

    def draw(rng: np.random.Generator) -> Training:
        size = units.max() + 1
        copies = np.bincount(rng.integers(size, size=size), minlength=size)[units]
        chosen = np.repeat(np.arange(len(units)), copies)
        drawn = None if weights is None else weights[chosen]
        splits = training.splits and [
            (np.flatnonzero(np.isin(chosen, train)), np.flatnonzero(np.isin(chosen, test)))
            for train, test in training.splits
        ]
        sample = _encoded(design.take(chosen), response[chosen], drawn, groups[chosen])
        return Training(sample, splits and [pair for pair in splits if all(map(len, pair))])

    return draw
