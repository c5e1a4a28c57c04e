"""All that the results of the four models share."""

from __future__ import annotations

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, Self, get_args

import numpy as np
import pandas as pd
from scipy import special

from tracereg import storage
from tracereg.arguments import Seed, check_choice, check_integer, check_size, listing, seed_of
from tracereg.core.estimate import D, Estimate, Factors, FamilyFit, Figure
from tracereg.core.families.distribution import Distribution
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.core.solver import Solver
from tracereg.data.containers import weights_for
from tracereg.data.rows import Labelled, LabelledRows, MemoryRows
from tracereg.data.types import UserData
from tracereg.formula.design import Design
from tracereg.formula.outcomes import check_outcomes
from tracereg.inference import resampling
from tracereg.inference.predictive import Predictive
from tracereg.inference.resampling import Problem, Refitter
from tracereg.linalg.arrays import Array, Indices, divide_or_zero
from tracereg.report import Report
from tracereg.report.plots import matrices
from tracereg.results import labelling
from tracereg.results.bootstrap import Bootstrap
from tracereg.results.families import Labels
from tracereg.results.labelling import Labeller, components, flat
from tracereg.results.prediction import Prediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tracereg.report.summary import Summary

REFITS = "bootstrap() gives errors of coefficients, and cross_validate() those of predictions."


class Scheme(NamedTuple):
    """How a model is bootstrapped. ``keeps_matrix`` says that each entry keeps its meaning."""

    draw: resampling.Draw
    keeps_matrix: bool = True
    starts_warm: bool = True


class Results(ABC, Generic[D, Labelled]):
    """A fitted model, labelled with the user's names and in the user's units.

    Whatever has an entry for each response is a DataFrame in a regression, and a Series in the
    models that have one response.
    """

    _MODEL: ClassVar[str]
    _HAS_ONE_RESPONSE: ClassVar[bool] = True

    def __init__(
        self, design: Design, options: Options, estimate: Estimate[D], rows: LabelledRows | None
    ) -> None:
        self.design = design
        self.options = options
        self.estimate: Estimate[D] = estimate
        self.rows = rows

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        storage.RESULTS.setdefault(cls._MODEL, cls)

    @property
    @abstractmethod
    def _solver(self) -> Solver[D]: ...

    @abstractmethod
    def _report(self) -> Report: ...

    # The rank

    @property
    def rank(self) -> int:
        """The rank of the estimate. 0 is an ordinary outcome."""
        return self.estimate.selection.rank

    @property
    def singular_values(self) -> pd.Series:
        """The spectrum of the data, before any cut or shrinkage."""
        values = self.estimate.selection.singular_values
        return pd.Series(values, components(len(values)), name="singular_value", copy=True)

    @property
    def noise_level(self) -> float:
        """The largest of the `singular_values` that noise alone is expected to give."""
        return self.estimate.selection.noise_level

    @property
    def threshold(self) -> float:
        """The threshold that chose the rank; NaN if something else did."""
        return self.estimate.selection.threshold

    @property
    def selection(self) -> pd.DataFrame:
        """For each rank from 0, what was known in choosing it, with NaN for what was not.

        The columns are its last ``singular_value`` and the ``threshold`` that this faced; the fit's
        ``rss`` and ``rsquared``; a ``criterion``, of which lower is better; the ``log_evidence``
        for adding its last component; the held-out ``cv_error`` with its ``cv_se``; the
        ``pvalue`` of a test of that component; and ``chosen``.
        """
        selection = self.estimate.selection
        ranks = pd.RangeIndex(len(selection.singular_values) + 1, name="rank")
        figures = {figure: selection.figures.get(figure, np.nan) for figure in get_args(Figure)}
        values = np.r_[np.nan, selection.singular_values]
        return pd.DataFrame(
            {"singular_value": values, **figures, "chosen": ranks == self.rank}, ranks
        )

    @property
    def method(self) -> str:
        """``"spectral"`` for a closed form, or the name of the model's iterations."""
        return self.options.method

    @property
    def converged(self) -> bool:
        """Whether the iterations, if any, ended before ``maxiter``."""
        return self.estimate.status.converged

    @property
    def iterations(self) -> int:
        """The number of steps or sweeps; 0 for a closed form."""
        return self.estimate.status.iterations

    @property
    def row_weights(self) -> pd.Series:
        """0 for each observation that ``robust=True`` set aside, and 1 for the others."""
        rows = self._held_rows("row_weights").in_memory("row_weights")
        weights = pd.Series(1.0, rows.index, name="row_weight")
        if self.estimate.status.set_aside is not None:
            weights.iloc[self.estimate.status.set_aside] = 0.0
        return weights

    # The matrix

    @property
    def matrix(self) -> pd.DataFrame:
        """The estimated low-rank matrix. It holds 0 for a predictor that is aliased."""
        check_size(*self.design.shape, "The matrix", "Use row_factors and column_factors.")
        return self._as_matrix(self.estimate.matrix.dense())

    @property
    def row_factors(self) -> pd.DataFrame:
        """(rows of the matrix, rank): ``matrix`` is ``row_factors @ column_factors.T``."""
        return pd.DataFrame(
            self._factors.left, self.design.row_labels, components(self.rank), copy=True
        )

    @property
    def column_factors(self) -> pd.DataFrame:
        """(columns of the matrix, rank). They are orthonormal, except in a scaled regression, and
        each component's largest entry is positive."""
        labels = self.design.column_labels
        return pd.DataFrame(self._factors.right, labels, components(self.rank), copy=True)

    @property
    def matrix_bse(self) -> pd.DataFrame:
        """Standard errors of the entries of `matrix`, as in `bse`; NaN for an aliased row."""
        check_size(*self.design.shape, "The standard errors", "Use get_prediction().")
        variances = self.estimate.detail.entry_variances(self.estimate.matrix)
        if variances is None:
            raise self._no_formula("the standard errors of the matrix")
        errors = np.sqrt(variances)
        first = len(self.design.names("covariates"))
        errors[[column - first for column in self.estimate.aliased if column >= first]] = np.nan
        return self._as_matrix(errors)

    def matrix_conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """``lower`` and ``upper`` limits for the entries of `matrix`, by column and then row."""
        matrix = self.matrix
        index = labelling.entry_index(matrix)
        return labelling.t_intervals(flat(matrix), flat(self.matrix_bse), self._t_df, alpha, index)

    @property
    def _factors(self) -> Factors:
        return self.estimate.matrix.principal(self.rank)

    def _as_matrix(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, self.design.row_labels, self.design.column_labels, copy=False)

    # The coefficients

    @property
    def params(self) -> Labelled:
        """The intercept and the covariates' coefficients, and in a regression then the predictors'.

        That of an aliased column is NaN.
        """
        return self._by_term(self._param_values(self.estimate))

    @property
    def bse(self) -> Labelled:
        """Standard errors of `params`. In a regression whose rank was chosen they allow for that
        choice, and otherwise they take the rank as given."""
        return self._by_term(self._without_aliased(np.sqrt(self._param_variances()), self.estimate))

    def cov_params(self) -> pd.DataFrame:
        """The covariance behind `bse`, labelled on both axes as `conf_int` is."""
        is_known = ~np.isnan(flat(self.params))
        cov = np.where(np.outer(is_known, is_known), self._param_cov(), np.nan)
        index = self._terms if self._HAS_ONE_RESPONSE else labelling.term_index(self.params)
        return pd.DataFrame(cov, index, index, copy=False)

    @property
    def tvalues(self) -> Labelled:
        """Coefficients over their standard errors; NaN for one that the fit fixes at zero."""
        errors = self.bse
        return self.params / errors.where(errors > 0)

    @property
    def pvalues(self) -> Labelled:
        """Two-sided p-values of the coefficients."""
        t = np.asarray(self.tvalues).reshape(len(self._terms), len(self._responses))
        return self._by_term(2 * special.stdtr(np.reshape(self._param_df, (-1, 1)), -np.abs(t)))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals for the coefficients.

        Returns
        -------
        DataFrame
            Columns ``lower`` and ``upper``; indexed by term, or by response and then term.
        """
        errors = self.bse
        index = labelling.term_index(errors)
        return labelling.t_intervals(flat(self.params), flat(errors), self._param_df, alpha, index)

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficients as a tidy table.

        Returns
        -------
        DataFrame
            One row for each coefficient, with columns ``response`` (in a regression), ``term``,
            ``estimate``, ``std_err``, ``t``, ``pvalue``, ``lower`` and ``upper``.
        """
        errors = self.bse
        index = labelling.term_index(errors)
        table = labelling.estimates_table(
            flat(self.params), flat(errors), self._param_df, alpha, index
        )
        return table.reset_index()

    @property
    def _terms(self) -> pd.Index:
        """The labels of `params`."""
        covariates = self.design.names("covariates").tolist()
        has_intercept = len(self.estimate.coefficients.values) > len(covariates)
        return labelling.labels_of(["Intercept"] * has_intercept + covariates)

    @property
    def _responses(self) -> pd.Index:
        """The labels of the links, of which a categorical response has several."""
        design = self.design
        return design.names("response") if self._HAS_ONE_RESPONSE else design.column_labels

    @property
    def _by_response(self) -> Labeller[Labelled]:
        """Labels means, of which a categorical response has one for each level."""
        family = None if self._HAS_ONE_RESPONSE else self.options.family
        return Labeller(Labels.of(self.design["response"], family).means, self._HAS_ONE_RESPONSE)

    def _by_term(self, values: Array) -> Labelled:
        columns = labelling.labels_of([None]) if self._HAS_ONE_RESPONSE else self._responses
        labeller: Labeller[Labelled] = Labeller(columns, self._HAS_ONE_RESPONSE)
        return labeller(values, self._terms)

    def _param_values(self, estimate: Estimate[D]) -> Array:
        return self._without_aliased(estimate.coefficients.values.copy(), estimate)

    def _without_aliased(self, by_term: Array, estimate: Estimate[D]) -> Array:
        """Overwrites the rows of the aliased terms with NaN."""
        first = len(estimate.coefficients.values) - len(self.design.names("covariates"))
        by_term[[first + x for x in estimate.aliased if first + x < len(by_term)]] = np.nan
        return by_term

    def _param_cov(self) -> Array:
        if self.estimate.coefficients.cov is None:
            raise self._no_formula("standard errors")
        return self.estimate.coefficients.cov

    def _param_variances(self) -> Array:
        return self._param_cov().diagonal()[:, None]

    @property
    def _t_df(self) -> float:
        """The degrees of freedom of the t distribution behind tests and intervals."""
        return self.df_resid if self.options.sigma is None and not self.options.family else np.inf

    @property
    def _param_df(self) -> Array | float:
        """A coefficient that rests on few groups has fewer."""
        df = self.estimate.coefficients.df
        return self._t_df if df is None else df

    def _no_formula(self, what: str) -> ValueError:
        # Every fit has a likelihood, unless it was saved before there was one.
        if self.options.is_spectral and what != "the likelihood":
            return ValueError(
                f"There is no formula for {what} with method='spectral'. Fit with the default "
                f"method. {REFITS}"
            )
        return ValueError(f"These results were saved without what {what} would need. Fit again.")

    # The noise, and how good the fit is

    @property
    def sigma(self) -> float:
        """The standard deviation of the noise in an observation of weight 1; 1 with a family."""
        return self.estimate.noise.sigma

    @property
    def scale(self) -> float:
        """The variance of the noise."""
        return self.sigma**2

    @property
    def nobs(self) -> int:
        """The number of observations used."""
        return self.estimate.status.nobs

    @property
    def df_resid(self) -> float:
        """The observations less the effective number of parameters. In a regression, those of each
        response in the full-rank fit."""
        return self.estimate.noise.df_resid

    @property
    def df_model(self) -> float:
        """The effective number of parameters beyond the intercept and covariates in `params`."""
        return self._df_mean - int(np.count_nonzero(~np.isnan(flat(self.params))))

    @property
    def _df_mean(self) -> float:
        return self.nobs - self.df_resid

    @property
    def rsquared(self) -> float:
        """The share of the variation that the fit explains: about zero if there is no intercept.

        In a regression, as in vegan, it leaves out ``rsquared_condition``, and in a scaled fit
        every response counts alike. With a family it is the share of the deviance.
        """
        return self.estimate.status.rsquared

    @property
    def llf(self) -> float:
        """The log-likelihood at the fitted values, under the model of the noise."""
        if np.isnan(self.estimate.status.log_likelihood):
            raise self._no_formula("the likelihood")
        return self.estimate.status.log_likelihood

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in statsmodels, the noise variance is not counted."""
        return -2 * self.llf + 2 * self._df_mean

    @property
    def bic(self) -> float:
        """The Bayesian criterion, with the number of observed values as the sample size."""
        return float(-2 * self.llf + np.log(self._sample_size) * self._df_mean)

    @property
    def _sample_size(self) -> int:
        return self.nobs

    # The family

    @property
    def family(self) -> str | pd.Series:
        """Its name or, if they differ, that of each response or column of the table."""
        if self.options.family is None:
            return "gaussian"
        names = pd.Series(self.options.family.names[self._used], self._variables, name="family")
        return names.iloc[0] if names.nunique() == 1 else names

    @property
    def deviance(self) -> float:
        """Twice what the log-likelihood lacks of that of a perfect fit, at the same dispersion."""
        return float(self._family_fit("deviance").deviances.sum())

    @property
    def null_deviance(self) -> float:
        """The same for a constant in each response or column, and any offset."""
        return float(self._family_fit("null_deviance").null_deviances.sum())

    @property
    def dispersion(self) -> pd.Series:
        """For each response or column: the α in a count's variance μ + αμ², the correlation of a
        binomial's trials, or a Gaussian's variance. It is 0 where the family has none."""
        found = self._family_fit("dispersion").distribution
        values = (found.dispersions * found.units**2)[self._used]
        return pd.Series(values, self._variables, name="dispersion")

    @property
    def cutpoints(self) -> pd.DataFrame:
        """For each ordinal response or column, the c_k in P(y ≤ level k) = expit(c_k − link)."""
        found = self._family_fit("cutpoints").distribution
        is_ordinal = found.are("ordinal")[self._used]
        if not is_ordinal.any():
            raise ValueError("cutpoints belong to family='ordinal'.")
        cuts = pd.DataFrame(found.cuts[self._used], self._variables)[is_ordinal]
        cuts.columns = pd.RangeIndex(1, cuts.shape[1] + 1, name="cut")
        return cuts.dropna(axis=1, how="all")

    def quantile_residuals(self, random_state: Seed = 0) -> Labelled:
        """Residuals that are standard normal if the distribution is right, whatever its family.

        That of a discrete response is drawn at random within its step (Dunn and Smyth).
        """
        compute = partial(_quantile_residuals, self.estimate, seed_of(random_state))
        return self._by_row("quantile_residuals()", compute, self.design.names("response"))

    def _check_outcomes(self, new: MemoryRows) -> None:
        if self.options.family is not None:
            check_outcomes(self.options.family, new.block, self._variables, self.design)

    def _family_fit(self, what: str) -> FamilyFit:
        if self.estimate.family is None:
            raise ValueError(f"{what} belongs to a fit with family=. Read scale and rsquared.")
        return self.estimate.family

    @property
    def _variables(self) -> pd.Index:
        """The labels of the responses, or of a table's columns: each has its own family."""
        return self.design.names("response")

    @property
    def _used(self) -> slice:
        """Leaves out the last variable of a table's family, which stands for an unseen column."""
        return slice(len(self._variables))

    # Predictions

    @property
    def fittedvalues(self) -> Labelled:
        """Of the observations used. Lazy for a Dask fit, as is `resid`."""
        return self._on_training("fittedvalues", _as_they_are)

    @property
    def resid(self) -> Labelled:
        """The responses less `fittedvalues`."""
        return self._on_training("resid", partial(_residuals, self.options.family))

    def _on_training(self, what: str, finish: Callable[[Block, Array], Array]) -> Labelled:
        rows = self._held_rows(what)
        if isinstance(rows, MemoryRows) and rows.fitted is not None:
            return self._by_response(finish(rows.block, rows.fitted.copy()), rows.index)
        compute = partial(_finished, finish, self._means)
        return rows.map(partial(self._by_response.on_complete_rows, compute))

    @property
    def _means(self) -> Callable[[Block], Array]:
        return self.estimate.means

    def _predict(self, rows: LabelledRows | None, which: str) -> Labelled:
        """Of new rows, or else of the training rows."""
        check_choice("which", which, ("mean", "link", "linear"))
        if which == "mean" and rows is None:
            return self.fittedvalues
        if which == "mean":
            return self._by_row("predict()", self._means, self._by_response.columns, rows)
        return self._by_row("predict()", self.estimate.predict, self._responses, rows)

    def _by_row(
        self,
        what: str,
        compute: Callable[[Block], Array],
        columns: pd.Index,
        new_rows: LabelledRows | None = None,
    ) -> Labelled:
        """What ``compute`` gives for the new rows, or else for the training rows."""
        labeller: Labeller[Labelled] = Labeller(columns, self._HAS_ONE_RESPONSE)
        if new_rows is None:
            return self._training(what).map(partial(labeller.on_complete_rows, compute))
        return new_rows.map(partial(labeller.on_given_rows, compute))

    def _prediction(
        self, new_rows: LabelledRows | None, data: UserData, weights: UserData
    ) -> Prediction[Labelled]:
        """For new rows, or else for the training rows with their own weights."""
        if new_rows is None:
            rows = self._training("get_prediction()").in_memory("get_prediction()").complete()
            weights = rows.block.weights if weights is None else weights
        else:
            rows = new_rows.in_memory("get_prediction()")
        means = rows.spread(self.estimate.means(rows.block))
        of_mean = self._mean_variances(rows.block)
        is_weighted = weights is not None
        weights = weights_for(weights if is_weighted else 1.0, data, rows.given_index)
        weights = weights if rows.kept is None else weights[rows.kept]
        limit = None
        if self.estimate.family is None:
            of_noise = self.estimate.noise.variances(rows.block) / weights[:, None]
        else:
            block = replace(rows.block, weights=weights if is_weighted else None)
            predictive = Predictive.of(self.estimate, block, of_mean, self._prediction_df)
            of_mean = predictive.of_mean
            of_noise = predictive.of_noise
            limit = partial(_spread_limit, predictive, rows)
        of_mean, of_noise = map(rows.spread, (of_mean, of_noise))
        limits = self.estimate.limits
        bounds = None if limits is None else rows.spread(np.column_stack(limits.of(rows.block)))
        return Prediction(
            predicted_mean=self._by_response(means, rows.given_index),
            se_mean=self._by_response(np.sqrt(of_mean), rows.given_index),
            se_obs=self._by_response(np.sqrt(of_mean + of_noise), rows.given_index),
            df=self._prediction_df,
            bounds=bounds,
            limit=limit,
        )

    def _mean_variances(self, block: Block) -> Array:
        variances = self.estimate.variances(block)
        if variances is None:
            raise self._no_formula("prediction intervals")
        return variances

    @property
    def _prediction_df(self) -> float:
        return self._t_df

    # Refits

    def bootstrap(
        self,
        replications: int = 200,
        *,
        groups: UserData = None,
        random_state: Seed = 0,
        progress: bool = True,
    ) -> Bootstrap[Labelled]:
        """Refit on bootstrap samples.

        The wild bootstrap gives the residuals random signs, and chooses the rank anew each time. A
        ridge regression resamples its rows instead. Completion resamples the rows of its table, and
        a multi-task fit with average slopes its tasks; both keep their rank. With a family,
        a regression resamples its rows at its rank, and the others draw from the fitted family.

        Parameters
        ----------
        replications : int
        groups : column name or array, optional
            Clusters of observations that belong together; by default those of the fit, if any.
            For a wide table, a label for each of its rows.
        random_state : int or Generator
        progress : bool
            Show a progress bar in a long run.

        Returns
        -------
        Bootstrap
            With ``rank_frequencies``, ``bse`` and ``conf_int()``.
        """
        count = check_integer("replications", replications, 2)
        block = self._grouped("bootstrap()", groups)
        scheme = self._scheme(Problem(block, self.options))
        params = self.params
        check_size(count, params.size, "The replicates", "Ask for fewer replications.")
        matrix = self.matrix if scheme.keeps_matrix else None
        if matrix is not None and self._HAS_ONE_RESPONSE:  # Without any tasks that were added.
            matrix = matrix.iloc[:, : block.shape[1]]
        # A regression's matrix is among its params.
        is_apart = matrix is not None and self._HAS_ONE_RESPONSE
        entries = block.shape if is_apart else (0, 0)
        check_size(count, entries[0] * entries[1], "The replicates", "Ask for fewer replications.")

        rng = np.random.default_rng(seed_of(random_state))
        is_same_shape = block.shape == self.design.shape
        start = self.estimate if scheme.starts_warm and is_same_shape else None
        problems = (scheme.draw(rng) for _ in range(count))
        ranks = np.empty(count, np.intp)
        draws = np.empty(np.append(count, params.shape))
        matrix_draws = np.empty(np.append(count, entries))
        refits = Refitter(self._solver, progress, start).fit_each(problems, count, "Bootstrapping")
        for number, refit in enumerate(refits):
            ranks[number] = refit.selection.rank
            draws[number] = self._param_values(refit).reshape(params.shape)
            if is_apart:
                matrix_draws[number] = refit.matrix.dense()
        _warn_of_gaps(draws, params)
        if matrix is None:
            return Bootstrap(params, draws, ranks)
        if not is_apart:
            matrix_draws = draws[:, len(params) - len(matrix) :]
        return Bootstrap(params, draws, ranks, matrix, matrix_draws)

    def _scheme(self, problem: Problem) -> Scheme:
        """The wild bootstrap. Each residual is enlarged to what it would be without its own row."""
        if self.estimate.family is not None:
            if self._HAS_ONE_RESPONSE and problem.block.clusters is None:
                return Scheme(resampling.parametric(problem, self.estimate))
            # Only whole rows or clusters keep their correlation, and their copies pass for signal.
            options = replace(problem.options, rank=self.rank)
            return Scheme(resampling.with_replacement(problem._replace(options=options)))
        if not self.df_resid > 0:
            raise ValueError("bootstrap() needs residual degrees of freedom. Fit a lower rank.")
        block = problem.block
        fitted = self.estimate.predict(block)
        leverage = resampling.leverage(self.estimate, block)
        noise = (block.response.array() - fitted) / (1 - leverage)
        return Scheme(resampling.wild(problem, fitted, noise))

    def cross_validate(
        self,
        folds: int = 5,
        random_state: Seed = 0,
        progress: bool = True,
        *,
        groups: UserData = None,
    ) -> pd.DataFrame:
        """Errors on observations held out at random, beside two baselines.

        Each fold is fitted anew, with the options of this fit.

        Parameters
        ----------
        folds : int
        random_state : int or Generator
        progress : bool
        groups : column name or array, optional
            Observations that stay in one fold, as for `bootstrap`.

        Returns
        -------
        DataFrame
            Rows "model", "effects only" (the fit of rank 0) and "column means" (of each response or
            column of the table). Columns ``rmse``, ``mae``, ``scaled_rmse`` (in each such column's
            standard deviations) and ``coverage`` (of the 95% prediction intervals). With a family
            there is also ``log_loss``, the mean of the negative log-likelihood.
        """
        block = self._grouped("cross_validate()", groups)
        units = self._fold_units(block, check_integer("folds", folds, 2))
        return self._cross_validated(block, units, folds, random_state, progress)

    def _cross_validated(
        self, block: Block, units: Indices, folds: int, random_state: Seed, progress: bool
    ) -> pd.DataFrame:
        if folds > units.max() + 1:
            raise ValueError(f"folds must not exceed the {units.max() + 1} observations or groups.")
        fold = resampling.deal(units, folds, np.random.default_rng(seed_of(random_state)))
        models = {"model": self.options, "effects only": self._without_matrix()}
        scores = resampling.cross_validate(Refitter(self._solver, progress), block, models, fold)
        table = pd.DataFrame(list(scores.values()), list(scores))
        return table if self.options.family else table.drop(columns="log_loss")

    def _grouped(self, what: str, groups: UserData) -> Block:
        rows = self._training(what).in_memory(what)
        return self._trusted(rows if groups is None else rows.with_groups("clusters", groups)).block

    def _trusted(self, rows: MemoryRows) -> MemoryRows:
        """The training rows without those that were set aside."""
        set_aside = self.estimate.status.set_aside
        if set_aside is None or not len(set_aside):
            return rows
        kept = np.delete(np.arange(len(rows)), set_aside)
        return replace(rows.take(kept), block=resampling.subset(rows.block, kept))

    def _fold_units(self, block: Block, folds: int) -> Indices:
        if block.clusters is None and block.fold_groups is not None:
            return block.fold_groups
        return resampling.units_of(block)

    def _without_matrix(self) -> Options:
        return replace(
            self.options, rank=0, threshold=None, ridge=None, needs_evidence=False, terms=None
        )

    # The summary and plots

    def summary(self) -> Summary:
        """One screen about the fit.

        Returns
        -------
        statsmodels.iolib.summary.Summary
            Prints as text and shows as HTML in notebooks; also ``as_latex()`` and ``as_csv()``.
        """
        from tracereg.report.summary import Summary

        return Summary(self._report())

    def plot_spectrum(self, ax: Axes | None = None) -> Axes:
        """Plot the singular values, any threshold that each faced, and the noise level."""
        selection = self.estimate.selection
        faced = selection.figures.get("threshold", np.zeros(0))
        faced = faced[np.isfinite(faced)]
        threshold = faced if len(set(faced)) > 1 else self.threshold
        return matrices.spectrum(
            selection.singular_values, self.rank, threshold, self.noise_level, ax
        )

    def plot_matrix(self, ax: Axes | None = None) -> Axes:
        """Plot the estimated matrix as a heat map; return the axes."""
        ax = matrices.heat_map(self.matrix, "Entry", ax)
        ax.set_title(f"Estimated matrix, rank {self.rank}")
        return ax

    def __repr__(self) -> str:
        formula = self.design.formula
        subject = f" {' '.join(formula.split())[:60]!r}" if formula else ""
        return (
            f"<{type(self).__name__}{subject}: rank {self.rank}, {self.nobs:,} observations, "
            f"R2 {self.rsquared:.3f}>"
        )

    # The training rows, and saving

    def save(self, path: str | os.PathLike[str], remove_data: bool = False) -> None:
        """Write the results to a file that `tracereg.load` opens.

        Parameters
        ----------
        path : str or path
        remove_data : bool
            Leave the training rows out of the file. These results keep them.
        """
        storage.write(self._state(remove_data), path)

    def remove_data(self) -> None:
        """Forget the training rows. The summary and predictions for new rows remain."""
        self.estimate = self.estimate.without_rows()
        self.rows = None

    def bind(self, **functions: object) -> Self:
        """Give loaded results the functions of yours that their formula calls; return them."""
        self.design = self.design.bound(functions)
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return storage.from_state, (self._state(),), self.design.functions() or None

    def __setstate__(self, functions: dict[str, object]) -> None:
        self.bind(**functions)

    def _state(self, remove_data: bool = False) -> storage.State:
        """Rows that are in Dask cannot leave with it."""
        saved = storage.Saved(self._MODEL, self.design, self.options, self.estimate, rows=None)
        if remove_data or not isinstance(self.rows, MemoryRows):
            return storage.to_state(replace(saved, estimate=self.estimate.without_rows()))
        return storage.to_state(replace(saved, rows=self.rows.verified()))

    def _held_rows(self, what: str) -> LabelledRows:
        if self.rows is None:
            raise ValueError(
                f"{what} needs the training rows, which these results no longer hold. "
                "Ask before remove_data(), or fit again."
            )
        return self.rows.verified()

    def _training(self, what: str) -> LabelledRows:
        """The training rows, with their predictors."""
        rows = self._held_rows(what)
        if isinstance(rows, MemoryRows) and rows.fitted is not None:
            raise ValueError(f"{what} needs the predictors, which were not saved. Fit again.")
        return rows


def _warn_of_gaps(draws: Array, params: pd.DataFrame | pd.Series) -> None:
    lacking = np.isnan(draws) & params.notna().to_numpy()
    counts = (lacking.any(axis=2) if lacking.ndim == 3 else lacking).sum(axis=0)
    if counts.any():
        terms = listing(f"{x!r} ({n})" for x, n in zip(params.index, counts, strict=True) if n)
        warnings.warn(
            f"Some of the {len(draws)} samples lack the few rows or groups on which these terms "
            f"rest, and give them NaN: {terms}. Their errors come from the other samples, and are "
            "too small.",
            stacklevel=3,
        )


def _finished(
    finish: Callable[[Block, Array], Array], means: Callable[[Block], Array], block: Block
) -> Array:
    return finish(block, means(block))


def _as_they_are(block: Block, fitted: Array) -> Array:
    return fitted


def _spread_limit(predictive: Predictive, rows: MemoryRows, level: float, obs: bool) -> Array:
    return rows.spread(predictive.limit(level, obs))


def _quantile_residuals(estimate: Estimate[D], seed: int, block: Block) -> Array:
    if estimate.family is None:
        errors = _residuals(None, block, estimate.means(block))
        return divide_or_zero(errors, np.sqrt(estimate.noise.weighted_variances(block)))
    rng = np.random.default_rng([seed, block.start])
    return estimate.family.distribution.quantile_residuals(block, estimate.predict(block), rng)


def _residuals(family: Distribution | None, block: Block, fitted: Array) -> Array:
    """They overwrite the fitted values, which may be large."""
    if family is not None and family.sizes.any():
        return family.observed(block) - fitted
    for span, values in block.response.spans():
        np.subtract(values[:], fitted[:, span], out=fitted[:, span])
    return fitted
