"""The array types and the small operations that the numerical code shares."""

from typing import TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.floating]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Values = TypeVar("Values", bound=NDArray[np.generic])

EPS = float(np.finfo(float).eps)
# A resampled statistic that reaches this share of the observed one ties with it, up to rounding.
TIED = 1 - 1e-9


def divide_or_zero(numerator: Array | float, denominator: Array) -> Array:
    """The quotient, and 0 where the denominator is not positive, as for a constant column."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def thinned(values: Values, most: int) -> Values:
    """Up to ``most`` of the rows, one from each stretch. Its place there is irregular, since every
    k-th row could be the same day of the week, or the same arm of a trial."""
    step = 1 + len(values) // most
    if step == 1:
        return values
    starts = np.arange(0, len(values) - step + 1, step)
    return cast(Values, values[starts + np.random.default_rng(0).integers(step, size=len(starts))])


def row_squares(matrix: Array) -> Array:
    """The sum of squares of each row."""
    return np.einsum("ij,ij->i", matrix, matrix)


def concentration(products: Array, total: float) -> float:
    """tr S² over the square of a total such as tr S, for a symmetric S."""
    return float(row_squares(products).sum() / total / total)
