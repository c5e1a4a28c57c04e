"""From the rows to the projection that is decomposed: compressed once, and then as modelled."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from tracereg.core.options import Options
from tracereg.core.rows import Rows
from tracereg.core.solver import WorkingRule, as_observed
from tracereg.linalg.projection import Projection
from tracereg.linalg.threads import serial_blas
from tracereg.solvers.noise import serial
from tracereg.solvers.noise.residuals import row_covariance
from tracereg.solvers.noise.stretches import Stretch
from tracereg.solvers.projection import passes
from tracereg.solvers.projection.cell_weights import CellMoments


@dataclass(frozen=True)
class Compressed:
    """``cells`` are there only if the weights differ within rows."""

    projection: Projection
    sample: Stretch
    cells: CellMoments | None = None

    def projected(self, working: WorkingRule) -> WorkingRule:
        """The response that the projection is of."""
        return working if self.cells is None else self.cells.with_row_weights(working)


def compress(rows: Rows, working: WorkingRule) -> Compressed:
    with serial_blas():
        found = passes.project_rows(rows, working)
        if not found.has_cell_weights:
            return Compressed(found.projection, found.sample)
        cells = CellMoments.of(rows, working, found.projection)
        equivalent = passes.project_rows(rows, cells.with_row_weights(working))
    return Compressed(equivalent.projection, equivalent.sample, cells)


class Prepared(NamedTuple):
    """The data as observed, their ``rows`` as errors and tests see them, and the ``projection`` of
    the estimate. ``filtered`` is that of the filtered rows, if the estimate is not."""

    data: Compressed
    rows: Rows
    projection: Projection
    filtered: Projection | None = None


@serial_blas()
def prepare(data: Compressed, rows: Rows, working: WorkingRule, options: Options) -> Prepared:
    if data.cells is not None:
        data.cells.check(options)
    projection = data.projection
    clusters = 0 if options.run_length else rows.group_count("clusters")
    are_alike = options.cov_type == "nonrobust" and not clusters
    if are_alike and not (options.serial or options.cross_validates):
        return Prepared(data, rows, projection)
    observed = rows
    rows = serial.as_modelled(rows, data.projected(working), options)
    if options.serial:
        projection = passes.project_rows(rows, as_observed).projection
        log_weight = data.projection.log_weight + serial.log_weight_gained(observed, options)
        projection = replace(projection, log_weight=log_weight)
    if not (are_alike or options.ridge or 0 < clusters < passes.FEWEST_CLUSTERS):
        projection = replace(projection, row_covariance=row_covariance(projection, rows))
    if clusters >= passes.FEWEST_CLUSTERS:
        projection = passes.with_clusters(projection, rows, as_observed)
    if options.serial and not options.filters_estimate:
        return Prepared(data, rows, data.projection, filtered=projection)
    return Prepared(data, rows, projection)
