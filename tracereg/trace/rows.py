"""The parts of encoded rows that the three designs read alike."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.formula import Design, Encoded
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns


def check_response(design: Design) -> None:
    if len(names := design["endog"].names) != 1:
        raise ValueError(
            f"This model takes one response, not {len(names)} ({listing(names)}). "
            "For several, use rsc."
        )


def offset(rows: Encoded) -> Array:
    return rows["offset"].dense().sum(axis=1) if "offset" in rows.parts else np.zeros(len(rows))


def response(rows: Encoded) -> Array:
    """The response less any offset."""
    return rows["endog"].dense()[:, 0] - offset(rows)


def exog(rows: Encoded) -> Columns:
    return rows.parts.get("exog") or Columns((), len(rows))


def exog_names(design: Design) -> pd.Index:
    return design["exog"].names if "exog" in design else pd.Index([], dtype=object)


def with_intercept(names: pd.Index, design: Design) -> pd.Index:
    return pd.Index(
        ["Intercept"] * design.intercept + list(names), dtype=object, tupleize_cols=False
    )


def new_rows(design: Design, new: object, **arrays: object) -> Encoded:
    """Encode ``new`` and, for a model made from arrays, the other arguments, which are by role."""
    given = {role: value for role, value in arrays.items() if value is not None}
    if design.formula is not None:
        if given:
            raise TypeError(
                f"This model has a formula, so {min(given)} must be part of the new data."
            )
        return design.new_rows(new, ["lowrank", "offset", *arrays])
    for role in arrays:
        if (role in given) != (role in design):
            fitted = "with" if role in design else "without"
            raise TypeError(f"The model was fitted {fitted} {role}, and must be used {fitted} it.")
    named = {role: (role, value) for role, value in given.items()}
    return design.new_arrays({"lowrank": ("new", new)} | named)
