"""The results of a reduced-rank regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tracereg.arguments import Seed, check_choice, check_integer, check_size, seed_of
from tracereg.core.estimate import Estimate, Factors
from tracereg.core.families.distribution import LEVELLED
from tracereg.core.rows import Block, Rows
from tracereg.core.solver import Solver, as_observed
from tracereg.data.rows import LabelledRows, MemoryRows
from tracereg.data.table import Role
from tracereg.data.types import UserData
from tracereg.estimates.least_squares import Covariance
from tracereg.estimates.regression import RegressionDetail
from tracereg.formula.new_rows import PREDICTING, Given, read_new
from tracereg.inference import resampling, sandwich, score_tests
from tracereg.inference.comparison import compare_rules
from tracereg.inference.influence import influence
from tracereg.inference.rank_tests import rank_tests
from tracereg.inference.regression_samples import bootstrap_draw, runs_for_folds
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.projection import Projection, RowProducts
from tracereg.report import Report
from tracereg.report.plots import matrices
from tracereg.report.plots import regression as plots
from tracereg.results import summary
from tracereg.results.anova import MOST_AXES, anova_table, score_table
from tracereg.results.base import REFITS, Results, Scheme
from tracereg.results.families import levels_of
from tracereg.results.labelling import Labeller, components, flat, labels_of
from tracereg.results.prediction import Prediction
from tracereg.results.regression_plots import residual_plot, triplot
from tracereg.results.regression_summary import describe
from tracereg.solvers import regression as solver
from tracereg.solvers.glm import solver as glm
from tracereg.solvers.noise.serial import as_modelled
from tracereg.solvers.projection import passes
from tracereg.solvers.projection.rules import degrees_of_freedom
from tracereg.solvers.projection.spectrum import decompose

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RegressionResults(Results[RegressionDetail, pd.DataFrame]):
    """What `ReducedRankRegression.fit` returns. Its matrix is predictors by responses.

    Examples
    --------
    >>> import tracereg as tr
    >>> results = tr.rsc("Oct + Nov + Dec ~ Jun + Jul + Aug + Sep", tr.datasets.elnino()).fit()
    >>> results.rank
    1
    >>> results.params.shape
    (5, 3)
    """

    _MODEL = "regression"
    _HAS_ONE_RESPONSE = False

    @property
    def _solver(self) -> Solver[RegressionDetail]:
        return solver.fit

    @property
    def _detail(self) -> RegressionDetail:
        return self.estimate.detail

    def _report(self) -> Report:
        return summary.report(self, describe(self))

    # The components

    @property
    def _factors(self) -> Factors:
        return self.estimate.matrix

    @property
    def loadings(self) -> pd.DataFrame:
        """Responses by components: the `column_factors`."""
        return self.column_factors

    @property
    def predictor_weights(self) -> pd.DataFrame:
        """Predictors by components: the `row_factors`."""
        return self.row_factors

    @property
    def scores(self) -> pd.DataFrame:
        """Rows by components: the combinations of the predictors that carry the fit."""
        compute = partial(self._detail.scores, self.estimate.matrix)
        return self._training("scores").map(partial(self._by_component.on_complete_rows, compute))

    def transform(self, new: UserData, condition: UserData = None) -> pd.DataFrame:
        """The `scores` of new rows, which are given as to `predict`."""
        compute = partial(self._detail.scores, self.estimate.matrix)
        rows = self._new_rows(new, condition, roles=("predictors", "covariates"))
        return rows.map(partial(self._by_component.on_given_rows, compute))

    @property
    def _by_component(self) -> Labeller[pd.DataFrame]:
        return Labeller(components(self.rank))

    @property
    def ridge(self) -> float:
        """The ridge penalty, on predictors of unit variance; 0 for least squares."""
        return self._detail.ridge

    @property
    def penalties(self) -> pd.Series:
        """Each predictor's ridge penalty. ``ridge="auto"`` may lower it for the relevant ones."""
        return pd.Series(self._detail.penalties, self.design.row_labels, name="penalty", copy=True)

    @property
    def shrinkage(self) -> pd.Series:
        """The factor on each kept component, which only ``ridge="auto"`` may put below 1."""
        return pd.Series(self._detail.shrinkage, components(self.rank), name="shrinkage", copy=True)

    @property
    def selected(self) -> pd.Series:
        """Whether ``sparse=True`` chose each predictor. A factor's columns go together."""
        return self._of_sparse_fit(self._detail.selected, "selected")

    @property
    def inclusion(self) -> pd.Series:
        """The probability that each predictor matters, from ``sparse=True``. Predictors that could
        stand in for one another share theirs."""
        return self._of_sparse_fit(self._detail.inclusion, "inclusion")

    def _of_sparse_fit(self, values: Array | Mask | None, name: str) -> pd.Series:
        if values is None:
            raise ValueError(f"{name} belongs to fit(sparse=True). This fit has every predictor.")
        return pd.Series(values, self.design.row_labels, name=name, copy=True)

    # Shares of variance

    @property
    def rsquared_adj(self) -> float:
        """`rsquared` less what noise alone would explain of what the conditions leave.

        Without conditions it is vegan's figure at full rank.
        """
        self._reject_family("rsquared_adj", "Read aic, or cross_validate().")
        detail = self._detail
        df_before = self.nobs - detail.unpenalised - (detail.spans_constant and self.rank > 0)
        df_after = self.nobs - detail.unpenalised - self.df_model / detail.responses
        left_before = 1 - self.rsquared_condition
        left_after = left_before - self.rsquared
        return left_before - left_after * df_before / df_after

    @property
    def rsquared_condition(self) -> float:
        """The share of the total variation that the conditioning terms explain."""
        return self._detail.shares.by_covariates

    @property
    def rsquared_by_response(self) -> pd.Series:
        """The share of each response's variation that the predictors explain; NaN if constant."""
        shares = self._detail.shares.by_response
        return pd.Series(shares, self._variables, name="rsquared", copy=True)

    @property
    def rsquared_by_component(self) -> pd.Series:
        """What each kept component adds to `rsquared`. With a family, that is shared out by the
        components' parts in the weighted variation of the links."""
        added = np.diff(self.estimate.selection.figures["rsquared"][1 : self.rank + 1], prepend=0)
        return pd.Series(added, components(self.rank), name="rsquared")

    @property
    def explained_variance(self) -> pd.DataFrame:
        """Each component's share of the variance of the predictors and of the responses.

        Every column counts alike, as dietary-pattern studies report it.
        """
        shares = self._detail.shares
        columns = {"predictors": shares.of_predictors, "responses": shares.of_responses}
        return pd.DataFrame(columns, components(self.rank))

    @property
    def df_model(self) -> float:
        """The exact degrees of freedom of the low-rank part, over all responses.

        In a whitened fit they are its free parameters, and with a family their effective number.
        """
        if self._detail.posterior is not None:
            return self._detail.posterior.used_df
        self._covariance("degrees of freedom")
        k = self._detail.span
        q = self._detail.responses
        if self.options.scaling in ("noise", "whiten"):
            return float(self.rank * (k + q - self.rank))
        values = self.estimate.selection.singular_values
        return float(degrees_of_freedom(values, k, q, self.rank)[self.rank])

    @property
    def _df_mean(self) -> float:
        family = self.options.family
        cuts = 0 if family is None else np.sum(family.sizes[family.are("ordinal")] - 2)
        return float(self.df_model + self._detail.unpenalised * self._detail.responses + cuts)

    @property
    def _sample_size(self) -> int:
        if self.options.family is not None:
            return self.nobs * len(self._variables) - self._detail.holes
        return self.nobs * self._detail.responses

    # The model of the noise. Passing these three and the rank to `fit` repeats the estimate.

    @property
    def scaling(self) -> str | None:
        """How the responses were weighed."""
        return self.options.scaling

    @property
    def serial(self) -> float:
        """The correlation of neighbouring rows' noise that the estimate allows for, or 0."""
        return self.options.serial if self.options.filters_estimate else 0.0

    @property
    def cov_type(self) -> str:
        """The kind of standard errors."""
        return self.options.cov_type

    def _modelled(self, what: str) -> Rows:
        """The rows that were fitted, after any filter and in any runs."""
        rows = self._training(what)
        fitted = self._trusted(rows) if isinstance(rows, MemoryRows) else rows
        return as_modelled(fitted.numbers, as_observed, self.options)

    def _fitted_rows(self, what: str) -> MemoryRows:
        """Those rows as they were observed, with their labels."""
        return self._trusted(self._training(what).in_memory(what))

    def _as_modelled(self, rows: MemoryRows) -> MemoryRows:
        modelled = as_modelled(rows.block, as_observed, self.options)
        return replace(rows, block=modelled.in_memory("The filter"))

    # Coefficients and predictions

    @property
    def _terms(self) -> pd.Index:
        return labels_of([*super()._terms, *self.design.row_labels.tolist()])

    def _param_values(self, estimate: Estimate[RegressionDetail]) -> Array:
        first = len(estimate.coefficients.values)
        predictors, responses = self.design.shape
        remedy = "Use .predictor_weights and .loadings, their factors."
        check_size(first + predictors, responses, "The coefficients", remedy)
        values = np.empty((first + predictors, responses))
        values[:first] = estimate.coefficients.values
        estimate.matrix.dense(out=values[first:])
        return self._without_aliased(values, estimate)

    def _param_variances(self) -> Array:
        variances = self._detail.param_variances()
        if variances is None:
            raise self._no_formula("standard errors")
        return variances

    def _param_cov(self) -> Array:
        size = len(self._terms) * len(self._responses)
        check_size(size, size, "The covariance", "Its diagonal is in .bse.")
        if self.options.family is not None:
            errors = np.sqrt(flat(self._param_variances()))
            rows = self._training("cov_params()").numbers
            return glm.correlations(rows, self.options) * np.outer(errors, errors)
        covariance = self._covariance("standard errors")
        projection = self._detail.projection
        residual = None if projection is None else projection.residual
        if self.cov_type == "nonrobust" and not (
            residual is None or isinstance(residual, RowProducts)
        ):
            cov = covariance.of_params(residual.T @ residual / self.df_resid)
        else:
            rows = self._modelled("cov_params()")
            cov = sandwich.whole_covariance(covariance, rows, self.cov_type, self.df_resid)
        return cov + covariance.allowance_of_params()

    @property
    def _t_df(self) -> float:
        if self._detail.posterior is not None:
            return self._detail.posterior.df
        return self._detail.clusters - 1 if self._detail.clusters else self.df_resid

    def _reject_family(self, what: str, remedy: str) -> None:
        if self.options.family is not None:
            raise ValueError(f"{what} is for family='gaussian'. {remedy}")

    def _covariance(self, what: str) -> Covariance:
        if self._detail.covariance is None:
            raise self._no_formula(what)
        return self._detail.covariance

    def _no_formula(self, what: str) -> ValueError:
        if self.options.terms is not None:
            reason = "after the predictors were chosen"
        elif self.options.family is not None:
            reason = "with more predictors than rows"
        elif self._detail.holes:
            reason = "where responses are missing"
        elif self.ridge:
            reason = "for a ridge fit"
        else:
            reason = "with more predictors than rows, or no residual degrees of freedom"
        return ValueError(f"There is no formula for {what} {reason}. {REFITS}")

    def predict(
        self, new: UserData = None, condition: UserData = None, *, which: str = "mean"
    ) -> pd.DataFrame:
        """Predict the responses.

        Parameters
        ----------
        new : DataFrame, mapping or array of shape (rows, predictors), optional
            New rows; by default the training rows. Columns are matched by name if they have names.
        condition : DataFrame or array, optional
            Their conditioning columns, for a model made from arrays.
        which : {"mean", "link"}
            With a family, the scale of the responses or that of the linear predictor.

        Returns
        -------
        DataFrame
            One row for each row of ``new``, NaN where a predictor is missing. Lazy for Dask input.
            The means of a categorical response are the probabilities of its levels.
        """
        return self._predict(None if new is None else self._new_rows(new, condition), which)

    def predict_proba(self, new: UserData = None, condition: UserData = None) -> pd.DataFrame:
        """The probability of each level of the binomial, ordinal and categorical responses.

        The rows are given as to `predict`, and the columns are by response and then level.
        """
        family = self._family_fit("predict_proba()").distribution
        pairs = [
            (self._variables[position], level)
            for position in np.flatnonzero(family.are("binomial", *LEVELLED)).tolist()
            for level in levels_of(self.design["response"], position)
        ]
        if not pairs:
            raise ValueError("predict_proba() needs a binomial, ordinal or categorical response.")
        columns = pd.MultiIndex.from_tuples(pairs, names=["response", "level"])
        labeller: Labeller[pd.DataFrame] = Labeller(columns)
        compute = partial(_probabilities, self.estimate)
        if new is None:
            rows = self._training("predict_proba()")
            return rows.map(partial(labeller.on_complete_rows, compute))
        return self._new_rows(new, condition).map(partial(labeller.on_given_rows, compute))

    def get_prediction(
        self, new: UserData = None, condition: UserData = None, weights: UserData = None
    ) -> Prediction[pd.DataFrame]:
        """Predictions with standard errors and intervals.

        Parameters
        ----------
        new, condition
            As for `predict`.
        weights : float, column name or array of shape (rows,)
            The weights of the new observations, which divide their noise variance. By default 1,
            or the training rows' own.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has the intervals for the mean and for a new observation.
        """
        return self._prediction(
            None if new is None else self._new_rows(new, condition), new, weights
        )

    def _new_rows(
        self, new: UserData, condition: UserData, roles: Sequence[Role] = PREDICTING
    ) -> LabelledRows:
        return read_new(self.design, new, {"covariates": Given("condition", condition)}, roles)

    def _mean_variances(self, block: Block) -> Array:
        if self._detail.posterior is not None and self._detail.has_errors:
            return super()._mean_variances(block)
        covariance = self._covariance("prediction intervals")
        if self.cov_type == "nonrobust" or covariance.row_covariance is not None:
            return super()._mean_variances(block)
        if len(block) * self.nobs > sandwich.MAX_PAIRS:
            raise ValueError(
                f"Robust intervals set each new row against each training row; the limit is "
                f"{sandwich.MAX_PAIRS:,} pairs. Pass at most {sandwich.MAX_PAIRS // self.nobs:,} "
                "rows at a time."
            )
        rows = self._modelled("A robust prediction interval")
        targets = covariance.basis.of_rows(block.design)
        variances = sandwich.robust_variances(
            covariance, rows, self.cov_type, self.df_resid, targets
        )
        return variances + covariance.allowance(targets)

    def get_influence(self) -> pd.DataFrame:
        """The weight of each training row on the full-rank fit, from which any rank is cut.

        Where the estimate allows for `serial` correlation, the rows are the filtered ones. With a
        family, the figures are those of the fit itself, averaged over the responses.

        Returns
        -------
        DataFrame
            ``leverage``, ``residual_distance`` (the size of the row's studentized residuals,
            about 1 for a typical row) and ``cooks_distance``.
        """
        rows = self._fitted_rows("get_influence()")
        if self.options.family is not None:
            return pd.DataFrame(score_tests.influence(self.estimate, rows.block), rows.index)
        covariance = self._covariance("influence")
        if self.options.serial and not self.serial:
            assert self._detail.unfiltered is not None
            covariance = covariance.with_residuals_of(self._detail.unfiltered)
        else:
            rows = self._as_modelled(rows)
        return pd.DataFrame(influence(covariance, rows.block, bool(self.scaling)), rows.index)

    # Tests and comparisons

    def _projection(self, what: str) -> Projection:
        if self._detail.holes:
            raise ValueError(f"{what} needs complete rows. Use bootstrap(), or missing='drop'.")
        if self._detail.projection is None:
            self._training(what)
        assert self._detail.projection is not None
        return self._detail.projection

    def rank_test(self) -> pd.DataFrame:
        """Test, for each rank from 0, whether the true rank is higher.

        Returns
        -------
        DataFrame
            Indexed by the rank under the null hypothesis, with the statistic and its ``pvalue``.
            The first rank that is not rejected is the test's estimate. With a family, the tests
            are by random signs, and end at rank 20 or just past that of the fit.
        """
        if self.options.family is not None:
            rng = np.random.default_rng(self.options.seed)
            most = max(MOST_AXES, self.rank + 1)
            tests = score_tests.rank_tests(
                self._training("rank_test()").numbers, self.options, most, 999, rng
            )
            return pd.DataFrame(tests, columns=score_tests.Test._fields).rename_axis("rank")
        if self.cov_type == "cluster" and 0 < self._detail.clusters < passes.FEWEST_CLUSTERS:
            raise ValueError(f"rank_test() needs at least {passes.FEWEST_CLUSTERS} clusters.")
        table = pd.DataFrame(rank_tests(self._projection("rank_test()"), self.options.scaling))
        return table.rename_axis("rank")

    def anova(
        self,
        by: str | None = None,
        permutations: int = 999,
        strata: UserData = None,
        random_state: Seed = 0,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Permutation tests of the full-rank least-squares fit, with vegan's F statistics.

        With a family they are score tests by random signs, with a ``statistic`` in place of F.

        Parameters
        ----------
        by : {None, "terms", "margin", "axis"}
            Test the whole model, each term after those before it, each term after all others, or
            each component.
        permutations : int
        strata : column name or array, optional
            Rows are permuted only within these groups. Without them, a fit with robust errors
            flips the signs of its rows, clusters or runs instead of permuting.
        random_state : int
        progress : bool
            Show a progress bar in a long run.

        Returns
        -------
        DataFrame
            Columns ``df``, ``variance``, ``F`` and ``pvalue``, and a last row for the residual.
            It prints with the name of the test and any terms left out, from ``attrs["notes"]``.
        """
        check_choice("by", by, (None, "terms", "margin", "axis"))
        if self.options.family is not None:
            if strata is not None:
                raise ValueError("With a family, put the strata in Condition() or in groups=.")
            return score_table(
                block=self._fitted_rows("anova()").block,
                coding=self.design["predictors"],
                rank=self.rank,
                options=replace(self.options, progress=progress),
                by=by,
                flips=check_integer("permutations", permutations, 1),
                rng=np.random.default_rng(seed_of(random_state)),
            )
        projection = self._projection("anova()")
        rows = self._as_modelled(self._fitted_rows("anova()"))
        if not projection.df:
            raise ValueError("anova() needs residual degrees of freedom. Use bootstrap().")
        return anova_table(
            # Whitening is estimated from the unpermuted residuals, and would favour them.
            spectrum=decompose(projection, self.options.scaling and "standardize"),
            coding=self.design["predictors"],
            rows=rows,
            rank=self.rank,
            options=self.options,
            by=by,
            strata=strata,
            permutations=check_integer("permutations", permutations, 0),
            rng=np.random.default_rng(seed_of(random_state)),
            progress=progress,
        )

    def compare_ranks(self, progress: bool = True) -> pd.DataFrame:
        """The rank that ``fit`` would give with each rule that applies, and without ridge.

        Returns
        -------
        DataFrame
            Indexed by rule, with its ``rank`` and a ``threshold`` that gives that rank.
        """
        self._reject_family("compare_ranks()", "Call rank_test(), or compare the fits' aic.")
        modelled = self._projection("compare_ranks()")
        rows = None if self.rows is None else self._modelled("compare_ranks()")
        options = replace(self.options, progress=progress)
        verdicts = compare_rules(self._detail.unfiltered or modelled, modelled, rows, options)
        return pd.DataFrame(list(verdicts.values()), pd.Index(list(verdicts), name="rule"))

    def _scheme(self, problem: resampling.Problem) -> Scheme:
        if self._detail.holes or self.options.family is not None:
            return super()._scheme(problem)
        return Scheme(bootstrap_draw(self.estimate, problem))

    def _fold_units(self, block: Block, folds: int) -> Indices:
        if self.options.run_length and block.clusters is None and block.fold_groups is None:
            return runs_for_folds(block, self.options, folds)
        return super()._fold_units(block, folds)

    # Plots. Each draws on ``ax``, or on a new figure, and returns the axes.

    def plot_matrix(self, ax: Axes | None = None) -> Axes:
        """Plot the low-rank coefficients as a heat map."""
        table = self.matrix
        table.index = table.index.to_flat_index().rename("Predictor")
        table.columns = table.columns.to_flat_index().rename("Response")
        return matrices.heat_map(table, "Coefficient", ax)

    plot_coefficients = plot_matrix

    def plot_cv(self, ax: Axes | None = None) -> Axes:
        """Plot the cross-validation error of each rank, with one standard error."""
        if not self._detail.folds:
            raise ValueError(
                "This fit was not cross-validated. Use fit(rank='cv') or ridge='auto'."
            )
        return plots.cv_curve(self.selection, ax)

    def plot_loadings(
        self, components: Sequence[int] | None = None, ax: Axes | None = None
    ) -> Axes:
        """Plot each response's loading on these components, by default up to the first four."""
        chosen = range(1, min(self.rank, 4) + 1) if components is None else components
        numbers = [check_integer("A component", x, 1, self.rank) for x in chosen]
        return plots.loadings(self.loadings[numbers], ax)

    def plot_residuals(self, kind: str = "fitted", ax: Axes | None = None) -> Axes:
        """Plot residuals, each response's at unit variance.

        ``kind`` is "fitted" (against fitted values), "qq" (against normal quantiles) or "leverage"
        (each row's residual distance against its leverage).
        """
        check_choice("kind", kind, ("fitted", "qq", "leverage"))
        rows = self._training("plot_residuals()").in_memory("plot_residuals()")
        return residual_plot(self, rows, kind, ax)

    def plot_triplot(
        self, components: tuple[int, int] = (1, 2), labels: int = 12, ax: Axes | None = None
    ) -> Axes:
        """Plot rows, responses and predictors in the plane of two components.

        Rows are placed by their responses. Response arrows are covariances with the components, and
        predictor arrows correlations; factor levels stand at the centroid of their rows. At rank 1
        the second axis is the first principal component of the residuals. Only the ``labels``
        longest arrows of each kind are drawn.
        """
        rows = self._training("plot_triplot()").in_memory("plot_triplot()")
        return triplot(self, rows, components, labels, ax)


def _probabilities(estimate: Estimate[RegressionDetail], block: Block) -> Array:
    assert estimate.family is not None
    family = estimate.family.distribution
    chances = family.probabilities(block, estimate.predict(block), estimate.averaged_over(block))
    sizes = np.where(family.are("binomial"), 2, family.sizes)
    return chances[:, np.arange(chances.shape[2]) < sizes[:, None]]
