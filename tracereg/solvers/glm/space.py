"""The coordinates in which the design is fitted."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from tracereg.core.rows import Block, Rows
from tracereg.core.solver import Working
from tracereg.estimates.glm import Coordinates
from tracereg.linalg.arrays import Array, row_squares
from tracereg.linalg.columns import Columns, chunks
from tracereg.linalg.projection import Projection
from tracereg.solvers.projection.passes import project_rows

_MOST_EXTREMES = 200


@dataclass(frozen=True, eq=False)
class Space:
    """The first ``own`` coordinates are orthogonal, and span the intercept and Z.

    The others are the principal components of X at unit variance, once those are partialled out, so
    that a ridge penalty is the same in both. Their standard deviations are the ``spreads``.
    ``extremes`` are the coordinates of the most remote rows.
    """

    projection: Projection
    coordinates: Coordinates
    own: int
    spreads: Array
    extremes: Array

    @classmethod
    def of(cls, rows: Rows) -> Space:
        projection = project_rows(rows, _without_response).projection
        layout = projection.layout
        root_count = np.sqrt(projection.count)
        of_covariates = projection.on_covariates(root_count * np.eye(projection.covariate_rank))
        axes = projection.standardized if projection.rank else None
        spreads = np.zeros(0) if axes is None else axes.values / root_count
        fitted = np.zeros((0, 0)) if axes is None else axes.left * axes.values
        of_predictors = projection.solve(fitted)
        partialled = projection.on_covariates(projection.design[:, layout.covariates :])
        transform = np.block(
            [
                [of_covariates, -partialled @ of_predictors],
                [np.zeros((layout.predictors, projection.covariate_rank)), of_predictors],
            ]
        )
        coordinates = Coordinates(layout.intercept, projection.mean[: layout.width], transform)
        return cls(
            projection=projection,
            coordinates=coordinates,
            own=layout.intercept + projection.covariate_rank,
            spreads=spreads,
            extremes=rows.reduce(partial(_extremes, coordinates), _more_extreme),
        )

    @property
    def count(self) -> int:
        return self.projection.count

    @property
    def span(self) -> int:
        return len(self.spreads)


def _without_response(block: Block) -> Working:
    return Working(Columns.of(np.zeros((len(block), 1))))


def _extremes(coordinates: Coordinates, block: Block) -> Array:
    found: Array = np.empty((0, coordinates.width))
    for rows in chunks(len(block), block.layout.width):
        found = _more_extreme(found, coordinates.of_rows(block.design, rows))
    return found


def _more_extreme(first: Array, second: Array) -> Array:
    both = np.vstack([first, second])
    return both[np.argsort(-row_squares(both))[:_MOST_EXTREMES]]
