"""Compilation of loops on first use, and their execution on several cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

# Floating-point operations below which starting a thread costs more than it saves.
_WORK_PER_THREAD = 20_000_000


@cache
def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """The loop as serial machine code that releases the interpreter lock.

    Numba's own thread pool is avoided: it compiles slowly and does not survive a fork.
    """
    import numba

    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc"}}
    try:
        return numba.njit(cache=True, **options)(loop)
    except RuntimeError:  # No directory for the cache is writable.
        return numba.njit(**options)(loop)


def run_in_slices(loop: Callable[..., None], count: int, work: float, *arguments: Any) -> None:
    """Call the compiled ``loop(start, stop, *arguments)`` on slices that cover ``range(count)``.

    The loop must write only to its own slice, so that the number of threads changes no result.
    """
    kernel = compiled(loop)
    if work < 2 * _WORK_PER_THREAD:
        return kernel(0, count, *arguments)
    threads = min(_cores(), int(work // _WORK_PER_THREAD))
    edges = [count * part // (4 * threads) for part in range(4 * threads + 1)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda span: kernel(*span, *arguments), pairwise(edges)))
    return None


def _cores() -> int:
    """Usable cores; joblib's workers announce their share in OMP_NUM_THREADS."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(share)) if share.isdigit() else usable or 1
