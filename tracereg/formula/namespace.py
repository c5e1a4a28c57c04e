"""The caller's own functions and constants that a formula uses."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import field
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import patsy

from tracereg.records import record


def caller_namespace(depth: int = 1) -> Mapping[str, Any]:
    """The names visible ``depth`` calls above the function that calls this one."""
    return patsy.EvalEnvironment.capture(depth + 1).namespace


@record("reference")
class Reference:
    """A function or module. Files hold its import path, if it has one, and never its code."""

    name: str
    path: str | None
    target: Any = field(default=None, compare=False)

    @classmethod
    def to(cls, name: str, target: Any) -> Reference:
        if isinstance(target, ModuleType):
            return cls(name, target.__name__)
        attribute = getattr(target, "__qualname__", getattr(target, "__name__", ""))
        # NumPy's and SciPy's ufuncs do not say where they come from.
        homes = [getattr(target, "__module__", None) or "", "numpy", "scipy.special"]
        for home in homes:
            if getattr(sys.modules.get(home), attribute, None) is target:
                return cls(name, f"{home}:{attribute}", target)
        return cls(name, None, target)

    def resolve(self) -> Any:
        if self.target is not None:
            return self.target
        try:
            return resolve_name(self.path or "")
        except (ImportError, AttributeError, ValueError):
            raise ValueError(
                f"The formula calls your function {self.name!r}, and saved results hold no code. "
                f"Define it and call results.bind({self.name}={self.name}) before predicting."
            ) from None


def capture(name: str, value: Any) -> Any:
    """What a design keeps of one of the caller's names."""
    if callable(value) or isinstance(value, ModuleType):
        return Reference.to(name, value)
    # The caller may go on to change a list of knots or levels.
    return value.copy() if hasattr(value, "copy") else value
