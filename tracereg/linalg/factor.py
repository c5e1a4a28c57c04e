"""Compressed least squares: a short triangular data set with the cross-products of a long one.

Forming cross-products and factorising them is several times faster than QR, but squares the
condition number. It is tried first, and kept only if its own condition estimate allows. If not, a
second pass recomputes the few directions of least variance; QR is the last resort.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import iadd
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from tracereg.arguments import check_size
from tracereg.linalg.arrays import EPS, Array
from tracereg.linalg.columns import COPY_WORK, Columns, chunks
from tracereg.linalg.threads import parallel_map, pieces, serial_blas

# Rounding errors in unit-scaled cross-products reach the fit divided by their least eigenvalue,
# so this keeps about ten digits.
_LEAST_EIGENVALUE = 1e-6
# The second pass recomputes the directions with eigenvalues below this.
_SMALL_EIGENVALUE = 100 * _LEAST_EIGENVALUE
# The rows are summed about the median of a sample of this many, to avoid cancellation.
_ROWS_FOR_SHIFT = 64


@dataclass(frozen=True, eq=False)
class Factor:
    """``root.T @ root`` equals the weighted cross-products of ``count`` rows about ``mean``.

    ``root`` is zero below its diagonal and has no more rows than columns, nor than the data.
    """

    count: int
    weight: float
    log_weight: float
    mean: Array
    root: Array

    def about_zero(self) -> Factor:
        """The factor of the raw cross-products, for a model without an intercept."""
        zero = np.zeros_like(self.mean)
        return replace(self, mean=zero, root=triangularize(self.about(zero)))

    def about(self, centre: Array) -> Array:
        """Rows with the cross-products of the data about another centre."""
        return np.vstack([self.root, np.sqrt(self.weight) * (self.mean - centre)])


def compress(data: Columns, weights: Array | None = None) -> Factor:
    """Read the rows into a factor."""
    count = data.length
    width = data.width
    check_size(min(count, width), width, "The compressed data", "Use fewer columns.")
    if not count:
        return Factor(0, 0.0, 0.0, np.zeros(width), np.zeros((0, width)))
    if count <= width:
        return _by_qr(data, weights, slice(0, count))
    if factor := _by_cross_products(data, weights):
        return factor
    return merge(parallel_map(partial(_by_qr_in_chunks, data, weights), _pieces(data)))


def _pieces(data: Columns) -> list[slice]:
    """Ranges of rows for the threads. Each thread holds a square matrix, so wide data get few."""
    work = data.length * data.width * (data.width + COPY_WORK)
    most = max(2, data.length // max(2 * data.width, data.fewest_rows))
    return pieces(data.length, work, most)


def merge(factors: Sequence[Factor]) -> Factor:
    """The factor of all the rows behind these factors."""
    filled = [factor for factor in factors if factor.count]
    if len(filled) < 2:
        return (filled or factors)[0]
    weight = sum(factor.weight for factor in filled)
    first = filled[0].mean
    mean = first + sum(factor.weight / weight * (factor.mean - first) for factor in filled)
    root = triangularize(np.vstack([factor.about(mean) for factor in filled]))
    count = sum(x.count for x in filled)
    log_weight = sum(x.log_weight for x in filled)
    return Factor(count, weight, log_weight, mean, root)


def _factor(count: int, weights: Array | None, mean: Array, root: Array) -> Factor:
    if weights is None:
        return Factor(count, float(count), 0.0, mean, root)
    return Factor(count, float(weights.sum()), float(np.log(weights).sum()), mean, root)


def _by_cross_products(data: Columns, weights: Array | None) -> Factor | None:
    # A median is an actual value, so a constant column becomes exactly zero.
    sample = data.read(slice(0, None, max(1, data.length // _ROWS_FOR_SHIFT)))
    shift = np.sort(sample, axis=0)[len(sample) // 2]
    products, sums = _moments(data, weights, shift)
    weight = data.length if weights is None else float(weights.sum())
    sizes = np.sqrt(products.diagonal())
    mean = shift + sums / weight
    if not np.isfinite(sizes).all():
        raise ValueError("The data are too large to square in floating point. Rescale them.")
    products -= np.outer(sums, sums / weight)
    if (root := _cholesky(products, sizes)) is None:
        root = _second_pass(partial(_moments, data, weights, mean), products, sizes, weight)
    return None if root is None else _factor(data.length, weights, mean, root)


class _Moments(NamedTuple):
    products: Array
    sums: Array


def _moments(
    data: Columns, weights: Array | None, shift: Array, directions: Array | None = None
) -> _Moments:
    """The cross-products and the sums of the rows A, less ``shift``.

    With ``directions``, and D = A @ directions, they are [A D]'D and the sums of [A D].
    """

    def of_chunk(rows: slice, block: Array) -> _Moments:
        roots = np.ones(len(block)) if weights is None else np.sqrt(weights[rows])
        if weights is not None:
            block *= roots[:, None]
        blocks = [block] if directions is None else [block, block @ directions]
        with np.errstate(over="ignore", invalid="ignore"):
            products = np.vstack([left.T @ blocks[-1] for left in blocks])
        return _Moments(products, np.concatenate([roots @ left for left in blocks]))

    def of_piece(part: slice) -> _Moments:
        stream = data.stream(part, shift, least=4 * data.width)
        return reduce(_added, (of_chunk(rows, block) for rows, block in stream))

    return reduce(_added, parallel_map(of_piece, _pieces(data)))


def _added(total: _Moments, more: _Moments) -> _Moments:
    """Overwrites the total, which may be large."""
    with np.errstate(over="ignore", invalid="ignore"):
        return _Moments(iadd(total.products, more.products), total.sums + more.sums)


def _second_pass(
    moments: Callable[[Array], _Moments], products: Array, sizes: Array, weight: float
) -> Array | None:
    """The factor of ill-conditioned cross-products, or None if QR is needed after all.

    In the basis of their eigenvectors only the entries for the small eigenvalues are spoilt by
    rounding. Those are summed again from the rows, and the result is well conditioned once scaled.
    """
    width = len(sizes)
    units = np.where(sizes > 0, sizes, 1.0)
    squares, axes = np.linalg.eigh(products / np.outer(units, units))
    small = max(int(np.count_nonzero(squares < _SMALL_EIGENVALUE)), 1)
    directions = axes / units[:, None]
    recomputed, sums = moments(directions[:, :small])
    recomputed -= np.outer(sums, sums[width:] / weight)
    rotated = np.diag(squares)
    rotated[:, :small] = directions.T @ recomputed[:width]
    # A direction of no length at all is given that of rounding error, as QR would give it.
    rotated[:small, :small] = recomputed[width:] + (4 * EPS) ** 2 * np.eye(small)
    rotated[:small] = rotated[:, :small].T
    root = _cholesky(rotated, np.sqrt(np.abs(rotated.diagonal())))
    return None if root is None else _householder(root @ axes.T * sizes)


@serial_blas()
def _cholesky(products: Array, sizes: Array) -> Array | None:
    """The factor, unless rounding errors relative to ``sizes`` could matter."""
    empty = sizes == 0
    units = np.where(empty, 1.0, sizes)
    products = products / units
    products /= units[:, None]
    products[empty, empty] = 1.0
    root, failed = lapack.dpotrf(products.T, overwrite_a=True)
    if failed or not lapack.dpocon(root, 1.0)[0] > _LEAST_EIGENVALUE:
        return None
    root *= sizes
    return root


def _by_qr_in_chunks(data: Columns, weights: Array | None, part: slice) -> Factor:
    steps = chunks(part.stop, data.width, least=8 * data.width, start=part.start)
    return reduce(lambda a, b: merge([a, b]), (_by_qr(data, weights, x) for x in steps))


def _by_qr(data: Columns, weights: Array | None, part: slice) -> Factor:
    first = data.read(slice(part.start, part.start + 1))[0]
    rows = data.read(part, first)
    weights = None if weights is None else weights[part]
    count = len(rows)
    weight = count if weights is None else float(weights.sum())
    shares = np.full(count, 1 / weight) if weights is None else weights / weight
    mean = shares @ rows
    roots = np.sqrt(shares * weight)
    if count < data.width:
        # Centring and weighting are done by the rotation that a wide matrix needs anyway.
        root = _wide_triangle(rows, roots[:, None] * (np.eye(count) - shares))
    else:
        rows -= mean
        rows *= roots[:, None]
        root = _householder(rows)
    return _factor(count, weights, first + mean, root)


def cross_products(rows: Array) -> Array:
    """``rows.T @ rows``, on several threads if that pays."""
    count, width = rows.shape
    most_pieces = 4 if count > 8 * width else 2  # Each piece holds a square matrix.
    parts = [rows[part] for part in pieces(count, count * width**2, most_pieces)]
    return reduce(iadd, parallel_map(lambda part: part.T @ part, parts))


def triangularize(rows: Array) -> Array:
    """Upper-triangular rows with the same cross-products. May overwrite its argument."""
    if rows.shape[0] > rows.shape[1] > 0:
        products = rows.T @ rows
        if (root := _cholesky(products, np.sqrt(products.diagonal()))) is not None:
            return root
    return _householder(rows)


@serial_blas()
def _householder(rows: Array) -> Array:
    count, width = rows.shape
    if not rows.size:
        return rows[:width]
    if count < width:
        return _wide_triangle(rows, np.eye(count))
    return np.triu(lapack.dgeqrt(min(32, width), rows, overwrite_a=True)[0][:width])


def _wide_triangle(rows: Array, before: Array) -> Array:
    """The triangular form of ``before @ rows``, in place, which LAPACK is slow at if it is wide."""
    count, width = rows.shape
    rotation, rows[:, :count] = np.linalg.qr(before @ rows[:, :count])
    operator = rotation.T @ before
    rest = rows[:, count:]

    def rotate(part: slice) -> None:
        for columns in chunks(part.stop, 2 * count, least=64, start=part.start):
            block = rest[:, columns]
            block[:] = np.matmul(operator, block, out=np.empty_like(block))

    parallel_map(rotate, pieces(width - count, 2 * count * rest.size))
    return rows
