"""Compressed least squares: a short triangular data set with the cross-products of a long one.

Forming cross-products and factorising them is several times faster than QR, but squares the
condition number. It is tried first, and kept only if its own condition estimate allows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from tracereg.arguments import check_size
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns, chunks
from tracereg.records import record

# Rounding errors in unit-scaled cross-products reach the fit divided by their least eigenvalue,
# so this keeps about ten digits.
_LEAST_EIGENVALUE = 1e-6
_ROWS_FOR_SHIFT = 64


@record("factor")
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
        root = triangularize(np.vstack([self.root, np.sqrt(self.weight) * self.mean]))
        return replace(self, mean=np.zeros_like(self.mean), root=root)

    def about(self, centre: Array) -> Array:
        """Rows with the cross-products of the data about another centre."""
        return np.vstack([self.root, np.sqrt(self.weight) * (self.mean - centre)])


def compress(data: Columns, weights: Array | None = None) -> Factor:
    """Read the rows into a factor."""
    count, width = data.length, data.width
    check_size(min(count, width), width, "The compressed data", "Use fewer columns.")
    if not count:
        return Factor(0, 0.0, 0.0, np.zeros(width), np.zeros((0, width)))
    if count > width and (factor := _by_cross_products(data, weights)):
        return factor
    factor = None
    for rows in chunks(count, width, least=4 * width):
        part = _by_rotation(data.read(rows), None if weights is None else weights[rows])
        factor = part if factor is None else merge([factor, part])
    assert factor is not None
    return factor


def merge(factors: Sequence[Factor]) -> Factor:
    """The factor of all the rows behind these factors."""
    filled = [factor for factor in factors if factor.count]
    if len(filled) < 2:
        return (filled or factors)[0]
    weight = sum(factor.weight for factor in filled)
    first = filled[0].mean
    mean = first + sum(factor.weight / weight * (factor.mean - first) for factor in filled)
    root = triangularize(np.vstack([factor.about(mean) for factor in filled]))
    count, log_weight = sum(x.count for x in filled), sum(x.log_weight for x in filled)
    return Factor(count, weight, log_weight, mean, root)


def _totals(count: int, weights: Array | None) -> tuple[int, float, float]:
    if weights is None:
        return count, float(count), 0.0
    return count, float(weights.sum()), float(np.log(weights).sum())


def _by_cross_products(data: Columns, weights: Array | None) -> Factor | None:
    # A median is an actual value, so a constant column becomes exactly zero.
    sample = data.read(slice(0, None, max(1, data.length // _ROWS_FOR_SHIFT)))
    shift = np.sort(sample, axis=0)[len(sample) // 2]
    products, sums = np.zeros((data.width, data.width)), np.zeros(data.width)
    for rows in chunks(data.length, data.width, least=2 * data.width):
        block = data.read(rows, shift)
        roots = np.ones(len(block)) if weights is None else np.sqrt(weights[rows])
        if weights is not None:
            block *= roots[:, None]
        with np.errstate(over="ignore", invalid="ignore"):
            products += block.T @ block
        sums += roots @ block
    count, weight, log_weight = _totals(data.length, weights)
    sizes = np.sqrt(products.diagonal())
    if not np.isfinite(sizes).all():
        raise ValueError("The data are too large to square in floating point. Rescale them.")
    products -= np.outer(sums, sums / weight)
    root = _cholesky(products, sizes)
    return None if root is None else Factor(count, weight, log_weight, shift + sums / weight, root)


def _cholesky(products: Array, sizes: Array) -> Array | None:
    """The factor, unless rounding errors relative to ``sizes`` could matter. Overwrites."""
    empty = sizes == 0
    units = np.where(empty, 1.0, sizes)
    products /= units
    products /= units[:, None]
    products[empty, empty] = 1.0
    root, failed = lapack.dpotrf(products.T, overwrite_a=True)
    if failed or not lapack.dpocon(root, 1.0)[0] > _LEAST_EIGENVALUE:
        return None
    root *= sizes
    return root


def _by_rotation(rows: Array, weights: Array | None) -> Factor:
    """Overwrites the rows."""
    first = rows[0].copy()
    rows -= first
    count, weight, log_weight = _totals(len(rows), weights)
    mean = (np.ones(count) if weights is None else weights) @ rows / weight
    rows -= mean
    if weights is not None:
        rows *= np.sqrt(weights)[:, None]
    return Factor(count, weight, log_weight, first + mean, _householder(rows))


def triangularize(rows: Array) -> Array:
    """Upper-triangular rows with the same cross-products. May overwrite its argument."""
    if rows.shape[0] > rows.shape[1] > 0:
        products = rows.T @ rows
        if (root := _cholesky(products, np.sqrt(products.diagonal()))) is not None:
            return root
    return _householder(rows)


def _householder(rows: Array) -> Array:
    count, width = rows.shape
    if not rows.size:
        return rows[:width]
    if count >= width:
        reflected = lapack.dgeqrt(min(32, width), rows, overwrite_a=True)[0]
        return np.triu(reflected[:width])
    # One small rotation, applied in place, is faster and leaner than LAPACK on a wide matrix.
    rotation, rows[:, :count] = np.linalg.qr(rows[:, :count])
    rest = rows[:, count:]
    for columns in chunks(width - count, count, least=64):
        rest[:, columns] = rotation.T @ rest[:, columns]
    return rows
