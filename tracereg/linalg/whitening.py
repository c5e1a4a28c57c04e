"""Orthonormal coordinates for the columns of a design. Aliased columns get rows of zeros."""

import numpy as np

from tracereg.linalg.aliasing import independent_columns
from tracereg.linalg.arrays import Array

# A Gram matrix holds half the digits of its columns: less than this share of one is rounding.
GRAM_TOLERANCE = 1e-6


def r_factor(columns: Array) -> Array:
    """The triangle of a QR decomposition: fewer rows with the same cross-products."""
    return np.asarray(np.linalg.qr(columns, mode="r"))


def orthonormalizer(columns: Array, tolerances: Array) -> Array:
    """W, (p, rank), that makes ``columns @ W`` orthonormal. Earlier columns are preferred."""
    if not columns.size:
        return np.zeros((columns.shape[1], 0))
    triangle = r_factor(columns)
    kept = independent_columns(triangle, tolerances, len(triangle))
    axes = np.zeros((columns.shape[1], len(kept)))
    axes[kept] = np.linalg.inv(r_factor(triangle[:, kept]))
    return axes


def whitener(gram: Array) -> Array:
    """The same from the columns' Gram matrix, so that ``W.T @ gram @ W`` is the identity."""
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    spread, axes = np.linalg.eigh(gram / np.outer(norms, norms))
    root = (axes * np.sqrt(np.maximum(spread, 0))).T
    return orthonormalizer(root, np.full(len(gram), GRAM_TOLERANCE)) / norms[:, None]
