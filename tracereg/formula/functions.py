"""The functions that every formula can call, with R's names and meanings."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import patsy

from tracereg.data.types import UserData
from tracereg.data.values import tidy


@dataclass(frozen=True)
class Categories:
    """Values declared to be categories, with a patsy contrast and the levels to put first."""

    values: pd.Series
    contrast: object = None
    levels: tuple[Hashable, ...] | None = None
    reference: Hashable = None


def _categories(data: UserData, contrast: UserData = None, levels: UserData = None) -> Categories:
    known = data if isinstance(data, Categories) else Categories(pd.Series(data))
    return replace(
        known,
        contrast=known.contrast if contrast is None else contrast,
        levels=known.levels if levels is None else tuple(levels),
    )


def _factor(values: UserData, levels: UserData = None) -> Categories:
    return _categories(values, levels=levels)


def _relevel(values: UserData, ref: UserData) -> Categories:
    return replace(_categories(values), reference=ref)


def _log(x: UserData, base: float | None = None) -> UserData:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _as_numeric(x: UserData) -> UserData:
    return pd.to_numeric(tidy(pd.Series(x))).astype(float)


FUNCTIONS: dict[str, object] = {
    "C": _categories,
    "factor": _factor,
    "as_factor": _factor,
    "relevel": _relevel,
    "I": lambda x: x,
    "c": lambda *values: list(values),
    "as_numeric": _as_numeric,
    "is_na": pd.isna,
    "ifelse": np.where,
    "cut": pd.cut,
    "log": _log,
    "pmin": np.minimum,
    "pmax": np.maximum,
    "ceiling": np.ceil,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "atanh": np.arctanh,
    **{name: getattr(np, name) for name in ("exp", "expm1", "log2", "log10", "log1p", "sqrt")},
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "round")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "tanh")},
    # patsy's contrast objects cannot travel between processes, so their making is put off.
    **{
        name: partial(partial, getattr(patsy, name))
        for name in ("Treatment", "Sum", "Helmert", "Poly", "Diff")
    },
    "ContrastMatrix": partial(partial, patsy.ContrastMatrix),
}
CONSTANTS: dict[str, object] = {"np": np, "pd": pd, "pi": np.pi, "TRUE": True, "FALSE": False}

# Python would read the dot in these R names as attribute access. Its and, or and not have the
# precedence that &, | and ! have in R.
R_SPELLINGS = {
    **{x: x.replace(".", "_") for x in ("as.factor", "as.numeric", "is.na", "Boundary.knots")},
    "^": "**",
    "&": "and",
    "|": "or",
    "!": "not",
}

# A term that calls one of these deals with missing values itself, so its rows are not dropped.
HANDLES_MISSING = {"is_na", "isna", "isnull", "notna", "notnull", "isnan", "fillna", "nan_to_num"}
