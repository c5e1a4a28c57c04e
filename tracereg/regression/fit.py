"""Everything that a fit found, without labels: what results hold and files store."""

from __future__ import annotations

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.records import record
from tracereg.regression.available import Available
from tracereg.regression.covariance import Covariance, covariance_of
from tracereg.regression.estimator import Coefficients, Solution, Splitter, solve
from tracereg.regression.goodness import Goodness, assess
from tracereg.regression.options import Options
from tracereg.regression.projection import Projection
from tracereg.regression.rules import Choice


@record("regression_sizes")
class Sizes:
    """``holes`` counts missing responses; ``k``, ``q`` and ``df`` are as in `Spectrum`."""

    rows: int
    dropped: int
    holes: int
    unpenalised: int
    k: int
    q: int
    df: int
    noise_df: int
    is_wide: bool


@record("regression_fit")
class Fit:
    """``options`` are those in force. ``aliased`` and ``constant`` are positions in ``[Z X]``."""

    options: Options
    sizes: Sizes
    choice: Choice
    values: Array
    ridge: float
    relevance: Array
    shrinkage: Array
    folds: int
    coefficients: Coefficients
    goodness: Goodness
    aliased: Array
    constant: Array
    covariance: Covariance | None
    projection: Projection | None


def fit_regression(
    data: Projection | Available,
    options: Options,
    splitter: Splitter,
    dropped: int = 0,
    progress: bool = False,
) -> Fit:
    if isinstance(data, Available):
        solution, goodness = data.fit(options, progress)
        sizes = _sizes(solution, dropped, int(np.isnan(data.noise).sum()), data.df)
        return _fit(solution, sizes, goodness, None, None)
    solution = solve(data, options, splitter)
    sizes = _sizes(solution, dropped, 0, data.df * solution.spectrum.q)
    return _fit(solution, sizes, assess(solution), covariance_of(solution), data)


def _sizes(solution: Solution, dropped: int, holes: int, noise_df: int) -> Sizes:
    spectrum, projection = solution.spectrum, solution.spectrum.projection
    unpenalised = projection.layout.intercept + projection.condition_rank
    shape = spectrum.k, spectrum.q, spectrum.df
    return Sizes(
        projection.count, dropped, holes, unpenalised, *shape, noise_df, projection.is_wide
    )


def _fit(
    solution: Solution,
    sizes: Sizes,
    goodness: Goodness,
    covariance: Covariance | None,
    kept_projection: Projection | None,
) -> Fit:
    spectrum, projection = solution.spectrum, solution.spectrum.projection
    varies, is_kept = (
        projection.norms[: projection.layout.width] > 0,
        np.zeros(projection.layout.width, bool),
    )
    is_kept[projection.kept] = True
    return Fit(
        solution.options,
        sizes,
        solution.choice,
        spectrum.values,
        spectrum.ridge.penalty if spectrum.ridge else 0.0,
        spectrum.ridge.relevance if spectrum.ridge else np.ones(projection.layout.predictors),
        solution.shrinkage,
        solution.tuning.folds if solution.tuning else 0,
        solution.coefficients,
        goodness,
        np.flatnonzero(varies & ~is_kept),
        np.flatnonzero(~varies),
        covariance,
        kept_projection,
    )
