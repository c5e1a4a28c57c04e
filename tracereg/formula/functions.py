"""The functions that every formula can call, with R's names and meanings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy

from tracereg.formula.values import tidy


@dataclass(frozen=True)
class Categories:
    """Values declared to be categories, with a patsy contrast and the levels to put first."""

    values: pd.Series
    contrast: Any = None
    levels: tuple[Any, ...] | None = None
    reference: Any = None


def _categories(values: Any, contrast: Any = None, levels: Any = None) -> Categories:
    known = values if isinstance(values, Categories) else Categories(pd.Series(values))
    return replace(
        known,
        contrast=known.contrast if contrast is None else contrast,
        levels=known.levels if levels is None else tuple(levels),
    )


def _factor(values: Any, levels: Any = None) -> Categories:
    return _categories(values, levels=levels)


def _relevel(values: Any, ref: Any) -> Categories:
    return replace(_categories(values), reference=ref)


def _log(x: Any, base: float | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _as_numeric(x: Any) -> Any:
    return pd.to_numeric(tidy(pd.Series(x))).astype(float)


FUNCTIONS: dict[str, Any] = {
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
}
CONSTANTS: dict[str, Any] = {"np": np, "pd": pd, "pi": np.pi, "TRUE": True, "FALSE": False}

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
