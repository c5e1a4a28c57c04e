"""Regressions for many tasks at once: the paper's column masks."""

from __future__ import annotations

from itertools import compress
from typing import Any, Self

import numpy as np

from tracereg.arguments import check_choice
from tracereg.bilinear.masks import MaskFit, fit_tasks
from tracereg.bilinear.ranks import MAXITER, rank_limit
from tracereg.formula import (
    Argument,
    Formula,
    Part,
    Sample,
    caller_namespace,
    read_arrays,
    read_formula,
)
from tracereg.linalg.arrays import Array
from tracereg.trace.base import outcome
from tracereg.trace.closed_form import fit_masks
from tracereg.trace.groups import Groups, Levels, group
from tracereg.trace.multitask_results import (
    MultiTaskResults,
    coded_tasks,
    task_columns,
    task_predictor,
)
from tracereg.trace.options import Options, covariance, in_order, ordinary_roles
from tracereg.trace.rows import check_response, exog_names


class MultiTaskRegression:
    """A regression for each task, with slopes that form a low-rank matrix.

    A row of task t has ``y = intercept_t + exog @ params + predictors @ A[:, t] + noise``. The
    tasks borrow strength from each other, so that one may have fewer rows than predictors.

    Parameters
    ----------
    endog : array or Series, (n,)
        The response.
    predictors : array or DataFrame, (n, p)
        The columns whose slopes differ by task.
    tasks : array or Series, (n,)
        The label of each row's task.
    exog : array or DataFrame, (n, k), optional
        Ordinary covariates, with one coefficient for all tasks.
    intercept : bool
        Whether each task has an intercept.
    missing : {"drop", "raise"}

    Examples
    --------
    >>> import tracereg as tr
    >>> sample = tr.simulate.column_masks(600, (12, 60), rank=2, sigma=0.5, random_state=0)
    >>> formula = "y ~ lowrank(cols('x*'), by=task)"
    >>> results = tr.MultiTaskRegression.from_formula(formula, sample.frame()).fit()
    >>> results.rank, results.matrix.shape
    (2, (12, 60))
    """

    def __init__(
        self,
        endog: Any,
        predictors: Any,
        tasks: Any,
        exog: Any = None,
        intercept: bool = True,
        *,
        missing: str = "drop",
    ) -> None:
        check_choice("missing", missing, ("drop", "raise"))
        if endog is None or predictors is None or tasks is None:
            raise TypeError("endog, predictors and tasks must all be given.")
        arguments = {
            "endog": Argument("endog", endog, "numbers", "y"),
            "lowrank": Argument("predictors", predictors, "terms", "x"),
            "tasks": Argument("tasks", tasks, "labels", "task"),
            "exog": Argument("exog", exog, "terms", "z"),
        }
        self._take(read_arrays(arguments, intercept=intercept, missing=missing))

    @classmethod
    def from_formula(cls, formula: str, data: Any, *, missing: str = "drop") -> Self:
        """The model of a formula such as ``"score ~ age + lowrank(x1 + x2, by=school)"``.

        Parameters
        ----------
        formula : str
            Each task has an intercept, unless the formula has ``0 +``.
        data : DataFrame or mapping
        missing : {"drop", "raise"}
        """
        check_choice("missing", missing, ("drop", "raise"))
        model = cls.__new__(cls)
        model._take(read_formula(formula, data, _roles, caller_namespace(), missing=missing))
        return model

    def _take(self, sample: Sample) -> None:
        check_response(sample.design)
        self._design, self._rows = sample.design, sample.rows
        if len(sample.rows["tasks"]) != 1:
            raise ValueError("tasks must be one column, with a label for each row.")
        self._codes, self._tasks = coded_tasks(sample.rows, sample.design)
        if sample.design.intercept and len(self._tasks) == len(self._codes):
            raise ValueError(
                f"Every task in {self._tasks.name!r} has one row, which its intercept uses up. "
                "Check that this column groups the rows."
            )

    def fit(
        self,
        rank: int | str = "auto",
        *,
        method: str = "refined",
        threshold: float | None = None,
        row_cov: Any = None,
        probabilities: Any = None,
        shrink: bool = True,
        maxiter: int = MAXITER,
        progress: bool = True,
    ) -> MultiTaskResults:
        """Estimate the matrix of slopes and its rank.

        Parameters
        ----------
        rank : int, "auto" or "klopp"
            ``"klopp"`` cuts the closed form at twice the noise level, as Theorem 2 asks.
        method : {"refined", "spectral"}
            ``"refined"`` fits the observed design, whatever it is. ``"spectral"`` is the paper's
            closed form with ``mu = sqrt(number of tasks)``, for a known distribution of the rows.
        threshold : float, optional
            Where the closed form is cut. The refined fit minimises
            ``rss / n + (threshold / mu)**2 * rank`` instead, without shrinkage.
        row_cov : array, (p, p) or (p,), optional
            For the closed form: the covariance of the predictors, by default the identity.
        probabilities : array or Series, (tasks,), optional
            For the closed form: the chance, up to a factor, that a row belongs to each task. By
            default they are equal.
        shrink : bool
            False gives least squares at the rank, with free intercepts.
        maxiter : int
            The most sweeps at any one rank.
        progress : bool
            Show a bar if the fit takes over two seconds.

        Returns
        -------
        MultiTaskResults
        """
        design, (p, tasks) = self._design, (len(self._design["lowrank"].names), len(self._tasks))
        options = Options(method, rank, threshold, shrink, maxiter, progress)
        options.check(min(p, tasks), row_cov=row_cov, probabilities=probabilities)
        columns, request = task_columns(self._rows), options.request(len(self._rows), tasks**0.5)
        if not options.spectral:
            rank_limit(columns.width - 1, request.rank, spare=1)
        groups = group(columns, self._codes, len(exog_names(design)), design.intercept)
        if options.spectral:
            cov = covariance("row_cov", row_cov, design["lowrank"].names)
            fit = fit_masks(
                columns, self._codes, groups, options.rule(), cov, self._shares(probabilities)
            )
            return self._results(options, fit, groups, pooled=False)
        return self._results(options, fit_tasks(groups.moments, request), groups, request.shrinks)

    def __repr__(self) -> str:
        sizes = f"{len(self._rows):,} rows, {len(self._tasks):,} tasks"
        return f"<MultiTaskRegression: {sizes}; call fit()>"

    def _results(
        self, options: Options, fit: MaskFit, groups: Groups, pooled: bool
    ) -> MultiTaskResults:
        """Add the intercepts, which are `pooled` or free, and the labels."""
        design, rows, params = self._design, self._rows, fit.ordinary.params
        groups, slopes, scale = groups.net_of(params), fit.matrix.dense().T, fit.ordinary.scale
        levels = Levels.learn(groups, slopes, scale if pooled else 0)
        coefficients = np.column_stack([levels.intercepts(groups, slopes, scale), slopes])
        fitted, names = task_predictor(rows, self._codes, coefficients, params), exog_names(design)
        aliased = list(compress([*design["lowrank"].names, *names], fit.aliased))
        training, summed = outcome(options, fit, names, aliased, rows, fitted, design.intercept)
        tasks = self._tasks, groups.counts, fit.population, levels
        return MultiTaskResults(design, training, summed, coefficients, *tasks)

    def _shares(self, probabilities: Any) -> Array:
        count = len(self._tasks)
        if probabilities is None:
            return np.full(count, 1 / count)
        shares = in_order("probabilities", probabilities, self._tasks)
        if shares.shape != (count,) or not (np.isfinite(shares) & (shares > 0)).all():
            raise ValueError(f"probabilities must be {count} positive numbers, one for each task.")
        return shares / shares.sum()


def _roles(formula: Formula) -> dict[str, Part]:
    example = "y ~ lowrank(x1 + x2, by=task)"
    roles = ordinary_roles(formula, example)
    if formula.by is None:
        raise ValueError(f"lowrank() needs by= to name the tasks, as in {example!r}.")
    slopes = Part.of_terms(formula.lowrank[0], formula.intercept)
    return roles | {"lowrank": slopes, "tasks": Part("labels", [formula.by])}
