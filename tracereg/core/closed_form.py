"""The paper's estimator: hard thresholding of singular values.

With T the average of ``y_i X_i`` and ``|A|_Π = |R^½ A C^½| / μ``, the minimiser of

    |A|²_Π − 2 <T, A> + λ rank(A)

keeps the singular triplets of ``Z = μ² R^-½ T C^-½`` that reach the threshold ``μ √λ``. Each
design forms its own Z. The cut, and the estimate of the noise level, are the same for all.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracereg.core.estimate import Factors, Figure, Selection
from tracereg.core.options import Options
from tracereg.linalg.arrays import Array
from tracereg.linalg.lowrank import rank_at, svd


def given_by(options: Options) -> str | None:
    """What the summary says chose the rank, if the user left no choice."""
    if options.threshold is not None:
        return "the given threshold"
    return None if options.fixed_rank is None else "the user"


@dataclass(frozen=True)
class Choice:
    """A rank, with the threshold that chose it if one did, and figures for each rank from 0."""

    rank: int
    threshold: float = np.nan
    figures: dict[Figure, Array] = field(default_factory=dict)

    def selection(self, chosen_by: str, values: Array, noise_level: float) -> Selection:
        return Selection(
            rank=self.rank,
            chosen_by=chosen_by,
            threshold=float(self.threshold),
            singular_values=values,
            noise_level=float(noise_level),
            figures=self.figures,
        )


def at_threshold(values: Array, threshold: float) -> Choice:
    faced = np.r_[np.nan, np.full(len(values), threshold)]
    return Choice(rank_at(values, threshold), threshold, {"threshold": faced})


def at_rank(values: Array, rank: int, figures: dict[Figure, Array] | None = None) -> Choice:
    """That rank, or as many singular values as are not zero."""
    return Choice(rank_at(values[:rank], 0), figures=figures or {})


def plug_in_noise_level(row_squares: Array, column_squares: Array) -> float:
    """The norm of a sum of independent terms, from their squares in each row and each column."""
    return float(np.sqrt(row_squares.max()) + np.sqrt(column_squares.max()))


def threshold_for(options: Options, noise_level: float, noise_bound: float | None = None) -> float:
    """The user's, the noise level, or as Theorem 2 asks, twice that level or a bound on it."""
    if options.threshold is not None:
        return options.threshold
    if options.rank == "klopp":
        return 2 * (noise_level if noise_bound is None else noise_bound)
    return noise_level


def cut(
    values: Array, noise_level: float, mu: float, options: Options, noise_bound: float | None = None
) -> Selection:
    """Choose the rank from the singular values of Z."""
    if options.fixed_rank is None:
        threshold = threshold_for(options, noise_level, noise_bound)
        choice = at_threshold(values, threshold)
        choice.figures["criterion"] = np.r_[0, np.cumsum(threshold**2 - values**2)] / mu**2
    else:
        choice = at_rank(values, options.fixed_rank)
    rule = "Klopp's threshold" if options.rank == "klopp" else "the noise level"
    return choice.selection(given_by(options) or rule, values, noise_level)


@dataclass(frozen=True)
class InverseRoot:
    """R^-½ or C^-½. A vector stands for a diagonal matrix."""

    root: Array

    @classmethod
    def of(cls, cov: Array | None, size: int) -> InverseRoot:
        """None is the identity."""
        if cov is None:
            return cls(np.ones(size))
        if cov.ndim == 1:
            return cls(cov**-0.5)
        variances, axes = np.linalg.eigh(cov)
        return cls(axes / np.sqrt(variances) @ axes.T)

    @classmethod
    def of_chances(cls, chances: Array | None, size: int) -> InverseRoot:
        """For the chances of sampling each row or column, which are known up to a factor."""
        return cls.of(None if chances is None else chances / chances.mean(), size)

    def times(self, values: Array, axis: int = 0) -> Array:
        """Multiplies the values along one axis."""
        last = np.moveaxis(values, axis, -1)
        product = last * self.root if self.root.ndim == 1 else last @ self.root
        return np.moveaxis(product, -1, axis)


class Thresholded(NamedTuple):
    matrix: Factors
    selection: Selection


def threshold_sum(
    sums: Array, squares: Array, left: InverseRoot, right: InverseRoot, mu: float, options: Options
) -> Thresholded:
    """The estimate from a dense Z, given as the ``sums`` of its terms and of their ``squares``."""
    spectrum = svd(sums)
    noise_level = plug_in_noise_level(squares.sum(axis=1), squares.sum(axis=0))
    selection = cut(spectrum.values, noise_level, mu, options)
    kept = spectrum.truncate(selection.rank)
    matrix = Factors(left.times(kept.left * kept.values), right.times(kept.right))
    return Thresholded(matrix, selection)
