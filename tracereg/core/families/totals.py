"""The sums of each response, and the distribution without predictors from which a fit starts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from tracereg.core.families.distribution import COUNTS, Distribution
from tracereg.core.families.levels import indicators
from tracereg.core.rows import Block, Rows, in_chunks
from tracereg.linalg.arrays import Array, divide_or_zero


@dataclass(frozen=True, eq=False)
class Totals:
    """For each variable: its cells, their ``weights``, and weighted sums of the response, of its
    square about the ``origin``, of exp(offset), and of each level's indicator. ``records`` are
    the greatest counts for each unit of exposure."""

    cells: Array
    weights: Array
    sums: Array
    squares: Array
    exposures: Array
    levels: Array
    origin: Array
    records: Array

    @classmethod
    def of(cls, rows: Rows, distribution: Distribution) -> Totals:
        totals = rows.reduce(in_chunks(partial(_totals, distribution, None)), add)
        if distribution.are("gaussian").any():  # Squares about zero would lose a small spread.
            return rows.reduce(in_chunks(partial(_totals, distribution, totals.means)), add)
        return totals

    def __add__(self, other: Totals) -> Totals:
        fields = ("cells", "weights", "sums", "squares", "exposures", "levels")
        sums = {x: getattr(self, x) + getattr(other, x) for x in fields}
        return replace(self, records=np.maximum(self.records, other.records), **sums)

    @property
    def means(self) -> Array:
        return divide_or_zero(self.sums, self.weights)

    @property
    def variances(self) -> Array:
        """About the origin, and 1 for a constant."""
        variances = divide_or_zero(self.squares, self.weights)
        return np.where(variances > 0, variances, 1.0)


def _totals(distribution: Distribution, origin: Array | None, block: Block) -> Totals:
    count = len(distribution.names)
    origin = np.zeros(count) if origin is None else origin
    sums = np.zeros((5, count))
    levels = np.zeros(distribution.scores.shape)
    records = np.zeros(count)
    exposure = np.ones(len(block)) if block.offset is None else np.exp(block.offset.clip(-300, 300))
    for part in distribution.parts(block):
        variables = part.group.variables
        weights = part.family.weights * getattr(part.family, "trials", 1.0)
        weights = np.broadcast_to(weights, part.y.shape)
        squares = (part.y - origin[part.variable]) ** 2
        terms = [1.0, part.y, squares, exposure[part.cells[0], None]]
        sums[0, variables] = part.sums(1.0 * (weights > 0))
        sums[1:, variables] = [part.sums(weights * term) for term in terms]
        if part.group.name in COUNTS:
            rates = np.maximum(part.y, 1) / exposure[part.cells[0], None] * (weights > 0)
            if len(part.variable) == 1:
                rates = rates.max(axis=0, initial=0, keepdims=True)
            np.maximum.at(records, part.variable, rates)
        if part.group.size:
            counts = weights[..., None] * indicators(part.y, part.group.size)
            levels[variables, : part.group.size] = part.sums(counts)
    cells, weights, values, squares, exposures = sums
    return Totals(cells, weights, values, squares, exposures, levels, origin, records)


class Start(NamedTuple):
    """``links`` are constants that about fit each variable's mean."""

    distribution: Distribution
    links: Array


def start_from(totals: Totals, distribution: Distribution, smoothing: float = 0.5) -> Start:
    """So many of each outcome are added, as none may have been seen."""
    links = np.zeros(distribution.link_counts.sum())
    cuts = distribution.cuts.copy()
    for group in distribution.groups:
        variables = group.variables
        sums = totals.sums[variables, None] + smoothing
        counts = totals.levels[variables, : group.size] + smoothing
        if group.name in COUNTS:
            exposures = totals.exposures[variables, None]
            links[group.links] = np.log(sums / np.where(exposures > 0, exposures, 1.0))
        elif group.name == "binomial":
            failures = totals.weights[variables, None] - totals.sums[variables, None]
            links[group.links] = np.log(sums / (np.maximum(failures, 0) + smoothing))
        elif group.name == "categorical":
            links[group.links] = np.log(counts[:, 1:] / counts[:, :1])
        elif group.name == "ordinal":
            found = logit(counts.cumsum(axis=1)[:, :-1] / counts.sum(axis=1, keepdims=True))
            cuts[variables, : group.size - 1] = found - found[:, :1]
            links[group.links] = -found[:, :1]
        else:
            centred = totals.means - distribution.centres
            links[group.links] = (centred / distribution.units)[variables, None]
    records = np.log(np.where(totals.records > 0, totals.records, np.inf))
    return Start(replace(distribution, cuts=cuts, records=records), links)
