"""Gaussian posteriors with each symmetric matrix stored as its lower triangle, row by row.

Sums of such matrices over the cells of a table are most of the work in a fit, and the triangle
halves both that work and the memory.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.columns import chunks
from tracereg.linalg.compiled import run_in_slices
from tracereg.linalg.lazy import linewise
from tracereg.linalg.threads import parallel_map

# Groups solved side by side, so that the innermost loops run on the processor's vector units.
# With 32 or fewer the compiler unrolls those loops instead, which is half as fast.
_LANES = 64


@dataclass(frozen=True)
class Triangle:
    """Indices of a packed matrix: each entry's row, column and multiplicity, and the inverse."""

    row: Indices
    column: Indices
    multiplicity: Array
    position: Indices


@cache
def triangle(size: int) -> Triangle:
    row, column = np.tril_indices(size)
    position = np.empty((size, size), int)
    position[row, column] = position[column, row] = np.arange(len(row))
    return Triangle(row, column, np.where(row == column, 1.0, 2.0), position)


def pack(matrices: Array) -> Array:
    size = matrices.shape[-1]
    flat = matrices.reshape(*matrices.shape[:-2], size * size)
    return flat.take(triangle(size).row * size + triangle(size).column, axis=-1)


def unpack(packed: Array) -> Array:
    size = int(np.sqrt(2 * packed.shape[-1]))
    return packed.take(triangle(size).position, axis=-1)


def outer(vectors: Array) -> Array:
    """Packed ``x x'`` of each row."""
    index = triangle(vectors.shape[1])
    return vectors.take(index.row, axis=1) * vectors.take(index.column, axis=1)


def _in_chunks(job: Callable[[slice], object], packed: Array) -> None:
    """The unpacked temporaries of a chunk stay in the cache."""
    groups, entries = packed.shape
    parallel_map(job, list(chunks(groups, 8 * entries)))


class PackedGaussians(NamedTuple):
    """Independent Gaussian vectors: means (groups, k), packed covariances and second moments.

    The arrays may be `Banded`.
    """

    mean: Array
    cov: Array
    moments: Array

    @classmethod
    def of(cls, mean: Array, cov: Array) -> PackedGaussians:
        return linewise(_with_moments, mean, cov)

    def mapped(self, matrix: Array) -> PackedGaussians:
        """The distributions of ``x @ matrix``."""
        return linewise(partial(_mapped, matrix), self.mean, self.cov)

    def extended(self, known: Array) -> PackedGaussians:
        """With more entries, which have no variance."""
        return linewise(_extended, self.mean, self.cov, known)

    def cov_times(self, vectors: Array) -> Array:
        """Each group's covariance times its own vector."""
        return linewise(_times, self.cov, vectors)

    def log_determinants(self) -> Array:
        return linewise(_log_determinants, self.cov)

    def variances(self, directions: Array) -> Array:
        """Variances of ``x @ directions``, (groups, directions)."""
        return self.cov @ (outer(directions.T) * triangle(len(directions)).multiplicity).T


def _with_moments(mean: Array, cov: Array) -> PackedGaussians:
    moments = np.empty_like(cov)
    _in_chunks(lambda part: np.add(cov[part], outer(mean[part]), out=moments[part]), cov)
    return PackedGaussians(mean, cov, moments)


def _mapped(matrix: Array, mean: Array, cov: Array) -> PackedGaussians:
    mapped = np.empty((len(mean), len(triangle(matrix.shape[1]).row)))

    def map_chunk(part: slice) -> None:
        mapped[part] = pack(matrix.T @ unpack(cov[part]) @ matrix)

    _in_chunks(map_chunk, cov)
    return _with_moments(mean @ matrix, mapped)


def _extended(mean: Array, cov: Array, known: Array) -> PackedGaussians:
    mean = np.hstack([mean, known])
    padded = np.zeros((len(mean), len(triangle(mean.shape[1]).row)))
    padded[:, : cov.shape[1]] = cov
    return _with_moments(mean, padded)


def _times(cov: Array, vectors: Array) -> Array:
    return np.einsum("gij,gj->gi", unpack(cov), vectors)


def _log_determinants(cov: Array) -> Array:
    return np.linalg.slogdet(unpack(cov))[1]


def packed_posteriors(precision: Array, shift: Array) -> PackedGaussians:
    """Solve each group's normal equations: packed positive definite matrices, and (groups, k)."""
    precision = np.ascontiguousarray(precision, float)
    shift = np.ascontiguousarray(shift, float)
    mean = np.empty_like(shift)
    cov = np.empty_like(precision)
    moments = np.empty_like(precision)
    work = precision.size * (shift.shape[1] + 20)
    run_in_slices(_sweep_operator, len(shift), work, precision, shift, mean, cov, moments)
    return PackedGaussians(mean=mean, cov=cov, moments=moments)


def _sweep_operator(
    start: int, stop: int, precision: Array, shift: Array, mean: Array, cov: Array, moments: Array
) -> None:
    """Sweep each ``[[precision, shift], [shift', 0]]`` into ``[[-cov, mean], [mean', .]]``."""
    size = shift.shape[1]
    entries = precision.shape[1]
    work = np.empty((entries + size + 1, _LANES))
    pivot = np.empty((size + 1, _LANES))
    ratio = np.empty((size + 1, _LANES))
    for first in range(start, stop, _LANES):
        for lane in range(_LANES):
            group = min(first + lane, stop - 1)
            for t in range(entries):
                work[t, lane] = precision[group, t]
            for i in range(size):
                work[entries + i, lane] = shift[group, i]
            work[entries + size, lane] = 0.0
        for k in range(size):
            diagonal = k * (k + 3) // 2
            for i in range(size + 1):
                t = i * (i + 1) // 2 + k if i > k else diagonal - k + i
                for lane in range(_LANES):
                    pivot[i, lane] = work[t, lane]
                    ratio[i, lane] = work[t, lane] / work[diagonal, lane]
            for i in range(size + 1):
                for j in range(i + 1):
                    t = i * (i + 1) // 2 + j
                    if i == k and j == k:
                        for lane in range(_LANES):
                            work[t, lane] = -1.0 / pivot[k, lane]
                    elif i == k or j == k:
                        for lane in range(_LANES):
                            work[t, lane] = ratio[i + j - k, lane]
                    else:
                        for lane in range(_LANES):
                            work[t, lane] -= pivot[i, lane] * ratio[j, lane]
        for group in range(first, min(first + _LANES, stop)):
            lane = group - first
            for i in range(size):
                mean[group, i] = work[entries + i, lane]
                for j in range(i + 1):
                    t = i * (i + 1) // 2 + j
                    cov[group, t] = -work[t, lane]
                    moments[group, t] = mean[group, i] * mean[group, j] - work[t, lane]
