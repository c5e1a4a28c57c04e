"""What the four models share."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.core.convergence import warn_if_unfinished
from tracereg.core.estimate import D, Estimate
from tracereg.core.families.distribution import Distribution
from tracereg.core.families.ranges import out_of_range
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.core.solver import Solver, as_observed
from tracereg.data.families import Families
from tracereg.data.rows import LabelledRows
from tracereg.formula.coding import Part
from tracereg.formula.parser import Formula
from tracereg.formula.reading import Parts, Sample
from tracereg.inference.outliers import trusted
from tracereg.inference.resampling import subset
from tracereg.linalg.arrays import Indices
from tracereg.models.dominance import dominant_rows, warn_of
from tracereg.models.families import of_one_response

# So many observations show whether a Gaussian fit leaves the range of its response.
_SAMPLE = 1000


class Model:
    """A design and its training rows."""

    def _adopt(self, sample: Sample, family: Distribution | None) -> None:
        self._design = sample.design
        self._rows = sample.rows
        self._family = family

    def _take(self, sample: Sample, families: Families) -> None:
        """Checks the sample as the model needs, and adopts it."""
        self._adopt(sample, of_one_response(families, sample.design, sample.rows.numbers))

    @classmethod
    def _of(cls, sample: Sample, families: Families) -> Self:
        """The way in for a formula, as the constructor is for arrays."""
        model = cls.__new__(cls)
        model._take(sample, families)
        return model

    @cached_property
    def _dominant_rows(self) -> list[str]:
        return dominant_rows(self._design, self._rows, in_responses=self._family is None)

    def _solve(self, solver: Solver[D], options: Options) -> Estimate[D]:
        selected = select(solver, self._rows.verified(), options)
        estimate = solver(selected.rows, as_observed, options)
        if not options.robust:
            warn_of(self._dominant_rows, stacklevel=3)
        block = selected.rows
        if options.family is None and self._design.mixture is None and isinstance(block, Block):
            sample = block.take(np.arange(0, len(block), 1 + len(block) // _SAMPLE))
            found = out_of_range(sample.response.array(), partial(estimate.predict, sample))
            estimate = replace(estimate, status=replace(estimate.status, out_of_range=found))
        return finished(estimate, self._rows, selected.set_aside, stacklevel=3)

    def __repr__(self) -> str:
        rows, columns = self._design.shape
        return (
            f"<{type(self).__name__}: {len(self._rows.numbers):,} observations, "
            f"a matrix of {rows:,} x {columns:,}; call fit()>"
        )


class Selected(NamedTuple):
    """The rows to fit, and the positions of the others if the fit is robust."""

    rows: Rows
    set_aside: Indices | None


def select(solver: Solver[D], rows: LabelledRows, options: Options) -> Selected:
    if not options.robust:
        return Selected(rows.numbers, None)
    block = rows.in_memory("robust=True").block
    kept = trusted(solver, block, options)
    fitted = block if kept.all() else subset(block, np.flatnonzero(kept))
    return Selected(fitted, np.flatnonzero(~kept))


def finished(
    estimate: Estimate[D], rows: LabelledRows, set_aside: Indices | None, stacklevel: int
) -> Estimate[D]:
    """The estimate with the rows that it lacks, after any warning about how it ended."""
    warn_if_unfinished(estimate.status, stacklevel + 1)
    status = replace(estimate.status, dropped=rows.dropped, set_aside=set_aside)
    return replace(estimate, status=status)


def with_axes(sample: Sample, rows: pd.Index, columns: pd.Index) -> Sample:
    """With the labels of the matrix."""
    return sample._replace(design=replace(sample.design, row_labels=rows, column_labels=columns))


def check_one_response(sample: Sample) -> None:
    names = sample.design.names("response")
    if len(names) != 1:
        raise ValueError(
            f"This model takes one response, not {len(names)} ({listing(names)}). For several, use "
            "rsc; for a wide table, MatrixCompletion(table) without a formula."
        )


def ordinary_parts(formula: Formula) -> Parts:
    """All but ``lowrank()``. Outside it no term is penalised, in ``Condition()`` or not."""
    parts: Parts = {
        "response": Part("numbers", formula.responses),
        "covariates": Part.of_terms(formula.outside_lowrank, formula.intercept),
    }
    if formula.offsets:
        parts["offset"] = Part("numbers", formula.offsets)
    return parts


def lowrank_terms(formula: Formula, example: str) -> Part:
    """The one argument that ``lowrank()`` must have."""
    formula.reject_treatments()
    if len(formula.lowrank) != 1 or not formula.lowrank[0]:
        raise ValueError(f"The formula needs one lowrank() term, as in {example!r}.")
    return Part.of_terms(formula.lowrank[0], formula.intercept)
