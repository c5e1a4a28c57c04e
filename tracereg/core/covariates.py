"""Ordinary covariates: partialled out before a fit, and estimated after it (Frisch and Waugh)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracereg.core.rows import Block, weighted
from tracereg.linalg.aliasing import Aliases, aliases, column_norms, negligible
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.whitening import orthonormalizer


class Partialled(NamedTuple):
    """What the covariates leave of weighted (n, ...) values, and the (k, ...) coordinates of the
    remainder in their basis."""

    rest: Array
    coordinates: Array


@dataclass(frozen=True)
class Covariates:
    """An orthonormal ``basis``, (n, k), of the intercept and covariates in the weighted rows.

    ``axes`` maps coordinates in that basis to coefficients, the intercept's first.
    """

    basis: Array
    axes: Array
    intercept: bool
    weights: Array | None
    aliased: Aliases

    @classmethod
    def of(cls, block: Block, weights: Array | None) -> Covariates:
        centred, mean = _centred(block.covariates.array(), block.intercept, weights)
        root_weight = np.sqrt(len(block) if weights is None else weights.sum())
        tolerances = negligible(column_norms(centred), np.abs(mean) * root_weight)
        axes = orthonormalizer(centred, tolerances)
        aliased = aliases(centred, np.flatnonzero(axes.any(axis=1)), tolerances)
        basis = centred @ axes
        if block.intercept:
            constant = weighted(np.full(len(block), 1 / root_weight), weights)
            basis = np.column_stack([constant, basis])
            axes = np.block([[1 / root_weight, -mean @ axes], [np.zeros((len(axes), 1)), axes]])
        if basis.shape[1] >= len(block):
            raise ValueError(
                f"The intercept and covariates use up all {len(block)} observations. "
                "Use fewer covariates or more observations."
            )
        return cls(basis, axes, block.intercept, weights, aliased)

    @property
    def total_weight(self) -> float:
        return len(self.basis) if self.weights is None else float(self.weights.sum())

    @property
    def dof(self) -> int:
        return len(self.basis) - self.basis.shape[1]

    @property
    def leverage(self) -> Array:
        return np.sum(self.basis**2, axis=1)

    def partial_out(self, values: Array) -> Partialled:
        """The rest is a copy."""
        rest, mean = _centred(values.reshape(len(values), -1), self.intercept, self.weights)
        along_constant = mean * np.sqrt(self.total_weight)
        others = self.basis[:, self.intercept :]
        coordinates = others.T @ rest
        if others.size:
            for rows in chunks(*rest.shape):
                rest[rows] -= others[rows] @ coordinates
        rounding = negligible(column_norms(coordinates), np.abs(along_constant))
        rest[:, column_norms(rest) <= rounding] = 0
        if self.intercept:
            coordinates = np.vstack([along_constant, coordinates])
        return Partialled(
            rest=rest.reshape(values.shape),
            coordinates=coordinates.reshape(len(coordinates), *values.shape[1:]),
        )


class _Centred(NamedTuple):
    rows: Array
    mean: Array


def _centred(values: Array, intercept: bool, weights: Array | None) -> _Centred:
    """A weighted copy of the columns, less their means if there is an intercept."""
    # Subtracting a row first makes a constant column exactly zero.
    first = values[0] * intercept
    rows = np.subtract(values, first, dtype=float, order="C")
    mean = np.zeros(values.shape[1])
    if intercept:
        mean = rows.mean(axis=0) if weights is None else weights @ rows / weights.sum()
        rows -= mean
    if weights is not None:
        rows *= np.sqrt(weights)[:, None]
    return _Centred(rows, mean + first)
