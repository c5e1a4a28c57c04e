"""The type of what users pass in."""

from typing import Any, TypeAlias

# Frames, arrays, mappings, lists and labels, from pandas, polars, SciPy, Dask or elsewhere. Only
# the functions that check and convert them may have an argument of this type.
UserData: TypeAlias = Any
