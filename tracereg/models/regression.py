"""The reduced-rank regression model: it checks and reads the data once, and fits on request."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from operator import add
from typing import Self

import numpy as np

from tracereg.arguments import Seed, check_choice, check_integer, check_nonnegative, seed_of
from tracereg.core.estimate import Estimate
from tracereg.core.options import MAXITER, TOL, Options
from tracereg.core.rows import Block
from tracereg.core.solver import as_observed
from tracereg.data.containers import Argument
from tracereg.data.rows import LabelledRows
from tracereg.data.table import Role
from tracereg.data.types import UserData
from tracereg.estimates.regression import RegressionDetail
from tracereg.formula.coding import Part
from tracereg.formula.namespace import caller_namespace
from tracereg.formula.parser import Formula
from tracereg.formula.reading import Parts, Sample, read_arrays, read_formula
from tracereg.inference.sandwich import COV_TYPES, robust_variances
from tracereg.linalg.arrays import Indices
from tracereg.models.base import Model, finished, with_axes
from tracereg.models.dominance import dominant_rows, warn_of
from tracereg.models.options import common_options
from tracereg.results import RegressionResults
from tracereg.solvers.projection import solver
from tracereg.solvers.projection.rules import RULES
from tracereg.solvers.projection.scaling import SCALINGS

_DEFAULT_FOLDS = 10


class ReducedRankRegression(Model):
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
        Y: UserData,
        X: UserData,
        condition: UserData = None,
        intercept: bool = True,
        weights: UserData = None,
        missing: str = "drop",
    ) -> None:
        if isinstance(Y, str) or Y is None or X is None:
            raise TypeError("Y and X must be arrays or frames. For a formula, use tracereg.rsc.")
        arguments: dict[Role, Argument] = {
            "response": Argument("Y", Y, "numbers", "y"),
            "predictors": Argument("X", X, "terms", "x"),
            "covariates": Argument("condition", condition, "terms", "z"),
        }
        self._adopt(read_arrays(arguments, intercept, weights, missing))

    @classmethod
    def from_formula(
        cls, formula: str, data: UserData, weights: UserData = None, missing: str = "drop"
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
        return cls._of(read_formula(formula, data, _roles, caller_namespace(), weights, missing))

    def _adopt(self, sample: Sample) -> None:
        """The rows are compressed here, once for all the fits of the model."""
        design = sample.design
        responses = design.names("response")
        if not len(responses):
            raise ValueError("Y has no columns.")
        super()._adopt(with_axes(sample, design.names("predictors"), responses))
        if design["response"].optional:
            counts = sample.rows.numbers.reduce(_count_observed, add)
            if not counts.all():
                name = responses[int(counts.argmin())]
                raise ValueError(f"The response {name!r} is missing in every row. Leave it out.")
        self._compressed = solver.compress(sample.rows.numbers, as_observed)
        squares = self._compressed.projection.norms**2
        self._dominant_rows = dominant_rows(self._design, self._rows, squares)

    def fit(
        self,
        rank: int | str = "auto",
        *,
        method: str = "auto",
        threshold: float | None = None,
        sigma: float | None = None,
        scaling: str | None = None,
        ridge: float | str | None = None,
        cv: UserData = _DEFAULT_FOLDS,
        groups: UserData = None,
        one_se: bool = False,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, UserData] | None = None,
        random_state: Seed = 0,
        maxiter: int = MAXITER,
        tol: float = TOL,
        progress: bool = True,
    ) -> RegressionResults:
        """Choose the rank and estimate the coefficients.

        Parameters
        ----------
        rank : int or str
            A rank, or a rule: "auto", "bsw", "klopp", "giraud", "strs", "aic", "bic", "gic", "gcv"
            or "cv". "auto" keeps the components that stand above the noise in the residuals; if
            there are no residual degrees of freedom it acts as ``ridge="auto"``.
        method : {"auto", "spectral"}
            Both are the closed form, which for this design is exact.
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
        maxiter, tol
            As in the other models. Only ``missing="available"`` iterates.
        progress : bool
            Show a progress bar in a long run.

        Returns
        -------
        RegressionResults
        """
        check_choice("scaling", scaling, SCALINGS)
        check_choice("cov_type", cov_type, COV_TYPES)
        clusters = _clusters(cov_type, dict(cov_kwds or {}), groups)
        rows = _with_folds(self._rows, cv, groups, clusters)
        if clusters is not None:
            rows = rows.with_groups("clusters", clusters)
        options = common_options(
            rank=rank,
            rules=[*RULES, "cv"],
            highest_rank=min(self._design.shape),
            method=method,
            default_method="spectral",
            for_closed_form={},
            threshold=threshold,
            sigma=sigma,
            maxiter=maxiter,
            tol=tol,
            progress=progress,
        )
        options = replace(
            options,
            scaling=scaling,
            ridge=_checked_ridge(ridge),
            folds=_DEFAULT_FOLDS if _names_the_folds(cv) else check_integer("cv", cv, 2),
            one_se=bool(one_se),
            seed=seed_of(random_state),
            cov_type=cov_type,
        )
        _reject_conflicts(options)
        options = solver.options_in_force(options, self._compressed.projection)
        if one_se and not options.cross_validates:
            raise ValueError("one_se= has no effect without rank='cv' or ridge='auto'.")
        if options.cross_validates or cov_type != "nonrobust":  # These read the rows again.
            rows.verified()
        estimate = solver.fit_compressed(self._compressed, rows.numbers, as_observed, options)
        warn_of(self._dominant_rows, stacklevel=2)
        estimate = _with_sandwich(finished(estimate, rows, stacklevel=2), rows, cov_type)
        return RegressionResults(self._design, options, estimate, rows)


rsc = ReducedRankRegression.from_formula


def _roles(formula: Formula) -> Parts:
    if formula.lowrank or formula.by:
        raise ValueError(
            "In rsc every term outside Condition() is low-rank already. Remove lowrank(), or use "
            "MatrixCompletion, TraceRegression or MultiTaskRegression."
        )
    parts: Parts = {
        "response": Part("numbers", formula.responses),
        "predictors": Part.of_terms(formula.terms, formula.intercept, formula.condition),
    }
    if formula.condition:
        parts["covariates"] = Part.of_terms(formula.condition, formula.intercept)
    if formula.offsets:
        parts["offset"] = Part("numbers", formula.offsets)
    return parts


def _count_observed(block: Block) -> Indices:
    if block.cell_weights is None:
        return np.full(block.response.width, len(block))
    return np.count_nonzero(block.cell_weights, axis=0)


def _checked_ridge(ridge: float | str | None) -> float | str | None:
    if isinstance(ridge, str):
        check_choice("ridge, if not a number,", ridge, ["auto"])
        return ridge
    return None if ridge is None else check_nonnegative("ridge", ridge)


def _reject_conflicts(options: Options) -> None:
    rule = RULES.get(str(options.rank))
    if options.threshold is not None and options.ridge == "auto":
        raise ValueError("threshold= sets the rank, so it does not go with ridge='auto'.")
    if options.ridge and rule and options.rank != "auto":
        raise ValueError(
            f"rank={options.rank!r} is a rule for least squares. With ridge=, pass an integer, or "
            "leave the rank to cross-validation."
        )
    if options.sigma is None:
        return
    if options.scaling:
        raise ValueError("sigma= is one noise level for all responses, so it takes no scaling=.")
    if options.cross_validates or (rule and not rule.takes_sigma):
        raise ValueError("sigma= has no effect on this way of choosing the rank. Leave it out.")


def _is_splitter(cv: UserData) -> bool:
    is_listed = isinstance(cv, list) and all(isinstance(pair, tuple | list) for pair in cv)
    return is_listed or isinstance(cv, Iterator) or hasattr(cv, "get_n_splits")


def _names_the_folds(cv: UserData) -> bool:
    """Whether ``cv`` is anything but their number."""
    return _is_splitter(cv) or isinstance(cv, str) or np.ndim(cv) > 0


def _with_folds(
    rows: LabelledRows, cv: UserData, groups: UserData, clusters: UserData
) -> LabelledRows:
    if _is_splitter(cv):
        rows = rows if groups is None else rows.with_groups("fold_groups", groups)
        return rows.in_memory("A cv splitter").with_splits(cv)
    if _names_the_folds(cv):
        if groups is not None:
            raise ValueError("cv= already gives the groups, so leave out groups=.")
        groups = cv
    groups = clusters if groups is None else groups
    return rows if groups is None else rows.with_groups("fold_groups", groups)


def _clusters(cov_type: str, keywords: dict[str, UserData], groups: UserData) -> UserData:
    clusters = keywords.pop("groups", groups) if cov_type == "cluster" else None
    if keywords:
        raise ValueError(
            f"cov_kwds takes only 'groups', for cov_type='cluster'; found {[*keywords]}."
        )
    if cov_type == "cluster" and clusters is None:
        raise ValueError("cov_type='cluster' needs groups=, a column name or an array.")
    return clusters


def _with_sandwich(
    estimate: Estimate[RegressionDetail], rows: LabelledRows, cov_type: str
) -> Estimate[RegressionDetail]:
    if cov_type == "nonrobust":
        return estimate
    covariance = estimate.detail.covariance
    if covariance is None:
        raise ValueError(
            f"cov_type={cov_type!r} needs a least-squares fit of complete rows, with residual "
            "degrees of freedom. Use bootstrap(groups=...) instead."
        )
    targets = covariance.basis.of_params()
    variances = robust_variances(
        covariance, rows.numbers, cov_type, estimate.noise.df_resid, targets
    )
    clusters = rows.numbers.group_count("clusters")
    return replace(
        estimate, detail=replace(estimate.detail, robust_variances=variances, clusters=clusters)
    )
