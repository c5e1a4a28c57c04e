"""The results of a trace regression."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import check_size
from tracereg.formula import Design, Encoded
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns
from tracereg.records import record
from tracereg.report.content import Section, number
from tracereg.report.plots.trace import stems
from tracereg.trace.base import Outcome, TermResults, Training
from tracereg.trace.rows import exog as exog_of
from tracereg.trace.rows import new_rows

_MOST_LISTED = 10


def linear_predictor(rows: Encoded, coefficients: Array, params: Array) -> Array:
    """Without the offset. `params` starts with the intercept if there is one."""
    term, others = rows["lowrank"], exog_of(rows)
    if not isinstance(term, Columns):
        if len(rows) and term.shape[1:] != coefficients.shape:
            raise ValueError(
                f"The model was fitted to matrices of shape {coefficients.shape}, but each of the "
                f"new ones has shape {term.shape[1:]}."
            )
        term = Columns.of(term.reshape(len(rows), coefficients.size))
    intercept, slopes = np.split(params, [len(params) - others.width])
    weights = np.concatenate([coefficients.ravel(), slopes])
    return term.beside(others).times(weights[:, None])[:, 0] + intercept.sum()


@record("trace_results", frozen=False)
class TraceResults(TermResults):
    """A fitted `TraceRegression`.

    It has all that `tracereg.results.Results` lists. ``params``, ``bse``, ``tvalues``, ``pvalues``
    and ``conf_int()`` are those of the intercept and the ordinary covariates.
    """

    _design: Design
    _training: Training | None
    _outcome: Outcome
    _coefficients: Array
    _labels: tuple[pd.Index, ...]

    @property
    def matrix(self) -> pd.DataFrame:
        """The estimated (m1, m2) matrix."""
        return pd.DataFrame(self._coefficients, *self._labels, copy=True)

    def predict(self, new: Any = None, exog: Any = None) -> pd.Series:
        """Predict the response, with NaN where a predictor is missing.

        Parameters
        ----------
        new : mapping, DataFrame or array, optional
            Data for the formula or, for a model made from arrays, the predictors in the form in
            which they were fitted. By default, the training rows.
        exog : array or DataFrame, optional
            The covariates of a model that was made from arrays.
        """
        if new is None:
            return self.fittedvalues
        rows = new_rows(
            self._design, new if self._design.formula else self._stacked(new), exog=exog
        )
        params = self._outcome.ordinary.params
        return self._predictions(rows, linear_predictor(rows, self._coefficients, params))

    def _stacked(self, new: Any) -> Any:
        single = isinstance(new, np.ndarray) and new.shape == self._coefficients.shape
        return new[None] if single else new

    def _heading(self) -> tuple[str, list[tuple[str, str]]]:
        shape = " x ".join(f"{size:,}" for size in self._coefficients.shape)
        return "Trace Regression", [("Matrices", shape)]


@record("diagonal_results", frozen=False)
class DiagonalResults(TraceResults):
    """A fitted `TraceRegression` with ``structure="diagonal"``; ``rank`` counts the non-zeros."""

    @property
    def coefficients(self) -> pd.Series:
        """The coefficient of each predictor in ``lowrank()``: the diagonal of `matrix`."""
        return pd.Series(self._coefficients, self._labels[0], copy=True)

    @property
    def matrix(self) -> pd.DataFrame:
        """The estimated diagonal (p, p) matrix."""
        (names,) = self._labels
        check_size(len(names), len(names), "The matrix", "Its diagonal is .coefficients.")
        return pd.DataFrame(np.diag(self._coefficients), names, names)

    def plot_matrix(self, ax: Any = None) -> Any:
        """Plot the non-zero coefficients; return the axes."""
        return stems(self.coefficients, ax)

    def _stacked(self, new: Any) -> Any:
        return diagonals(new)

    def _heading(self) -> tuple[str, list[tuple[str, str]]]:
        return "Trace Regression, Diagonal", [("Predictors", f"{len(self._coefficients):,}")]

    def _rule(self) -> str:
        return super()._rule().replace("evidence", "best subset")

    def _term_parts(self) -> list[Section | tuple[str, str]]:
        kept = self.coefficients[self._coefficients != 0]
        if kept.empty or len(kept) > _MOST_LISTED:
            return [("Selected", f"{len(kept)}: see .coefficients" if len(kept) else "none")]
        return [Section(["Selected", "Estimate"], [[str(x), number(y)] for x, y in kept.items()])]


def diagonals(predictors: Any) -> Any:
    """A stack of diagonal matrices as their diagonals; anything else as it is."""
    if not isinstance(predictors, np.ndarray) or predictors.ndim != 3:
        return predictors
    entries = np.diagonal(predictors, axis1=1, axis2=2)
    square = predictors.shape[1] == predictors.shape[2]
    if not square or np.count_nonzero(entries) != np.count_nonzero(predictors):
        raise ValueError(
            "With structure='diagonal' the matrices must be diagonal, or be given as an (n, p) "
            "table of their diagonals."
        )
    return entries
