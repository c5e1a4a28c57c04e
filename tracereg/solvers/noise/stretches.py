"""Rows in their order, as small arrays: all of them in turn, or a sample that stands for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np

from tracereg.core.rows import Block
from tracereg.core.solver import Working
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.columns import COPY_WORK, Columns, chunks
from tracereg.linalg.threads import parallel_sum

T = TypeVar("T")

# Of very many responses, this many strips of this width are enough to describe the rows.
_STRIPS = 4
_STRIP_WIDTH = 32
# A sample has about this many numbers and at least this many rows, in runs of this length.
_SAMPLE_CELLS = 80_000
_LEAST_SAMPLE = 256
_RUN = 16


class Stretch(NamedTuple):
    """``values`` has ``[Z X]`` and the `examined` responses. ``follows`` marks each row that comes
    straight after the one above it.

    A sample ``is_whole`` if no row was skipped. Its rows may ``have_times``, and ``were_sorted`` by
    them if they came in another order.
    """

    values: Array
    weights: Array
    follows: Mask
    is_whole: bool = False
    have_times: bool = False
    were_sorted: bool = False


def _strips(responses: int) -> list[slice]:
    if responses <= _STRIPS * _STRIP_WIDTH:
        return [slice(0, responses)]
    starts = np.linspace(0, responses - _STRIP_WIDTH, _STRIPS).astype(int)
    return [slice(start, start + _STRIP_WIDTH) for start in starts]


def examined(responses: int) -> Indices:
    """The positions of the responses from which the rows' noise is learned."""
    return np.concatenate([np.arange(strip.start, strip.stop) for strip in _strips(responses)])


def examined_columns(design: Columns, response: Columns) -> Columns:
    """``[Z X]`` and those responses."""
    strips = _strips(response.width)
    if len(strips) == 1:
        return design.beside(response)
    return design.beside(*map(response.narrowed, strips))


def stretches(block: Block, asked: Working, part: slice = slice(None)) -> Iterator[Stretch]:
    """All the rows, or a range of them."""
    columns = examined_columns(block.design, asked.response)
    order = block.order
    start, stop, _ = part.indices(len(block))
    for some in chunks(stop, 2 * columns.width, least=_LEAST_SAMPLE, start=start):
        rows = some if order is None else order[some]
        values = columns.read(some) if order is None else columns.take(order[some]).dense()
        weights = np.ones(len(values)) if asked.weights is None else asked.weights[rows]
        follows = _follows(block, np.arange(some.start, some.stop), before=some.start)
        yield Stretch(values, weights, follows)


def sum_over_stretches(job: Callable[[Stretch], T], none: T, block: Block, asked: Working) -> T:
    """``none`` is the sum for no rows."""

    def of_part(part: slice) -> T:
        return reduce(add, map(job, stretches(block, asked, part)), none)

    width = block.layout.width + len(examined(asked.response.width))
    return parallel_sum(of_part, len(block), work=len(block) * width * (width + COPY_WORK))


def sample(block: Block, asked: Working) -> Stretch:
    """Evenly spaced runs of rows, or all the rows if they are few."""
    columns = examined_columns(block.design, asked.response)
    size = _sample_size(columns.width)
    ranks = np.arange(len(block))
    if len(block) > 2 * size:
        starts = np.linspace(1, len(block) - _RUN, size // _RUN).astype(np.intp)
        ranks = (starts[:, None] + np.arange(_RUN)).ravel()
    order = block.order
    rows = ranks if order is None else order[ranks]
    is_whole = len(rows) == len(block)
    return Stretch(
        values=(columns if order is None and is_whole else columns.take(rows)).read(slice(None)),
        weights=np.ones(len(rows)) if asked.weights is None else asked.weights[rows],
        follows=_follows(block, ranks, before=-1),
        is_whole=is_whole,
        have_times=block.times is not None,
        were_sorted=order is not None,
    )


def _follows(block: Block, ranks: Indices, before: int) -> Mask:
    """Of the rows at these places in the order, given the place ``before`` the first."""
    follows = np.diff(ranks, prepend=before) == 1
    if block.series is not None:
        units = block.series[ranks if block.order is None else block.order[ranks]]
        follows[1:] &= units[1:] == units[:-1]
    return follows


def merge_samples(first: Stretch, second: Stretch) -> Stretch:
    """Every other run is dropped once there are too many."""
    values = np.vstack([first.values, second.values])
    weights = np.r_[first.weights, second.weights]
    follows = np.r_[first.follows, second.follows]
    if not first.is_whole and len(second.values):
        follows[len(first.values)] = False
    kept = np.ones(len(values), bool)
    if len(values) > 2 * _sample_size(values.shape[1]):
        follows[::_RUN] = False
        kept = np.arange(len(values)) // _RUN % 2 == 0
    return Stretch(
        values=values[kept],
        weights=weights[kept],
        follows=follows[kept],
        is_whole=first.is_whole and second.is_whole and bool(kept.all()),
        have_times=first.have_times or second.have_times,
        were_sorted=first.were_sorted or second.were_sorted,
    )


def _sample_size(width: int) -> int:
    return max(_SAMPLE_CELLS // width, _LEAST_SAMPLE)
