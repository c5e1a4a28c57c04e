"""The functions that every formula can call, with R's names and meanings."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial, reduce
from numbers import Real

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from tracereg.data.types import UserData
from tracereg.data.values import as_level, kind_of, tidy
from tracereg.formula import compositions
from tracereg.formula.operators import counted, logical

_PATSYS_CATEGORIES = type(patsy.builtins.C([]))


@dataclass(frozen=True)
class Categories:
    """Values declared to be categories, with a patsy contrast and the order of the levels.

    ``reference`` is the first level: its text or, if it is an integer, its position from 1.
    """

    values: pd.Series
    contrast: object = None
    levels: tuple[Hashable, ...] | None = None
    reference: str | int | None = None


def _categories(data: UserData, contrast: UserData = None, levels: UserData = None) -> Categories:
    known = data if isinstance(data, Categories) else Categories(pd.Series(data))
    if contrast is not None:
        known = replace(known, contrast=contrast)
    if levels is not None:
        known = replace(known, levels=tuple(pd.Index(list(levels), tupleize_cols=False).tolist()))
    return known


def as_categories(values: UserData) -> Categories | None:
    """What our ``C()`` or patsy's own has declared, if either has."""
    if isinstance(values, _PATSYS_CATEGORIES):
        return _categories(values.data, values.contrast, values.levels)
    return values if isinstance(values, Categories) else None


def _factor(values: UserData, levels: UserData = None) -> Categories:
    return _categories(values, levels=levels)


def _relevel(values: UserData, ref: UserData) -> Categories:
    is_factor = isinstance(values, Categories) or kind_of(pd.Series(values)) != "number"
    is_position = is_factor and isinstance(ref, Real) and not isinstance(ref, bool)
    return replace(_categories(values), reference=int(ref) if is_position else str(as_level(ref)))


def _combine(*values: UserData) -> UserData:
    """Numbers as an array, so that arithmetic acts on each."""
    flat = [x for value in values for x in (value if pd.api.types.is_list_like(value) else [value])]
    return np.array(flat) if all(isinstance(x, Real) for x in flat) else flat


def _as_numeric(x: UserData) -> UserData:
    if isinstance(x, Categories) or kind_of(pd.Series(x)) == "category":
        raise ValueError(
            "as.numeric() of a factor would give the positions of its levels, which change with "
            "the data. For the numbers that the levels spell, write as.numeric(as.character(...))."
        )
    return pd.to_numeric(tidy(pd.Series(x))).astype(float)


def _as_character(x: UserData) -> UserData:
    values = x.values if isinstance(x, Categories) else pd.Series(x)
    return values.astype(object).map(lambda value: str(as_level(value)), na_action="ignore")


def _ifelse(test: UserData, yes: UserData, no: UserData) -> UserData:
    truth = logical(test)
    if not isinstance(truth, pd.arrays.BooleanArray) or max(np.ndim(yes), np.ndim(no)) > 1:
        return np.where(test, yes, no)
    branches = [np.asarray(x) for x in (yes, no)]
    if any(x.dtype.kind not in "fiub" for x in branches):
        # NumPy would turn NaN into the text "nan".
        branches = [x.astype(object) for x in branches]
    chosen = np.where(truth.to_numpy(bool, na_value=False), *branches)
    values = pd.Series(chosen, getattr(test, "index", None))
    if truth.isna().any():
        values = values.mask(truth.isna())
    return values.infer_objects()


def _extreme(
    strict: np.ufunc, skipping: np.ufunc, *values: UserData, na_rm: bool = False
) -> UserData:
    return reduce(skipping if na_rm else strict, map(counted, values))


def _log(x: UserData, base: float | None = None) -> UserData:
    return np.log(counted(x)) if base is None else np.log(counted(x)) / np.log(base)


def _round(x: UserData, digits: int = 0) -> UserData:
    return np.round(counted(x), digits)


def _of_one_argument(ufunc: np.ufunc) -> Callable[[UserData], UserData]:
    """NumPy would take a second argument as the place for its output, and overwrite it."""
    return lambda x: ufunc(counted(x))


_AS_IN_NUMPY = "exp expm1 log2 log10 log1p sqrt abs sign floor trunc sin cos tan sinh cosh tanh"
_UFUNCS = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    "ceiling": np.ceil,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "atanh": np.arctanh,
}
_ELEMENTWISE: dict[str, object] = {
    "I": lambda x: x,
    "is_na": pd.isna,
    "ifelse": _ifelse,
    "as_numeric": _as_numeric,
    "pmin": partial(_extreme, np.minimum, np.fmin),
    "pmax": partial(_extreme, np.maximum, np.fmax),
    "log": _log,
    "round": _round,
    **{name: _of_one_argument(ufunc) for name, ufunc in _UFUNCS.items()},
}
# The functions whose value in a row depends on that row alone, and that treat NA as R does.
ELEMENTWISE = frozenset(_ELEMENTWISE)

FUNCTIONS: dict[str, object] = {
    **_ELEMENTWISE,
    "C": _categories,
    "factor": _factor,
    "as_factor": _factor,
    "relevel": _relevel,
    "as_character": _as_character,
    "c": _combine,
    "cut": pd.cut,
    "hellinger": compositions.hellinger,
    "chord": compositions.chord,
    "clr": compositions.clr,
    "rowSums": compositions.row_sums,
    # patsy's contrast objects cannot travel between processes, so their making is put off.
    **{
        name: partial(partial, getattr(patsy, name))
        for name in ("Treatment", "Sum", "Helmert", "Poly", "Diff")
    },
    "ContrastMatrix": partial(partial, patsy.ContrastMatrix),
}
CONSTANTS: dict[str, object] = {
    "np": np,
    "pd": pd,
    "pi": np.pi,
    "TRUE": True,
    "FALSE": False,
    "NA": np.nan,
    "Inf": np.inf,
}

# Python would read the dot in these R names as attribute access. Its and, or and not have the
# precedence that &, | and ! have in R.
_DOTTED = ("as.factor", "as.numeric", "as.character", "is.na", "na.rm", "Boundary.knots")
R_SPELLINGS = {
    **{name: name.replace(".", "_") for name in _DOTTED},
    "^": "**",
    "&": "and",
    "|": "or",
    "!": "not",
    "%%": "%",
    "%/%": "//",
    "%in%": "in",
}
