"""Weights that differ within a row, such as the 0 of a missing response.

Each response then has normal equations of its own, and no one SVD is the answer. Two steps lead
back to solvers that exist.

The rank
    is chosen on a working response that needs only row weights: each response's own weighted
    least-squares fit, plus its weighted residuals at the size of that fit's error. This keeps the
    correlation of the noise between responses, on which the rank depends.
The coefficients
    are weighted least squares at that rank. With each response as a task, that is the multi-task
    fit without shrinkage.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from tracereg.arguments import check_size
from tracereg.core.estimate import Factors
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows, weighted
from tracereg.core.solver import Working, WorkingRule
from tracereg.estimates.least_squares import Basis
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.columns import Columns
from tracereg.linalg.projection import Projection
from tracereg.solvers.projection.spectrum import Components, SumsOfSquares
from tracereg.solvers.tasks.moments import TaskMoments
from tracereg.solvers.tasks.sweep import Start, search_ranks

# In orthonormal coordinates, a direction with less weight than this was not observed.
_SINGULAR = 1e-10


class _Cells(NamedTuple):
    """One block's coordinates, centred responses and cell weights. Row weights are left out."""

    x: Array
    y: Array
    weights: Array
    row_weights: Array | None

    @classmethod
    def of(cls, working: WorkingRule, basis: Basis, mean: Array, block: Block) -> _Cells:
        asked = working(block)
        y = asked.response.read(slice(None), mean)
        weights = np.ones(y.shape) if asked.cell_weights is None else asked.cell_weights
        return cls(basis.of_rows(block.design), y, weights, asked.weights)

    def column_sums(self, values: Array) -> Array:
        """With both kinds of weight."""
        values = self.weights * values
        return values.sum(axis=0) if self.row_weights is None else self.row_weights @ values


@dataclass(frozen=True)
class CellMoments:
    """Each response's normal equations about its ``mean``, in the orthonormal ``basis``.

    ``design`` has the coordinates of ``[Z X]``. ``own`` has the coefficients of each response's own
    fit, and ``gains`` the factors on its weighted residuals. ``df`` and ``sigma`` are those of
    these fits together.
    """

    basis: Basis
    design: Array
    mean: Array
    moments: TaskMoments
    own: Array
    gains: Array
    holes: int
    df: int
    sigma: float

    @classmethod
    def of(cls, rows: Rows, working: WorkingRule, projection: Projection) -> CellMoments:
        basis = Basis.of(projection)
        q = projection.response.shape[1]
        check_size(q, (1 + len(basis.kept)) ** 2, "The normal equations", "Drop terms.")
        sums, weights = rows.reduce(partial(_totals, working, basis, q), add)
        mean = rows.layout.intercept * sums / weights
        moments = rows.reduce(partial(_moments, working, basis, mean), add)

        inverse = np.linalg.pinv(moments.gram, _SINGULAR, hermitian=True)
        ranks = np.rint(np.einsum("tij,tji->t", inverse, moments.gram))
        df_each = moments.dof - ranks
        if not df_each.any():
            raise ValueError(
                "missing='available' needs a response with more observed rows than there are terms."
            )
        # A response that any coefficients could fit says nothing about the rank.
        own = np.einsum("tij,tj->it", inverse, moments.cross) * (df_each > 0)
        rss, weighted_rss = rows.reduce(partial(_residual_squares, working, basis, mean, own), add)
        rss *= df_each > 0
        # The variance of a typical coordinate of each response's own fit.
        error = np.einsum("tii->t", inverse) / np.maximum(ranks, 1) * rss / np.maximum(df_each, 1)
        residual_df = projection.count - rows.layout.intercept - len(basis.kept)
        return cls(
            basis=basis,
            design=projection.design,
            mean=mean,
            moments=moments,
            own=own,
            gains=np.sqrt(divide_or_zero(error * residual_df, weighted_rss)),
            holes=projection.count * q - int(moments.dof.sum()),
            df=int(df_each.sum()),
            sigma=float(np.sqrt(rss.sum() / df_each.sum())),
        )

    def with_row_weights(self, working: WorkingRule) -> WorkingRule:
        """The working response on which the rank is chosen."""
        return partial(_row_weighted_response, working, self.basis, self.mean, self.own, self.gains)

    def check(self, options: Options) -> None:
        whitens = options.scaling in ("noise", "whiten")
        if options.cross_validates or options.ridge or options.serial or whitens:
            raise ValueError(
                "missing='available' takes no ridge=, rank='cv' or serial=, and no scaling but "
                "'standardize'."
            )

    def refit(self, found: Components, options: Options, start: Factors | None) -> Components:
        """Weighted least squares at the rank that was found."""
        # The working response was decomposed anew, and its axes may have other signs than ours.
        projection = replace(found.projection, design=self.design, kept=self.basis.kept)
        first = 1 + projection.covariate_rank
        eliminated = self.moments.without_first(first, _SINGULAR)
        rest = eliminated.moments
        squares = self.moments.squares
        units = np.ones(len(squares))
        if options.scaling:
            units = np.sqrt(np.where(squares > 0, squares, 1) / self.moments.dof)
        dof = np.maximum(rest.dof - projection.layout.intercept - projection.covariate_rank, 0)
        tasks = TaskMoments(rest.gram, rest.cross / units[:, None], rest.squares / units**2, dof)
        rank = found.matrix.left.shape[1]
        fixed = replace(options, rank=rank, threshold=None, sigma=None, shrink=False)
        warm = None
        if start is not None:
            scaled = Factors(projection.predictors @ start.left, start.right / units[:, None])
            warm = Start(scaled, params=np.zeros(0))
        outcome = search_ranks(tasks, fixed, start=warm)
        fitted, directions = outcome.best.matrix.principal(outcome.best.rank)
        loadings = directions * units[:, None]

        # The fit in the basis, from which the other coefficients follow as for complete rows.
        low_rank = fitted @ loadings.T
        unpenalised = eliminated.coefficients(low_rank.T).T
        mean = np.r_[self.basis.centre, self.mean + self.basis.unit * unpenalised[0]]
        partial_fits = [loadings[:, :k] @ fitted[:, :k].T for k in range(fitted.shape[1] + 1)]
        explained = np.array([rest.explained(coefficients) for coefficients in partial_fits])
        return Components(
            projection=replace(
                projection, response=np.vstack([unpenalised[1:], low_rank]), mean=mean
            ),
            matrix=Factors(projection.solve(fitted), loadings),
            squares=SumsOfSquares(squares, squares - rest.squares, np.diff(explained, axis=0)),
            shrinkage=np.ones(fitted.shape[1]),
            signs=np.ones(fitted.shape[1]),
            converged=outcome.converged,
            iterations=outcome.iterations,
        )


def _totals(working: WorkingRule, basis: Basis, q: int, block: Block) -> Array:
    """Each response's weighted sum, above the sum of its weights."""
    cells = _Cells.of(working, basis, np.zeros(q), block)
    return np.stack([cells.column_sums(cells.y), cells.column_sums(np.ones(q))])


def _moments(working: WorkingRule, basis: Basis, mean: Array, block: Block) -> TaskMoments:
    cells = _Cells.of(working, basis, mean, block)
    x = weighted(cells.x, cells.row_weights)
    y = weighted(cells.y, cells.row_weights)
    own_rows = (weighted(x[weights > 0], weights[weights > 0]) for weights in cells.weights.T)
    return TaskMoments(
        gram=np.array([rows.T @ rows for rows in own_rows]),
        cross=(cells.weights * y).T @ x,
        squares=cells.column_sums(cells.y**2),
        dof=np.count_nonzero(cells.weights, axis=0),
    )


def _residual_squares(
    working: WorkingRule, basis: Basis, mean: Array, own: Array, block: Block
) -> Array:
    """Each response's Σ w e², above its Σ (w e)²."""
    cells = _Cells.of(working, basis, mean, block)
    squares = (cells.y - cells.x @ own) ** 2
    return np.stack([cells.column_sums(squares), cells.column_sums(cells.weights * squares)])


def _row_weighted_response(
    working: WorkingRule, basis: Basis, mean: Array, own: Array, gains: Array, block: Block
) -> Working:
    cells = _Cells.of(working, basis, mean, block)
    fitted = cells.x @ own
    response = fitted + gains * cells.weights * (cells.y - fitted)
    return Working(Columns.of(response), cells.row_weights)
