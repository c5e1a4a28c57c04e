"""Compilation of loops on first use, and their execution on several cores."""

from collections.abc import Callable
from functools import cache

from tracereg.linalg.threads import parallel_map, pieces

# An operation in a compiled loop takes about this many of those in a matrix product.
_SLOWER = 8


@cache
def compiled(loop: Callable[..., None]) -> Callable[..., None]:
    """The loop as serial machine code that releases the interpreter lock.

    Numba's own thread pool is avoided: it compiles slowly and does not survive a fork.
    """
    import numba

    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc"}}
    try:
        return numba.njit(cache=True, **options)(loop)
    except RuntimeError:  # No directory for the cache is writable.
        return numba.njit(**options)(loop)


def run_in_slices(loop: Callable[..., None], count: int, work: float, *arguments: object) -> None:
    """Call the compiled ``loop(start, stop, *arguments)`` on slices that cover ``range(count)``.

    The loop must write only to its own slice, so that the number of threads changes no result.
    """
    kernel = compiled(loop)
    parallel_map(
        lambda part: kernel(part.start, part.stop, *arguments), pieces(count, _SLOWER * work, 8)
    )
