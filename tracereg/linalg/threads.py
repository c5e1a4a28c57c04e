"""Using several cores: our own threads on pieces of the data, with BLAS held to one thread each.

BLAS parallelises narrow products badly, and cannot help with the copying around them. NumPy and
SciPy also bring one BLAS each, whose idle threads spin and starve the other's.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, reduce
from itertools import pairwise
from operator import add
from threading import Lock, current_thread
from typing import TypeVar

import numpy as np
import scipy.linalg  # noqa: F401 (its BLAS must be loaded before the libraries are listed)
from threadpoolctl import LibController, ThreadpoolController

from tracereg.linalg.arrays import Array

T = TypeVar("T")
R = TypeVar("R")
S = TypeVar("S")

# Floating-point operations below which starting a thread costs more than it saves.
_WORK_PER_PIECE = 20_000_000
_MOST_PIECES = 16
_SMALL_SIDE = 1_200


@cache
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Hold:
    """BLAS's setting is global, so fits in several threads count their holds on it."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.count = 0
        self.settings: list[int] = []

    def change(self, step: int) -> None:
        with self.lock:
            if not self.count:
                self.settings = [library.num_threads for library in _libraries()]
            self.count += step
            first_or_last = self.count == (1 if step > 0 else 0)
            if first_or_last:
                for library, setting in zip(_libraries(), self.settings, strict=True):
                    library.set_num_threads(1 if self.count else setting)
                    # In recent threadpoolctl the thread that made a setting owns it until it lets
                    # go, and the fit that ends last may not be the first to begin.
                    if hasattr(library, "clear_controlling_thread"):
                        library.clear_controlling_thread()


_hold = _Hold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_hold, "lock", Lock()))


@contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and give the number that it was allowed. Also a decorator."""
    _hold.change(1)
    try:
        yield min(_hold.settings or [os.cpu_count() or 1])
    finally:
        _hold.change(-1)


def blas_for(side: int) -> AbstractContextManager[object]:
    """BLAS's own threads pay only on matrices whose shorter side is long."""
    return serial_blas() if side <= _SMALL_SIDE else nullcontext()


def pieces(length: int, work: float, most: int = _MOST_PIECES) -> list[slice]:
    """Equal slices of ``range(length)``. Their number is a power of 2 that does not depend on the
    machine, so neither do the results."""
    count = max(1, min(int(work // _WORK_PER_PIECE), most, _MOST_PIECES, length))
    count = 1 << (count.bit_length() - 1)
    return [slice(a * length // count, b * length // count) for a, b in pairwise(range(count + 1))]


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(threads, thread_name_prefix=__name__)


def parallel_map(job: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """On as many threads as BLAS may use, so that the limits set by joblib or Dask hold."""
    # A worker that waited for other workers could wait for ever.
    if len(items) > 1 and not current_thread().name.startswith(__name__):
        with serial_blas() as threads:
            if threads > 1:
                return list(_pool(os.getpid(), threads).map(job, items))
    return list(map(job, items))


def parallel_sum(job: Callable[[slice], S], length: int, work: float) -> S:
    """The sum of a job's answers for `pieces` of the rows."""
    with serial_blas():
        return reduce(add, parallel_map(job, pieces(length, work, most=4)))


def product(left: Array, right: Array) -> Array:
    """``left @ right`` in pieces along the longest side of ``left``, or along a stack of them."""
    parts = pieces(max(left.shape[:2]) if left.ndim == 2 else len(left), 10 * left.size, most=4)
    if left.ndim == 3:
        return np.concatenate(parallel_map(lambda part: left[part] @ right[part], parts))
    if len(left) >= left.shape[1]:
        return np.concatenate(parallel_map(lambda part: left[part] @ right, parts))
    return np.sum(parallel_map(lambda part: left[:, part] @ right[part], parts), axis=0)
