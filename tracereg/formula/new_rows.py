"""New rows for a fitted design, in the form in which its training rows came."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.data.containers import Argument, align, array_table, as_table, is_frame, one_row
from tracereg.data.partitions import DaskRows
from tracereg.data.rows import LabelledRows
from tracereg.data.sources import ArraySource, FrameSource, is_dask
from tracereg.data.table import Role, Table
from tracereg.data.time import dask_with_lags, with_lags
from tracereg.data.types import UserData
from tracereg.formula.design import Design

# What a prediction depends on.
PREDICTING: tuple[Role, ...] = ("predictors", "covariates", "offset", "row", "column")


class Given(NamedTuple):
    """The name and the value of an argument, which is None if it was left out."""

    name: str
    value: UserData


def read_by_name(
    design: Design, data: UserData, roles: Sequence[Role] = PREDICTING
) -> LabelledRows:
    """From one frame or mapping that has all the columns."""
    roles = [role for role in roles if role in design]
    design.check_rowwise(roles)
    keys = [key for role in roles for key in design[role].columns]
    lags = {key: design.lags[key] for key in keys if key in design.lags}
    if is_dask(data):
        return DaskRows(
            FrameSource(dask_with_lags(data, lags), keys, roles), design.encode_complete
        )
    return design.encode_complete(dict.fromkeys(roles, with_lags(as_table(one_row(data)), lags)))


def read_new(
    design: Design, new: UserData, others: Mapping[Role, Given], roles: Sequence[Role] = PREDICTING
) -> LabelledRows:
    """``new`` has the data for a formula or, for a model made from arrays, the predictors."""
    if design.formula is not None:
        for name, value in others.values():
            if value is not None:
                raise TypeError(
                    f"This model has a formula, so {name} must be part of the new data."
                )
        return read_by_name(design, new, roles)
    arguments: dict[Role, Given] = {"predictors": Given("new", new)}
    for role, (name, value) in others.items():
        if value is None and role in design and _has_columns(new, design, role):
            value = new
        if (value is not None) != (role in design):
            fitted = "with" if role in design else "without"
            raise TypeError(f"The model was fitted {fitted} {name}, and must be used {fitted} it.")
        if value is not None:
            arguments[role] = Given(name, value)
    if is_dask(new):
        is_dask_frame = hasattr(new, "columns")
        return read_by_name(design, new, roles) if is_dask_frame else _on_dask(design, arguments)
    tables = align({given.name: _table(design, role, given) for role, given in arguments.items()})
    return design.encode_complete(dict(zip(arguments, tables.values(), strict=True)))


def _has_columns(new: UserData, design: Design, role: Role) -> bool:
    if role in design.unnamed or not (is_frame(new) or (is_dask(new) and hasattr(new, "columns"))):
        return False
    table = FrameSource(new).header() if is_dask(new) else as_table(new)
    return all(key in table for key in design[role].variables)


def _table(design: Design, role: Role, given: Given) -> Table:
    """Columns are matched by name if they and the model's have names, and else by position."""
    name, value = given
    keys = design[role].variables
    if design[role].kind == "array":
        return as_table({keys[0]: value})
    if not isinstance(value, Mapping) and np.ndim(value) == 1 and len(keys) > 1:
        value = one_row(value) if isinstance(value, pd.Series) else [value]
    table = array_table(value, name, "")
    if table.named and (role not in design.unnamed or all(key in table for key in keys)):
        return table
    design.check_width(role, name, len(table.keys))
    return table.renamed(keys)


def _on_dask(design: Design, arguments: Mapping[Role, Given]) -> DaskRows:
    named = {}
    for role, (name, value) in arguments.items():
        design.check_width(role, name, value.shape[1] if np.ndim(value) > 1 else 1)
        named[role] = Argument(name, value, "numbers", names=design[role].variables)
    return DaskRows(ArraySource.of(named), design.encode_complete)
