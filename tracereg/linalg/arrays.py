"""The array type and the tolerance that the numerical code shares."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

EPS = float(np.finfo(float).eps)
