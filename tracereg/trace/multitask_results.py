"""The results of a multi-task regression."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.bilinear.masks import adapt
from tracereg.bilinear.population import Population
from tracereg.formula import Design, Encoded
from tracereg.formula.values import factorize
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns, chunks
from tracereg.records import record
from tracereg.report.content import Section, number
from tracereg.trace.base import Outcome, TermResults, Training
from tracereg.trace.groups import Levels, group
from tracereg.trace.rows import exog as exog_of
from tracereg.trace.rows import new_rows, response, with_intercept

_MOST_LISTED = 6


def coded_tasks(rows: Encoded, design: Design) -> tuple[Array, pd.Index]:
    """Each row's task as a number, and the tasks that occur, sorted."""
    name = "task" if "tasks" in design.unnamed else design["tasks"].names[0]
    return factorize(rows["tasks"][0], name)


def task_columns(rows: Encoded) -> Columns:
    return rows["lowrank"].beside(exog_of(rows), Columns.of(response(rows)[:, None]))


def task_predictor(rows: Encoded, codes: Array, coefficients: Array, params: Array) -> Array:
    """Without the offset. Each task's row of `coefficients` starts with its intercept."""
    values = exog_of(rows).times(params[:, None])[:, 0] + coefficients[codes, 0]
    for part in chunks(len(codes), coefficients.shape[1]):
        values[part] += np.einsum(
            "ij,ij->i", rows["lowrank"].read(part), coefficients[codes[part], 1:]
        )
    return values


@record("multitask_results", frozen=False)
class MultiTaskResults(TermResults):
    """A fitted `MultiTaskRegression`.

    It has all that `tracereg.results.Results` lists. ``params``, ``bse``, ``tvalues``, ``pvalues``
    and ``conf_int()`` are those of the ordinary covariates, and `task_params` has the rest.
    """

    _design: Design
    _training: Training | None
    _outcome: Outcome
    _coefficients: Array
    _tasks: pd.Index
    _counts: Array
    _population: Population
    _levels: Levels

    @property
    def matrix(self) -> pd.DataFrame:
        """The slopes, predictors by tasks."""
        names = self._design["lowrank"].names
        return pd.DataFrame(self._coefficients[:, 1:].T, names, self._tasks, copy=True)

    @property
    def task_params(self) -> pd.DataFrame:
        """Each task's intercept, if the model has them, above its slopes."""
        names = with_intercept(self._design["lowrank"].names, self._design)
        return pd.DataFrame(self._coefficients[:, -len(names) :].T, names, self._tasks, copy=True)

    def predict(self, new: Any = None, tasks: Any = None, exog: Any = None) -> pd.Series:
        """Predict the response for rows of known tasks, with NaN where a predictor is missing.

        Parameters
        ----------
        new : DataFrame, mapping or array, optional
            Data for the formula or, for a model made from arrays, the predictors. By default, the
            training rows.
        tasks, exog : array, optional
            The other arguments of a model that was made from arrays.
        """
        if new is None:
            return self.fittedvalues
        rows = new_rows(self._design, new, tasks=tasks, exog=exog)
        codes, found = coded_tasks(rows, self._design)
        if (known := self._tasks.get_indexer(found)).min(initial=0) < 0:
            raise ValueError(
                f"The model has not seen the {found.name} {listing(map(repr, found[known < 0]))}; "
                f"it knows {listing(map(repr, self._tasks))}. To add a task from a few of its "
                "rows, use with_tasks()."
            )
        params = self._outcome.ordinary.params
        return self._predictions(
            rows, task_predictor(rows, known[codes], self._coefficients, params)
        )

    def with_tasks(self, new: Any, endog: Any = None, tasks: Any = None, exog: Any = None) -> Self:
        """Results that also know new tasks, from as little as one row of each.

        Nothing is refitted. A new task's slopes lie in the span of the others', and are drawn
        towards their average as far as its own rows leave them in doubt.

        Parameters
        ----------
        new : DataFrame, mapping or array
            Data for the formula, response included, or else the predictors.
        endog, tasks, exog : array, optional
            The other arguments of a model that was made from arrays.

        Returns
        -------
        MultiTaskResults
            Its `matrix`, `task_params` and `predict` cover the new tasks too.

        Examples
        --------
        >>> import tracereg as tr
        >>> data = tr.simulate.column_masks(600, (12, 60), rank=2, random_state=0).frame()
        >>> formula = "y ~ lowrank(cols('x*'), by=task)"
        >>> results = tr.MultiTaskRegression.from_formula(formula, data[data.task < 59]).fit()
        >>> results.with_tasks(data[data.task == 59].head(4)).matrix[59].shape
        (12,)
        """
        rows = new_rows(self._design, new, endog=endog, tasks=tasks, exog=exog)
        codes, found = coded_tasks(rows, self._design)
        if found.empty or (known := found[found.isin(self._tasks)]).size:
            problem = (
                "no complete row" if found.empty else f"tasks that the model has: {listing(known)}"
            )
            raise ValueError(f"with_tasks() needs rows of new tasks, but found {problem}.")
        ordinary = self._outcome.ordinary
        groups = group(task_columns(rows), codes, len(ordinary.params), self._design.intercept)
        groups, scale = groups.net_of(ordinary.params), np.nan_to_num(ordinary.scale)
        slopes = adapt(self._population, groups.moments, scale)
        added = np.column_stack([self._levels.intercepts(groups, slopes, scale), slopes])
        return self._replaced(
            _coefficients=np.vstack([self._coefficients, added]), _tasks=self._tasks.append(found)
        )

    def _heading(self) -> tuple[str, list[tuple[str, str]]]:
        fewest, most = self._counts.min(), self._counts.max()
        rows = f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}"
        sizes = [
            ("Tasks", f"{len(self._counts):,} ({rows} rows)"),
            ("Predictors", f"{len(self._design['lowrank'].names):,}"),
        ]
        return "Multi-Task Regression", sizes

    def _term_parts(self) -> list[Section | tuple[str, str]]:
        table = self.task_params
        if len(table) > _MOST_LISTED:
            return [*super()._term_parts(), ("By task", f"{len(table):,} terms: see .task_params")]
        spread = np.percentile(table, [0, 50, 100], axis=1).T
        rows = [
            [str(name), *map(number, row)] for name, row in zip(table.index, spread, strict=True)
        ]
        return [*super()._term_parts(), Section(["By task", "Lowest", "Median", "Highest"], rows)]
