"""Serially correlated rows: √w_i e_i = ρ √w_(i−1) e_(i−1) + u_i, with one ρ for all responses.

The filter
    Prais and Winsten's transform gives rows with independent noise. It is written so that the
    intercept stays a column of ones, and every solver and test takes the result as ordinary rows.
    With c = √w_i − ρ √w_(i−1), the row d_i becomes (√w_i d_i − ρ √w_(i−1) d_(i−1)) / c, and its
    weight c² / (1 − ρ²). The first row of each series stays as it is.
Runs
    Whatever dependence is left, runs of neighbouring rows are nearly independent of each other.
    They serve as clusters and as folds. In a panel of enough units, these are the runs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from operator import add
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from scipy.linalg import solve_banded

from tracereg.core.options import Options
from tracereg.core.rows import Block, Grouping, Rows, Split
from tracereg.core.solver import WorkingRule
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.columns import Columns
from tracereg.linalg.projection import Layout
from tracereg.solvers.projection.passes import FEWEST_CLUSTERS, MOST_CLUSTERS

T = TypeVar("T")
# The last row of each partition, under the position at which the next partition starts.
Seams: TypeAlias = dict[int, Block]

# Lazarus, Lewis, Stock and Watson's multiple of √n for the reach of serial correlation.
_RUN_FACTOR = 1.3
# Weights can make c vanish. It is kept at this share of √w, which changes the row about as little.
_LEAST_CONSTANT = 1e-6


def run_length(count: int) -> int:
    longest = max(count // FEWEST_CLUSTERS, 1)
    return max(min(ceil(_RUN_FACTOR * np.sqrt(count)), longest), ceil(count / MOST_CLUSTERS))


def as_modelled(rows: Rows, working: WorkingRule, options: Options) -> Rows:
    """The working response as the rows' own, after the filter and in the runs that are asked for.

    The rows stay where they are, so that they keep their labels.
    """
    rows = _changed(rows, partial(_as_working, working))
    if options.serial:
        rows = _changed(rows, partial(_filtered, options, seams(rows)))
    return in_runs(rows, options.run_length) if options.run_length else rows


def in_runs(rows: Rows, length: int) -> Rows:
    runs = max(len(rows) // length, 2)
    return _changed(rows, partial(_in_runs, runs, len(rows)), runs)


def _as_working(working: WorkingRule, block: Block) -> Block:
    asked = working(block)
    return replace(
        block,
        response=asked.response,
        offset=None,
        weights=asked.weights,
        cell_weights=asked.cell_weights,
    )


def _in_runs(runs: int, count: int, block: Block) -> Block:
    ranks = np.arange(len(block)) if block.order is None else np.argsort(block.order)
    run = (block.start + ranks) * runs // count
    if block.series is not None:
        units, unit_of = np.unique(block.series, return_inverse=True)
        if len(units) >= FEWEST_CLUSTERS:
            run = unit_of % MOST_CLUSTERS
    fold_groups = run if block.fold_groups is None else block.fold_groups
    return replace(block, clusters=run, fold_groups=fold_groups)


class Predecessors(NamedTuple):
    """The ``rows`` before those of a block, and the roots of the weights of both.

    A row that ``starts`` a series stands for its own predecessor.
    """

    rows: Block
    starts: Mask
    roots: Array
    earlier_roots: Array

    def constants(self, rho: float) -> Array:
        """The c of the filter, kept away from 0."""
        constants = self.roots - rho * self.earlier_roots
        least = _LEAST_CONSTANT * self.roots
        return np.where(np.abs(constants) < least, least, constants)


def predecessors(block: Block, options: Options, last_rows: Seams) -> Predecessors:
    """A series ends with its unit of a panel, or with the user's cluster."""
    order = _order(block)
    previous = np.empty_like(order)
    previous[order] = np.r_[order[:1], order[:-1]]
    clusters = None if options.run_length else block.clusters
    for units in (block.series, clusters):
        if units is not None:
            previous = np.where(units == units[previous], previous, np.arange(len(block)))
    starts = previous == np.arange(len(block))
    roots = _roots(block)
    rows = block.take(previous)
    earlier_roots = roots[previous]
    seam = last_rows.get(block.start)
    if seam is not None and len(block):
        first = order[0]
        if clusters is None or seam.clusters == clusters[first]:
            rows = _with_row(rows, first, seam)
            starts[first] = False
            earlier_roots[first] = _roots(seam)[0]
    return Predecessors(rows, starts, roots, earlier_roots)


def _order(block: Block) -> Indices:
    return np.arange(len(block)) if block.order is None else block.order


def _roots(block: Block) -> Array:
    return np.ones(len(block)) if block.weights is None else np.sqrt(block.weights)


def _with_row(block: Block, position: int, row: Block) -> Block:
    def changed(columns: Columns, new: Columns) -> Columns:
        values = columns.dense()
        values[position] = new.dense()[0]
        return Columns.of(values)

    return replace(
        block,
        covariates=changed(block.covariates, row.covariates),
        predictors=changed(block.predictors, row.predictors),
        response=changed(block.response, row.response),
    )


def seams(rows: Rows) -> Seams:
    return dict(rows.reduce(_last_row, add))


def _last_row(block: Block) -> list[tuple[int, Block]]:
    if not len(block):
        return []
    last = block.take(_order(block)[-1:])
    # Setting a row copies it, so that no view of the whole partition travels with it.
    return [(block.start + len(block), _with_row(last, 0, last))]


def _filtered(options: Options, last_rows: Seams, block: Block) -> Block:
    before = predecessors(block, options, last_rows)
    constants = before.constants(options.serial)
    steps = before.roots / constants
    return replace(
        block,
        covariates=before.rows.covariates.towards(block.covariates, steps),
        predictors=before.rows.predictors.towards(block.predictors, steps),
        response=before.rows.response.towards(block.response, steps),
        weights=np.where(before.starts, before.roots**2, constants**2 / (1 - options.serial**2)),
    )


def unfiltered(noise: Array, block: Block, options: Options) -> Array:
    """The serial noise that the filter would turn into this."""
    order = _order(block)
    before = predecessors(block, options, {})
    scales = np.where(before.starts, before.roots, before.constants(options.serial))
    innovations = noise * scales[:, None]
    below_diagonal = np.r_[-options.serial * ~before.starts[order[1:]], 0]
    weighted = solve_banded((1, 0), [np.ones(len(block)), below_diagonal], innovations[order])
    return weighted[np.argsort(order)] / before.roots[:, None]


def log_weight_gained(rows: Rows, options: Options) -> float:
    """Minus the log determinant of the rows' correlations, which the likelihood needs."""
    if isinstance(rows, Block):
        series = int(predecessors(rows, options, {}).starts.sum())
    else:  # Partitions have no panels, and clusters are taken to be in one piece each.
        series = max(rows.group_count("clusters"), 1)
    return -(len(rows) - series) * float(np.log1p(-(options.serial**2)))


def _changed(rows: Rows, change: Callable[[Block], Block], runs: int = 0) -> Rows:
    return change(rows) if isinstance(rows, Block) else _Changed(rows, change, runs)


@dataclass(frozen=True)
class _Changed:
    """Rows in partitions, each of which is changed where it lives."""

    rows: Rows
    change: Callable[[Block], Block]
    runs: int

    @property
    def layout(self) -> Layout:
        return self.rows.layout

    @property
    def splits(self) -> tuple[Split, ...]:
        return self.rows.splits

    def __len__(self) -> int:
        return len(self.rows)

    def group_count(self, grouping: Grouping) -> int:
        return self.rows.group_count(grouping) or self.runs

    def reduce(self, job: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return self.rows.reduce(partial(_after, self.change, job), merge)

    def in_memory(self, what: str) -> Block:
        return self.change(self.rows.in_memory(what))


def _after(change: Callable[[Block], Block], job: Callable[[Block], T], block: Block) -> T:
    return job(change(block))
