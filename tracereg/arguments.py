"""Checks of the options and sizes that users ask for."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from math import isfinite
from numbers import Integral, Real
from typing import TypeAlias

import numpy as np

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None

MAX_CELLS = 250_000_000


def check_size(rows: int, columns: int, what: str, remedy: str) -> None:
    """Refuse a dense array of more than `MAX_CELLS` numbers before it is allocated."""
    if int(rows) * int(columns) > MAX_CELLS:
        raise ValueError(
            f"{what} would hold {rows:,} x {columns:,} numbers "
            f"({8e-9 * rows * columns:,.1f} GB); the limit is {MAX_CELLS:,}. {remedy}"
        )


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    if not (isinstance(value, str | None) and value in choices):
        options = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {options}, not {value!r}.")


def refuse(arguments: Mapping[str, bool], reason: str) -> None:
    """``arguments`` says whether each was given. The error names the first that was."""
    for name, is_given in arguments.items():
        if is_given:
            raise ValueError(f"{name} {reason}")


def check_integer(name: str, value: object, low: int, high: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < low or (high is not None and int(value) > high):
        allowed = f"at least {low}" if high is None else f"between {low} and {high}"
        raise ValueError(f"{name} must be {allowed}, not {value}.")
    return int(value)


def check_nonnegative(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not isfinite(value) or float(value) < 0:
        raise ValueError(f"{name} must be finite and not negative, not {value}.")
    return float(value)


def check_level(alpha: float) -> float:
    if not 0 < check_nonnegative("alpha", alpha) < 1:
        raise ValueError(f"alpha must lie between 0 and 1 (0.05 gives 95%), not {alpha}.")
    return float(alpha)


def seed_of(random_state: Seed) -> int:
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


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    everything = list(names)
    shown = ", ".join(map(str, everything[:most]))
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most:,} more"
