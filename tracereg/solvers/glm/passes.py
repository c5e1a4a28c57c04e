"""One pass over the rows: the gradient and the information of each variable's likelihood.

A variable's parameters are its free cuts, if it is ordinal, and then the coefficients of each of
its links. The sums of different partitions add up, which is all that Dask needs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from tracereg.core.families.distribution import Distribution, Part
from tracereg.core.families.levels import Ordinal, cut_information
from tracereg.core.families.shapes import dispersion_sums
from tracereg.core.goodness import MOST_LEVERAGE
from tracereg.core.rows import Block, Rows, in_chunks
from tracereg.estimates.glm import Coordinates
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.grams import quadratic_forms, weighted_grams


@dataclass(frozen=True)
class Units:
    """Asks for the gradients of so many units: rows or clusters, which are pooled if they are more.

    Each residual is divided by this ``power`` of 1 − its leverage.
    """

    count: int
    power: float
    are_clusters: bool


@dataclass(frozen=True, eq=False)
class Point:
    """Where the derivatives are taken. ``coefficients`` are (links, coordinates).

    ``smoothing`` is as in `Family.derivatives`, for each variable. ``covariances`` are as in a
    `Posterior`, and give the leverages. Without them those are taken as 0.
    """

    coordinates: Coordinates
    coefficients: Array
    distribution: Distribution
    smoothing: Array
    learns: Mask
    covariances: list[Array] | None = None

    @property
    def parameters(self) -> list[Array]:
        """For each group, (variables, parameters)."""
        parameters = []
        for group in self.distribution.groups:
            cuts = self.distribution.cuts[group.variables, 1 : 1 + group.free_cuts]
            coefficients = self.coefficients[group.links].reshape(len(group.variables), -1)
            parameters.append(np.hstack([cuts, coefficients]))
        return parameters

    def with_parameters(self, parameters: list[Array]) -> Point:
        coefficients = np.empty(self.coefficients.shape)
        cuts = self.distribution.cuts.copy()
        for group, values in zip(self.distribution.groups, parameters, strict=True):
            cuts[group.variables, 1 : 1 + group.free_cuts] = values[:, : group.free_cuts]
            own = values[:, group.free_cuts :]
            coefficients[group.links] = own.reshape(*group.links.shape, self.coordinates.width)
        distribution = replace(self.distribution, cuts=cuts)
        return replace(self, coefficients=coefficients, distribution=distribution)


@dataclass(frozen=True, eq=False)
class GroupSums:
    """``units`` is (units, variables, parameters), and ``dispersion`` as in `dispersion_sums`."""

    gradient: Array
    information: Array
    units: Array
    dispersion: Array

    def __add__(self, other: GroupSums) -> GroupSums:
        return GroupSums(
            gradient=self.gradient + other.gradient,
            information=self.information + other.information,
            units=self.units + other.units,
            dispersion=self.dispersion + other.dispersion,
        )


@dataclass(frozen=True, eq=False)
class Sums:
    groups: list[GroupSums]

    def __add__(self, other: Sums) -> Sums:
        return Sums(list(map(add, self.groups, other.groups)))


def sums_at(rows: Rows, point: Point, units: Units | None = None) -> list[GroupSums]:
    return rows.reduce(in_chunks(partial(_block_sums, point, units)), add).groups


def links_at(coordinates: Array, coefficients: Array, block: Block) -> Array:
    eta = coordinates @ coefficients.T
    return eta if block.offset is None else eta + block.offset[:, None]


def _block_sums(point: Point, units: Units | None, block: Block) -> Sums:
    x = point.coordinates.of_rows(block.design)
    eta = links_at(x, point.coefficients, block)
    codes = block.start + np.arange(len(block))
    if units is not None and units.are_clusters:
        assert block.clusters is not None
        codes = block.clusters
    sums = []
    for number, part in enumerate(point.distribution.parts(block)):
        cov = None if point.covariances is None else point.covariances[number]
        sums.append(_group_sums(point, part, x, eta[part.links], cov, units, codes))
    return Sums(sums)


def _group_sums(
    point: Point,
    part: Part,
    x: Array,
    eta: Array,
    cov: Array | None,
    units: Units | None,
    codes: Indices,
) -> GroupSums:
    count, m = part.group.links.shape
    size = m * x.shape[1]
    smoothing = point.smoothing[part.variable]
    # Standard errors have the expected information in R's glm, and the observed one in its polr.
    is_expected = units is not None and part.group.name != "ordinal"
    score, weights = part.family.derivatives(part.y, eta, smoothing, is_expected)
    score = score.reshape(len(x), count, m)
    weights = weights.reshape(len(x), count, m, m)
    gradient = (score.reshape(len(x), count * m).T @ x).reshape(count, size)
    information = weighted_grams(x, weights).transpose(0, 1, 3, 2, 4).reshape(count, size, size)

    of_cuts: Array = np.zeros((len(x), count, 0))
    if isinstance(part.family, Ordinal):
        # The first cut is 0, as the intercept stands for it.
        cuts = part.family.by_cuts(part.y, eta, smoothing)
        of_cuts = cuts.score[..., 1:]
        among = cut_information(cuts.through_eta.sum(axis=0), cuts.of_gaps.sum(axis=0))[:, 1:, 1:]
        between = -np.tensordot(cuts.through_eta[..., 1:], x, (0, 0))
        gradient = np.hstack([of_cuts.sum(axis=0), gradient])
        information = np.block([[among, between], [between.swapaxes(1, 2), information]])

    learns = point.learns[part.group.variables].any()
    leverage: Array = np.zeros((1, 1))
    if cov is not None and (learns or units):
        products = np.einsum("njkl,njkl->nj", weights, quadratic_forms(x, cov))
        leverage = np.clip(products / m, 0, MOST_LEVERAGE)
    by_unit: Array = np.zeros((0, *gradient.shape))
    if units is not None:
        factors = (1 - leverage[..., None]) ** -units.power
        by_unit = _by_unit(codes % units.count, units.count, x, score * factors, of_cuts * factors)
    dispersion = dispersion_sums(part, eta, leverage) if learns else np.zeros((4, count))
    return GroupSums(gradient, information, by_unit, dispersion)


def _by_unit(unit: Indices, count: int, x: Array, score: Array, of_cuts: Array) -> Array:
    """Units with equally many rows are summed in one stacked product."""
    _, variables, m = score.shape
    cuts = of_cuts.shape[2]
    sums = np.zeros((count, variables, cuts + m * x.shape[1]))
    np.add.at(sums[:, :, :cuts], unit, of_cuts)
    sizes = np.bincount(unit, minlength=count)
    order = np.argsort(unit, kind="stable")
    starts = np.cumsum(sizes) - sizes
    flat = score.reshape(len(x), variables * m)
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        rows = order[starts[alike, None] + np.arange(size)]
        products = flat[rows].swapaxes(1, 2) @ x[rows]
        sums[alike, :, cuts:] = products.reshape(len(alike), variables, m * x.shape[1])
    return sums
