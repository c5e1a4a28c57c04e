"""The checks of the arguments of ``fit``."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np
import pandas as pd

from tracereg.arguments import check_choice, check_integer, check_nonnegative
from tracereg.core.options import Options
from tracereg.data.containers import numeric_array, order_of
from tracereg.data.types import UserData
from tracereg.linalg.arrays import Array
from tracereg.models.regression_arguments import checked_serial


def common_options(
    *,
    rank: int | str,
    rules: Collection[str] = ("auto", "klopp"),
    highest_rank: int,
    method: str,
    default_method: str,
    for_closed_form: Mapping[str, object],
    threshold: float | None,
    sigma: float | None,
    maxiter: int,
    tol: float,
    robust: bool,
    progress: bool,
) -> Options:
    """Those that every model takes. ``for_closed_form`` has the arguments that ask for it."""
    if isinstance(rank, str):
        check_choice("rank, if not an integer,", rank, rules)
    else:
        rank = check_integer("rank", rank, 0, highest_rank)
    if threshold is not None and rank != "auto":
        raise ValueError("Give either rank or threshold=, not both.")
    check_choice("method", method, dict.fromkeys(["auto", default_method, "spectral"]))
    asking = [name for name, value in for_closed_form.items() if value is not None]
    asking += ["rank='klopp'"] * (rank == "klopp")
    if method == "auto":
        method = "spectral" if asking else default_method
    if asking and method != "spectral":
        raise ValueError(f"{asking[0]} belongs to the closed form. Pass method='spectral' with it.")
    return Options(
        rank=rank,
        threshold=None if threshold is None else check_nonnegative("threshold", threshold),
        sigma=None if sigma is None else check_nonnegative("sigma", sigma),
        method=method,
        maxiter=check_integer("maxiter", maxiter, 1),
        tol=check_nonnegative("tol", tol),
        robust=bool(robust),
        progress=bool(progress),
    )


def serial_request(serial: object, options: Options) -> bool | float | Literal["auto"]:
    """For the models of one response."""
    request = checked_serial(serial)
    if request and request != "auto" and options.is_spectral:
        raise ValueError(
            "The closed form takes the rows as independent, so it has no serial=. Leave one out."
        )
    return request


def _by_label(name: str, value: UserData, labels: pd.Index) -> Array:
    """Numbers along each axis, matched by label if they have labels and otherwise by position."""
    value = pd.Series(value) if isinstance(value, Mapping) else value
    numbers = numeric_array(value, name).astype(float)
    if not isinstance(value, pd.Series | pd.DataFrame) or set(numbers.shape) != {len(labels)}:
        return numbers
    for axis, given in enumerate(value.axes):
        if set(given) == set(labels) or not isinstance(given, pd.RangeIndex):
            numbers = numbers.take(order_of(given, labels, name), axis)
    return numbers


def covariance(name: str, value: UserData, labels: pd.Index) -> Array | None:
    """A positive definite matrix, or a vector for a diagonal one."""
    if value is None:
        return None
    size = len(labels)
    cov = _by_label(name, value, labels)
    if cov.shape not in ((size,), (size, size)):
        raise ValueError(f"{name} must have shape ({size}, {size}) or ({size},), not {cov.shape}.")
    is_valid = np.isfinite(cov).all() and np.abs(cov - cov.T).max() <= 1e-8 * np.abs(cov).max()
    if is_valid:
        eigenvalues = cov if cov.ndim == 1 else np.linalg.eigvalsh(cov)
        is_valid = eigenvalues.min() > 1e-14 * cov.max()
    if not is_valid:
        raise ValueError(f"{name} must be symmetric and positive definite.")
    return cov


def chances(name: str, value: UserData, labels: pd.Index) -> Array | None:
    """The chances of sampling each line, up to a factor."""
    if value is None:
        return None
    numbers = _by_label(name, value, labels)
    if numbers.shape != labels.shape or not np.all(np.isfinite(numbers) & (numbers > 0)):
        raise ValueError(f"{name} must be {len(labels):,} positive numbers.")
    return numbers
