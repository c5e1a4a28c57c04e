"""Dataclasses that can be saved, each under a name that outlives its place in the code."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TypeVar, dataclass_transform

T = TypeVar("T")

# These model families are imported when one of their classes is asked for, or found in a file.
ON_FIRST_USE = ("tracereg.completion", "tracereg.trace")

_RECORD_TYPES: dict[str, type] = {}
RECORD_NAMES: dict[type, str] = {}


@dataclass_transform()
def record(name: str, *, frozen: bool = True) -> Callable[[type[T]], type[T]]:
    """Make a dataclass that `tracereg.storage` writes as ``name`` and its fields.

    The name and the field names are part of the file format: changing either needs a migration.
    """

    def register(cls: type[T]) -> type[T]:
        _RECORD_TYPES[name], RECORD_NAMES[cls] = cls, name
        return dataclass(frozen=frozen, eq=False, repr=frozen)(cls)

    return register


def record_type(name: str) -> type:
    for module in ON_FIRST_USE:
        if name not in _RECORD_TYPES:
            import_module(module)
    return _RECORD_TYPES[name]
