"""From a projection and options to a rank and coefficients."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from tracereg.arguments import check_size
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns
from tracereg.linalg.factor import Factor
from tracereg.linalg.lowrank import component_signs
from tracereg.linalg.threads import serial_blas
from tracereg.records import record
from tracereg.regression.crossval import Tuning, shrinkage, tune
from tracereg.regression.options import Options
from tracereg.regression.projection import Layout, Projection
from tracereg.regression.rules import RULES, Choice, at_rank, at_threshold
from tracereg.regression.spectrum import Spectrum, decompose

Splitter = Callable[[Options], Iterable[tuple[Factor, Factor]]]


@record("regression_coefficients")
class Coefficients:
    """With D the columns ``[Z X]`` less ``centre``, the scores are ``D @ score_weights`` and the
    fit is ``response_mean + D[:, :z] @ on_conditions + scores @ loadings.T``."""

    layout: Layout
    centre: Array
    response_mean: Array
    on_conditions: Array
    score_weights: Array
    loadings: Array

    @property
    def rank(self) -> int:
        return self.loadings.shape[1]

    @serial_blas()
    def params(self) -> Array:
        """The intercept if there is one, then the coefficients of Z and of X."""
        first = int(self.layout.intercept)
        shape = first + self.layout.width, len(self.loadings)
        check_size(
            *shape, "The coefficients", "Use .predictor_weights and .loadings, their factors."
        )
        params = np.empty(shape)
        slopes = np.matmul(self.score_weights, self.loadings.T, out=params[first:])
        slopes[: self.layout.conditions] += self.on_conditions
        params[:first] = self.response_mean - self.centre @ slopes
        return params

    def scores(self, design: Columns) -> Array:
        return design.times(self.score_weights, self.centre)

    def predict(self, design: Columns) -> Array:
        """Through the factors where they are smaller than their product."""
        z, (width, rank), q = self.layout.conditions, self.score_weights.shape, len(self.loadings)
        if (z + rank) * (width + q) >= width * q:
            slopes = self.params()[self.layout.intercept :]
            return design.times(slopes, self.centre, plus=self.response_mean)
        first = np.hstack([np.eye(width, z), self.score_weights])
        then = np.vstack([self.on_conditions, self.loadings.T])
        return design.times(first, self.centre, then, plus=self.response_mean)


def coefficients_of(projection: Projection, weights: Array, loadings: Array) -> Coefficients:
    """The fit whose coefficients on the predictors are ``weights @ loadings.T``."""
    z, width = projection.layout.conditions, projection.layout.width
    partialled = -projection.on_conditions(projection.design[:, z:] @ weights)
    return Coefficients(
        projection.layout,
        projection.mean[:width],
        projection.mean[width:],
        projection.on_conditions(projection.response),
        np.vstack([partialled, weights]),
        loadings,
    )


@dataclass(frozen=True)
class Solution:
    """``options`` are those in force, and ``signs`` turn the kept singular vectors."""

    options: Options
    spectrum: Spectrum
    choice: Choice
    tuning: Tuning | None
    shrinkage: Array
    signs: Array
    coefficients: Coefficients


def solve(projection: Projection, options: Options, splitter: Splitter) -> Solution:
    options = _in_force(options, projection)
    tuning = tune(projection, splitter(options), options) if options.cross_validates else None
    ridge = (tuning.penalty, tuning.adapted) if tuning else (float(options.ridge or 0), False)
    spectrum = decompose(projection, options.scaling, *ridge)
    choice = _choose(spectrum, options, tuning)
    factors = shrinkage(spectrum.values, choice.rank, soft=bool(tuning and tuning.soft))
    loadings = spectrum.scaling.loadings(spectrum.right(choice.rank))
    signs = component_signs(_unitless(loadings, spectrum))
    weights = spectrum.coefficients(choice.rank) * (factors * signs)
    coefficients = coefficients_of(projection, weights, loadings * signs)
    return Solution(options, spectrum, choice, tuning, factors, signs, coefficients)


def _unitless(loadings: Array, spectrum: Spectrum) -> Array:
    """A fit that does not depend on the responses' units must not take its signs from them."""
    if spectrum.scaling_name is None:
        return loadings
    norms = spectrum.projection.response_norms
    return loadings / np.where(norms > 0, norms, np.inf)[:, None]


def _in_force(options: Options, projection: Projection) -> Options:
    rule = RULES.get(str(options.rank))
    if options.threshold is not None or options.ridge or not rule:
        return options
    if rule.applies(projection.df, options.sigma):
        return options
    if options.rank == "auto":
        # Without residuals, only held-out rows can tell signal from noise.
        changes: dict = {"ridge": "auto"} if options.ridge is None else {"rank": "cv"}
        return replace(options, needs_evidence=True, **changes)
    raise ValueError(
        f"rank={options.rank!r} estimates the noise from the residuals, but {projection.count} "
        "rows leave no degrees of freedom for them. Use the default, which then cross-validates."
    )


def _choose(spectrum: Spectrum, options: Options, tuning: Tuning | None) -> Choice:
    if tuning:
        count = len(spectrum.values) + 1
        curve = {"cv_error": tuning.error[:count], "cv_se": tuning.standard_error[:count]}
        return at_rank(spectrum, tuning.rank, **curve)
    if options.threshold is not None:
        return at_threshold(spectrum, options.threshold)
    if isinstance(options.rank, str):
        return RULES[options.rank].choose(spectrum, options.sigma)
    return at_rank(spectrum, options.rank)
