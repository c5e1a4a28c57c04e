"""The warning for a row that dominates a fit, in the user's names."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import pandas as pd

from tracereg.data.rows import LabelledRows, MemoryRows
from tracereg.formula.design import Design
from tracereg.inference import dominance
from tracereg.inference.dominance import Dominant
from tracereg.linalg.arrays import Array


class DominantRowWarning(UserWarning):
    """One row varies far more than all the others together, and so decides the fit."""


class _Finding(NamedTuple):
    row: Hashable
    sentence: str


def dominant_rows(
    design: Design, rows: LabelledRows, squares: Array | None = None, in_responses: bool = True
) -> list[str]:
    """A sentence for each. ``squares`` are the centred sums of squares of ``[Z X Y]``, if known.

    A family has its own idea of a large response, so only its predictors are searched.
    """
    if not isinstance(rows, MemoryRows):  # On Dask the search would cost another pass.
        return []
    sentences: dict[Hashable, str] = {}
    for found in _searches(design, rows, squares, in_responses):
        sentences.setdefault(found.row, found.sentence)
    return list(sentences.values())


def warn_of(sentences: list[str], stacklevel: int) -> None:
    for sentence in sentences:
        warnings.warn(sentence, DominantRowWarning, stacklevel=stacklevel + 1)


def _searches(
    design: Design, rows: MemoryRows, squares: Array | None, in_responses: bool
) -> Iterator[_Finding]:
    block = rows.block
    width = block.layout.width
    of_responses = None if squares is None else squares[width:]
    if in_responses and block.row is not None:
        if found := dominance.in_table(block):
            yield _described(found, rows.labels("row"), rows.labels("column"))
    elif in_responses and (found := dominance.in_responses(block, of_responses)):
        yield _described(found, rows.index, design.names("response"))
    known = None if squares is None else squares[:width]
    if found := dominance.in_columns(block.design, block.weights, known):
        predictors = design.names("predictors")
        # All entries of a matrix go by its one name.
        predictors = predictors.repeat(block.predictors.width // max(len(predictors), 1))
        yield _described(found, rows.index, design.names("covariates").append(predictors))


def _described(found: Dominant, rows: pd.Index, columns: pd.Index) -> _Finding:
    row = rows[[found.row]].tolist()[0]
    column = columns[[found.column]].tolist()[0]
    sentence = (
        f"Row {row!r} dominates the fit: it varies far more than the ordinary rows together, most "
        f"of all in {column!r}, where it has {found.value:g}. Check whether it is a total, a "
        "typing error or a code for a missing value. If it is right, consider a logarithm."
    )
    return _Finding(row, sentence)
