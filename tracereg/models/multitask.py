"""Regressions for many tasks at once: the paper's column masks."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import pandas as pd

from tracereg.core.options import MAXITER, TOL
from tracereg.data.containers import Argument
from tracereg.data.families import Families
from tracereg.data.table import Role
from tracereg.data.time import is_time, timing_of
from tracereg.data.types import UserData
from tracereg.formula.coding import Part
from tracereg.formula.namespace import caller_namespace
from tracereg.formula.parser import Formula
from tracereg.formula.reading import Parts, Sample, read_arrays, read_formula
from tracereg.models.base import Model, check_one_response, lowrank_terms, ordinary_parts, with_axes
from tracereg.models.families import with_family
from tracereg.models.options import chances, common_options, covariance, serial_request
from tracereg.results.multitask import MultiTaskResults, task_solver
from tracereg.solvers.series.learning import with_serial


class MultiTaskRegression(Model):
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
    weights : array of shape (n,), optional
        Inversely proportional to the noise variances. An observation of weight 0 is dropped.
    missing : {"drop", "raise"}
    family : str or statsmodels family
        "gaussian", "binomial", "poisson" or "negbin".
    trials : int or array of shape (n,), optional
        For a binomial response that counts successes.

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
        endog: UserData,
        predictors: UserData,
        tasks: UserData,
        exog: UserData = None,
        intercept: bool = True,
        *,
        weights: UserData = None,
        missing: str = "drop",
        family: UserData = "gaussian",
        trials: UserData = None,
    ) -> None:
        if endog is None or predictors is None or tasks is None:
            raise TypeError("endog, predictors and tasks must all be given.")
        arguments: dict[Role, Argument] = {
            "response": Argument("endog", endog, "numbers", "y"),
            "predictors": Argument("predictors", predictors, "terms", "x"),
            "column": Argument("tasks", tasks, "labels", "task"),
            "covariates": Argument("exog", exog, "terms", "z"),
        }
        families = Families(family, trials)
        self._take(read_arrays(arguments, intercept, weights, missing, families), families)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: UserData,
        *,
        weights: UserData = None,
        missing: str = "drop",
        family: UserData = "gaussian",
        trials: UserData = None,
    ) -> Self:
        """The model of a formula such as ``"score ~ age + lowrank(x1 + x2, by=school)"``.

        Parameters
        ----------
        formula : str
            Each task has an intercept, unless the formula has ``0 +``.
        data : DataFrame or mapping
        weights : column name or array, optional
        missing : {"drop", "raise"}
        family, trials
            As in the constructor. The trials may be the name of a column.
        """
        families = Families(family, trials)
        sample = read_formula(formula, data, _roles, caller_namespace(), weights, missing, families)
        return cls._of(sample, families)

    def _take(self, sample: Sample, families: Families) -> None:
        check_one_response(sample)
        rows = sample.rows.in_memory("MultiTaskRegression")
        tasks = rows.labels("column")
        if sample.design.intercept and len(tasks) == len(rows):
            raise ValueError(
                f"Every task in {tasks.name!r} has one row, which its intercept uses up. "
                "Check that this column groups the rows."
            )
        if rows.block.times is None and is_time(rows.index):  # Tasks may share their times.
            timing = timing_of(pd.MultiIndex.from_arrays([rows.block.column_codes, rows.index]))
            timed = replace(rows, block=replace(rows.block, times=timing.ranks))
            sample = sample._replace(rows=timed)
        super()._take(with_axes(sample, sample.design.names("predictors"), tasks), families)

    def fit(
        self,
        rank: int | str = "auto",
        *,
        method: str = "auto",
        threshold: float | None = None,
        sigma: float | None = None,
        row_cov: UserData = None,
        probabilities: UserData = None,
        shrink: bool = True,
        serial: bool | float | str = "auto",
        robust: bool = False,
        maxiter: int = MAXITER,
        tol: float = TOL,
        progress: bool = True,
    ) -> MultiTaskResults:
        """Estimate the matrix of slopes and its rank.

        Parameters
        ----------
        rank : int, "auto" or "klopp"
            ``"klopp"`` cuts the closed form at twice the noise level, as Theorem 2 asks. With
            shrinkage, components of a given rank that the data do not support at all are left out.
        method : {"auto", "refined", "spectral"}
            ``"refined"`` fits the observed design, whatever it is. ``"spectral"`` is the paper's
            closed form with ``mu = sqrt(number of tasks)``, for a known distribution of the rows.
            ``"auto"`` is ``"refined"`` unless an argument belongs to the closed form alone.
        threshold : float, optional
            Where the closed form is cut. The refined fit minimises
            ``rss / n + (threshold / mu)**2 * rank`` instead, without shrinkage.
        sigma : float, optional
            The standard deviation of the noise, if it is known. It is then not estimated.
        row_cov : array, (p, p) or (p,), optional
            For the closed form: the covariance of the predictors, by default the identity.
        probabilities : array or Series, (tasks,), optional
            For the closed form: the chance, up to a factor, that a row belongs to each task. By
            default they are equal.
        shrink : bool
            False gives least squares at the rank, with free intercepts.
        serial : "auto", bool or float
            The correlation of neighbouring rows' noise in each task, which is filtered out.
            ``"auto"`` learns it if a test shows one, and True always does.
        robust : bool
            Set outlying observations aside. ``row_weights`` then has 0 for them.
        maxiter : int
            The most sweeps at any one rank.
        tol : float
            How close to convergence the fit must come. Halving it about halves what is left.
        progress : bool
            Show a bar if the fit takes over two seconds.

        Returns
        -------
        MultiTaskResults
        """
        design = self._design
        options = common_options(
            rank=rank,
            highest_rank=min(design.shape),
            method=method,
            default_method="refined",
            for_closed_form={"row_cov": row_cov, "probabilities": probabilities},
            threshold=threshold,
            sigma=sigma,
            maxiter=maxiter,
            tol=tol,
            robust=robust,
            progress=progress,
        )
        options = replace(
            options,
            shrink=bool(shrink),
            row_cov=covariance("row_cov", row_cov, design.row_labels),
            column_cov=chances("probabilities", probabilities, design.column_labels),
        )
        options = with_family(options, self._family)
        request = serial_request(serial, options)
        fit = task_solver()
        independent = self._solve(fit, options)
        block = self._rows.in_memory("MultiTaskRegression").block
        options, estimate = with_serial(fit, block, options, independent, request)
        return MultiTaskResults(design, options, estimate, self._rows)


def _roles(formula: Formula) -> Parts:
    example = "y ~ lowrank(x1 + x2, by=task)"
    slopes = lowrank_terms(formula, example)
    if formula.by is None:
        raise ValueError(f"lowrank() needs by= to name the tasks, as in {example!r}.")
    return {**ordinary_parts(formula), "predictors": slopes, "column": Part("labels", [formula.by])}
