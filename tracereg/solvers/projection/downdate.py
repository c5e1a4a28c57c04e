"""Ridge fits without a fold, from the fit to all rows, where the predictors fit every row exactly.

There the rows have an orthonormal basis of their own. In it, let X X' = diag(d²), let P be the
responses, A the fold's rows and G = diag(1 / (d² + λ)). Without the fold,

    the errors in its rows are                 E(λ) = (A G A')⁻¹ A G P,
    the penalised sums of squares left are     M(λ) = λ (P' G P − P' G A' E(λ)).

An infinite λ gives the fit of the intercept and covariates alone. So the predictors add
E(∞) − E(λ) to the fold's predictions, and explain M(∞) − M(λ) in the other rows. Nothing here has
a row for each predictor, except the relevances of adapted penalties.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tracereg.core.rows import Block, Rows, weighted
from tracereg.estimates.least_squares import Basis
from tracereg.linalg.arrays import Array, Indices, divide_or_zero
from tracereg.linalg.lowrank import LeftSingular, left_singular
from tracereg.linalg.projection import Projection
from tracereg.solvers.projection.passes import Assignment
from tracereg.solvers.projection.ridge import FirstFit

# The most by which rounding may have bent the rows' basis.
_ORTHONORMAL = 1e-7
# A direction of a fold's rows that is shorter than this is fitted by the covariates, such as a
# level that no other fold has. No candidate can predict it, so it is left out.
_FITTED = 1e-5


class Candidates(NamedTuple):
    """For each penalty, what the predictors explain in the training responses' cross-products, and
    what they add to the predictions of the held-out ones, which are ``observed``."""

    explained: Array
    predictions: Array
    observed: Array


def rows_by_fold(rows: Rows, assignment: Assignment, whole: Projection) -> list[Array] | None:
    """Each fold's rows in the basis of the predictors; None unless that holds them exactly."""
    if whole.count != whole.layout.intercept + len(whole.kept):
        return None
    found = rows.reduce(partial(_coordinates, Basis.of(whole), assignment), list.__add__)
    coordinates, fold = map(np.concatenate, zip(*found, strict=True))
    if np.abs(coordinates @ coordinates.T - np.eye(whole.count)).max() > _ORTHONORMAL:
        return None
    return [coordinates[fold == number, -whole.rank :] for number in np.unique(fold)]


def _coordinates(basis: Basis, assignment: Assignment, block: Block) -> list[tuple[Array, Indices]]:
    coordinates = weighted(basis.of_rows(block.design), block.weights)
    return [(coordinates, assignment.folds[assignment.unit_of(block)])]


@dataclass(frozen=True, eq=False)
class Downdate:
    """The fit to all rows. A fold is given as its rows in the basis of the predictors."""

    whole: Projection
    first_fit: FirstFit

    def basis(self, held_out: Array, adapted: bool) -> LeftSingular:
        """Of the predictors, in the units in which their penalties are equal."""
        if not adapted:
            return LeftSingular(self.whole.standardized.left, self.whole.standardized.values)
        relevance = self.first_fit.without(_directions(held_out).vectors.T).relevance()
        factors = divide_or_zero(np.sqrt(relevance), self.whole.deviations)
        return left_singular(self.whole.predictors * factors)

    def candidates(self, held_out: Array, basis: LeftSingular, penalties: Array) -> Candidates:
        directions, lengths = _directions(held_out)
        rows = directions.T @ basis.vectors
        responses = basis.vectors.T @ self.first_fit.responses
        # λG, which is 1 at an infinite penalty.
        shares = penalties[:, None, None] / (basis.values**2 + penalties[:, None, None])
        shrunk = rows * shares
        in_fold = shrunk @ responses
        errors = np.linalg.solve(shrunk @ rows.T, in_fold)
        observed = rows @ responses
        explained = (responses.T * (1 - shares)) @ responses - observed.T @ observed
        explained += np.swapaxes(in_fold, 1, 2) @ errors
        return Candidates(
            explained=explained,
            predictions=(observed - errors) / lengths[:, None],
            observed=observed / lengths[:, None],
        )


def _directions(held_out: Array) -> LeftSingular:
    """An orthonormal basis of the fold's rows, and the length that they have along each vector."""
    vectors, lengths, _ = np.linalg.svd(held_out.T, full_matrices=False)
    return LeftSingular(vectors[:, lengths > _FITTED], lengths[lengths > _FITTED])
