"""Gaussian posteriors of many small regressions at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.linalg.packed import pack, packed_posteriors, unpack


@dataclass(frozen=True)
class Gaussians:
    """Independent Gaussian vectors: means (groups, k) and covariances (groups, k, k)."""

    mean: Array
    cov: Array

    @classmethod
    def at(cls, mean: Array) -> Gaussians:
        """Vectors that are known exactly."""
        return cls(mean, np.zeros((*mean.shape, mean.shape[1])))

    def second_moments(self) -> Array:
        """E[x x'] of each group, (groups, k, k)."""
        return self.cov + self.mean[:, :, None] * self.mean[:, None, :]

    def scatter(self) -> Array:
        """The sum of E[x x'] over the groups, (k, k)."""
        return self.cov.sum(axis=0) + self.mean.T @ self.mean

    def mapped(self, matrix: Array) -> Gaussians:
        """The distributions of ``x @ matrix``."""
        return Gaussians(self.mean @ matrix, matrix.T @ self.cov @ matrix)


def posteriors(precision: Array, shift: Array) -> Gaussians:
    """Solve each group's normal equations, with the prior already added to them.

    ``precision`` is (groups, k, k) and positive definite, ``shift`` is (groups, k).
    """
    solved = packed_posteriors(pack(precision), shift)
    return Gaussians(solved.mean, unpack(solved.cov))
