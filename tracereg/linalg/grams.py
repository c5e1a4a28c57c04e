"""Many weighted cross-products of the same rows, and many quadratic forms in them."""

from __future__ import annotations

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.packed import pack, triangle, unpack

# With this many matrices, it pays to form the products of each row's entries once for all.
_MANY = 8


def weighted_grams(rows: Array, weights: Array) -> Array:
    """``rows.T @ diag(w) @ rows`` for each w of the (rows, ...) weights, as (..., width, width)."""
    width = rows.shape[1]
    columns = weights.reshape(len(rows), int(np.prod(weights.shape[1:])))
    if columns.shape[1] < _MANY:
        grams: Array = (rows.T * columns.T[:, None, :]) @ rows
    else:
        packed = np.zeros((width * (width + 1) // 2, columns.shape[1]))
        for part in chunks(len(rows), len(packed), least=256):
            packed += _products(rows[part]) @ columns[part]
        grams = unpack(packed.T)
    return grams.reshape(*weights.shape[1:], width, width)


def quadratic_forms(rows: Array, matrices: Array) -> Array:
    """``x' M x`` for each row x and each of the (..., width, width) matrices, as (rows, ...)."""
    width = rows.shape[1]
    stack = matrices.reshape(int(np.prod(matrices.shape[:-2])), width, width)
    if len(stack) < _MANY:
        forms = np.einsum("mni,ni->nm", rows @ stack, rows)
    else:
        packed = pack(stack + stack.swapaxes(1, 2)) * triangle(width).multiplicity / 2
        forms = np.empty((len(rows), len(stack)))
        for part in chunks(len(rows), packed.shape[1], least=256):
            forms[part] = _products(rows[part]).T @ packed.T
    return forms.reshape(len(rows), *matrices.shape[:-2])


def _products(rows: Array) -> Array:
    """The packed ``x x'`` of each row, as a column."""
    columns = np.ascontiguousarray(rows.T)
    products = np.empty((len(columns) * (len(columns) + 1) // 2, len(rows)))
    for index, column in enumerate(columns):
        first = index * (index + 1) // 2
        np.multiply(columns[: index + 1], column, out=products[first : first + index + 1])
    return products
