"""Which columns add nothing to the ones before them."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from tracereg.linalg.arrays import EPS, Array, Indices

# For each column that is left out, the columns that it is a combination of; none if it is constant.
Aliases: TypeAlias = dict[int, tuple[int, ...]]

# Far below the condition numbers that can still be solved, and far above rounding error.
RELATIVE_TOLERANCE = 1e-11
# A column that makes up less than this share of another is not named as a part of it.
_LEAST_PART = 1e-5


def column_norms(matrix: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix))


def negligible(norms: Array, offsets: Array) -> Array:
    """The size below which part of a column is rounding error.

    ``offsets`` are the norms of the means that were taken out, whose rounding stays in the data.
    """
    return RELATIVE_TOLERANCE * norms + 2 * EPS * offsets


def independent_columns(triangle: Array, tolerances: Array, most: int) -> Indices:
    """The positions of up to ``most`` columns that each add more than their tolerance."""
    width = triangle.shape[1]
    first = min(width, len(triangle), most)
    if (np.abs(triangle.diagonal()[:first]) > tolerances[:first]).all():
        return np.arange(first)
    return _gram_schmidt(triangle, np.arange(width), tolerances, most).kept


class _Span(NamedTuple):
    kept: Indices
    basis: Array


def _gram_schmidt(columns: Array, positions: Indices, tolerances: Array, most: int) -> _Span:
    """Half of the columns at a time, so that the work is in matrix products."""
    norms = column_norms(columns)
    candidates = np.flatnonzero(norms > tolerances[positions]) if most > 0 else np.zeros(0, int)
    if len(candidates) <= 1:
        return _Span(positions[candidates], columns[:, candidates] / norms[candidates])
    first_half, second_half = np.array_split(candidates, 2)
    first = _gram_schmidt(columns[:, first_half], positions[first_half], tolerances, most)
    rest = columns[:, second_half]
    for _ in range(2):  # The second round removes the rounding error of the first.
        rest -= first.basis @ (first.basis.T @ rest)
    second = _gram_schmidt(rest, positions[second_half], tolerances, most - len(first.kept))
    # What little was left of a nearly dependent column is not yet orthogonal to the basis.
    added = second.basis - first.basis @ (first.basis.T @ second.basis)
    return _Span(np.r_[first.kept, second.kept], np.hstack([first.basis, added]))


def aliases(columns: Array, kept: Indices, tolerances: Array) -> Aliases:
    """What each column that is not ``kept`` depends on, from its regression on those that are."""
    left_out = np.setdiff1d(np.arange(columns.shape[1]), kept)
    if not (len(left_out) and len(kept)):
        return dict.fromkeys(left_out.tolist(), ())
    norms = column_norms(columns)
    parts = np.linalg.lstsq(columns[:, kept] / norms[kept], columns[:, left_out], rcond=None)[0]
    matters = np.abs(parts) > _LEAST_PART * norms[left_out]
    matters &= norms[left_out] > tolerances[left_out]
    return {
        int(column): tuple(kept[on].tolist())
        for column, on in zip(left_out, matters.T, strict=True)
    }


def shifted(found: Aliases, start: int) -> Aliases:
    """The same for columns whose positions count from ``start``."""
    return {start + column: tuple(start + x for x in on) for column, on in found.items()}
