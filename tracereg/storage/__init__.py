"""The saved form of results: versioned plain data, the same for files and for pickle.

A state is a tree of JSON values and NumPy arrays of numbers. `codecs` spells labels and containers
in those terms, `schema` declares the records, and `format1` upgrades the trees of format 1. A file
is an ``.npz`` archive of the arrays and of the tree as JSON. Nothing in it is pickled.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypedDict

from tracereg.storage import format1
from tracereg.storage.codecs import Node, Plain, from_plain, to_plain
from tracereg.storage.files import read, write
from tracereg.storage.schema import Saved, as_node, construct

__all__ = ["FORMAT_VERSION", "RESULTS", "Saved", "State", "from_state", "read", "to_state", "write"]

FORMAT_VERSION = 2
# Each turns a tree of that format into one of the next.
UPGRADES: dict[int, Callable[[Node], Node]] = {1: format1.upgrade}

# The class of each model's results, which enters itself here.
RESULTS: dict[str, Callable[..., object]] = {}


class State(TypedDict):
    format: int
    content: Plain


def to_state(value: object) -> State:
    return {"format": FORMAT_VERSION, "content": to_plain(value, as_node)}


def from_state(state: State) -> object:
    """The inverse of `to_state`. Pickles name this function, so it must stay where it is."""
    if state["format"] > FORMAT_VERSION:
        raise ValueError(
            f"These results were saved in format {state['format']}, and this tracereg reads up to "
            f"format {FORMAT_VERSION}. Upgrade tracereg."
        )
    tree = from_plain(state["content"])
    for version in range(state["format"], FORMAT_VERSION):
        tree = UPGRADES[version](tree)
    value = construct(tree)
    if isinstance(value, Saved):
        return RESULTS[value.model](value.design, value.options, value.estimate, value.rows)
    return value
