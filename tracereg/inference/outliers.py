"""Which observations a robust fit sets aside, in any model.

Start
    from those that are central both in the predictors and in the responses, so that no group of
    outliers can draw the first fit to itself.
Repeat
    fit the observations that are kept, predict each one as if it were new, and keep those whose
    errors are not outlying.
Last
    admit those with remote predictors whose errors are not outlying, unless together they move the
    fit further than chance would (Hausman's test). A cluster of them can do that with small errors.

A response that is constant in half of its rows, such as a rare species, has no ordinary error.
A value there is an outlier only if it is 30 times as far from that constant as the others are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic

import numpy as np
from scipy import special

from tracereg.core.estimate import D, Estimate
from tracereg.core.goodness import MOST_LEVERAGE
from tracereg.core.options import Options
from tracereg.core.rows import Block, weighted
from tracereg.core.solver import Solver, as_observed
from tracereg.inference import distances, resampling
from tracereg.inference.resampling import Problem, Refitter
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array, Mask, row_squares
from tracereg.linalg.whitening import orthonormalizer

_MOST_ROUNDS = 10
_FEWEST_FOR_CENTRE = 12
_WILD = 30
# In standard deviations of the noise.
_ORDINARY_ERROR = 3.0
_HAUSMAN_LEVEL = 0.01
# The folds that stand in for a formula for the errors of prediction.
_FOLDS = 5
# A share of a spread below this is rounding error.
_ROUNDING = 1e-9


def trusted(solver: Solver[D], block: Block, options: Options) -> Mask:
    """``options`` are for the fits along the way."""
    response = _standardized_response(block)
    options = replace(options, progress=False, robust=False).low_rank_only()
    search = _Search(solver, block, options, response.spreads)
    core, remote = distances.centre(_standardized_design(block))
    kept = core & ~remote & ~distances.centre(response.values).remote
    if 2 * kept.sum() < len(block) or len(block) < _FEWEST_FOR_CENTRE:
        kept[:] = True
        remote[:] = False

    allowed = ~_wild_among_rare(block, response.spreads)
    trial = search.fit(kept & allowed, start=None)
    seen = {trial.kept.tobytes()}
    while len(seen) < _MOST_ROUNDS:
        kept = allowed & trial.agreeing & (~remote | trial.beyond_span | trial.kept)
        if kept.tobytes() in seen:
            break
        seen.add(kept.tobytes())
        trial = search.fit(kept, trial.estimate)
    with_remote = allowed & trial.agreeing
    if (with_remote == kept).all() or trial.is_moved_by(search.fit(with_remote, trial.estimate)):
        return kept
    return with_remote


def _wild_among_rare(block: Block, spreads: Array) -> Mask:
    """The rows with a value far beyond the other unusual ones of a response that has no spread."""
    wild = np.zeros(len(block), bool)
    if block.column is None:
        for values in block.response.array().T[spreads == 0]:
            steps = np.abs(values - np.nanmedian(values))
            if np.any(steps > 0):
                wild |= steps > _WILD * np.median(steps[steps > 0])
    return wild


def _standardized_design(block: Block) -> Array:
    """Each task has slopes of its own, so its rows are remote only among themselves."""
    design = block.design.dense()
    if block.column is None or block.row is not None:
        return distances.standardized(design).values
    columns = (distances.standardized_within(x, block.column).values for x in design.T)
    return np.nan_to_num(np.hstack(list(columns)))


def _standardized_response(block: Block) -> distances.Standardized:
    """Within each column of the matrix: a response, a task or a column of the table."""
    values = as_observed(block).response.array()
    if block.column is not None:
        return distances.standardized_within(values[:, 0], block.column)
    if block.cell_weights is not None:
        values = np.where(block.cell_weights > 0, values, np.nan)
    return distances.standardized(values)


@dataclass(frozen=True)
class _Search(Generic[D]):
    """``spreads`` are those of the response."""

    solver: Solver[D]
    block: Block
    options: Options
    spreads: Array

    def telling(self, differences: Array) -> Array:
        """With 0 for rounding error, and for responses that cannot show an outlier."""
        return differences * ((self.spreads > 0) & (np.abs(differences) > _ROUNDING * self.spreads))

    def fit(self, kept: Mask, start: Estimate[D] | None) -> _Trial[D]:
        training = resampling.subset(self.block, np.flatnonzero(kept))
        return _Trial(self, kept, training, self.solver(training, as_observed, self.options, start))


@dataclass(frozen=True)
class _Trial(Generic[D]):
    """The fit of the rows that are ``kept``, and what it says of all rows."""

    search: _Search[D]
    kept: Mask
    training: Block
    estimate: Estimate[D]

    @cached_property
    def means(self) -> Array:
        return self.estimate.predict(self.search.block)

    @cached_property
    def leverage(self) -> Array | None:
        """The variance of each fitted value over that of its noise, if there is a formula."""
        variances = self.estimate.variances(self.search.block)
        return None if variances is None else self.in_noise_units(np.sqrt(variances)) ** 2

    def in_noise_units(self, values: Array) -> Array:
        block = self.search.block
        noise = self.estimate.noise.variances(block)
        return weighted(values, block.weights) / np.sqrt(np.where(noise > 0, noise, 1.0))

    @cached_property
    def errors(self) -> Array:
        """Each row's if it were left out of the fit, over their standard deviations."""
        search = self.search
        means = self.means.copy()
        ratios: Array | float = 1.0
        if self.leverage is None:
            fold = resampling.deal(np.arange(len(self.training)), _FOLDS, np.random.default_rng(0))
            refitter = Refitter(search.solver, progress=False)
            problem = Problem(self.training, search.options)
            means[self.kept] = resampling.held_out(refitter, problem, fold).means
        else:
            left_in = 1 - np.minimum(self.leverage, MOST_LEVERAGE)
            ratios = np.where(self.kept[:, None], left_in, 1 + self.leverage)
        errors = search.telling(search.block.response.array() - means)
        errors = self.in_noise_units(errors) / np.sqrt(ratios)
        errors[self.beyond_span] = np.nan
        errors[np.broadcast_to(np.isnan(search.spreads), errors.shape)] = np.nan
        return errors

    @cached_property
    def beyond_span(self) -> Mask:
        """The rows that the kept ones cannot predict, such as those of a level that none has."""
        block = self.search.block
        if not self.estimate.aliased or block.layout.width >= len(self.training):
            return np.zeros(len(block), bool)
        design = block.design.dense()
        design -= design[self.kept].mean(axis=0) * block.intercept
        coordinates = design @ orthonormalizer(design, _ROUNDING * column_norms(design))
        shares, axes = np.linalg.eigh(coordinates[self.kept].T @ coordinates[self.kept])
        return row_squares(coordinates @ axes[:, shares < _ROUNDING]) > _ROUNDING

    @cached_property
    def agreeing(self) -> Mask:
        """The rows whose errors are not outlying."""
        sizes = distances.standardized(self.errors).spreads
        outlying = distances.outlying(self.errors / np.where(sizes > 0, sizes, 1.0), self.kept)
        # Where many observations are fitted all but exactly, ordinary errors would stand out.
        return ~outlying | (row_squares(np.nan_to_num(self.errors)) < _ORDINARY_ERROR**2)

    def is_moved_by(self, larger: _Trial[D]) -> bool:
        """Hausman's test of the changes in the fitted values of the rows kept.

        If the further rows are sound, each squared change is on average the fall in the variance.
        In units of the noise, these falls sum to the degrees of freedom of the test.
        """
        if self.leverage is None or larger.leverage is None:
            return False
        changes = self.in_noise_units(self.search.telling(larger.means - self.means))
        changes = np.nan_to_num(changes[self.kept])
        falls = self.leverage[self.kept] - larger.leverage[self.kept]
        dimensions = max(float(np.nansum(falls)), changes.shape[1])
        whitener = distances.whitening(self.errors, self.kept)
        if whitener is not None:
            # The whitener gives the errors a sum of squares of 1, where a variance of 1 is wanted.
            changes = changes @ whitener * np.sqrt(len(changes))
        noise_df = max(self.estimate.noise.df_resid, 1) * changes.shape[1]
        pvalue = special.fdtrc(dimensions, noise_df, np.sum(changes**2) / dimensions)
        return bool(pvalue < _HAUSMAN_LEVEL)
