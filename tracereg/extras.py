"""Optional dependencies."""

from importlib import import_module


def require(module: str, extra: str) -> None:
    """Check that a module which comes with one of the package's extras can be imported."""
    try:
        import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which is not installed. "
            f'In a clone of tracereg, run: pip install ".[{extra}]"'
        ) from error
