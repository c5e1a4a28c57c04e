"""The results of a multi-task regression."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.core.rows import Block
from tracereg.core.solver import Solver
from tracereg.data.rows import MemoryRows
from tracereg.data.table import Role
from tracereg.data.types import UserData
from tracereg.estimates.tasks import TaskDetail
from tracereg.formula.new_rows import PREDICTING, Given, read_new
from tracereg.inference import resampling, series_samples
from tracereg.linalg.arrays import Array, Indices, row_squares
from tracereg.report import Line, Report, Section, number
from tracereg.results import summary
from tracereg.results.base import Results, Scheme
from tracereg.results.labelling import labels_of
from tracereg.results.prediction import Prediction
from tracereg.results.trace import series_scheme
from tracereg.solvers.reweighted import extended, with_families
from tracereg.solvers.series.filtering import with_filtered_rank
from tracereg.solvers.tasks import solver

_MOST_LISTED = 6


def task_solver() -> Solver[TaskDetail]:
    return with_filtered_rank(with_families(solver.fit))


def _tasks_lie_in_clusters(block: Block) -> bool:
    if block.clusters is None:
        return False
    cluster_of = np.zeros(block.shape[1], np.intp)
    cluster_of[block.column_codes] = block.clusters
    return bool(np.array_equal(cluster_of[block.column_codes], block.clusters))


class MultiTaskResults(Results[TaskDetail, pd.Series]):
    """A fitted `MultiTaskRegression`. Its matrix has the slopes, predictors by tasks.

    ``params`` are the average intercept and the covariates' coefficients, and `task_params` has
    what differs by task.
    """

    _MODEL = "multitask"

    @property
    def _solver(self) -> Solver[TaskDetail]:
        return task_solver()

    @property
    def task_params(self) -> pd.DataFrame:
        """Each task's intercept, if the model has them, above its slopes."""
        if not self.design.intercept:
            return self.matrix
        return self._by_task_term(self.estimate.detail.intercepts, self.matrix)

    @property
    def task_bse(self) -> pd.DataFrame:
        """Standard errors of `task_params`."""
        slopes = self.matrix_bse
        variances = self.estimate.detail.intercept_variances(self.estimate.matrix)
        assert variances is not None
        return self._by_task_term(np.sqrt(variances), slopes) if self.design.intercept else slopes

    def _by_task_term(self, intercepts: Array, slopes: pd.DataFrame) -> pd.DataFrame:
        values = np.vstack([intercepts, slopes])
        return pd.DataFrame(values, self._task_terms, self.design.column_labels, copy=False)

    @property
    def _task_terms(self) -> pd.Index:
        return labels_of(["Intercept"] * self.design.intercept + [*self.design.row_labels])

    @property
    def cov_re(self) -> pd.DataFrame:
        """The covariance of the intercept and slopes over all tasks like these: that of the random
        effects in a mixed model."""
        root = self._effects_root
        return pd.DataFrame(root @ root.T, self._task_terms, self._task_terms, copy=False)

    @property
    def variance_components(self) -> pd.DataFrame:
        """The ``variance`` and ``std_dev`` of each term of `cov_re`, and of any Gaussian noise."""
        variances = np.append(row_squares(self._effects_root), self.scale)
        terms = labels_of([*self._task_terms, "Residual"])
        table = pd.DataFrame({"variance": variances, "std_dev": np.sqrt(variances)}, terms)
        return table.iloc[:-1] if self.options.family else table

    @property
    def _effects_root(self) -> Array:
        root = self.estimate.detail.effects_root
        if root is None:
            raise ValueError("These results were saved without variance components. Fit again.")
        return root if self.design.intercept else root[1:]

    @property
    def serial(self) -> float:
        """The correlation of neighbouring rows' noise that the estimate allows for, or 0."""
        return self.options.serial if self.options.filters_estimate else 0.0

    def predict(
        self,
        new: UserData = None,
        tasks: UserData = None,
        exog: UserData = None,
        *,
        which: str = "mean",
    ) -> pd.Series:
        """Predict the response for any rows, with NaN where a predictor is missing.

        An unseen task is taken to be an average one with its covariates.

        Parameters
        ----------
        new : DataFrame, mapping or array, optional
            Data for the formula or, for a model made from arrays, the predictors. By default, the
            training rows.
        tasks, exog : array, optional
            The other arguments of a model that was made from arrays.
        which : {"mean", "link"}
            With a family, the scale of the responses or that of the linear predictor.
        """
        return self._predict(None if new is None else self._new_rows(new, tasks, exog), which)

    def get_prediction(
        self,
        new: UserData = None,
        tasks: UserData = None,
        exog: UserData = None,
        weights: UserData = None,
    ) -> Prediction[pd.Series]:
        """Predictions with standard errors and intervals, given the rank.

        Parameters
        ----------
        new, tasks, exog
            As for `predict`.
        weights : float, column name or array of shape (rows,)
            The weights of the new observations, which divide their task's noise variance. By
            default 1, or the training rows' own.
        """
        rows = None if new is None else self._new_rows(new, tasks, exog)
        prediction = self._prediction(rows, new, weights)
        index = prediction.predicted_mean.index
        is_unseen = np.zeros(len(index), bool)
        if rows is not None:
            is_unseen = rows.spread(rows.block.column_codes.astype(float)) < 0
        return replace(prediction, unseen=pd.Series(is_unseen, index, name="unseen"))

    def _new_rows(self, new: UserData, tasks: UserData, exog: UserData) -> MemoryRows:
        others: dict[Role, Given] = {
            "column": Given("tasks", tasks),
            "covariates": Given("exog", exog),
        }
        rows = read_new(self.design, new, others).in_memory("predict()")
        return rows.located("column", self.design.column_labels)

    def with_tasks(
        self, new: UserData, endog: UserData = None, tasks: UserData = None, exog: UserData = None
    ) -> Self:
        """Results that also know new tasks, from as little as one row of each.

        Nothing is refitted. A new task's slopes lie in the span of the others', and are drawn
        towards their average as far as its own rows leave them in doubt.

        Parameters
        ----------
        new : DataFrame, mapping or array
            Data for the formula, response included, or else the predictors. If the model's weights
            were a column, these rows need it too; otherwise each has the weight 1.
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
        others: dict[Role, Given] = {
            "response": Given("endog", endog),
            "column": Given("tasks", tasks),
            "covariates": Given("exog", exog),
        }
        roles: list[Role] = ["response", *PREDICTING]
        if "weights" not in self.design.unnamed:
            roles.append("weights")
        self.design.check_trials(roles)
        rows = read_new(self.design, new, others, roles).in_memory("with_tasks()")
        self._check_outcomes(rows)
        found = rows.labels("column")
        known = found[found.isin(self.design.column_labels)]
        if found.empty or len(known):
            problem = (
                f"tasks that the model has: {listing(known)}" if len(known) else "no complete row"
            )
            raise ValueError(f"with_tasks() needs rows of new tasks, but found {problem}.")
        located = replace(rows.block, column=rows.block.column_codes + self.design.shape[1])
        extend = partial(solver.with_new_tasks, self.estimate, rows.block, self.options)
        estimate = extended(extend, rows.block, located, self.estimate, self.options)
        design = replace(self.design, column_labels=self.design.column_labels.append(found))
        return type(self)(design, self.options, estimate, self.rows)

    def _scheme(self, problem: resampling.Problem) -> Scheme:
        """Tasks are resampled if there are average slopes, which vary with the tasks that were
        drawn, or if each task lies in one cluster, whose sign would hardly move its slopes."""
        block = problem.block
        if not (self.estimate.detail.has_average_slopes or _tasks_lie_in_clusters(block)):
            return series_scheme(self.estimate, problem, super()._scheme)
        options = replace(problem.options, rank=self.rank, threshold=None)
        draw = resampling.with_replacement(problem._replace(options=options), lines="column")
        return Scheme(draw, keeps_matrix=False, starts_warm=False)

    def _fold_units(self, block: Block, folds: int) -> Indices:
        return series_samples.fold_units(block, self.options, folds)

    def _report(self) -> Report:
        counts = self.estimate.detail.counts
        fewest = counts.min()
        rows = f"{fewest:,}" if fewest == counts.max() else f"{fewest:,} to {counts.max():,}"
        parts = [self._by_task()]
        notes = list(summary.closed_form_notes(self))
        if len(self.params):
            parts.append(summary.coefficients(self, has_errors=True))
        function = self.estimate.noise.by_design
        spread = []
        if function is not None:
            names = self.design.names("covariates").append(self.design.names("predictors"))
            grows = summary.names(dict.fromkeys(names[function.columns[function.weights > 0]]))
            spread.append(f"a level for each task, which varies with {grows}")
        own = summary.Description(
            title="Multi-Task Regression",
            data=[
                Line("Tasks", f"{len(counts):,} ({rows} rows)"),
                Line("Predictors", f"{len(self.design.row_labels):,}"),
                *summary.method_lines(self),
            ],
            fit=[summary.rsquared_line(self)],
            full_rank=len(self.estimate.selection.singular_values),
            sigma_source=f"on {self.df_resid:,.0f} df",
            parts=[*summary.noise_lines(self, *spread), *parts],
            notes=notes,
        )
        return summary.report(self, own)

    def _by_task(self) -> Section | Line:
        table = self.task_params
        if len(table) > _MOST_LISTED:
            return Line("By task", f"{len(table):,} terms: see .task_params")
        header = ["By task", "Lowest", "Median", "Highest"]
        ranges = np.percentile(table, [0, 50, 100], axis=1).T
        if self.estimate.detail.effects_root is not None:
            header.append("Std. dev.")
            deviations = self.variance_components["std_dev"].iloc[: len(table)]
            ranges = np.column_stack([ranges, deviations])
        rows = [
            [str(name), *map(number, row)] for name, row in zip(table.index, ranges, strict=True)
        ]
        return Section(header, rows)
