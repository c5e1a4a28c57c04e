"""The covariance of the coefficients.

With H the information and P the precision of the prior, the model's own is (H + P)⁻¹. The sandwich
is (H + P)⁻¹ (Σ_u s_u s_u' + P) (H + P)⁻¹, where s_u is the gradient of a row or cluster. In both,
the prior's share allows for the usual bias of the shrinkage.

A variable's errors have a *local* part, for given directions A, and a *shared* part through A. The
default takes the first from the model, whose dispersion was learned, as a rare species has too few
events for a sandwich. It takes the second from the sandwich, as that sums over variables that may
be correlated.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.whitening import covariance_root
from tracereg.solvers.glm.quadratic import Equations, for_each_link, times
from tracereg.solvers.glm.tangent import Tangent


def local_covariances(tangent: Tangent) -> list[Array]:
    """The model's, as a `Posterior` holds them."""
    errors = Errors(tangent, cov_type="nonrobust")
    return [
        _by_links(x, cov) for x, cov in zip(tangent.quadratic.groups, errors.local(), strict=True)
    ]


@dataclass(frozen=True, eq=False)
class Errors:
    """The covariance is a `local` block for each variable, plus the outer products of the `terms`.

    ``inflation`` multiplies the sum over units. ``doubt`` is the variance of slopes that the choice
    of the rank may have cut, and ``bias`` an error of the slopes to allow for.
    """

    tangent: Tangent
    cov_type: str
    inflation: float = 1.0
    doubt: float = 0.0
    bias: Array | None = None

    @property
    def _is_sandwich(self) -> bool:
        return self.cov_type not in ("auto", "nonrobust")

    def by_variable(self) -> list[Array]:
        groups = self.tangent.quadratic.groups
        covs = list(self.local())
        for terms in self.terms():
            for group, cov in zip(groups, covs, strict=True):
                own = group.take(terms).swapaxes(0, 1)
                cov += own.swapaxes(1, 2) @ own
        return [_by_links(group, cov) for group, cov in zip(groups, covs, strict=True)]

    def whole(self, targets: Array) -> Array:
        """Of each link's predictions at these coordinates, by link and then target."""
        links = self.tangent.quadratic.shape[0]
        places = np.arange(links * len(targets)).reshape(links, len(targets))
        whole = np.zeros((places.size, places.size))
        for group, cov in zip(self.tangent.quadratic.groups, self.local(), strict=True):
            own = places[group.links].reshape(len(cov), group.m * len(targets))
            to_targets = for_each_link(group.m, targets)
            whole[own[:, :, None], own[:, None, :]] = to_targets @ cov @ to_targets.T
        for terms in self.terms():
            flat = (terms @ targets.T).reshape(len(terms), places.size)
            whole += flat.T @ flat
        return whole

    def local(self) -> Iterator[Array]:
        slopes = self.tangent.slopes
        for group, cov in zip(self.tangent.quadratic.groups, self.tangent.local, strict=True):
            lift = group.lift
            if not slopes.is_full:
                lift = lift @ for_each_link(group.m, slopes.directions)
            if self._is_sandwich:
                cov = cov @ for_each_link(group.m, slopes.prior) @ cov
            whole = lift @ cov @ lift.swapaxes(1, 2)
            if self.doubt:
                whole += self.doubt * group.lift @ group.lift.swapaxes(1, 2)
            if not self._is_sandwich:
                whole[:, group.own[:, None], group.own] += group.own_cov
            yield whole[:, group.cuts :, group.cuts :]

    def terms(self) -> Iterator[Array]:
        """In batches of (terms, links, coordinates)."""
        tangent = self.tangent
        size = int(np.prod(tangent.quadratic.shape))
        root = covariance_root(self._shared()).T
        for part in chunks(len(root), size):
            yield self._lifted(tangent.of_slopes(tangent.following(root[part])))
        if self._is_sandwich:
            gradients = tangent.quadratic.unit_gradients
            for part in chunks(len(gradients), size):
                influences = tangent.of_slopes(tangent.solve(gradients[part]))
                yield np.sqrt(self.inflation) * self._lifted(influences, part)
        if self.bias is not None:
            yield self._lifted(self.bias[None])

    def _shared(self) -> Array:
        """The covariance of vec(A), but for what the units add in a whole sandwich."""
        tangent = self.tangent
        if self.cov_type == "nonrobust" or not len(tangent.shared):
            return tangent.shared
        prior = for_each_link(len(tangent.slopes.directions), tangent.slopes.prior).copy()
        for group, gains in zip(tangent.quadratic.groups, tangent.gains, strict=True):
            weighted = for_each_link(group.m, tangent.slopes.prior) @ gains
            prior += np.tensordot(gains, weighted, ([0, 1], [0, 1]))
        cov = tangent.shared @ prior @ tangent.shared
        if self._is_sandwich:
            return cov
        moves = tangent.solve(tangent.quadratic.unit_gradients).directions
        moves = moves.reshape(len(moves), len(cov))
        return cov + self.inflation * moves.T @ moves

    def _lifted(self, slopes: Array, units: slice | None = None) -> Array:
        """The changes of all coefficients, with those that the ``units`` make in the own ones."""
        groups = self.tangent.quadratic.groups
        width = (groups[0].base.shape[1] - groups[0].cuts) // groups[0].m
        coefficients = np.empty((*slopes.shape[:-1], width))
        for group in groups:
            changes = times(group.lift, group.take(slopes))
            if units is not None:
                changes[..., group.own] += times(group.own_cov, group.units[units][..., group.own])
            group.put(changes[..., group.cuts :], coefficients)
        return coefficients


def _by_links(group: Equations, cov: Array) -> Array:
    width = cov.shape[1] // group.m
    return cov.reshape(len(cov), group.m, width, group.m, width).swapaxes(2, 3)
