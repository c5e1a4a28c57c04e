"""The log-likelihood as a quadratic in the slopes B, (links, predictors).

    ℓ(B) = Σ_j (h_j' b_j − b_j' G_j b_j / 2),

where b_j has the slopes of all links of variable j. Its *own* parameters, which are the cuts and
the coefficients of the intercept and Z, have been set to their best values for any B.

The slopes are in units that one prior can serve: a Gaussian variable's standard deviations, and
orthogonal contrasts between the levels of a category, so that none is special.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import helmert

from tracereg.core.families.distribution import Group
from tracereg.linalg.arrays import Array, Indices, divide_or_zero
from tracereg.solvers.glm.passes import GroupSums

# The share of its diagonal that is added to a matrix, in case a response's holes make it singular.
JITTER = 1e-11


def safe_inverse(matrices: Array) -> Array:
    """Of positive semidefinite matrices. What they do not determine gets a vast variance."""
    diagonals = np.einsum("...ii->...i", matrices)
    typical = diagonals.sum(axis=-1, keepdims=True) / max(diagonals.shape[-1], 1)
    jitter = JITTER * (diagonals + JITTER * typical + JITTER**10)
    return np.linalg.inv(matrices + jitter[..., None] * np.eye(matrices.shape[-1]))


def times(matrices: Array, vectors: Array) -> Array:
    """Each variable's matrix times its (..., variables, size) vectors."""
    stacked = vectors.reshape(int(np.prod(vectors.shape[:-2])), *vectors.shape[-2:])
    products = stacked.swapaxes(0, 1) @ matrices.swapaxes(1, 2)
    return products.swapaxes(0, 1).reshape(*vectors.shape[:-1], matrices.shape[1])


def for_each_link(m: int, matrix: Array) -> Array:
    """The block-diagonal matrix that applies this one to each of m links."""
    return matrix if m == 1 else np.asarray(np.kron(np.eye(m), matrix), float)


@dataclass(frozen=True, eq=False)
class Equations:
    """The G_j and h_j of one group of variables.

    All of a variable's parameters are ``base + lift @ b_j``. ``own_cov`` is the covariance of the
    ``own`` among them for given slopes. ``scale`` maps the links' units to those reported.
    """

    links: Indices
    cuts: int
    gram: Array
    cross: Array
    base: Array
    lift: Array
    own: Indices
    own_cov: Array
    scale: Array
    units: Array

    @classmethod
    def of(cls, group: Group, sums: GroupSums, present: Array, own: int, units: Array) -> Equations:
        """``present`` are the parameters at which the sums were taken."""
        count, m = group.links.shape
        size = present.shape[1]
        cuts = group.free_cuts
        width = (size - cuts) // m
        positions = cuts + np.arange(m * width).reshape(m, width)
        owned = np.r_[np.arange(cuts), positions[:, :own].ravel()]
        slopes = positions[:, own:].ravel()
        scale = units[group.variables, None, None] * _contrasts(m)

        information = sums.information
        own_cov = safe_inverse(information[:, owned[:, None], owned])
        to_slopes = np.einsum("jkl,ab->jkalb", scale, np.eye(width - own))
        to_slopes = to_slopes.reshape(count, len(slopes), len(slopes))
        lift = np.empty((count, size, len(slopes)))
        lift[:, slopes] = to_slopes
        lift[:, owned] = -own_cov @ information[:, owned[:, None], slopes] @ to_slopes

        at_zero = sums.gradient + times(information, present)
        base = np.zeros((count, size))
        base[:, owned] = times(own_cov, at_zero[:, owned])
        return cls(
            links=group.links,
            cuts=cuts,
            gram=to_slopes.swapaxes(1, 2) @ (information[:, slopes] @ lift),
            cross=times(lift.swapaxes(1, 2), at_zero),
            base=base,
            lift=lift,
            own=owned,
            own_cov=own_cov,
            scale=scale,
            units=sums.units,
        )

    @property
    def m(self) -> int:
        return self.links.shape[1]

    def parameters(self, slopes: Array) -> Array:
        """With these (links, predictors) slopes, and the own parameters that suit them."""
        return self.base + times(self.lift, self.take(slopes))

    def take(self, by_link: Array) -> Array:
        """From (..., links, size) to (..., variables, m * size)."""
        shape = *by_link.shape[:-2], len(self.links), self.m * by_link.shape[-1]
        return by_link[..., self.links, :].reshape(shape)

    def put(self, values: Array, by_link: Array) -> None:
        shape = *values.shape[:-1], self.m, by_link.shape[-1]
        by_link[..., self.links, :] = values.reshape(shape)

    def of_each_link(self, matrices: Array) -> Array:
        """The diagonal blocks of (variables, m * size, m * size), as (variables, m, size, size)."""
        size = matrices.shape[1] // self.m
        return np.einsum("jkakb->jkab", matrices.reshape(len(matrices), self.m, size, self.m, size))


def _contrasts(m: int) -> Array:
    """The log odds against the first level that each contrast makes; 1 for two levels."""
    levels = -helmert(m + 1).T / np.sqrt(2)
    return levels[1:] - levels[0]


@dataclass(frozen=True, eq=False)
class Quadratic:
    groups: list[Equations]
    shape: tuple[int, int]

    def with_ridge(self, penalty: float) -> Quadratic:
        """Less ``penalty`` times half the sum of the squared slopes."""
        if not penalty:
            return self
        groups = [replace(x, gram=x.gram + penalty * np.eye(x.gram.shape[1])) for x in self.groups]
        return replace(self, groups=groups)

    @cached_property
    def cross(self) -> Array:
        cross = np.empty(self.shape)
        for group in self.groups:
            group.put(group.cross, cross)
        return cross

    @cached_property
    def unit_gradients(self) -> Array:
        """Each unit's share of the gradient at the point, (units, links, predictors)."""
        gradients = np.empty((len(self.groups[0].units), *self.shape))
        for group in self.groups:
            group.put(times(group.lift.swapaxes(1, 2), group.units), gradients)
        return gradients

    def curvature_times(self, slopes: Array) -> Array:
        """Each G_j b_j, for (..., links, predictors) slopes."""
        products = np.empty(slopes.shape)
        for group in self.groups:
            group.put(times(group.gram, group.take(slopes)), products)
        return products

    def gradient(self, slopes: Array) -> Array:
        return self.cross - self.curvature_times(slopes)

    def value(self, slopes: Array) -> float:
        return float(np.sum(slopes * (self.cross + self.gradient(slopes))) / 2)

    def sizes(self, spreads: Array) -> Array:
        """How many rows of unit information would tell as much about each link's slopes."""
        sizes = np.empty(self.shape[0])
        for group in self.groups:
            traces = np.einsum("jkaa->jk", group.of_each_link(group.gram))
            sizes[group.links] = divide_or_zero(np.maximum(traces, 0), np.array(spreads @ spreads))
        return sizes

    def pooled(self, sizes: Array) -> Array:
        """The information of a link of size 1, averaged over all."""
        total = sum(x.of_each_link(x.gram).sum(axis=(0, 1)) for x in self.groups)
        return np.asarray(total) / (sizes.sum() or 1.0)
