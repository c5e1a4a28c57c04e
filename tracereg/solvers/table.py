"""Matrix completion from end to end: the low-rank fit, what else the cells say, and their range."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial

from tracereg.core.estimate import Estimate
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.core.solver import WorkingRule
from tracereg.estimates.table import TableDetail
from tracereg.linalg.threads import serial_blas
from tracereg.solvers.cells import filling
from tracereg.solvers.cells.banding import cells_of
from tracereg.solvers.cells.cells import Cells
from tracereg.solvers.cells.limits import with_family_limits, with_limits
from tracereg.solvers.cells.solver import fit_cells
from tracereg.solvers.dependence.fills import with_dependence
from tracereg.solvers.reweighted import extended, with_families

# Only the products with a dense table of more cells than this gain from BLAS's own threads.
_LARGE_TABLE = 300_000


def fit(
    rows: Rows, working: WorkingRule, options: Options, start: Estimate[TableDetail] | None = None
) -> Estimate[TableDetail]:
    if options.family is None:
        cells = cells_of(rows, working)
        return with_limits(_of_cells(cells, options, start), cells, options)
    block = rows.in_memory("family=")
    estimate = with_families(_gaussian)(block, working, options, start)
    return with_family_limits(estimate, block, options)


def _gaussian(
    rows: Rows, working: WorkingRule, options: Options, start: Estimate[TableDetail] | None = None
) -> Estimate[TableDetail]:
    return _of_cells(cells_of(rows, working), options, start)


def _of_cells(
    cells: Cells, options: Options, start: Estimate[TableDetail] | None
) -> Estimate[TableDetail]:
    height, width = cells.grid.shape
    is_large = cells.grid.dense and height * width > _LARGE_TABLE
    with nullcontext() if is_large or options.is_spectral else serial_blas():
        estimate = fit_cells(cells, options, None if start is None else start.matrix)
        return with_dependence(estimate, cells, options)


def for_new_rows(
    estimate: Estimate[TableDetail], block: Block, options: Options
) -> Estimate[TableDetail]:
    """The same columns with the rows of this block, each fitted to its own cells alone."""
    extend = partial(filling.for_new_rows, estimate, block)
    return extended(extend, block, block, estimate, options)
