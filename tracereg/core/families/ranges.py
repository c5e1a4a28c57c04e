"""Whether a Gaussian fit of counts or shares gives values that those cannot have."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tracereg.core.estimate import OutOfRange
from tracereg.linalg.arrays import Array

# A fit without noise may pass a limit by this much.
_ROUNDING = 1e-8


def out_of_range(values: Array, fitted: Callable[[], Array]) -> OutOfRange | None:
    """From a sample of the (rows, responses) values. They are ``fitted`` only if need be."""
    are_positive = values.min(axis=0, initial=np.inf) >= 0
    if not are_positive.any():
        return None
    own = values[:, are_positive]
    are_shares = own.max(axis=0, initial=0) <= 1
    are_counts = (own == np.rint(own)).all(axis=0) & ~are_shares
    if not (are_shares | are_counts).any():
        return None
    means = fitted()[:, are_positive]
    is_outside = (means < -_ROUNDING) | (are_shares & (means > 1 + _ROUNDING))
    # Among counts, a rare species has only zeros and ones.
    if is_outside[:, are_counts].any():
        return OutOfRange("counts", float(is_outside[:, are_counts | are_shares].mean()))
    if is_outside[:, are_shares].any():
        return OutOfRange("shares", float(is_outside[:, are_shares].mean()))
    return None
