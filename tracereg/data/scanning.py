"""One pass over numeric columns that finds their holes and takes their checksums.

To save memory, a model keeps views of the user's arrays. The checksums show whether those have been
overwritten since. Each is a sum of some rows with irregular weights, and is finite only if all of
them are, so that clean data need no other look.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from tracereg.data.values import MAGNITUDES
from tracereg.linalg.arrays import Array, Mask
from tracereg.linalg.columns import COPY_WORK
from tracereg.linalg.threads import parallel_map, pieces, serial_blas

_MOST_ROWS = 65_536
# Integers are converted to floats this many at a time.
_MOST_CELLS = 4_000_000


class _Span(NamedTuple):
    block: int
    rows: slice


@dataclass(frozen=True, eq=False)
class Scan:
    """``suspect`` marks the rows that may hold NaN or infinity; it is None if there are none.

    ``extreme`` lists the columns whose checksums suggest units outside `MAGNITUDES`.
    """

    blocks: Sequence[Array]
    checksums: list[Array]
    suspect: Mask | None
    extreme: list[int]

    @classmethod
    def of(cls, blocks: Sequence[Array]) -> Scan:
        """The blocks have two dimensions, and equally many rows."""
        spans = []
        for number, block in enumerate(blocks):
            step = int(np.clip(_MOST_CELLS // max(block.shape[1], 1), 1, _MOST_ROWS))
            spans += [_Span(number, slice(x, x + step)) for x in range(0, len(block), step)]
        suspect = np.zeros(len(blocks[0]) if blocks else 0, bool)

        def checksum(span: _Span) -> Array:
            """A row of sums, with a second for the places of any holes."""
            values = blocks[span.block][span.rows]
            weights = _weights()[: len(values)]
            with np.errstate(all="ignore"):
                sums = weights @ values
                if np.isfinite(sums).all():
                    return sums[None]
                is_finite = np.isfinite(values)
                suspect[span.rows][~is_finite.all(axis=1)] = True
                return np.stack([weights @ np.where(is_finite, values, 0), weights @ ~is_finite])

        work = sum(block.size for block in blocks) * COPY_WORK / 4
        with serial_blas():
            parts = parallel_map(
                lambda part: list(map(checksum, spans[part])), pieces(len(spans), work, most=2)
            )
        checksums = [each for part in parts for each in part]
        extreme = _extreme_columns(blocks, spans, checksums)
        return cls(blocks, checksums, suspect if suspect.any() else None, extreme)

    def is_current(self) -> bool:
        now = Scan.of(self.blocks).checksums
        pairs = zip(self.checksums, now, strict=True)
        return all(np.array_equal(before, after, equal_nan=True) for before, after in pairs)


def _extreme_columns(
    blocks: Sequence[Array], spans: list[_Span], checksums: list[Array]
) -> list[int]:
    sums = np.abs(np.concatenate([np.zeros(0), *(checksum[0] for checksum in checksums)]))
    is_extreme = (sums != 0) & ~((MAGNITUDES.least < sums) & (sums < MAGNITUDES.most))
    if not is_extreme.any():
        return []
    starts = np.cumsum([0, *(block.shape[1] for block in blocks)])
    columns = np.concatenate([np.arange(starts[x.block], starts[x.block + 1]) for x in spans])
    return sorted(set(columns[is_extreme].tolist()))


@cache
def _weights() -> Array:
    return np.random.default_rng(0).uniform(-1, 1, _MOST_ROWS)
