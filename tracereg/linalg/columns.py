"""A matrix that is never copied whole: blocks side by side, read a few rows at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tracereg.arguments import check_size
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.threads import parallel_map, pieces

# Small enough for a chunk to be still in the cache when BLAS reads it.
CHUNK_CELLS = 400_000
# Copying a number from memory takes about as long as this many floating-point operations.
COPY_WORK = 30
# Reading fewer numbers than this from a block takes less time than the call to read them.
_CELLS_PER_CALL = 16_000


def chunks(length: int, width: int, least: int = 1, start: int = 0) -> Iterator[slice]:
    """Slices that cover ``range(start, length)``, each of about `CHUNK_CELLS` cells."""
    step = max(CHUNK_CELLS // max(width, 1), least)
    return (slice(first, min(first + step, length)) for first in range(start, length, step))


@dataclass(frozen=True, eq=False)
class Product:
    """All products of one column from each factor, as in an interaction; the first runs fastest.

    A factor is a matrix, or level codes with the contrast matrix that they index.
    """

    factors: tuple[Array | Indices, ...]
    contrasts: tuple[Array | None, ...]

    @property
    def shape(self) -> tuple[int, int]:
        pairs = zip(self.factors, self.contrasts, strict=True)
        widths = ((values if contrast is None else contrast).shape[1] for values, contrast in pairs)
        return len(self.factors[0]), prod(widths)

    def __getitem__(self, rows: slice | Indices) -> Array:
        first, *others = (
            np.asarray(values[rows], float)
            if contrast is None
            else contrast[np.asarray(values[rows], np.intp)]
            for values, contrast in zip(self.factors, self.contrasts, strict=True)
        )
        for other in others:
            width = first.shape[1] * other.shape[1]
            first = (other[:, :, None] * first[:, None, :]).reshape(len(first), width)
        return first


@dataclass(frozen=True, eq=False)
class Selected:
    """Some rows of a block."""

    block: ColumnBlock
    rows: Indices

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.block.shape[1]

    def __getitem__(self, rows: slice | Indices) -> Array:
        block = self.block
        wanted = self.rows[rows]
        if isinstance(block, np.ndarray) and block.flags.f_contiguous:
            return block.T.take(wanted, axis=1).T
        return block[wanted]


@dataclass(frozen=True, eq=False)
class Towards:
    """``start + step * (end - start)``, with a step for each row."""

    start: Columns
    end: Columns
    steps: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.start.length, self.start.width

    def __getitem__(self, rows: slice | Indices) -> Array:
        start, values = (
            columns.read(rows) if isinstance(rows, slice) else columns.take(rows).read(slice(None))
            for columns in (self.start, self.end)
        )
        values -= start
        values *= self.steps[rows, None]
        values += start
        return values


class CodedFactor(NamedTuple):
    """The ``codes`` of its levels, and the ``span`` of the columns that they fill."""

    span: slice
    codes: Indices


# One block of columns. Indexing it by rows gives an array.
ColumnBlock: TypeAlias = Array | Product | Selected | Towards


def _compact(block: ColumnBlock) -> ColumnBlock:
    if not isinstance(block, Selected):
        return block
    whole = _compact(block.block)
    if isinstance(whole, Product):
        return Product(tuple(factor[block.rows] for factor in whole.factors), whole.contrasts)
    return whole[block.rows]


def _narrowed(block: ColumnBlock, span: slice) -> ColumnBlock:
    if isinstance(block, Selected):
        return Selected(_narrowed(block.block, span), block.rows)
    if isinstance(block, Towards):
        return Towards(block.start.narrowed(span), block.end.narrowed(span), block.steps)
    return block[:][:, span]


@dataclass(frozen=True, eq=False)
class Columns:
    """Blocks of columns with the same rows, which may be views of the user's data."""

    blocks: tuple[ColumnBlock, ...]
    length: int

    @classmethod
    def of(cls, *blocks: Array) -> Columns:
        return cls(blocks, len(blocks[0]))

    @classmethod
    def empty(cls, length: int) -> Columns:
        return cls((), length)

    @cached_property
    def width(self) -> int:
        return sum(block.shape[1] for block in self.blocks)

    def beside(self, *others: Columns) -> Columns:
        added = (block for other in others for block in other.blocks)
        return Columns((*self.blocks, *added), self.length)

    def take(self, rows: Indices) -> Columns:
        """The rows at these positions."""
        return Columns(tuple(Selected(block, rows) for block in self.blocks), len(rows))

    def towards(self, end: Columns, steps: Array) -> Columns:
        """``self + steps * (end - self)``."""
        return Columns((Towards(self, end, steps),), self.length)

    def compact(self) -> Columns:
        """The same columns, holding no rows but their own."""
        return Columns(tuple(map(_compact, self.blocks)), self.length)

    def narrowed(self, wanted: slice) -> Columns:
        """A range of the columns, which must be plain numbers."""
        blocks = (
            _narrowed(block, slice(max(wanted.start - span.start, 0), wanted.stop - span.start))
            for span, block in self.spans()
            if span.start < wanted.stop and wanted.start < span.stop
        )
        return Columns(tuple(blocks), self.length)

    def only(self, wanted: Indices) -> Columns:
        """The columns at these positions. A product that is wanted whole stays a product."""
        starts = np.cumsum([0, *(block.shape[1] for block in self.blocks)])
        owners = np.searchsorted(starts, wanted, side="right") - 1
        blocks = []
        for run in np.split(np.arange(len(wanted)), np.flatnonzero(np.diff(owners)) + 1):
            for owner in owners[run[:1]].tolist():
                block = self.blocks[owner]
                own = wanted[run] - starts[owner]
                is_whole = np.array_equal(own, np.arange(block.shape[1]))
                blocks.append(block if is_whole else block[:][:, own])
        return Columns(tuple(blocks), self.length)

    def single_factors(self) -> Iterator[CodedFactor]:
        """The blocks that code one factor."""
        for span, block in self.spans():
            whole = block
            while isinstance(whole, Selected):
                whole = whole.block
            if isinstance(whole, Product) and len(whole.factors) == 1:
                compacted = _compact(block)
                assert isinstance(compacted, Product)
                yield CodedFactor(span, np.asarray(compacted.factors[0], np.intp))

    def spans(self) -> Iterator[tuple[slice, ColumnBlock]]:
        """Each block with the columns that it fills."""
        start = 0
        for block in self.blocks:
            stop = start + block.shape[1]
            yield slice(start, stop), block
            start = stop

    def read(self, rows: slice, shift: Array | None = None, out: Array | None = None) -> Array:
        """A float copy of some rows, less ``shift``."""
        if out is None:
            out = np.empty((len(range(self.length)[rows]), self.width), order=self.order)
        for span, block in self.spans():
            if shift is None:
                out[:, span] = block[rows]
            else:
                np.subtract(block[rows], shift[span], out=out[:, span])
        return out

    @property
    def fewest_rows(self) -> int:
        """The fewest rows worth reading at once: each block costs a call, which holds the GIL."""
        return min(_CELLS_PER_CALL * len(self.blocks), 5 * CHUNK_CELLS) // max(self.width, 1) + 1

    def stream(
        self, part: slice, shift: Array | None = None, least: int = 1
    ) -> Iterator[tuple[slice, Array]]:
        """`read` a range of rows in chunks, each of which overwrites the one before."""
        buffer = np.empty(0)
        for rows in chunks(part.stop, self.width, max(least, self.fewest_rows), part.start):
            count = rows.stop - rows.start
            buffer = buffer if buffer.size else np.empty(count * self.width)
            out = buffer[: count * self.width].reshape(count, self.width, order=self.order)
            yield rows, self.read(rows, shift, out)

    @cached_property
    def order(self) -> Literal["C", "F"]:
        """The memory order in which most of the columns can be copied without transposing."""
        by_row = sum(
            block.shape[1]
            for block in self.blocks
            if block.shape[1] > 1 and block[:2].strides[0] > block[:2].strides[1]
        )
        return "C" if 2 * by_row > self.width else "F"

    def dense(self) -> Array:
        """All rows as a new float array."""
        check_size(self.length, self.width, "The design", "Use fewer terms or fewer levels.")
        return self.read(slice(None))

    def array(self) -> Array:
        """All rows, not copied if they are one array of floats already. Never write to it."""
        if len(self.blocks) == 1 and isinstance(self.blocks[0], np.ndarray):
            return np.asarray(self.blocks[0], float)
        return self.dense()

    def times(
        self,
        matrix: Array,
        shift: Array | None = None,
        then: Array | None = None,
        plus: Array | None = None,
    ) -> Array:
        """``(self - shift) @ matrix @ then + plus``."""
        width = (matrix if then is None else then).shape[1]
        check_size(self.length, width, "The result", "Pass fewer rows at a time.")
        product = np.empty((self.length, width))

        def multiply(part: slice) -> None:
            for rows, block in self.stream(part, shift):
                if then is None:
                    np.matmul(block, matrix, out=product[rows])
                else:
                    np.matmul(block @ matrix, then, out=product[rows])
                if plus is not None:
                    product[rows] += plus

        work = self.length * (2 * matrix.size + COPY_WORK * (self.width + width))
        parallel_map(multiply, pieces(self.length, work))
        return product
