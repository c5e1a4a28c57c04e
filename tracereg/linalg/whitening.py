"""Orthonormal coordinates for the columns of a design, from its Gram matrix."""

import numpy as np

from tracereg.linalg.arrays import Array

# A column is aliased when the columns before it leave less than this share of its sum of squares.
ALIASED = 1e-12


def whitener(gram: Array) -> Array:
    """W with ``W.T @ gram @ W`` the identity, (p, rank). Its rows for aliased columns are zero.

    The columns are taken in order, so that of two collinear ones the first is kept, as in R.
    """
    axes = np.zeros_like(gram, dtype=float)
    rank = 0
    for column, total in enumerate(gram.diagonal()):
        shared = gram[column] @ axes[:, :rank]
        if (own := total - shared @ shared) > ALIASED * total:
            axes[:, rank] = -axes[:, :rank] @ shared
            axes[column, rank] = 1
            axes[:, rank] /= np.sqrt(own)
            rank += 1
    return axes[:, :rank]
