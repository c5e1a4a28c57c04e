"""Rows that belong to tasks: their sufficient statistics, and each task's intercept."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracereg.arguments import check_size
from tracereg.bilinear.tasks import TaskMoments
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns, chunks
from tracereg.records import record


@dataclass(frozen=True)
class Groups:
    """Moments about each task's `means` of [predictors, covariates, response], which are zero
    without intercepts."""

    moments: TaskMoments
    means: Array
    counts: Array

    def net_of(self, params: Array) -> Groups:
        """The tasks without their covariates, whose coefficients are known."""
        old, p = self.moments, self.moments.predictors
        known = np.tile(np.r_[np.zeros(p), params], (len(self.counts), 1))
        scores = old.scores(known)
        squares = old.squares - np.sum((old.cross + scores) * known, axis=1)
        level = self.means[:, -1] - self.means[:, p:-1] @ params
        moments = TaskMoments(old.gram[:, :p, :p], scores[:, :p], squares, old.dof)
        return Groups(moments, np.column_stack([self.means[:, :p], level]), self.counts)


def group(columns: Columns, codes: Array, shared: int, intercept: bool) -> Groups:
    """One pass over [predictors, covariates, response], whose rows belong to tasks 0, 1, ..."""
    counts, width = np.bincount(codes), columns.width
    remedy = "Use fewer predictors and covariates, or fewer tasks."
    check_size(len(counts), width**2, "The tasks' cross-products", remedy)
    products, means = np.empty((len(counts), width, width)), np.zeros((len(counts), width))
    for tasks, block in blocks(columns, codes):
        if intercept:
            means[tasks] = centre_within(block)
        products[tasks] = block.transpose(0, 2, 1) @ block
    gram, cross, squares = products[:, :-1, :-1], products[:, -1, :-1], products[:, -1, -1]
    return Groups(TaskMoments(gram, cross, squares, counts - intercept, shared), means, counts)


def blocks(columns: Columns, codes: Array) -> Iterator[tuple[Array, Array]]:
    """Batches of tasks with equally many rows, and a copy of those as (tasks, rows, columns)."""
    counts, order = np.bincount(codes), np.argsort(codes, kind="stable")
    starts = np.cumsum(counts) - counts
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        for part in chunks(len(alike), max(count, columns.width) * columns.width):
            rows = order[(starts[alike[part], None] + np.arange(count)).ravel()]
            block = np.empty((len(rows), columns.width))
            columns.take(rows).read(slice(None), out=block)
            yield alike[part], block.reshape(-1, count, columns.width)


def centre_within(block: Array) -> Array:
    """Take out each task's means and return them. A constant column becomes exactly zero."""
    first = block[:, :1].copy()
    block -= first
    means = block.mean(axis=1, keepdims=True)
    block -= means
    return (first + means)[:, 0]


@record("task_levels")
class Levels:
    """The distribution over tasks of the response at the predictors' overall `centre`."""

    centre: Array
    mean: float
    variance: float

    @classmethod
    def learn(cls, groups: Groups, slopes: Array, scale: float) -> Levels:
        """DerSimonian and Laird's moment estimate. Without a noise `scale`, nothing is pooled."""
        counts = groups.counts
        centre = counts @ groups.means[:, :-1] / counts.sum()
        if len(counts) < 2 or not scale > 0:
            return cls(centre, 0.0, np.inf)
        levels = _levels(groups, slopes, centre)
        between = counts @ (levels - np.average(levels, weights=counts)) ** 2
        excess = max(between - (len(counts) - 1) * scale, 0)
        variance = excess / (counts.sum() - counts @ counts / counts.sum())
        return cls(centre, np.average(levels, weights=1 / (variance + scale / counts)), variance)

    def intercepts(self, groups: Groups, slopes: Array, scale: float) -> Array:
        """Each task's intercept, drawn towards the others' as far as its rows leave it in doubt."""
        levels = _levels(groups, slopes, self.centre)
        if np.isfinite(self.variance):
            levels -= (levels - self.mean) * scale / (scale + groups.counts * self.variance)
        return levels - slopes @ self.centre


def _levels(groups: Groups, slopes: Array, centre: Array) -> Array:
    return groups.means[:, -1] - np.sum((groups.means[:, :-1] - centre) * slopes, axis=1)
