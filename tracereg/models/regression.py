"""The reduced-rank regression model: it checks and reads the data once, and fits on request."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from operator import add
from typing import Self

import numpy as np

from tracereg.arguments import Seed, check_choice, check_integer, check_level, seed_of
from tracereg.core.options import MAXITER, TOL, Options
from tracereg.core.rows import Block
from tracereg.data.containers import Argument
from tracereg.data.families import GAUSSIAN, Families
from tracereg.data.rows import LabelledRows
from tracereg.data.table import Role
from tracereg.data.types import UserData
from tracereg.formula.coding import Part
from tracereg.formula.constraints import terms_named
from tracereg.formula.namespace import caller_namespace
from tracereg.formula.parser import Formula
from tracereg.formula.reading import Parts, Sample, read_arrays, read_formula
from tracereg.inference import family_runs
from tracereg.inference.spans import Submodels
from tracereg.linalg.arrays import Indices
from tracereg.linalg.threads import serial_blas
from tracereg.models.base import Model, finished, select, with_axes
from tracereg.models.dominance import dominant_rows, warn_of
from tracereg.models.families import of_responses
from tracereg.models.options import common_options
from tracereg.models.regression_arguments import (
    checked_ridge,
    for_family,
    names_the_folds,
    noise_arguments,
    reject_conflicts,
    reject_unused,
    with_folds,
)
from tracereg.models.regression_data import Fit, RegressionData
from tracereg.models.regression_geometry import fit_in_geometry, in_geometry
from tracereg.models.regression_sparse import fit_sparse
from tracereg.models.terms import Partition, Steps, forward, partition
from tracereg.results import RegressionResults
from tracereg.results.families import Labels
from tracereg.results.shuffling import Shuffling, shuffling_of
from tracereg.solvers.noise.learning import Request
from tracereg.solvers.projection import solver
from tracereg.solvers.projection.rules import RULES
from tracereg.solvers.projection.spectrum import decompose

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
    family : str, statsmodels family, mapping or list
        "gaussian", "binomial", "poisson", "negbin", "ordinal" or "categorical". A mapping gives
        some responses their own, and leaves the others Gaussian.
    trials : int or array of shape (rows,), optional
        For binomial responses that count successes.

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
        *,
        family: UserData = "gaussian",
        trials: UserData = None,
    ) -> None:
        if isinstance(Y, str) or Y is None or X is None:
            raise TypeError("Y and X must be arrays or frames. For a formula, use tracereg.rsc.")
        arguments: dict[Role, Argument] = {
            "response": Argument("Y", Y, "numbers", "y"),
            "predictors": Argument("X", X, "terms", "x"),
            "covariates": Argument("condition", condition, "terms", "z"),
        }
        families = Families(family, trials)
        self._take(read_arrays(arguments, intercept, weights, missing, families), families)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: UserData,
        weights: UserData = None,
        missing: str = "drop",
        *,
        family: UserData = "gaussian",
        trials: UserData = None,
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
        family, trials
            As in the constructor. The trials may be the name of a column.

        Examples
        --------
        >>> import tracereg as tr
        >>> crime = tr.datasets.statecrime()
        >>> tr.rsc("log(murder) + log(violent) ~ poverty + urban + Condition(single)", crime).fit()
        <RegressionResults ...: rank ..., 51 observations, R2 ...>
        """
        families = Families(family, trials)
        sample = read_formula(formula, data, roles, caller_namespace(), weights, missing, families)
        return cls._of(sample, families)

    def _take(self, sample: Sample, families: Families) -> None:
        """Gaussian rows are compressed here, once for all the fits of the model."""
        design = sample.design
        responses = design.names("response")
        if not len(responses):
            raise ValueError("Y has no columns.")
        family = of_responses(families, design, sample.rows.numbers)
        links = Labels.of(design["response"], family).links
        self._adopt(with_axes(sample, design.names("predictors"), links), family)
        if design["response"].optional:
            counts = sample.rows.numbers.reduce(_count_observed, add)
            if not counts.all():
                name = responses[int(counts.argmin())]
                raise ValueError(f"The response {name!r} is missing in every row. Leave it out.")
        if family is not None:
            return
        self._data = RegressionData(sample.rows.numbers, sample.rows.verified)
        squares = self._data.compressed.projection.norms**2
        if design.geometry.name == "RDA":
            self._dominant_rows = dominant_rows(self._design, self._rows, squares)
        else:  # A rare species is loud by design, and these are not the user's numbers.
            self._dominant_rows = dominant_rows(self._design, self._rows, in_responses=False)

    def fit(
        self,
        rank: int | str = "auto",
        *,
        method: str = "auto",
        threshold: float | None = None,
        sigma: float | None = None,
        scaling: str | None = "auto",
        serial: bool | float | str = "auto",
        robust: bool = False,
        sparse: bool = False,
        ridge: float | str | None = None,
        cv: UserData = _DEFAULT_FOLDS,
        groups: UserData = None,
        one_se: bool = False,
        cov_type: str = "auto",
        cov_kwds: Mapping[str, UserData] | None = None,
        random_state: Seed = 0,
        maxiter: int = MAXITER,
        tol: float = TOL,
        progress: bool = True,
    ) -> RegressionResults:
        """Learn the noise, choose the rank and estimate the coefficients.

        Parameters
        ----------
        rank : int or str
            A rank, "full", or a rule: "auto", "bsw", "klopp", "giraud", "strs", "aic", "bic",
            "gic", "gcv" or "cv". "auto" keeps the components that stand above the noise in the
            residuals; if there are no residual degrees of freedom it acts as ``ridge="auto"``.
            With anything but "auto", the estimate is the textbook's unless more is asked for.
            With a family there are no named rules, and "auto" is a sequence of score tests.
        method : {"auto", "spectral"}
            Both are the closed form, which for this design is exact.
        threshold : float, optional
            Keep the singular values at or above this instead.
        sigma : float, optional
            The standard deviation of the noise, if it is known and the noise is white.
        scaling : {"auto", None, "standardize", "noise", "whiten"}
            Weigh the responses as they are, by their variances, by the shrunk covariance of their
            noise, or by the unshrunk one (maximum likelihood). "auto" is "noise" if the residuals
            are not white. Coefficients stay in the original units.
        serial : "auto", bool or float
            Whether each row's noise is correlated with that of the row before, or that correlation.
            "auto" looks for it only if ``cov_type`` is "auto" or "runs".
            The rows are in the order of their index if it holds times.
        robust : bool
            Set outlying rows aside. ``row_weights`` then has 0 for them.
        sparse : bool
            Choose the terms that matter along with the rank: see the results' ``selected`` and
            ``inclusion``. The others get no coefficients, unless ``ridge`` is left out and many
            small effects fit better than a few.
        ridge : float or "auto", optional
            A ridge penalty on the predictors at unit variance; the rank is then cross-validated.
            "auto" tunes penalty, rank and shrinkage together, and is the choice for prediction.
            With a family the default learns a penalty, and 0 gives maximum likelihood.
        cv : int, column name, array or splitter
            A number of folds, groups of rows that stay in one fold, a scikit-learn splitter, or a
            list of (training, held-out) row positions.
        groups : column name or array, optional
            Clusters of rows that belong together. The rank rule, standard errors, tests and folds
            all respect them.
        one_se : bool
            Take the lowest rank within one standard error of the best cross-validation error.
        cov_type : {"auto", "nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "runs"}
            What the standard errors, the tests and the default rank rule assume of the rows. "auto"
            is "HC3" if they are unequal, and "runs" of neighbours as clusters if they are serial.
        cov_kwds : dict, optional
            ``{"groups": column name or array}`` for clusters, as in statsmodels, or ``{"length":
            rows}`` for runs.
        random_state : int
            Seeds the folds, or the random signs of a family's tests.
        maxiter, tol
            As in the other models. Only a family and ``missing="available"`` iterate.
        progress : bool
            Show a progress bar in a long run.

        Returns
        -------
        RegressionResults
        """
        request, clusters = noise_arguments(
            scaling=scaling,
            serial=serial,
            cov_type=cov_type,
            cov_kwds=cov_kwds or {},
            groups=groups,
            cv=cv,
        )
        rows = with_folds(self._rows, cv, groups, clusters)
        if clusters is not None:
            rows = rows.with_groups("clusters", clusters)
        options = common_options(
            rank=min(self._design.shape) if rank == "full" else rank,
            rules=[*RULES, "cv", "full"],
            highest_rank=min(self._design.shape),
            method=method,
            default_method="spectral",
            for_closed_form={},
            threshold=threshold,
            sigma=sigma,
            maxiter=maxiter,
            tol=tol,
            robust=robust,
            progress=progress,
        )
        options = replace(
            options,
            ridge=checked_ridge(ridge),
            folds=_DEFAULT_FOLDS if names_the_folds(cv) else check_integer("cv", cv, 2),
            one_se=bool(one_se),
            seed=seed_of(random_state),
            terms=self._design["predictors"].choices if sparse else None,
        )
        if self._family is not None:
            is_tuned = one_se or names_the_folds(cv) or cv != _DEFAULT_FOLDS
            options = for_family(options, request, self._family, is_tuned, method)
        else:
            reject_conflicts(options, request)
            df = self._data.compressed.projection.df
            request = in_geometry(self._design, request, options, df)

        if sparse:
            block = rows.verified().in_memory("sparse=True").block
            options, estimate = fit_sparse(block, options, request)
        elif self._family is not None:
            options, estimate = family_runs.fit(rows.verified().numbers, options, request)
        else:
            options = solver.options_in_force(options, self._data.compressed.projection)
            if not options.cross_validates:
                reject_unused(one_se, groups, clusters, cov_type)
            options, estimate = self._least_squares(rows, options, request)
            if estimate.detail.covariance is None and cov_type not in ("auto", "nonrobust", "runs"):
                raise ValueError(
                    f"cov_type={cov_type!r} needs a least-squares fit of complete rows, with "
                    "residual degrees of freedom. Use bootstrap(groups=...) instead."
                )
        if not robust:
            warn_of(self._dominant_rows, stacklevel=2)
        estimate = finished(estimate, rows, estimate.status.set_aside, stacklevel=2)
        return RegressionResults(self._design, options, estimate, rows)

    def _least_squares(self, rows: LabelledRows, options: Options, request: Request) -> Fit:
        data = self._data
        if self._design.geometry.name != "RDA":
            return fit_in_geometry(data, rows, self._design.geometry, options, request)
        if not options.robust:
            return data.fit(rows.numbers, options, request)
        kept, set_aside = select(solver.fit, rows.verified(), self._pilot(options))
        if kept is not rows.numbers:
            data = RegressionData(kept)
        options, estimate = data.fit(kept, options, request)
        status = replace(estimate.status, set_aside=set_aside)
        return Fit(options, replace(estimate, status=status))

    def partition(
        self,
        groups: Mapping[str, UserData],
        *,
        scaling: str | None = None,
        permutations: int = 999,
        strata: UserData = None,
        plots: UserData = None,
        random_state: Seed = 0,
    ) -> Partition:
        """Split the explained variance among groups of terms, as vegan's ``varpart`` does.

        Parameters
        ----------
        groups : mapping
            From two to four names to terms of the model, as in ``{"soil": "N + P", "space":
            "cols('mem*')"}``, or to lists of them. A term that is in no group is ignored.
        scaling : {None, "standardize"}
        permutations, strata, plots, random_state
            As for `RegressionResults.anova`.

        Returns
        -------
        DataFrame
            A row for each fraction and for the residual, with ``rsquared_adj`` and, for each
            group's own fraction, a test. Its ``plot()`` is a Venn diagram, and its ``totals`` have
            each group regardless of the others.
        """
        if not isinstance(groups, Mapping) or not 2 <= len(groups) <= 4:
            raise ValueError(
                "partition() takes two to four groups, as in {'a': 'x + y', 'b': 'z'}."
            )
        namespace = caller_namespace()
        term_of = self._design["predictors"].term_of
        columns = {
            str(name): np.isin(term_of, terms_named(group, self._design, namespace))
            for name, group in groups.items()
        }
        shuffling = self._shuffling("partition()", permutations, strata, plots, random_state)
        with serial_blas():
            return partition(self._submodels(scaling, shuffling), columns, shuffling.description)

    def step(
        self,
        alpha: float = 0.05,
        *,
        scaling: str | None = None,
        permutations: int = 999,
        strata: UserData = None,
        plots: UserData = None,
        random_state: Seed = 0,
    ) -> Steps[Self]:
        """Forward selection with the double stopping rule, as in vegan's ``ordiR2step``.

        If all terms together are significant, the best one enters for as long as its p-value is at
        most ``alpha``, until the adjusted R² passes that of all terms. Unlike in vegan, the term
        that passes it enters if it is significant even as the best of those that were left.

        Parameters
        ----------
        alpha : float
        scaling : {None, "standardize"}
        permutations, strata, plots, random_state
            As for `RegressionResults.anova`.

        Returns
        -------
        Steps
            With the ``terms`` in their order of entry, a ``table``, and the ``model`` of them.
        """
        check_integer("permutations", permutations, int(np.ceil(1 / check_level(alpha))) - 1)
        coding = self._design["predictors"]
        shuffling = self._shuffling("step()", permutations, strata, plots, random_state)
        with serial_blas():
            models = self._submodels(scaling, shuffling)
            terms, table = forward(models, coding, alpha, shuffling.description)
        rows = self._rows.in_memory("step()")
        rows = replace(rows, block=rows.block.with_predictors(coding.columns_in(terms)))
        model = self._of(Sample(self._design.with_terms(terms), rows), GAUSSIAN)
        return Steps(table.index.tolist(), table, model)

    def _shuffling(
        self, what: str, count: int, strata: UserData, plots: UserData, random_state: Seed
    ) -> Shuffling:
        if self._family is not None:
            raise ValueError(f"{what} is for family='gaussian'. Use fit(sparse=True) or anova().")
        rows = self._rows.verified().in_memory(what)
        if not self._design.intercept or rows.block.cell_weights is not None:
            raise ValueError(f"{what} needs an intercept, and complete rows.")
        return shuffling_of(rows, "nonrobust", count, strata, plots, random_state)

    def _submodels(self, scaling: str | None, shuffling: Shuffling) -> Submodels:
        geometry = self._design.geometry
        check_choice(
            "scaling", scaling, (None, "standardize") if geometry.name == "RDA" else [None]
        )
        return Submodels(
            spectrum=decompose(self._data.compressed.projection, scaling),
            block=self._rows.in_memory("A permutation").block,
            geometry=geometry,
            shuffle=shuffling.shuffle,
            permutations=shuffling.draws,
        )

    def _pilot(self, options: Options) -> Options:
        """The fits that find outliers cut nothing, where the rows are enough for that."""
        projection = self._data.compressed.projection
        if options.ridge or projection.df < projection.count / 2:
            return replace(options, scaling="standardize")
        return Options(rank=min(self._design.shape), scaling="standardize", robust=options.robust)


rsc = ReducedRankRegression.from_formula


def roles(formula: Formula) -> Parts:
    formula.reject_treatments()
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
