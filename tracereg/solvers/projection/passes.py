"""The passes over the rows. Each gives a small summary that merges across partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import ceil
from operator import add
from typing import NamedTuple

import numpy as np

from tracereg.arguments import check_size
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.core.solver import Working, WorkingRule
from tracereg.estimates.least_squares import Basis
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.factor import Factor, compress, merge
from tracereg.linalg.projection import Projection, project
from tracereg.progress import track
from tracereg.solvers.noise.stretches import Stretch, merge_samples, sample
from tracereg.solvers.projection.strips import project_strips

# With fewer clusters, not even a perfect fit is rarer than the default rule's level.
FEWEST_CLUSTERS = 8
# More clusters are merged into this many, which stay independent and lose the test little power.
MOST_CLUSTERS = 200
# Long data are assigned to folds in runs of adjacent rows, which are far faster to read.
_MOST_RUNS = 10_000
# Beyond this many responses, and more than rows, a copy of them is worth avoiding.
_MANY_RESPONSES = 200


class Projected(NamedTuple):
    """The projection ignores any weights of single cells."""

    projection: Projection
    sample: Stretch
    has_cell_weights: bool


class _Compressed(NamedTuple):
    factor: Factor
    sample: Stretch
    has_cell_weights: bool


class Fold(NamedTuple):
    train: Factor
    test: Factor


def project_rows(rows: Rows, working: WorkingRule) -> Projected:
    if isinstance(rows, Block) and rows.shape[1] > max(len(rows), _MANY_RESPONSES):
        asked = working(rows)
        projection = project_strips(rows.design, asked.response, asked.weights, rows.layout)
        return Projected(projection, sample(rows, asked), asked.cell_weights is not None)
    found = rows.reduce(partial(_compress, working), _merge)
    if not found.factor.count:
        raise ValueError("No row is complete in the columns that the model uses.")
    return Projected(project(found.factor, rows.layout), found.sample, found.has_cell_weights)


def _compress(working: WorkingRule, block: Block) -> _Compressed:
    asked = working(block)
    factor = compress(block.design.beside(asked.response), asked.weights)
    return _Compressed(factor, sample(block, asked), asked.cell_weights is not None)


def _merge(first: _Compressed, second: _Compressed) -> _Compressed:
    return _Compressed(
        factor=merge([first.factor, second.factor]),
        sample=merge_samples(first.sample, second.sample),
        has_cell_weights=first.has_cell_weights or second.has_cell_weights,
    )


def folds(rows: Rows, working: WorkingRule, options: Options, whole: Projection) -> Iterator[Fold]:
    """The training and the held-out rows of each fold, compressed."""
    if rows.splits:
        block = rows.in_memory("A cv splitter")
        asked = working(block)
        for split in track(rows.splits, "Cross-validating", options.progress):
            yield Fold(_subset(block, asked, split.train), _subset(block, asked, split.test))
        return
    assignment = assigned(rows, options, whole)
    by_fold = rows.reduce(partial(_compress_folds, working, assignment), _merge_each)
    filled = [factor for factor in by_fold if factor.count]
    if len(filled) < 2:
        raise ValueError("Cross-validation needs rows from at least two groups. Pass rank=.")
    for number, test in enumerate(track(filled, "Cross-validating", options.progress)):
        yield Fold(merge(filled[:number] + filled[number + 1 :]), test)


class Assignment(NamedTuple):
    """``unit_of`` numbers the group or the run of each row, and ``folds`` has each unit's fold."""

    unit_of: Callable[[Block], Indices]
    folds: Indices


def assigned(rows: Rows, options: Options, whole: Projection) -> Assignment:
    if options.rank_is_free and not (whole.df or rows.group_count("fold_groups")) and whole.rank:
        return _balanced_assignment(rows, options, whole)
    return _random_assignment(rows, options)


def _balanced_assignment(rows: Rows, options: Options, whole: Projection) -> Assignment:
    """Rows are dealt in their order along the predictors' first principal component.

    With fewer rows than predictors, random folds differ so much that a seed would choose the rank.
    These depend on neither a seed nor the order of the rows.
    """
    _check_count(rows)
    axis = whole.standardized.right[:, :1]
    centre = whole.mean[rows.layout.covariates : rows.layout.width]
    scores = rows.reduce(partial(_scores, axis, centre), np.append)
    # Copies of a row share a place, or each would be tested on the other.
    places = np.unique(np.round(scores / np.abs(scores).max(), 10), return_inverse=True)[1]
    return Assignment(partial(_run, 1), places % options.folds)


def _scores(axis: Array, centre: Array, block: Block) -> Array:
    return block.predictors.times(axis, centre)[:, 0]


def _check_count(rows: Rows) -> None:
    if len(rows) < 3:
        raise ValueError(f"Cross-validation needs at least 3 rows, not {len(rows)}. Pass rank=.")


def _random_assignment(rows: Rows, options: Options) -> Assignment:
    unit_of: Callable[[Block], Indices] = _fold_group
    units = rows.group_count("fold_groups")
    if not units:
        _check_count(rows)
        run_length = 1 + len(rows) // _MOST_RUNS
        unit_of = partial(_run, run_length)
        units = ceil(len(rows) / run_length)
    shuffled = np.random.default_rng(options.seed).permutation(units)
    return Assignment(unit_of, shuffled % options.folds)


def _fold_group(block: Block) -> Indices:
    assert block.fold_groups is not None
    return block.fold_groups


def _run(run_length: int, block: Block) -> Indices:
    return np.arange(block.start, block.start + len(block)) // run_length


def _compress_folds(working: WorkingRule, assignment: Assignment, block: Block) -> list[Factor]:
    asked = working(block)
    fold = assignment.folds[assignment.unit_of(block)]
    numbers = range(assignment.folds.max() + 1)
    return [_subset(block, asked, np.flatnonzero(fold == number)) for number in numbers]


def _subset(block: Block, asked: Working, positions: Indices) -> Factor:
    weights = None if asked.weights is None else asked.weights[positions]
    return compress(block.design.beside(asked.response).take(positions), weights)


def _merge_each(first: list[Factor], second: list[Factor]) -> list[Factor]:
    return [merge(pair) for pair in zip(first, second, strict=True)]


def with_clusters(projection: Projection, rows: Rows, working: WorkingRule) -> Projection:
    """The projection with each cluster's share of the projected response.

    Outside the components that are real, each share is as likely to have had the other sign,
    however the rows of its cluster depend on one another.
    """
    count = min(rows.group_count("clusters"), MOST_CLUSTERS)
    check_size(count, projection.projected.size, "The clusters' totals", "Pass rank=.")
    shares = rows.reduce(partial(_cluster_shares, projection, working, count), add)
    return replace(projection, by_cluster=shares)


def _cluster_shares(
    projection: Projection, working: WorkingRule, count: int, block: Block
) -> Array:
    assert block.clusters is not None
    asked = working(block)
    basis = Basis.of(projection)
    pools = block.clusters % count
    first = 1 + projection.covariate_rank
    shares = np.zeros((count, *projection.projected.shape))
    for pool in np.unique(pools):
        members = np.flatnonzero(pools == pool)
        x = basis.of_rows(block.design.take(members))
        y = asked.response.take(members).read(slice(None), projection.mean[block.layout.width :])
        y -= x[:, 1:first] @ projection.response[: first - 1]
        if asked.weights is not None:
            y *= asked.weights[members, None]
        shares[pool] = x[:, first:].T @ y
    return shares
