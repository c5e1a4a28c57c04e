"""Serially correlated rows: e_i = ρ e_(i−1) + u_i, with one ρ for all responses.

The filter
    Prais and Winsten's transform gives rows with independent noise. It is written so that the
    intercept stays a column of ones, and every solver and test takes the result as ordinary rows:
    row i becomes (d_i − ρ d_(i−1)) / (1 − ρ), with its weight times (1 − ρ) / (1 + ρ).
Runs
    Whatever dependence is left, runs of neighbouring rows are nearly independent of each other.
    They serve as clusters and as folds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np

from tracereg.core.options import Options
from tracereg.core.rows import Block, Grouping, Rows, Split
from tracereg.core.solver import WorkingRule
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.columns import Columns
from tracereg.linalg.projection import Layout
from tracereg.solvers.projection.passes import FEWEST_CLUSTERS, MOST_CLUSTERS

T = TypeVar("T")

# Lazarus, Lewis, Stock and Watson's multiple of √n for the reach of serial correlation.
_RUN_FACTOR = 1.3


def run_length(count: int) -> int:
    longest = max(count // FEWEST_CLUSTERS, 1)
    return max(min(ceil(_RUN_FACTOR * np.sqrt(count)), longest), ceil(count / MOST_CLUSTERS))


def as_modelled(rows: Rows, working: WorkingRule, options: Options) -> Rows:
    """The working response as the rows' own, after the filter and in the runs that are asked for.

    The rows stay where they are, so that they keep their labels.
    """
    runs = max(len(rows) // options.run_length, 2) if options.run_length else 0
    last_rows = seams(rows, working) if options.serial else {}
    change = partial(_as_modelled, working, options.serial, last_rows, runs, len(rows))
    return change(rows) if isinstance(rows, Block) else _Changed(rows, change, runs)


def _as_modelled(
    working: WorkingRule, rho: float, seams: dict[int, Array], runs: int, count: int, block: Block
) -> Block:
    asked = working(block)
    block = replace(
        block,
        response=asked.response,
        offset=None,
        weights=asked.weights,
        cell_weights=asked.cell_weights,
    )
    if runs:
        ranks = np.arange(len(block)) if block.order is None else np.argsort(block.order)
        run = (block.start + ranks) * runs // count
        fold_groups = run if block.fold_groups is None else block.fold_groups
        block = replace(block, clusters=run, fold_groups=fold_groups)
    return _filtered(block, rho, seams) if rho and len(block) else block


def _filtered(block: Block, rho: float, seams: dict[int, Array]) -> Block:
    before = predecessors(block, seams)
    factors = np.full(len(block), (1 - rho) / (1 + rho))
    factors[before.first] = 1
    return replace(
        block,
        covariates=before.rows.covariates.towards(block.covariates, 1 / (1 - rho)),
        predictors=before.rows.predictors.towards(block.predictors, 1 / (1 - rho)),
        response=before.rows.response.towards(block.response, 1 / (1 - rho)),
        weights=factors if block.weights is None else factors * block.weights,
    )


def unfiltered(noise: Array, block: Block, rho: float) -> Array:
    """The serial noise that the filter would turn into this."""
    from scipy.signal import lfilter  # Slower to import than most fits are to run.

    order = np.arange(len(block)) if block.order is None else block.order
    innovations = (1 - rho) * noise[order]
    innovations[0] = noise[order[0]]
    return lfilter([1], [1, -rho], innovations, axis=0)[np.argsort(order)]


def log_jacobian(rho: float, count: int) -> float:
    """What the division by 1 − ρ adds to the sum of the logs of the weights."""
    return -2 * (count - 1) * float(np.log1p(-rho))


class Predecessors(NamedTuple):
    """The row before each. The ``first`` of all, if it is in the block, stands for itself."""

    rows: Block
    first: Indices


def predecessors(block: Block, seams: dict[int, Array]) -> Predecessors:
    order = np.arange(len(block)) if block.order is None else block.order
    previous = np.empty_like(order)
    previous[order] = np.r_[order[0], order[:-1]]
    rows = block.take(previous)
    if block.start not in seams:
        return Predecessors(rows, order[:1])
    values = rows.design.beside(rows.response).dense()
    values[order[0]] = seams[block.start]
    edges = [block.layout.covariates, block.layout.width]
    covariates, predictors, response = map(Columns.of, np.hsplit(values, edges))
    rows = replace(rows, covariates=covariates, predictors=predictors, response=response)
    return Predecessors(rows, order[:0])


def seams(rows: Rows, working: WorkingRule) -> dict[int, Array]:
    """The last row of each partition, under the position at which the next one starts."""
    return dict(rows.reduce(partial(_last_row, working), add))


def _last_row(working: WorkingRule, block: Block) -> list[tuple[int, Array]]:
    if not len(block):
        return []
    last = np.array([len(block) - 1]) if block.order is None else block.order[-1:]
    values = block.design.beside(working(block).response).take(last).dense()
    return [(block.start + len(block), values[0])]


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
