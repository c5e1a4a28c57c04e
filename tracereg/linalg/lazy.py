"""Arrays that are cut into bands along their first axis, and held by Dask's workers.

A `Banded` array takes NumPy's operators, and so passes for an `Array`. They are not carried out
until something is `held` or summed, and then as one task for each band, so that no worker stores
a temporary. Dask's own arrays take several tasks and milliseconds for each operator.

The functions here take either kind of array, and cost nothing for one in memory. ``np.asarray``
brings all bands to the caller, and NumPy's other functions refuse them.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import starmap
from operator import add, itemgetter
from typing import TYPE_CHECKING, TypeAlias, TypeVar, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from tracereg.linalg.arrays import Array, Mask, Values

if TYPE_CHECKING:
    from dask.delayed import Delayed

T = TypeVar("T")
AnyArray: TypeAlias = NDArray[np.generic]
Answer = TypeVar("Answer", bound=AnyArray | tuple[AnyArray, ...])

# So many tasks are served by one process directly, as each step between would add its delay.
_FEW = 8


@dataclass(frozen=True, eq=False)
class _Stored:
    """Stands for each band's own piece of the ``source``-th stored array."""

    source: int

    def evaluate(self, *pieces: object) -> object:
        return pieces[self.source]


@dataclass(frozen=True, eq=False)
class _Call:
    """The ``arguments`` that are not `_Call` or `_Stored` are the same in all bands."""

    job: Callable[..., object]
    arguments: Sequence[object]

    def evaluate(self, *pieces: object) -> object:
        steps = _Call | _Stored
        values = (x.evaluate(*pieces) if isinstance(x, steps) else x for x in self.arguments)
        return self.job(*values)


@dataclass(frozen=True, eq=False)
class Banded(NDArrayOperatorsMixin):
    """The bands have these ``lengths``, and are otherwise ``like`` an array without rows.

    Each is one of the ``pieces`` or, if there are none, ``job(*arguments)`` of that band.
    """

    lengths: tuple[int, ...]
    like: AnyArray
    pieces: Sequence[object] = ()
    job: Callable[..., object] | None = None
    arguments: Sequence[object] = ()

    def __len__(self) -> int:
        return sum(self.lengths)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.like.shape[1:]

    def __getitem__(self, index: tuple[slice, int | slice | None]) -> AnyArray:
        """Of columns only."""
        assert index[0] == slice(None)
        return linewise(itemgetter(index), cast(AnyArray, self))

    def __array__(self, dtype: object = None, copy: object = None) -> AnyArray:
        return np.concatenate(each(np.asarray, [self]))

    def __array_function__(self, *_: object) -> object:
        return NotImplemented

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: AnyArray, out: tuple[object, ...] = ()
    ) -> object:
        if method != "__call__" or not all(map(is_lazy, out)):
            return NotImplemented
        if ufunc is np.matmul:
            left, right = inputs
            if is_lazy(right):
                return summed(np.matmul, left, right)
            return linewise(lambda band: band @ right, left)
        # As NumPy broadcasts, an operand with all the axes has an entry for each line.
        axes = [len(getattr(x, "shape", ())) for x in inputs]
        operands = [
            cut(x, self.lengths) if own == max(axes) else x
            for x, own in zip(inputs, axes, strict=True)
        ]
        like = ufunc(*(x.like if isinstance(x, Banded) else x for x in operands))
        return per_band(ufunc, operands, self.lengths, like)

    def sum(self, axis: int | None = None) -> AnyArray:
        return merged(partial(np.sum, axis=axis), [self], add)

    def max(self, axis: int | None = None) -> AnyArray:
        return merged(partial(np.max, axis=axis, initial=-np.inf), [self], np.maximum)

    def any(self) -> bool:
        return any(each(np.any, [self]))


def is_lazy(values: object) -> bool:
    return isinstance(values, Banded)


# For arrays of either kind


def held(values: Values) -> Values:
    """Computed once, and kept where it is computed. Dask computes a lost band again."""
    if not isinstance(values, Banded) or values.job is None:
        return values
    pieces = _persisted(_tasks(values.job, values.arguments))
    return stored(values.lengths, cast(Values, values.like), pieces)


def linewise(job: Callable[..., Answer], *arrays: AnyArray) -> Answer:
    """``job(*arrays)``, for a job whose i-th answer depends on the arrays' i-th entries alone.

    A named tuple of answers is `held`, since computing one of them computes all.
    """
    lengths = _shared_lengths(arrays)
    if lengths is None:
        return job(*arrays)
    bands = [cut(x, lengths) for x in arrays]
    like = job(*(x.like for x in bands))
    if not isinstance(like, tuple):
        return per_band(job, bands, lengths, like)
    parts = held_parts(_tasks(job, bands), [itemgetter(place) for place in range(len(like))])
    return type(like)(*map(partial(stored, lengths), like, parts))


def summed(job: Callable[..., Array], *arrays: AnyArray) -> Array:
    """``job(*arrays)``, for a job that is a sum over the arrays' entries."""
    lengths = _shared_lengths(arrays)
    return job(*arrays) if lengths is None else merged(job, [cut(x, lengths) for x in arrays], add)


def cross(left: Array, right: Array) -> Array:
    """``left.T @ right``."""
    return summed(lambda a, b: a.T @ b, left, right)


def columns_of(matrix: Array) -> list[Array]:
    return [matrix[:, place] for place in range(matrix.shape[1])]


def side_by_side(columns: Iterable[Array]) -> Array:
    """As a `held` matrix, in which each column stays in one piece of memory."""
    return held(linewise(lambda *parts: np.array(parts).T, *columns))


def where_true(keep: Mask, *arrays: Array) -> list[Array]:
    """``values[keep]`` of each array."""
    if not is_lazy(keep):
        return [values[keep] for values in arrays]
    lengths = tuple(map(int, each(np.count_nonzero, [keep])))
    return [held(per_band(lambda x, y: x[y], [x, keep], lengths, x)) for x in arrays]


def in_turn(values: Array) -> Iterator[Array]:
    """The bands, brought to the caller one at a time."""
    if is_lazy(values):
        yield from (task.compute() for task in _tasks(np.asarray, [values]))
    else:
        yield values


# For banded arrays. A job gets its own band of each, and the whole of any other argument.


def cut(values: AnyArray, lengths: tuple[int, ...]) -> Banded:
    if isinstance(values, Banded):
        assert values.lengths == lengths
        return values
    return Banded(lengths, values[:0], pieces=np.split(values, np.cumsum(lengths[:-1])))


def stored(lengths: tuple[int, ...], like: Values, pieces: Sequence[object]) -> Values:
    """An array of bands that are `held_parts`."""
    return cast(Values, Banded(lengths, like, pieces))


def per_band(
    job: Callable[..., object], arguments: Sequence[object], lengths: tuple[int, ...], like: Values
) -> Values:
    """An array of the job's answers, which have these lengths and are otherwise ``like`` this."""
    empty = like.like if isinstance(like, Banded) else like[:0]
    return cast(Values, Banded(lengths, empty, job=job, arguments=arguments))


def each(job: Callable[..., T], arguments: Sequence[object]) -> list[T]:
    """The job's answer for each band."""
    return _computed(_tasks(job, arguments))


def merged(job: Callable[..., T], arguments: Sequence[object], merge: Callable[[T, T], T]) -> T:
    """The job's answers, merged by the workers."""
    return merge_tree(_tasks(job, arguments), merge)


def merge_tree(tasks: Sequence[Delayed], merge: Callable[[T, T], T]) -> T:
    """The shape of the tree is fixed, so the result does not depend on who computes what."""
    from dask import delayed

    merger = delayed(partial(reduce, merge))
    while len(tasks) > _FEW:
        tasks = [merger(tasks[start : start + _FEW]) for start in range(0, len(tasks), _FEW)]
    return reduce(merge, _computed(tasks))


def held_parts(
    tasks: Sequence[Delayed], getters: Sequence[Callable[..., object]]
) -> list[list[Delayed]]:
    """For each getter, its part of every task's answer, held apart from the rest."""
    from dask import delayed

    parts = _persisted([delayed(getter)(task) for getter in getters for task in tasks])
    return [parts[start : start + len(tasks)] for start in range(0, len(parts), len(tasks))]


def _computed(tasks: Sequence[Delayed]) -> list[T]:
    import dask

    with _of_any_size():
        return list(dask.compute(*tasks))


def _persisted(tasks: Sequence[Delayed]) -> list[Delayed]:
    import dask

    with _of_any_size():
        return list(dask.persist(*tasks))


@contextmanager
def _of_any_size() -> Iterator[None]:
    """Dask warns of a graph over 10 MB, lest it hold the data. Ours hold parts of a fit."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _shared_lengths(arrays: Sequence[object]) -> tuple[int, ...] | None:
    return next((x.lengths for x in arrays if isinstance(x, Banded)), None)


def _tasks(job: Callable[..., object], arguments: Sequence[object]) -> list[Delayed]:
    from dask import delayed

    sources: dict[int, Sequence[object]] = {}

    def step(value: object) -> object:
        if not isinstance(value, Banded):
            return value
        if value.job is not None:
            return _Call(value.job, list(map(step, value.arguments)))
        sources[id(value)] = value.pieces
        return _Stored(list(sources).index(id(value)))

    recipe = _Call(job, list(map(step, arguments)))
    bands = list(zip(*sources.values(), strict=True))
    if len(bands) <= _FEW:
        return list(starmap(delayed(recipe.evaluate), bands))
    # What all bands share is a task of its own, so that it travels only once to each worker.
    shared = delayed(recipe, traverse=False)
    return list(starmap(partial(delayed(_Call.evaluate), shared), bands))
