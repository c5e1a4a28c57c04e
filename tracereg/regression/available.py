"""Rows in which only some responses are observed: each response is a task with its own rows.

The rank rules need complete rows. They are shown each response's own least-squares fit plus its
observed residuals, enlarged to the error that this fit has for lack of the other rows. That keeps
the correlation of the noise between responses, which the rank depends on.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tracereg.arguments import check_size
from tracereg.bilinear.convergence import warn_unconverged
from tracereg.bilinear.tasks import TaskMoments
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns
from tracereg.linalg.factor import compress
from tracereg.linalg.lowrank import LowRank
from tracereg.regression.covariance import Basis, basis_of
from tracereg.regression.estimator import Solution, coefficients_of, solve
from tracereg.regression.goodness import Goodness, assess
from tracereg.regression.options import Options
from tracereg.regression.projection import Layout, Projection, project

_SINGULAR = 1e-10
_MAX_SWEEPS = 500


@dataclass(frozen=True)
class Available:
    """Each response's normal equations, in orthonormal coordinates of all the rows.

    ``stand_in`` is the projection of the complete rows described above, and ``noise`` has the
    residuals at the size of the noise, with NaN in the holes.
    """

    stand_in: Projection
    basis: Basis
    mean: Array
    gram: Array
    cross: Array
    squares: Array
    counts: Array
    noise: Array
    sigma: float
    df: int

    @classmethod
    def of(cls, design: Columns, y: Array, weights: Array | None, layout: Layout) -> Available:
        basis = basis_of(project(compress(design, weights), layout))
        check_size(y.shape[1], (1 + len(basis.kept)) ** 2, "The normal equations", "Drop terms.")
        roots = np.ones((len(y), 1)) if weights is None else np.sqrt(weights)[:, None]
        x, seen = basis.of_rows(design) * roots, ~np.isnan(y)
        mean = layout.intercept * np.nansum(y * roots**2, axis=0) / (seen * roots**2).sum(axis=0)
        y = np.where(seen, y - mean, 0) * roots
        gram = np.array([(rows := x[column]).T @ rows for column in seen.T])
        inverse, cross = np.linalg.pinv(gram, _SINGULAR, hermitian=True), y.T @ x
        ranks = np.rint(np.einsum("tij,tji->t", inverse, gram))
        spare = seen.sum(axis=0) - ranks
        if not spare.any():
            raise ValueError(
                "missing='available' needs a response with more observed rows than there are terms."
            )
        fitted = x @ np.einsum("tij,tj->it", inverse, cross) * (spare > 0)
        residual = (y - fitted) * seen / np.sqrt(np.where(spare > 0, spare, np.inf))
        error = np.einsum("tii->t", inverse) / np.maximum(ranks, 1)
        complete = fitted + residual * np.sqrt(
            error * (len(y) - layout.intercept - len(basis.kept))
        )
        stand_in = project(compress(design.beside(Columns.of(complete / roots)), weights), layout)
        noise = np.where(seen, residual * np.sqrt(seen.sum(axis=0)) / roots, np.nan)
        sigma = float(np.sqrt(spare @ column_norms(residual) ** 2 / spare.sum()))
        squares, counts = column_norms(y) ** 2, seen.sum(axis=0)
        return cls(
            stand_in, basis, mean, gram, cross, squares, counts, noise, sigma, int(spare.sum())
        )

    def fit(self, options: Options, progress: bool = False) -> tuple[Solution, Goodness]:
        """Least squares on the observed cells, at the rank that the rule gives."""
        _reject_unsupported(options)
        projection, first = self.stand_in, 1 + self.stand_in.condition_rank
        solution = solve(projection, options, lambda _: ())
        inverse = np.linalg.pinv(self.gram[:, :first, :first], _SINGULAR, hermitian=True)
        own = inverse @ np.dstack([self.gram[:, :first, first:], self.cross[:, :first]])
        left_over = self.gram[:, first:, :first] @ own
        moments = TaskMoments(
            self.gram[:, first:, first:] - left_over[:, :, :-1],
            self.cross[:, first:] - left_over[:, :, -1],
            self.squares - np.einsum("ti,ti->t", self.cross[:, :first], own[:, :, -1]),
            np.maximum(self.counts - projection.layout.intercept - projection.condition_rank, 0),
        )
        deviations = np.sqrt(np.where(self.squares > 0, self.squares, 1) / self.counts)
        units = deviations if options.scaling else np.ones(len(self.counts))
        matrix = _low_rank(moments, units, solution.choice.rank, progress)
        fitted, loadings = matrix.left * matrix.values, matrix.right * units[:, None]
        whole = fitted @ loadings.T
        fixed = own[:, :, -1].T - np.einsum("tij,jt->it", own[:, :, :-1], whole)
        # Coordinates in Z's span also carry the part of the predictors that Z explains.
        mean = np.r_[self.basis.centre, self.mean + self.basis.unit * fixed[0]]
        final = replace(projection, response=np.vstack([fixed[1:], whole]), mean=mean)
        coefficients = coefficients_of(final, projection.solve(fitted), loadings)
        choice = replace(solution.choice, rank=matrix.rank)
        solution = replace(solution, choice=choice, coefficients=coefficients)
        return solution, self._on_observed_cells(assess(solution), moments, matrix, units)

    def _on_observed_cells(
        self, goodness: Goodness, moments: TaskMoments, matrix: LowRank, units: Array
    ) -> Goodness:
        fits = [matrix.truncate(rank).dense().T * units[:, None] for rank in range(matrix.rank + 1)]
        gains = np.array([np.sum((moments.cross + moments.scores(b)) * b, axis=1) for b in fits])
        totals = np.where(self.squares > 0, self.squares, np.nan)
        metric = units**-2.0 / (self.squares @ units**-2.0 or np.inf)
        return replace(
            goodness,
            sigma=self.sigma,
            added=np.r_[np.diff(gains @ metric), goodness.added[matrix.rank :]],
            conditioned=float((self.squares - moments.squares) @ metric),
            by_response=gains[-1] / totals,
            of_responses=np.diff(np.nanmean(gains / totals, axis=1)),
            log_likelihood=np.nan,
        )


def _reject_unsupported(options: Options) -> None:
    if options.cross_validates or options.ridge or options.scaling == "whiten":
        raise ValueError("missing='available' takes no ridge=, rank='cv' or scaling='whiten'.")
    if options.cov_type != "nonrobust":
        raise ValueError("missing='available' takes no cov_type=. Use bootstrap(groups=...).")


def _low_rank(moments: TaskMoments, units: Array, rank: int, progress: bool) -> LowRank:
    from tracereg.bilinear.masks import fit_tasks
    from tracereg.bilinear.ranks import Request

    if not rank:
        return LowRank(
            np.zeros((moments.cross.shape[1], 0)), np.zeros(0), np.zeros((len(units), 0))
        )
    scaled = replace(
        moments, cross=moments.cross / units[:, None], squares=moments.squares / units**2
    )
    fit = fit_tasks(
        scaled, Request(rank=rank, shrink=False, maxiter=_MAX_SWEEPS, progress=progress)
    )
    if not fit.cut.converged:
        warn_unconverged(_MAX_SWEEPS)
    return fit.matrix.oriented()
