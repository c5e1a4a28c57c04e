"""Orthonormal coordinates for the columns of a design. Aliased columns get rows of zeros."""

import numpy as np

from tracereg.linalg.aliasing import Aliases, aliases, independent_columns
from tracereg.linalg.arrays import Array
from tracereg.linalg.lazy import each, is_lazy

# A Gram matrix holds half the digits of its columns: less than this share of one is rounding.
GRAM_TOLERANCE = 1e-6


def r_factor(columns: Array) -> Array:
    """The triangle of a QR decomposition: fewer rows with the same cross-products."""
    if is_lazy(columns):
        columns = np.vstack(each(r_factor, [columns]))
    return np.asarray(np.linalg.qr(columns, mode="r"))


def covariance_root(cov: Array) -> Array:
    """L with ``L @ L.T == cov``, for one or a stack of matrices that may be singular."""
    variances, axes = np.linalg.eigh(cov)
    return axes * np.sqrt(np.maximum(variances, 0))[..., None, :]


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
    tolerances = np.full(len(gram), GRAM_TOLERANCE)
    return orthonormalizer(_unit_columns(gram), tolerances) / _norms(gram)[:, None]


def gram_aliases(gram: Array) -> Aliases:
    """What each column depends on that the `whitener` leaves out."""
    kept = np.flatnonzero(whitener(gram).any(axis=1))
    return aliases(_unit_columns(gram), kept, np.full(len(gram), GRAM_TOLERANCE))


def _norms(gram: Array) -> Array:
    return np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))


def _unit_columns(gram: Array) -> Array:
    """Columns of length 1 with the same angles between them."""
    norms = _norms(gram)
    return covariance_root(gram / np.outer(norms, norms)).T
