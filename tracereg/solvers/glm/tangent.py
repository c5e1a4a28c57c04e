"""The normal equations for a small change of slopes B = V A', which keeps their rank.

Each variable has its own rows of V, and all share A. So the equations are solved for A first, with
V eliminated (a Schur complement), and their size grows only linearly with the variables. They give
Gauss and Newton's step, the covariance of a fit, and the part of a gradient that lies beyond it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.solvers.glm.quadratic import Quadratic, for_each_link, safe_inverse, times


class Slopes(NamedTuple):
    """``loadings @ directions.T``, with the precision ``prior`` for each row of either factor.

    At full rank the directions are the identity, and are not estimated.
    """

    loadings: Array
    directions: Array
    prior: Array
    is_full: bool = False

    @property
    def rank(self) -> int:
        return self.loadings.shape[1]

    def without_prior(self) -> Slopes:
        return self._replace(prior=np.zeros(self.prior.shape))

    def dense(self) -> Array:
        return self.loadings if self.is_full else self.loadings @ self.directions.T


class Change(NamedTuple):
    loadings: Array
    directions: Array


@dataclass(frozen=True, eq=False)
class Tangent:
    """For each group: ``local`` is the covariance of its loadings given A, and they move by
    ``-gains @ vec(A)``. ``shared`` is the covariance of vec(A), which is empty at full rank.
    ``conditional`` is the information about each column of A, given all else."""

    quadratic: Quadratic
    slopes: Slopes
    local: list[Array]
    gains: list[Array]
    shared: Array
    conditional: Array

    @classmethod
    def of(cls, quadratic: Quadratic, slopes: Slopes, gradient: Array | None = None) -> Tangent:
        """With the ``gradient`` at the slopes they are Newton's, and may be indefinite."""
        loadings, directions, prior, is_full = slopes
        p, rank = directions.shape
        unknowns = 0 if is_full else p * rank
        information = np.zeros((0, 0)) if is_full else for_each_link(p, prior).copy()
        conditional = np.zeros((0 if is_full else rank, p, p))
        local = []
        gains = []
        for group in quadratic.groups:
            count, m = group.links.shape
            if is_full:
                local.append(safe_inverse(group.gram + for_each_link(m, prior)))
                gains.append(np.zeros((count, m * rank, 0)))
                continue
            own = loadings[group.links]
            along = for_each_link(m, directions).T @ group.gram
            cov = safe_inverse(along @ for_each_link(m, directions) + for_each_link(m, prior))
            coupling = along.reshape(count, m * rank, m, p).swapaxes(2, 3) @ own[:, None]
            if gradient is not None:
                bend = np.einsum("jki,ab->jkaib", gradient[group.links], np.eye(rank))
                coupling -= bend.reshape(coupling.shape)
            coupling = coupling.reshape(count, m * rank, unknowns)
            local.append(cov)
            gains.append(cov @ coupling)

            blocks = group.gram.reshape(count, m, p, m, p)
            pairs = own[:, :, None, :, None] * own[:, None, :, None, :]
            given = np.tensordot(blocks, pairs, ([0, 1, 3], [0, 1, 2])).transpose(0, 2, 1, 3)
            conditional += np.einsum("akbk->kab", given)
            information += given.reshape(unknowns, unknowns)
            information -= np.tensordot(coupling, gains[-1], ([0, 1], [0, 1]))
        # Without a prior, A is determined only up to a change of basis, which V can undo. Holding
        # that still changes neither the slopes nor their covariance.
        if not (is_full or prior.any()) and rank:
            basis = np.linalg.qr(directions)[0]
            information += np.kron(basis @ basis.T, np.diag(np.einsum("kaa->k", conditional) / p))
        return cls(quadratic, slopes, local, gains, safe_inverse(information), conditional)

    def solve(self, gradient: Array, with_prior: bool = False) -> Change:
        """For (..., links, predictors) gradients by the slopes."""
        loadings, directions, prior, is_full = self.slopes
        batch = gradient.shape[:-2]
        by_loadings = gradient if is_full else gradient @ directions
        by_directions = (
            np.zeros((*batch, 0, 0)) if is_full else gradient.swapaxes(-1, -2) @ loadings
        )
        if with_prior:
            by_loadings = by_loadings - loadings @ prior
            by_directions = by_directions if is_full else by_directions - directions @ prior
        shared = by_directions.reshape(*batch, len(self.shared))
        moved = np.empty(by_loadings.shape)
        for group, local, gains in zip(self.quadratic.groups, self.local, self.gains, strict=True):
            own = group.take(by_loadings)
            shared = shared - np.tensordot(own, gains, 2)
            group.put(times(local, own), moved)
        change = self.following(shared @ self.shared)
        return change._replace(loadings=moved + change.loadings)

    def following(self, shared: Array) -> Change:
        """The change of both factors, if vec(A) changes by this and V follows."""
        batch = shared.shape[:-1]
        moved = np.empty((*batch, *self.slopes.loadings.shape))
        for group, gains in zip(self.quadratic.groups, self.gains, strict=True):
            group.put(-np.tensordot(shared, gains, (-1, -1)), moved)
        rows = 0 if self.slopes.is_full else len(self.slopes.directions)
        return Change(moved, shared.reshape(*batch, rows, self.slopes.rank))

    def of_slopes(self, change: Change) -> Array:
        if self.slopes.is_full:
            return change.loadings
        through_directions = self.slopes.loadings @ change.directions.swapaxes(-1, -2)
        return change.loadings @ self.slopes.directions.T + through_directions

    def beyond(self, gradient: Array) -> Array:
        """What is left of gradients after the best change at this rank: the efficient score."""
        if not self.slopes.rank:
            return gradient
        return gradient - self.quadratic.curvature_times(self.of_slopes(self.solve(gradient)))

    @cached_property
    def loading_cov(self) -> Array:
        """The covariance of each link's loadings given A, summed over the links."""
        pairs = zip(self.quadratic.groups, self.local, strict=True)
        return np.sum([group.of_each_link(cov).sum(axis=(0, 1)) for group, cov in pairs], axis=0)

    @cached_property
    def determined(self) -> Array:
        """How many entries of each column of the factors the data determine, and not the prior."""
        loadings, _, prior, is_full = self.slopes
        of_loadings = len(loadings) - np.einsum("kl,lk->k", prior, self.loading_cov)
        if is_full:
            return of_loadings
        information = np.maximum(np.linalg.eigvalsh(self.conditional), np.finfo(float).tiny)
        return of_loadings + np.sum(information / (information + prior.diagonal()[:, None]), axis=1)

    @property
    def used_df(self) -> float:
        """The effective number of slopes. A change of basis in both factors changes none."""
        redundant = 0 if self.slopes.is_full else self.slopes.rank / sum(self.quadratic.shape)
        return float(self.determined.sum() * (1 - redundant))
