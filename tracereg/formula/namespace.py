"""The caller's own functions and constants that a formula uses."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from types import ModuleType
from typing import TypeAlias

import numpy as np
import patsy

from tracereg.data.containers import array_table, is_frame
from tracereg.data.table import Table

Namespace: TypeAlias = Mapping[str, object]


def caller_namespace() -> Namespace:
    """The names that are visible where the function that calls this one was itself called."""
    namespace: Namespace = patsy.EvalEnvironment.capture(2).namespace
    return namespace


def response_frames(formula: str, table: Table, namespace: Namespace) -> dict[str, Table]:
    """The caller's frames or matrices that the left side names, as in vegan's ``H ~ .``."""
    left = formula.partition("~")[0]
    if "cols(" in left:  # Its argument is a list of names, which may come from a frame.
        return {}
    values = {
        name: namespace[name]
        for name in re.findall(r"[^\W\d]\w*", left)
        if name not in table and name in namespace
    }
    return {
        name: array_table(value, name, name)
        for name, value in values.items()
        if is_frame(value) or (isinstance(value, np.ndarray) and value.ndim == 2)
    }


@dataclass(frozen=True, eq=False)
class Reference:
    """A function or module. Files hold its import path, if it has one, and never its code.

    A stateful transform is referred to by its class, which is what can be imported.
    """

    name: str
    path: str | None
    target: object = None

    @classmethod
    def to(cls, name: str, target: object) -> Reference:
        if isinstance(target, ModuleType):
            return cls(name, target.__name__)
        target = getattr(target, "__patsy_stateful_transform__", target)
        attribute = getattr(target, "__qualname__", getattr(target, "__name__", ""))
        # NumPy's and SciPy's ufuncs do not say where they come from.
        homes = [getattr(target, "__module__", None) or "", "numpy", "scipy.special"]
        for home in homes:
            if getattr(sys.modules.get(home), attribute, None) is target:
                return cls(name, f"{home}:{attribute}", target)
        return cls(name, None, target)

    def resolve(self) -> object:
        target = self._imported() if self.target is None else self.target
        return patsy.stateful_transform(target) if hasattr(target, "memorize_chunk") else target

    def _imported(self) -> object:
        try:
            return resolve_name(self.path or "")
        except (ImportError, AttributeError, ValueError):
            raise ValueError(
                f"The formula calls your function {self.name!r}, and saved results hold no code. "
                f"Define it and call results.bind({self.name}={self.name}) before predicting."
            ) from None


def capture(name: str, value: object) -> object:
    """What a design keeps of one of the caller's names."""
    if callable(value) or isinstance(value, ModuleType):
        return Reference.to(name, value)
    # The caller may go on to change a list of knots or levels.
    return copy.copy(value) if hasattr(value, "copy") else value
