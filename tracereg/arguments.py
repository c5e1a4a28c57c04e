"""Checks of the options and sizes that users ask for."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np

MAX_CELLS = 250_000_000


def check_size(rows: int, columns: int, what: str, remedy: str) -> None:
    """Refuse a dense array of more than `MAX_CELLS` numbers before it is allocated."""
    if int(rows) * int(columns) > MAX_CELLS:
        raise ValueError(
            f"{what} would hold {rows:,} x {columns:,} numbers "
            f"({8e-9 * rows * columns:,.1f} GB); the limit is {MAX_CELLS:,}. {remedy}"
        )


def check_choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    if not (isinstance(value, str | None) and value in choices):
        options = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {options}, not {value!r}.")


def check_integer(name: str, value: Any, low: int, high: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < low or (high is not None and int(value) > high):
        allowed = f"at least {low}" if high is None else f"between {low} and {high}"
        raise ValueError(f"{name} must be {allowed}, not {value}.")
    return int(value)


def check_rank(rank: Any, rules: Collection[str], most: int) -> int | str:
    if not isinstance(rank, str):
        return check_integer("rank", rank, 0, most)
    check_choice("rank, if not an integer,", rank, rules)
    return rank


def check_nonnegative(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not isfinite(value) or value < 0:
        raise ValueError(f"{name} must be finite and not negative, not {value}.")
    return float(value)


def check_level(alpha: Any) -> float:
    if not 0 < check_nonnegative("alpha", alpha) < 1:
        raise ValueError(f"alpha must lie between 0 and 1 (0.05 gives 95%), not {alpha}.")
    return float(alpha)


def seed_of(random_state: Any) -> int:
    """An integer as it is; from a generator or None, a drawn one that can be stored."""
    if isinstance(random_state, Integral):
        return check_integer("random_state", random_state, 0)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return int(np.random.default_rng(random_state).integers(2**31))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    folded = {candidate.casefold(): candidate for candidate in known}
    near = get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""


def listing(names: Iterable[Any], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    names = list(names)
    shown = ", ".join(map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
