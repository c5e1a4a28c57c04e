"""The choice of basis for two factors, which leaves their product as it is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array, Indices, Mask


@dataclass(frozen=True)
class Rotation:
    """Maps ``U @ left`` and ``V @ right``, with the second moments of the latter's columns."""

    left: Array
    right: Array
    variances: Array

    def select(self, keep: Indices | Mask) -> Rotation:
        return Rotation(self.left[:, keep], self.right[:, keep], self.variances[keep])


def rotation(left_moment: Array, right_moment: Array) -> Rotation:
    """Whiten the left factor and diagonalise the right one, largest component first.

    The arguments are the averages of E[u u'] and E[v v'], both (k, k). With priors N(0, I) on u
    and N(0, diag(variances)) on v, this basis maximises the variational bound. Alternating
    regressions reach it too, but only over hundreds of sweeps.
    """
    root = np.linalg.cholesky(left_moment)
    variances, axes = np.linalg.eigh(root.T @ right_moment @ root)
    variances = variances[::-1]
    axes = axes[:, ::-1]
    return Rotation(np.linalg.solve(root.T, axes), root @ axes, variances)
