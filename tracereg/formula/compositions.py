"""Transforms of each row of a block of abundances, as in vegan's ``decostand``."""

from __future__ import annotations

import numpy as np

from tracereg.data.types import UserData
from tracereg.linalg.arrays import Array, row_squares

# How the code of an expression starts if it is one of these.
METRICS = ("hellinger(", "chord(", "clr(")


def _block(values: UserData) -> Array:
    if np.ndim(values) != 2:
        raise ValueError("it takes several columns, as in cols('sp*') or cbind(a, b, c)")
    return np.asarray(values, float)


def _abundances(values: UserData) -> Array:
    block = _block(values)
    if (block < 0).any():
        raise ValueError(f"abundances cannot be negative, and one is {np.nanmin(block):g}")
    return block


def _per(block: Array, sizes: Array) -> Array:
    """An empty row stays empty."""
    return block / np.where(sizes == 0, 1.0, sizes)


def row_sums(values: UserData) -> Array:
    return _block(values).sum(axis=1, keepdims=True)


def hellinger(values: UserData) -> Array:
    block = _abundances(values)
    return np.sqrt(_per(block, row_sums(block)))


def chord(values: UserData) -> Array:
    block = _block(values)
    return _per(block, np.sqrt(row_squares(block))[:, None])


def clr(values: UserData, pseudocount: float = 0.0) -> Array:
    block = _abundances(values) + pseudocount
    if (block <= 0).any():
        raise ValueError("a zero has no logarithm. Add a number, as in clr(..., pseudocount=1)")
    logs = np.log(block)
    return logs - logs.mean(axis=1, keepdims=True)
