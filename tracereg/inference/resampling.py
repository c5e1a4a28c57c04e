"""Refits of any model on other rows: the bootstrap and cross-validation.

Resampled rows carry the sample's own noise components as if they were signal, and so overstate the
rank. Where the residuals are a fair picture of the noise, the wild bootstrap is therefore used: it
keeps the fitted values and gives the residuals of each row or cluster a random sign.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtri

from tracereg.core.convergence import warn_if_unfinished
from tracereg.core.estimate import D, Estimate
from tracereg.core.families.distribution import Distribution
from tracereg.core.goodness import MOST_LEVERAGE
from tracereg.core.options import Options
from tracereg.core.rows import Block, Split
from tracereg.core.solver import Solver, as_observed
from tracereg.inference.predictive import Predictive
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.columns import Columns
from tracereg.progress import track

# Samples of fewer lines are too much alike.
_FEWEST_LINES = 5


class Problem(NamedTuple):
    """Rows, and how to fit them."""

    block: Block
    options: Options


Draw: TypeAlias = Callable[[np.random.Generator], Problem]


@dataclass(frozen=True)
class Refitter(Generic[D]):
    """The loop of every kind of resampling."""

    solver: Solver[D]
    progress: bool
    start: Estimate[D] | None = None

    def fit_each(
        self, problems: Iterable[Problem], count: int, label: str
    ) -> Iterator[Estimate[D]]:
        for block, options in track(problems, label, self.progress, count):
            estimate = self.solver(block, as_observed, replace(options, progress=False), self.start)
            warn_if_unfinished(estimate.status, stacklevel=3)
            yield estimate


def units_of(block: Block) -> Indices:
    """Which rows are resampled together: each cluster's, or each on its own."""
    return np.arange(len(block)) if block.clusters is None else block.clusters


def leverage(estimate: Estimate[D], block: Block) -> Array:
    """Each fitted value's variance over its observation's, or else the average of that."""
    of_mean = estimate.variances(block)
    if of_mean is None or not estimate.noise.sigma:
        return np.full((len(block), 1), 1 - estimate.noise.df_resid / len(block))
    return np.minimum(of_mean / estimate.noise.weighted_variances(block), MOST_LEVERAGE)


def wild(
    problem: Problem, fitted: Array, noise: Array, colour: Callable[[Array], Array] = np.asarray
) -> Draw:
    """``noise`` has the residuals at the size of the noise, and ``colour`` undoes any filter."""
    units = units_of(problem.block)

    def draw(rng: np.random.Generator) -> Problem:
        signs = rng.choice([-1.0, 1.0], units.max() + 1)[units, None]
        response = Columns.of(fitted + colour(signs * noise))
        return Problem(replace(problem.block, response=response), problem.options)

    return draw


def parametric(problem: Problem, estimate: Estimate[D]) -> Draw:
    """Draws the responses from their fitted family."""
    assert estimate.family is not None
    distribution = estimate.family.distribution
    eta = estimate.predict(problem.block)

    def draw(rng: np.random.Generator) -> Problem:
        response = Columns.of(distribution.drawn(problem.block, eta, rng))
        return Problem(replace(problem.block, response=response), problem.options)

    return draw


def with_replacement(problem: Problem, lines: Literal["row", "column"] | None = None) -> Draw:
    """Draws rows or clusters.

    With ``lines``, it draws whole rows or columns of the matrix, unless there are clusters. A line
    that is drawn twice then counts as two lines.
    """
    block = problem.block
    units = units_of(block)
    if lines is not None and block.clusters is None:
        codes = block.row_codes if lines == "row" else block.column_codes
        units = np.unique(codes, return_inverse=True)[1]
    if lines is not None and units.max() + 1 < _FEWEST_LINES:
        raise ValueError(
            f"bootstrap() draws whole rows, tasks or groups here, and needs {_FEWEST_LINES} of "
            f"them, not {units.max() + 1}. Read conf_int() of the fit, which allows for so few."
        )
    # Copies of a row share a fold, or cross-validation would test on what it has seen.
    grouped = replace(block, clusters=None)
    if block.fold_groups is None:
        grouped = replace(grouped, fold_groups=units)

    def draw(rng: np.random.Generator) -> Problem:
        size = units.max() + 1
        drawn = rng.integers(size, size=size)
        while size > 1 and np.ptp(drawn) == 0:  # Nothing can be learned from copies of one unit.
            drawn = rng.integers(size, size=size)
        copies = np.bincount(drawn, minlength=size)[units]
        chosen = np.repeat(np.arange(len(units)), copies)
        sample = grouped.take(chosen)
        if lines is not None:
            copy = np.arange(len(chosen)) - np.repeat(np.cumsum(copies) - copies, copies)
            return _with_lines_apart(Problem(sample, problem.options), lines, copy)
        assert sample.fold_groups is not None
        fold_groups = np.unique(sample.fold_groups, return_inverse=True)[1]
        splits = tuple(_splits_among(block.splits, chosen))
        return Problem(replace(sample, fold_groups=fold_groups, splits=splits), problem.options)

    return draw


def subset(block: Block, positions: Indices) -> Block:
    """Those rows, with what is left of the splits."""
    return replace(block.take(positions), splits=tuple(_splits_among(block.splits, positions)))


def _splits_among(splits: Iterable[Split], chosen: Indices) -> Iterator[Split]:
    for split in splits:
        train, test = (np.flatnonzero(np.isin(chosen, positions)) for positions in split)
        if len(train) and len(test):
            yield Split(train, test)


def _with_lines_apart(problem: Problem, lines: Literal["row", "column"], copy: Indices) -> Problem:
    """Number the lines anew, so that each copy is a line of its own."""
    block, options = problem
    copies = copy.max() + 1
    old = block.row_codes if lines == "row" else block.column_codes
    keys, new = np.unique(old * copies + copy, return_inverse=True)
    chances = options.row_cov if lines == "row" else options.column_cov
    chances = None if chances is None else chances[keys // copies]
    if lines == "row":
        block = replace(block, row=new, shape=(len(keys), block.shape[1]))
        return Problem(block, replace(options, row_cov=chances))
    block = replace(block, column=new, shape=(block.shape[0], len(keys)))
    return Problem(block, replace(options, column_cov=chances))


class HeldOut(NamedTuple):
    """For each observation: its prediction without its fold, 1 if its 95% interval held it, and
    under a family its negative log-likelihood. What is not known is NaN."""

    means: Array
    covered: Array
    losses: Array

    @classmethod
    def unknown(cls, block: Block, options: Options) -> HeldOut:
        width = block.response.width if options.family is None else options.family.mean_width(block)
        means, covered = np.full((2, len(block), width), np.nan)
        return cls(means, covered, np.full((len(block), block.response.width), np.nan))


def deal(units: Indices, folds: int, rng: np.random.Generator) -> Indices:
    """A random fold for each row, the same within a unit."""
    return (rng.permutation(units.max() + 1) % folds)[units]


def tiles(block: Block, size: tuple[int, int], options: Options) -> Indices:
    """Numbers the rectangles of this size that hold a table's cells, with any times in order."""
    row = block.row_codes
    column = block.column_codes
    if options.row_order is not None:
        row = np.argsort(options.row_order)[row]
    if options.column_order is not None:
        column = np.argsort(options.column_order)[column]
    return np.unique(row // size[0] * block.shape[1] + column // size[1], return_inverse=True)[1]


def held_out(refitter: Refitter[D], problem: Problem, fold: Indices) -> HeldOut:
    block, options = problem
    count = int(fold.max()) + 1
    training = (Problem(block.take(np.flatnonzero(fold != k)), options) for k in range(count))
    found = HeldOut.unknown(block, options)
    for number, estimate in enumerate(refitter.fit_each(training, count, "Folds")):
        positions = np.flatnonzero(fold == number)
        test = block.take(positions)
        found.means[positions] = estimate.means(test)
        of_mean = estimate.variances(test)
        if of_mean is not None:
            found.covered[positions] = _covered(estimate, test, found.means[positions], of_mean)
        if estimate.family is not None:
            found.losses[positions] = _losses(estimate, test)
    return found


def _covered(estimate: Estimate[D], test: Block, means: Array, of_mean: Array) -> Array:
    observed = on_mean_scale(test, estimate.family and estimate.family.distribution)
    if estimate.family is not None:
        predictive = Predictive.of(estimate, test, of_mean, np.inf)
        lower, upper = (predictive.limit(level, obs=True) for level in (0.025, 0.975))
    else:
        margins = ndtri(0.975) * np.sqrt(of_mean + estimate.noise.weighted_variances(test))
        lower = means - margins
        upper = means + margins
    return np.where(np.isnan(lower), np.nan, (lower <= observed) & (observed <= upper))


def _losses(estimate: Estimate[D], test: Block) -> Array:
    assert estimate.family is not None
    eta = estimate.predict(test)
    return -estimate.family.distribution.by_cell(
        test, lambda part: part.family.log_likelihood(part.y, eta[part.links])
    )


def on_mean_scale(block: Block, family: Distribution | None) -> Array:
    """The responses, with a column for each level of a category."""
    return block.response.array() if family is None else family.observed(block)


def score(
    block: Block, observed: Array, predicted: HeldOut, deviations: Array, known: Mask
) -> dict[str, float]:
    """Weighted errors of the ``known`` cells. ``deviations`` are shaped as the responses."""
    errors = observed - predicted.means
    weights = np.ones(len(block)) if block.weights is None else block.weights
    weights = np.broadcast_to(weights[:, None], errors.shape)[known]
    return {
        "rmse": np.sqrt(np.average(errors[known] ** 2, weights=weights)),
        "mae": np.average(np.abs(errors[known]), weights=weights),
        "scaled_rmse": np.sqrt(np.average((errors / deviations)[known] ** 2, weights=weights)),
        "coverage": _mean_of_known(predicted.covered[known]),
        "log_loss": _mean_of_known(predicted.losses),
    }


def _mean_of_known(values: Array) -> float:
    return np.nan if np.isnan(values).all() else float(np.nanmean(values))


def column_means(block: Block, values: Array, among: Mask) -> Array:
    """Each cell's weighted mean of the values ``among`` the cells in its column.

    A column is a response or, in completion, a column of the table. One without such cells gets
    the mean of all.
    """
    column = np.broadcast_to(np.arange(values.shape[1]), values.shape)
    if block.row is not None:
        column = block.column_codes[:, None]
    weights = np.ones((len(block), 1)) if block.weights is None else block.weights[:, None]
    weights = weights * among
    sums = np.bincount(column.ravel(), np.where(among, weights * values, 0).ravel())
    totals = np.bincount(column.ravel(), weights.ravel())
    means = np.full(len(sums), sums.sum() / totals.sum())
    return np.divide(sums, totals, out=means, where=totals > 0)[column]


def cross_validate(
    refitter: Refitter[D], block: Block, models: dict[str, Options], fold: Indices
) -> dict[str, dict[str, float]]:
    """The scores of each model and of the columns' means, where the first model can predict."""
    first, options = next(iter(models.items()))
    observed = on_mean_scale(block, options.family)
    is_seen = ~np.isnan(observed)
    offset = 0.0 if block.offset is None or options.family else block.offset[:, None]
    response = np.where(is_seen, observed - offset, 0.0)
    predictions = {name: held_out(refitter, Problem(block, x), fold) for name, x in models.items()}

    baseline = predictions["column means"] = HeldOut.unknown(block, options)
    for number in range(fold.max() + 1):
        is_test = fold == number
        means = column_means(block, response, is_seen & ~is_test[:, None]) + offset
        baseline.means[is_test] = means[is_test]

    centred = response - column_means(block, response, is_seen)
    deviations = np.sqrt(column_means(block, centred**2, is_seen))
    deviations[deviations <= 1e-14 * np.abs(response)] = np.inf
    known = is_seen & ~np.isnan(predictions[first].means)
    if not known.any():
        raise ValueError("No held-out cell can be predicted: each is alone in its row or column.")
    return {name: score(block, observed, x, deviations, known) for name, x in predictions.items()}
