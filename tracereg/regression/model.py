"""The reduced-rank regression model: it checks and reads the data once, and fits on request."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self

import numpy as np

from tracereg.arguments import check_choice, seed_of
from tracereg.formula import (
    Argument,
    Design,
    Formula,
    Part,
    Sample,
    caller_namespace,
    read_arrays,
    read_formula,
)
from tracereg.formula.partitions import Partitions, is_dask, partition_arrays, partition_formula
from tracereg.linalg.arrays import Array
from tracereg.linalg.threads import blas_for
from tracereg.regression.available import Available
from tracereg.regression.clusters import with_clusters
from tracereg.regression.fit import Fit, fit_regression
from tracereg.regression.options import Options
from tracereg.regression.projection import Layout, Projection
from tracereg.regression.results import RegressionResults
from tracereg.regression.rows import (
    CLUSTERS,
    CONDITION,
    FOLD_GROUPS,
    OFFSET,
    PREDICTORS,
    RESPONSE,
    Training,
    design_of,
    response_of,
)
from tracereg.regression.sandwich import robust_variances

_MISSING = ("drop", "raise", "available")


class ReducedRankRegression:
    """Multivariate regression with a low-rank matrix of coefficients.

    The fit minimises ``|Y - 1a' - ZC - XB|² + penalty * rank(B)``.

    Parameters
    ----------
    Y : array or DataFrame of shape (rows, responses)
    X : array or DataFrame of shape (rows, predictors)
        Text and categorical columns of a frame are coded as factors. Dask arrays stay in Dask.
    condition : array or DataFrame of shape (rows, conditions), optional
        Z, the columns that are partialled out and not penalised.
    intercept : bool
    weights : array of shape (rows,), optional
        Inversely proportional to the rows' noise variances. A row of weight 0 is dropped.
    missing : {"drop", "raise", "available"}
        What to do with incomplete rows. "available" keeps those that lack only some responses.

    Examples
    --------
    >>> import tracereg as tr
    >>> sea = tr.datasets.elnino()
    >>> model = tr.ReducedRankRegression(sea.loc[:, "Jul":], sea.loc[:, :"Jun"])
    >>> model.fit().rank, model.fit(rank=3).matrix.shape
    (1, (6, 6))
    """

    def __init__(
        self,
        Y: Any,
        X: Any,
        condition: Any = None,
        intercept: bool = True,
        weights: Any = None,
        missing: str = "drop",
    ) -> None:
        check_choice("missing", missing, _MISSING)
        if isinstance(Y, str) or Y is None or X is None:
            raise TypeError("Y and X must be arrays or frames. For a formula, use tracereg.rsc.")
        arguments = {
            RESPONSE: Argument("Y", Y, "numbers", "y", optional=missing == "available"),
            PREDICTORS: Argument("X", X, "terms", "x"),
            CONDITION: Argument("condition", condition, "terms", "z"),
        }
        is_lazy = any(map(is_dask, (Y, X, condition, weights)))
        read = partition_arrays if is_lazy else read_arrays
        self._read(read(arguments, intercept=intercept, weights=weights, missing=missing), missing)

    @classmethod
    def from_formula(
        cls, formula: str, data: Any, weights: Any = None, missing: str = "drop"
    ) -> Self:
        """Make the model from a formula. ``tracereg.rsc`` is this method.

        Parameters
        ----------
        formula : str
            Such as ``"y1 + y2 + log(y3) ~ x*g + Condition(age)"`` or ``"cols('y*') ~ . - id"``.
            The rank penalty covers every term but the intercept and those in ``Condition()``.
        data : DataFrame or mapping
            A pandas, polars or Dask frame, or a mapping from names to columns.
        weights : column name or array, optional
        missing : {"drop", "raise", "available"}

        Examples
        --------
        >>> import tracereg as tr
        >>> crime = tr.datasets.statecrime()
        >>> tr.rsc("log(murder) + log(violent) ~ poverty + urban + Condition(single)", crime).fit()
        <RegressionResults ...: rank ..., 51 observations, R2 ...>
        """
        check_choice("missing", missing, _MISSING)
        roles, namespace = partial(_roles, missing == "available"), caller_namespace()
        read = partition_formula if is_dask(data) else read_formula
        model = cls.__new__(cls)
        model._read(
            read(formula, data, roles, namespace, weights=weights, missing=missing), missing
        )
        return model

    def _read(self, sample: Sample | Partitions, missing: str) -> None:
        self._design: Design = sample.design
        if isinstance(sample, Partitions):
            self._training = Training(sample)
        else:
            self._training = Training.of(sample.rows, sample.table)
        conditions = len(self._design[CONDITION].names) if CONDITION in self._design else 0
        layout = Layout(self._design.intercept, conditions, len(self._design[PREDICTORS].names))
        if not len(self._design[RESPONSE].names):
            raise ValueError("Y has no columns.")
        available = self._read_available(layout) if missing == "available" else None
        with self._threads():
            self._data: Projection | Available = available or self._training.projection(layout)

    def _threads(self) -> AbstractContextManager:
        width = sum(len(coding.names) for coding in self._design.codings.values())
        return blas_for(min(len(self._training.rows), width))

    def _read_available(self, layout: Layout) -> Available | None:
        rows = self._training.in_memory("missing='available'")
        seen = ~np.isnan(rows[RESPONSE].dense())
        if not (counts := seen.sum(axis=0)).all():
            name = self._design[RESPONSE].names[counts.argmin()]
            raise ValueError(f"The response {name!r} is missing in every row. Leave it out.")
        if not (used := seen.any(axis=1)).all():
            rows = rows.take(np.flatnonzero(used))
            self._training = Training.of(rows, self._training.table)
        if seen[used].all():
            return None
        return Available.of(design_of(rows), response_of(rows).dense(), rows.weights, layout)

    def fit(
        self,
        rank: int | str = "auto",
        *,
        threshold: float | None = None,
        sigma: float | None = None,
        scaling: str | None = None,
        ridge: float | str | None = None,
        cv: Any = 10,
        groups: Any = None,
        one_se: bool = False,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        progress: bool = True,
    ) -> RegressionResults:
        """Choose the rank and estimate the coefficients.

        Parameters
        ----------
        rank : int or str
            A rank, or a rule: "auto", "bsw", "klopp", "giraud", "strs", "aic", "bic", "gic", "gcv"
            or "cv". "auto" keeps the components that stand above the noise in the residuals; if
            there are no residual degrees of freedom it acts as ``ridge="auto"``.
        threshold : float, optional
            Keep the singular values at or above this instead.
        sigma : float, optional
            The standard deviation of the noise, if it is known and the noise is white.
        scaling : {None, "standardize", "whiten"}
            Weigh the responses as they are, by their variances, or by the inverse covariance of
            their noise (maximum likelihood). Coefficients stay in the original units.
        ridge : float or "auto", optional
            A ridge penalty on the predictors at unit variance; the rank is then cross-validated.
            "auto" tunes penalty, rank and shrinkage together, and is the choice for prediction.
        cv : int, column name, array or splitter
            A number of folds, groups of rows that stay in one fold, a scikit-learn splitter, or a
            list of (training, held-out) row positions.
        groups : column name or array, optional
            Rows that belong together, for folds and for clustered errors.
        one_se : bool
            Take the lowest rank within one standard error of the best cross-validation error.
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"}
            With clusters, the default rank rule, the folds and the tests respect them too.
        cov_kwds : dict, optional
            ``{"groups": column name or array}`` for clustered errors, as in statsmodels.
        random_state : int
            Seeds the folds.
        progress : bool
            Show a progress bar in a long run.

        Returns
        -------
        RegressionResults
        """
        clusters = _clusters(cov_type, dict(cov_kwds or {}), groups)
        training, folds = _with_folds(self._training, cv, groups, clusters)
        seed = seed_of(random_state)
        options = Options(
            rank, threshold, sigma, scaling, ridge, folds, bool(one_se), seed, cov_type
        )
        options = options.checked(min(len(self._design[x].names) for x in (RESPONSE, PREDICTORS)))
        splitter = partial(training.split, progress=progress)
        data = self._data
        if clusters is not None:
            training = training.unchanged().with_groups(CLUSTERS, clusters)
            data = with_clusters(data, training) if isinstance(data, Projection) else data
        with self._threads():
            fit = fit_regression(data, options, splitter, training.rows.dropped, progress)
        if one_se and not fit.folds:
            raise ValueError("one_se= has no effect without rank='cv' or ridge='auto'.")
        return RegressionResults(self._design, fit, _robust(fit, training), training)

    def __repr__(self) -> str:
        responses, predictors = (len(self._design[x].names) for x in (RESPONSE, PREDICTORS))
        return (
            f"<ReducedRankRegression: {len(self._training.rows):,} rows, {responses:,} responses, "
            f"{predictors:,} predictors; call fit()>"
        )


rsc = ReducedRankRegression.from_formula


def _roles(available: bool, formula: Formula) -> dict[str, Part]:
    if formula.lowrank or formula.by:
        raise ValueError(
            "In rsc every term outside Condition() is low-rank already. Remove lowrank(), or use "
            "MatrixCompletion, TraceRegression or MultiTaskRegression."
        )
    parts = {
        RESPONSE: Part("numbers", formula.responses, optional=available),
        PREDICTORS: Part.of_terms(formula.terms, formula.intercept, formula.condition),
    }
    if formula.condition:
        parts[CONDITION] = Part.of_terms(formula.condition, formula.intercept)
    if formula.offsets:
        parts[OFFSET] = Part("numbers", formula.offsets)
    return parts


def _with_folds(training: Training, cv: Any, groups: Any, clusters: Any) -> tuple[Training, Any]:
    """The rows with whatever ``cv`` needs, and the number of folds."""
    is_listed = isinstance(cv, list) and all(isinstance(pair, tuple | list) for pair in cv)
    is_splitter = is_listed or isinstance(cv, Iterator) or hasattr(cv, "get_n_splits")
    if not is_splitter and (isinstance(cv, str) or np.ndim(cv)):
        if groups is not None:
            raise ValueError("cv= already gives the groups, so leave out groups=.")
        cv, groups = 10, cv
    if groups is None and not is_splitter:
        groups = clusters
    if groups is not None:
        training = training.with_groups(FOLD_GROUPS, groups)
    return (training.with_splitter(cv), 10) if is_splitter else (training, cv)


def _clusters(cov_type: str, keywords: dict[str, Any], groups: Any) -> Any:
    clusters = keywords.pop("groups", groups) if cov_type == "cluster" else None
    if keywords:
        raise ValueError(
            f"cov_kwds takes only 'groups', for cov_type='cluster'; found {[*keywords]}."
        )
    if cov_type == "cluster" and clusters is None:
        raise ValueError("cov_type='cluster' needs groups=, a column name or an array.")
    return clusters


def _robust(fit: Fit, training: Training) -> tuple[Array, int] | None:
    if (cov_type := fit.options.cov_type) == "nonrobust":
        return None
    if fit.covariance is None:
        raise ValueError(
            f"cov_type={cov_type!r} needs a least-squares fit with residual degrees of freedom. "
            "Use bootstrap(groups=...) instead."
        )
    targets = fit.covariance.basis.of_params()
    variances = robust_variances(
        fit.covariance, training.unchanged(), cov_type, fit.sizes.df, targets
    )
    return variances, len(training.levels(CLUSTERS)) if cov_type == "cluster" else 0
