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
from tracereg.core.goodness import MOST_LEVERAGE
from tracereg.core.options import Options
from tracereg.core.rows import Block, Split
from tracereg.core.solver import Solver, as_observed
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
    weights = 1.0 if block.weights is None else block.weights[:, None]
    return np.minimum(weights * of_mean / estimate.noise.variances(block), MOST_LEVERAGE)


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
    """Each observation's prediction without its fold, and the variance of its error, if known."""

    means: Array
    variances: Array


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
    means = np.full((len(block), block.response.width), np.nan)
    variances = means.copy()
    for number, estimate in enumerate(refitter.fit_each(training, count, "Folds")):
        positions = np.flatnonzero(fold == number)
        test = block.take(positions)
        means[positions] = estimate.bounded(test)
        of_mean = estimate.variances(test)
        if of_mean is not None:
            weights = 1.0 if test.weights is None else test.weights[:, None]
            variances[positions] = of_mean + estimate.noise.variances(test) / weights
    return HeldOut(means, variances)


class Scores(NamedTuple):
    """``scaled_rmse`` is in each column's standard deviations, and ``coverage`` is that of the 95%
    prediction intervals."""

    rmse: float
    mae: float
    scaled_rmse: float
    coverage: float


def score(block: Block, predicted: HeldOut, deviations: Array, known: Mask) -> Scores:
    """Weighted errors of the ``known`` cells. ``deviations`` are shaped as the responses."""
    errors = block.response.array() - predicted.means
    weights = np.ones(len(block)) if block.weights is None else block.weights
    weights = np.broadcast_to(weights[:, None], errors.shape)[known]
    coverage = np.nan
    if not np.isnan(predicted.variances[known]).all():
        margins = ndtri(0.975) * np.sqrt(predicted.variances[known])
        coverage = float(np.mean(np.abs(errors[known]) <= margins))
    return Scores(
        rmse=float(np.sqrt(np.average(errors[known] ** 2, weights=weights))),
        mae=float(np.average(np.abs(errors[known]), weights=weights)),
        scaled_rmse=float(np.sqrt(np.average((errors / deviations)[known] ** 2, weights=weights))),
        coverage=coverage,
    )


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
) -> dict[str, Scores]:
    """The scores of each model and of the columns' means, where the first model can predict."""
    response = as_observed(block).response.array()
    observed = (
        np.ones(response.shape, bool) if block.cell_weights is None else block.cell_weights > 0
    )
    predictions = {name: held_out(refitter, Problem(block, x), fold) for name, x in models.items()}
    means = np.empty(response.shape)
    for number in range(fold.max() + 1):
        is_test = fold == number
        means[is_test] = column_means(block, response, observed & ~is_test[:, None])[is_test]
    if block.offset is not None:
        means += block.offset[:, None]
    predictions["column means"] = HeldOut(means, np.full(means.shape, np.nan))

    centred = response - column_means(block, response, observed)
    deviations = np.sqrt(column_means(block, centred**2, observed))
    deviations[deviations <= 1e-14 * np.abs(response)] = np.inf
    first = next(iter(models))
    known = observed & ~np.isnan(predictions[first].means)
    if not known.any():
        raise ValueError("No held-out cell can be predicted: each is alone in its row or column.")
    return {name: score(block, found, deviations, known) for name, found in predictions.items()}
