"""Optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import a module that comes with one of the package's extras."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which is not installed. "
            f'In a clone of tracereg, run: pip install ".[{extra}]"'
        ) from error
