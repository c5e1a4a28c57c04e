"""Arrays that may be Dask's, cut into bands along their first axis and held by its workers.

Such an array takes NumPy's operators and reductions, and so passes for an `Array`. Code that serves
both kinds says three things more: what is `held` for later, what is `fetched` to the caller, and
which of its functions work `linewise`. For arrays in memory these cost nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add, itemgetter
from typing import TYPE_CHECKING, TypeVar, cast
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from tracereg.linalg.arrays import Array, Mask, Values

if TYPE_CHECKING:
    import dask.array as da
    from dask.delayed import Delayed

T = TypeVar("T")
Answer = TypeVar("Answer", bound=NDArray[np.generic] | tuple[NDArray[np.generic], ...])


def is_lazy(values: object) -> bool:
    return hasattr(values, "__dask_graph__")


def held(values: Values) -> Values:
    """Computed once, and kept where it is computed. A lost band is computed again."""
    return cast("da.Array", values).persist() if is_lazy(values) else values


def fetched(*arrays: T) -> tuple[T, ...]:
    """In the caller's memory. They are computed together, in one pass over the bands."""
    if not any(map(is_lazy, arrays)):
        return arrays
    import dask

    return dask.compute(*arrays)


def linewise(job: Callable[..., Answer], *arrays: NDArray[np.generic]) -> Answer:
    """``job(*arrays)``, for a job whose i-th answer depends on the arrays' i-th entries alone.

    A named tuple of answers is `held`, since computing one of them computes all.
    """
    lengths = _shared_lengths(arrays)
    if lengths is None:
        return job(*arrays)
    import dask

    like = job(*(np.empty((0, *x.shape[1:]), x.dtype) for x in arrays))
    bands = [cut(x, lengths) for x in arrays]
    if not isinstance(like, tuple):
        return per_band(job, bands, lengths, like)
    tuples = objects(job, bands)
    parts = [per_band(itemgetter(place), [tuples], lengths, x) for place, x in enumerate(like)]
    return type(like)(*dask.persist(*parts))


def answers(job: Callable[..., T], *arrays: NDArray[np.generic]) -> list[T]:
    """``job(*arrays)`` for each band, in the caller's memory. Arrays in memory are one band."""
    lengths = _shared_lengths(arrays)
    return [job(*arrays)] if lengths is None else each(job, [cut(x, lengths) for x in arrays])


def summed(job: Callable[..., Array], *arrays: NDArray[np.generic]) -> Array:
    """``job(*arrays)``, for a job that is a sum over the arrays' entries."""
    return reduce(add, answers(job, *arrays))


def side_by_side(columns: Iterable[Array]) -> Array:
    """As a `held` matrix, in which each column stays in one piece of memory."""
    return held(linewise(lambda *parts: np.array(parts).T, *columns))


def cross(left: Array, right: Array) -> Array:
    """``left.T @ right``, in the caller's memory."""
    return summed(lambda a, b: a.T @ b, left, right)


def times(matrix: Array, small: Array) -> Array:
    """``matrix @ small``, in the same bands."""
    return linewise(lambda band: band @ small, matrix)


def where_true(keep: Mask, *arrays: Array) -> list[Array]:
    """``values[keep]`` of each array."""
    if not is_lazy(keep):
        return [values[keep] for values in arrays]
    lengths = tuple(map(int, each(np.count_nonzero, [keep])))
    return [held(per_band(np.ndarray.__getitem__, [x, keep], lengths, x)) for x in arrays]


def put(whole: Array, is_place: Mask, values: Array) -> None:
    """``whole[is_place] = values``, a band at a time, so that the caller needs no second copy."""
    bands = cast("da.Array", values).blocks if is_lazy(values) else [values]
    places = np.flatnonzero(is_place)
    for band in bands:
        whole[places[: len(band)]] = band
        places = places[len(band) :]


def lengths_of(values: da.Array) -> tuple[int, ...]:
    return tuple(values.chunks[0])


def _shared_lengths(arrays: Sequence[object]) -> tuple[int, ...] | None:
    return next((lengths_of(x) for x in arrays if is_lazy(x)), None)


def cut(values: NDArray[np.generic], lengths: tuple[int, ...]) -> da.Array:
    """As a Dask array with bands of these lengths."""
    import dask.array as da

    chunks = (lengths, *((size,) for size in values.shape[1:]))
    if not is_lazy(values):
        return da.from_array(values, chunks, name=False)
    lazy = cast("da.Array", values)
    return lazy if lazy.chunks == chunks else lazy.rechunk(chunks)


def ones(lengths: tuple[int, ...]) -> da.Array:
    import dask.array as da

    return da.ones(sum(lengths), chunks=(lengths,))


def of_tasks(
    tasks: Sequence[Delayed], lengths: tuple[int, ...], like: NDArray[np.generic]
) -> da.Array:
    """The answer of each task as one band of a `held` array, as in `per_band`."""
    import dask.array as da

    pairs = zip(tasks, lengths, strict=True)
    bands = [da.from_delayed(task, (length, *like.shape[1:]), like.dtype) for task, length in pairs]
    return da.concatenate(bands).persist()


def per_band(
    job: Callable[..., object],
    arguments: Sequence[object],
    lengths: tuple[int, ...],
    like: NDArray[np.generic],
) -> da.Array:
    """An array of the job's answers, which have these lengths and are otherwise ``like`` this.

    The job gets its own band of each Dask array, and the whole of any other argument.
    """
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    name = f"band-{uuid4().hex}"
    # What all bands share is a task of its own, so that it travels once to each worker.
    shared = {f"shared{k}-{name}": x for k, x in enumerate(arguments) if not is_lazy(x)}

    def key(place: int, band: int) -> object:
        if not is_lazy(arguments[place]):
            return f"shared{place}-{name}"
        lazy = cast("da.Array", arguments[place])
        return (lazy.name, band, *[0] * (lazy.ndim - 1))

    tasks = {
        (name, band, *[0] * (like.ndim - 1)): (job, *(key(k, band) for k in range(len(arguments))))
        for band in range(len(lengths))
    }
    graph = HighLevelGraph.from_collections(name, shared | tasks, list(filter(is_lazy, arguments)))
    chunks = (lengths, *((size,) for size in like.shape[1:]))
    return da.Array(graph, name, chunks, meta=np.empty((0,) * like.ndim, like.dtype))


def objects(job: Callable[..., object], arguments: Sequence[object]) -> da.Array:
    """`per_band`, for answers that are not arrays."""
    ones = tuple(1 for _ in _shared_lengths(arguments) or ())
    return per_band(job, arguments, ones, np.empty(0, object))


def each(job: Callable[..., T], arguments: Sequence[object]) -> list[T]:
    """The job's answer for each band, in the caller's memory."""
    import dask

    return list(dask.compute(*objects(job, arguments).to_delayed()))
