"""The results of a trace regression."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tracereg.core.estimate import D, Estimate
from tracereg.core.rows import Block
from tracereg.core.solver import Solver
from tracereg.data.containers import diagonals
from tracereg.data.rows import MemoryRows
from tracereg.data.types import UserData
from tracereg.estimates.trace import TraceDetail
from tracereg.formula.new_rows import Given, read_new
from tracereg.inference import series_samples
from tracereg.inference.resampling import Problem
from tracereg.linalg.arrays import Indices
from tracereg.linalg.columns import Columns
from tracereg.report import Line, Report, Section, number
from tracereg.report.plots.trace import stems
from tracereg.results import summary
from tracereg.results.base import Results, Scheme
from tracereg.results.prediction import Prediction
from tracereg.solvers.matrices import solver as matrices
from tracereg.solvers.reweighted import with_families
from tracereg.solvers.series.filtering import with_filter, with_filtered_rank
from tracereg.solvers.subsets import solver as subsets

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LISTED = 10


def trace_solver(is_diagonal: bool) -> Solver[TraceDetail]:
    gaussian = with_filter(subsets.fit if is_diagonal else matrices.fit)
    return with_filtered_rank(with_families(gaussian))


def series_scheme(
    estimate: Estimate[D], problem: Problem, usual: Callable[[Problem], Scheme]
) -> Scheme:
    """The bootstrap of a model of one response, whose rows may be serial."""
    block, options = problem
    if options.serial and options.family is not None:
        # Draws from the family would be independent. Runs that are drawn form no series.
        clusters = series_samples.runs(block) if block.clusters is None else block.clusters
        return usual(Problem(replace(block, clusters=clusters), replace(options, serial=0.0)))
    if options.serial and block.clusters is None:
        return Scheme(series_samples.bootstrap_draw(estimate, problem))
    return usual(problem)


class TraceResults(Results[TraceDetail, pd.Series]):
    """A fitted `TraceRegression`.

    With ``structure="diagonal"`` the matrix is (p, p), and ``rank`` counts its non-zero entries.
    """

    _MODEL = "trace"

    @property
    def _is_diagonal(self) -> bool:
        return self.estimate.detail.is_diagonal

    @property
    def _solver(self) -> Solver[TraceDetail]:
        return trace_solver(self._is_diagonal)

    @property
    def coefficients(self) -> pd.Series:
        """In the diagonal design, the coefficient of each predictor: the diagonal of `matrix`."""
        if not self._is_diagonal:
            raise ValueError("coefficients belongs to structure='diagonal'. Use .matrix.")
        return pd.Series(self.estimate.detail.entries(self.estimate.matrix), self.design.row_labels)

    @property
    def serial(self) -> float:
        """The correlation of neighbouring rows' noise that the estimate allows for, or 0."""
        return self.options.serial if self.options.filters_estimate else 0.0

    def predict(
        self, new: UserData = None, exog: UserData = None, *, which: str = "mean"
    ) -> pd.Series:
        """Predict the response, with NaN where a predictor is missing.

        Parameters
        ----------
        new : mapping, DataFrame or array, optional
            Data for the formula or, for a model made from arrays, the predictors in the form in
            which they were fitted. By default, the training rows.
        exog : array or DataFrame, optional
            The covariates of a model that was made from arrays.
        which : {"mean", "link"}
            With a family, the scale of the responses or that of the linear predictor.
        """
        return self._predict(None if new is None else self._new_rows(new, exog), which)

    def get_prediction(
        self, new: UserData = None, exog: UserData = None, weights: UserData = None
    ) -> Prediction[pd.Series]:
        """Predictions with standard errors and intervals, given the rank.

        Parameters
        ----------
        new, exog
            As for `predict`.
        weights : float, column name or array of shape (rows,)
            The weights of the new observations, which divide their noise variance. By default 1,
            or the training rows' own.
        """
        return self._prediction(None if new is None else self._new_rows(new, exog), new, weights)

    def _new_rows(self, new: UserData, exog: UserData) -> MemoryRows:
        shape = self.design.shape
        if self.design.formula is None and self._is_diagonal:
            new = diagonals(new)
        elif isinstance(new, np.ndarray) and new.shape == shape:
            new = new[None]
        read = read_new(self.design, new, {"covariates": Given("exog", exog)})
        rows = read.in_memory("predict()")
        if not self._is_diagonal and rows.block.shape != shape:
            if not len(rows):  # No matrix was left to take the shape from.
                predictors = Columns.of(np.empty((0, shape[0] * shape[1])))
                return replace(rows, block=replace(rows.block, predictors=predictors))
            raise ValueError(
                f"The model was fitted to matrices of shape {shape}, but each of the new ones has "
                f"shape {rows.block.shape}."
            )
        return rows

    def plot_matrix(self, ax: Axes | None = None) -> Axes:
        """Plot the matrix as a heat map or, if it is diagonal, its non-zero entries."""
        return stems(self.coefficients, ax) if self._is_diagonal else super().plot_matrix(ax)

    def _scheme(self, problem: Problem) -> Scheme:
        return series_scheme(self.estimate, problem, super()._scheme)

    def _fold_units(self, block: Block, folds: int) -> Indices:
        return series_samples.fold_units(block, self.options, folds)

    def _report(self) -> Report:
        rows, columns = self.design.shape
        size = Line("Matrices", f"{rows:,} x {columns:,}")
        parts: list[Section | Line] = [*summary.noise_lines(self)]
        if self._is_diagonal:
            size = Line("Predictors", f"{rows:,}")
            parts.append(self._selected())
        notes = list(summary.closed_form_notes(self))
        if share := self.estimate.detail.ridge_share:
            notes.append(
                f"No low rank stands out, so the estimate is {share:.0%} ridge regression. "
                "Its rank counts the components that matter for prediction."
            )
        if len(self.params):
            parts.append(summary.coefficients(self, has_errors=True))
            notes.append(summary.conditional_note())
        own = summary.Description(
            title="Trace Regression, Diagonal" if self._is_diagonal else "Trace Regression",
            data=[size, *summary.method_lines(self)],
            fit=[summary.rsquared_line(self)],
            full_rank=min(rows, columns),
            sigma_source=f"on {self.df_resid:,.0f} df",
            parts=parts,
            notes=notes,
            shows_spectrum=not self._is_diagonal,
        )
        return summary.report(self, own)

    def _selected(self) -> Section | Line:
        coefficients = self.coefficients
        kept = coefficients[coefficients.to_numpy() != 0]
        if kept.empty or len(kept) > _MOST_LISTED:
            return Line("Selected", f"{len(kept)}: see .coefficients" if len(kept) else "none")
        return Section(["Selected", "Estimate"], [[str(x), number(y)] for x, y in kept.items()])
