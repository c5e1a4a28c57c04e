"""The one call behind every fit.

Weights, missing cells and refits all come to the same thing: change the working response or its
weights, and call a Gaussian solver again.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from tracereg.core.estimate import D, Estimate
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns


@dataclass(frozen=True)
class Working:
    """What a solver is asked to fit in one block of rows.

    Response j of row i has the noise variance ``scale / (weights[i] * cell_weights[i, j])``, and
    None stands for ones. ``weights`` are positive. A cell of weight 0 holds any finite number.
    """

    response: Columns
    weights: Array | None = None
    cell_weights: Array | None = None

    @property
    def values(self) -> Array:
        """The response of a model that has only one."""
        return self.response.array()[:, 0]

    @property
    def value_weights(self) -> Array | None:
        """The weights of that response."""
        if self.cell_weights is None:
            return self.weights
        return self.cell_weights[:, 0] * (1.0 if self.weights is None else self.weights)


WorkingRule: TypeAlias = Callable[[Block], Working]


def as_observed(block: Block) -> Working:
    """The response less its offset, with the user's weights."""
    response = block.response
    if block.offset is not None:
        response = Columns.of(response.array() - block.offset[:, None])
    if block.cell_weights is not None:
        response = Columns.of(np.where(block.cell_weights > 0, response.array(), 0.0))
    return Working(response, block.weights, block.cell_weights)


class Solver(Protocol[D]):
    """Fits ``working(block)`` on the design of the rows, with Gaussian noise.

    The noise's scale is held at ``options.sigma`` if that is given, and is estimated otherwise.
    An iterative solver begins at ``start``, an estimate for a matrix of the same shape.
    """

    def __call__(
        self, rows: Rows, working: WorkingRule, options: Options, start: Estimate[D] | None = None
    ) -> Estimate[D]: ...
