"""The results of a reduced-rank regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tracereg.arguments import Seed, check_choice, check_integer, check_size, seed_of
from tracereg.core.closed_form import at_rank
from tracereg.core.estimate import Estimate, Factors
from tracereg.core.families.distribution import LEVELLED
from tracereg.core.rows import Block, Rows
from tracereg.core.solver import Solver, as_observed
from tracereg.data.rows import LabelledRows, MemoryRows
from tracereg.data.table import Role
from tracereg.data.types import UserData
from tracereg.estimates.least_squares import Basis, Covariance
from tracereg.estimates.regression import RegressionDetail, predictor_correlations
from tracereg.formula.new_rows import PREDICTING, Given, read_new
from tracereg.inference import resampling, sandwich, score_tests
from tracereg.inference.comparison import Verdict, compare_rules
from tracereg.inference.influence import influence
from tracereg.inference.ordination import eigenvalues
from tracereg.inference.rank_tests import STOP_ABOVE, rank_tests
from tracereg.inference.regression_samples import bootstrap_draw, bootstrap_of_fit, runs_for_folds
from tracereg.linalg.arrays import Array, Indices, Mask, row_squares
from tracereg.linalg.projection import Projection
from tracereg.report import Report
from tracereg.report.plots import matrices
from tracereg.report.plots import regression as plots
from tracereg.report.plots import terms as term_plots
from tracereg.results import hypotheses, summary
from tracereg.results.anova import anova_table, hypotheses_of, score_table, tested_axes
from tracereg.results.base import REFITS, Results, Scheme
from tracereg.results.families import levels_of
from tracereg.results.labelling import components, flat, labels_of
from tracereg.results.ordination import Ordination, numbered, ordination_of
from tracereg.results.prediction import Prediction
from tracereg.results.regression_plots import residual_plot, triplot
from tracereg.results.regression_summary import by_choice, describe
from tracereg.results.shuffling import axis_pvalues, exchange, rank_by_axes, shuffling_of
from tracereg.solvers import regression as solver
from tracereg.solvers.glm import solver as glm
from tracereg.solvers.noise.feedback import FEEDBACK, FeedbackTests, feedback_in
from tracereg.solvers.noise.serial import as_modelled
from tracereg.solvers.projection import passes
from tracereg.solvers.projection.preparation import compress, prepare
from tracereg.solvers.projection.rules import degrees_of_freedom, equivalent_threshold
from tracereg.solvers.projection.spectrum import Spectrum, decompose
from tracereg.solvers.selection.solver import for_all_columns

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
    def predictor_loadings(self) -> pd.DataFrame:
        """Predictors by components: their correlations with the `scores`. Unlike the weights, these
        depend neither on the units nor on how the predictors are correlated with one another."""
        projection = self._of_design("predictor_loadings")
        loadings = predictor_correlations(projection, self.estimate.matrix.left)
        return pd.DataFrame(loadings, self.design.row_labels, components(self.rank))

    @property
    def vif(self) -> pd.Series:
        """The variance inflation factor of each column of the conditions and predictors; NaN if it
        is aliased."""
        projection = self._of_design("vif")
        if projection.is_wide:
            raise ValueError("With more predictors than rows, every vif is infinite.")
        factors = np.full(projection.layout.width, np.nan)
        kept = projection.kept
        factors[kept] = row_squares(Basis.of(projection).inverse) * projection.norms[kept] ** 2
        return pd.Series(factors, self._terms[int(self.design.intercept) :], name="vif")

    @property
    def scores(self) -> pd.DataFrame:
        """Rows by components: the combinations of the predictors that carry the fit."""
        compute = partial(self._detail.scores, self.estimate.matrix)
        return self._by_row("scores", compute, components(self.rank))

    def transform(self, new: UserData, condition: UserData = None) -> pd.DataFrame:
        """The `scores` of new rows, which are given as to `predict`."""
        compute = partial(self._detail.scores, self.estimate.matrix)
        rows = self._new_rows(new, condition, roles=("predictors", "covariates"))
        return self._by_row("transform()", compute, components(self.rank), rows)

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

    # Ordination

    @property
    def eigenvalues(self) -> pd.Series:
        """The variances of all constrained axes of the full-rank fit, and then of the unconstrained
        ones, under vegan's names. In a scaled fit they are those of standardized responses."""
        self._reject_family("eigenvalues", "Read ordination().eigenvalues.")
        geometry = self.design.geometry
        scaling = self.options.scaling and "standardize"
        found = eigenvalues(self._as_observed("eigenvalues"), scaling, geometry.shift)
        names: list[str] = []
        for name, values in zip((geometry.name, geometry.residual_name), found, strict=True):
            names += numbered(name, len(values[values > 0]))
            names += numbered(f"i{name}", len(values[values < 0]))
        return pd.Series(np.concatenate(found), names, name="eigenvalue")

    def ordination(self, scaling: int | str = 2, axes: int | None = None) -> Ordination:
        """The scores of the rows, responses and predictors. At full rank they are vegan's.

        Parameters
        ----------
        scaling : {2, 1, 3}, or "species", "sites" or "symmetric"
            In 2 the angles between responses show their correlations, and in 1 the distances
            between rows show their differences.
        axes : int, optional
            By default the rank, and at least 2. Past the rank they are those of the residuals.

        Returns
        -------
        Ordination
            With ``sites``, ``fitted_sites``, ``species``, ``biplot`` and ``centroids``.
        """
        return ordination_of(self, self._fitted_rows("ordination()"), scaling, axes)

    # Shares of variance

    @property
    def rsquared_adj(self) -> float:
        """`rsquared` less what noise alone would explain of what the conditions leave.

        Without conditions it is vegan's figure at full rank.
        """
        self._reject_family("rsquared_adj", "Read aic, or cross_validate().")
        detail = self._detail
        intercept = self.design.intercept

        def df_beyond(columns: float) -> float:
            return self.nobs - intercept - self.design.geometry.effective_df(columns - intercept)

        df_before = df_beyond(detail.unpenalised + (detail.spans_constant and self.rank > 0))
        df_after = df_beyond(detail.unpenalised + self.df_model / detail.responses)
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

        In a whitened or sparse fit they are its free parameters, and with a family their
        effective number.
        """
        if self._detail.posterior is not None:
            return self._detail.posterior.used_df
        if self.options.terms is not None:
            return float(self.rank * (self._detail.span + self._detail.responses - self.rank))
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

    def _fitted_numbers(self, what: str) -> Rows:
        """The rows that were fitted, as they were observed. They may be on Dask."""
        rows = self._training(what)
        return (self._trusted(rows) if isinstance(rows, MemoryRows) else rows).numbers

    def _fitted_rows(self, what: str) -> MemoryRows:
        """The same in memory, with their labels."""
        return self._trusted(self._training(what).in_memory(what))

    def _modelled(self, what: str) -> Rows:
        """The same after any filter, and in any runs."""
        return as_modelled(self._fitted_numbers(what), as_observed, self.options)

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
        if self.cov_type == "nonrobust" and isinstance(residual, np.ndarray):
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
        compute = partial(_probabilities, self.estimate)
        rows = None if new is None else self._new_rows(new, condition)
        return self._by_row("predict_proba()", compute, columns, rows)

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
        rows = None if new is None else self._new_rows(new, condition)
        return self._prediction(rows, new, weights)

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
        if self.options.family is not None and self.options.terms is None:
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
        if self._detail.projection is not None:
            return self._detail.projection
        # A sparse fit keeps none, as it had only some of the predictors.
        rows = self._fitted_rows(what).block
        return prepare(compress(rows, as_observed), rows, as_observed, self.options).projection

    def _as_observed(self, what: str) -> Projection:
        """Without any filter that the user did not ask for."""
        if self._detail.unfiltered is not None:
            return self._detail.unfiltered
        if self.options.serial and "serial" in self.options.learned:
            return passes.project_rows(self._fitted_rows(what).block, as_observed).projection
        return self._projection(what)

    def _of_design(self, what: str) -> Projection:
        """A projection of the unfiltered predictors. Its responses may have had holes."""
        detail = self._detail
        known = detail.unfiltered or (None if self.options.serial else detail.projection)
        if known is not None:
            return known
        return passes.project_rows(self._fitted_numbers(what), as_observed).projection

    def _feedback(self, what: str) -> FeedbackTests | None:
        """The fit keeps only that it found feedback, so this reads the rows again."""
        if FEEDBACK not in self.options.learned:
            return None
        projection = self._projection(what)
        sample = passes.project_rows(self._fitted_numbers(what), as_observed).sample
        found = feedback_in(sample, projection)
        return None if found is None else FeedbackTests(found, projection)

    def rank_test(self) -> pd.DataFrame:
        """Test, for each rank from 0, whether the true rank is higher.

        Returns
        -------
        DataFrame
            Indexed by the rank under the null hypothesis, with the statistic and its ``pvalue``.
            The first rank that is not rejected is the test's estimate. With a family, the tests
            are by random signs, and end at rank 20 or just past that of the fit. In `cca` and
            `dbrda` they are the permutation tests that choose the default rank.
        """
        if self.options.family is not None:
            rng = np.random.default_rng(self.options.seed)
            rows = self._training("rank_test()").numbers
            tests = score_tests.rank_tests(rows, self.options, tested_axes(self.rank), 999, rng)
            return pd.DataFrame(tests, columns=score_tests.Test._fields).rename_axis("rank")
        if self.cov_type == "cluster" and 0 < self._detail.clusters < passes.FEWEST_CLUSTERS:
            raise ValueError(f"rank_test() needs at least {passes.FEWEST_CLUSTERS} clusters.")
        geometry = self.design.geometry
        if geometry.name == "RDA":
            projection = self._projection("rank_test()")
            table = rank_tests(projection, self.options.scaling, self._feedback("rank_test()"))
        else:
            spectrum = self._tested("rank_test()")
            fitted = self._fitted_rows("rank_test()")
            pvalues = axis_pvalues(spectrum, fitted, geometry, self.options, STOP_ABOVE)
            table = {"singular_value": spectrum.values[: len(pvalues)], "pvalue": pvalues}
        return pd.DataFrame(table).rename_axis("rank")

    def anova(
        self,
        by: str | None = None,
        permutations: int = 999,
        strata: UserData = None,
        random_state: Seed = 0,
        progress: bool = True,
        *,
        plots: UserData = None,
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
        plots : column name or array, optional
            Groups of equal size that are permuted whole, within any strata. This is the test of a
            treatment that was given to whole plots.

        Returns
        -------
        DataFrame
            Columns ``df``, ``variance``, ``F`` and ``pvalue``, and a last row for the residual.
            It prints with the name of the test and any terms left out, from ``attrs["notes"]``.
        """
        check_choice("by", by, (None, "terms", "margin", "axis"))
        if self.options.family is not None:
            if strata is not None or plots is not None:
                raise ValueError("With a family, put strata in Condition(), and plots in groups=.")
            return score_table(
                block=self._fitted_rows("anova()").block,
                coding=self.design["predictors"],
                rank=self.rank,
                options=replace(self.options, progress=progress),
                by=by,
                flips=check_integer("permutations", permutations, 1),
                rng=np.random.default_rng(seed_of(random_state)),
            )
        spectrum = self._tested("anova()")
        rows = self._as_modelled(self._fitted_rows("anova()"))
        return anova_table(
            spectrum=spectrum,
            design=self.design,
            block=rows.block,
            hypotheses=hypotheses_of(spectrum, self.design["predictors"], self.rank, by),
            options=self.options,
            by=by,
            shuffling=shuffling_of(rows, self._exchange, permutations, strata, plots, random_state),
            progress=progress,
        )

    @property
    def _exchange(self) -> str:
        return exchange(self.cov_type, self.design.geometry)

    def _tested(self, what: str) -> Spectrum:
        projection = self._projection(what)
        if not projection.df:
            raise ValueError(f"{what} needs residual degrees of freedom. Use bootstrap().")
        # Whitening is estimated from the unpermuted residuals, and would favour them.
        return decompose(projection, self.options.scaling and "standardize")

    def manova(self, test: str = "Pillai", type: int = 2) -> pd.DataFrame:
        """The classical tests of each term, in the full-rank fit, as in R's ``car::Anova``.

        Parameters
        ----------
        test : {"Pillai", "Wilks", "Hotelling-Lawley", "Roy"}
        type : {2, 1, 3}
            Test each term after all others that do not contain it, after those before it, or
            after all others.

        Returns
        -------
        DataFrame
            A row for each term, with ``df``, the ``statistic``, its approximate ``F`` on ``df_num``
            and ``df_den`` degrees of freedom, and ``pvalue``.
        """
        self._reject_family("manova()", "Use anova().")
        return hypotheses.manova_table(self, test, type)

    def wald_test(self, hypothesis: UserData, test: str = "Hotelling-Lawley") -> pd.Series:
        """Test that equations among the coefficients hold for every response, at full rank.

        Parameters
        ----------
        hypothesis : str, list of str, or array
            Such as ``"a = b"`` or ``"g[T.low] = 0, x = 1"``, in the labels of `params`. An array
            has a row of contrasts for each equation.
        test : str
            As for `manova`. With robust errors it is always Wald's, from the sandwich.

        Returns
        -------
        Series
            With the entries of a row of `manova`.
        """
        self._reject_family("wald_test()", "Use anova(), or cov_params().")
        return hypotheses.wald_test(self, hypothesis, test)

    def compare(
        self,
        other: RegressionResults,
        test: str | None = None,
        permutations: int = 999,
        *,
        strata: UserData = None,
        plots: UserData = None,
        random_state: Seed = 0,
    ) -> pd.DataFrame:
        """Test what the larger of two nested models adds to the smaller, both at full rank.

        Parameters
        ----------
        other : RegressionResults
            A fit of the same rows and responses, with more terms or fewer.
        test : str, optional
            One of `manova`'s. By default the test is `anova`'s, under the larger fit's noise.
        permutations, strata, plots, random_state
            As for `anova`.
        """
        for fit in (self, other):
            fit._reject_family("compare()", "Put the added terms last, and use anova('terms').")
        smaller, larger = sorted([self, other], key=lambda x: len(x._projection("compare()").kept))
        if test is not None:
            return hypotheses.nested_classically(larger, smaller, test)
        rows = larger._as_modelled(larger._fitted_rows("compare()"))
        shuffling = shuffling_of(rows, larger._exchange, permutations, strata, plots, random_state)
        return hypotheses.nested_by_permutation(larger, smaller, shuffling)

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
        textbook = self._detail.unfiltered or modelled
        verdicts = compare_rules(textbook, modelled, rows, options)
        usual = verdicts.get("auto")
        if usual is not None and (rank := self._default_rank(usual.rank)) != usual.rank:
            spectrum = decompose(textbook, None if "scaling" in options.learned else self.scaling)
            threshold = equivalent_threshold(spectrum, at_rank(spectrum.values, rank))
            verdicts["auto"] = Verdict(rank, threshold)
        return pd.DataFrame(list(verdicts.values()), pd.Index(list(verdicts), name="rule"))

    def _default_rank(self, by_threshold: int) -> int:
        """The default rule's, after any tests that need the rows."""
        what = "compare_ranks()"
        geometry = self.design.geometry
        if geometry.name != "RDA" and self.options.sigma is None:
            return rank_by_axes(self._tested(what), self._fitted_rows(what), geometry, self.options)
        tests = self._feedback(what)
        return by_threshold if tests is None else tests.limit(by_threshold)

    def _scheme(self, problem: resampling.Problem) -> Scheme:
        if self._detail.keeps_unselected(self.estimate.matrix):
            problem = problem._replace(options=for_all_columns(problem.options))
        elif self.options.terms is not None:  # Copies of a row would pass for evidence.
            if self.options.family is not None:
                return Scheme(resampling.parametric(problem, self.estimate))
            return Scheme(bootstrap_of_fit(self.estimate, problem))
        if self._detail.holes or self.options.family is not None:
            if self.options.family and self.options.run_length and problem.block.clusters is None:
                runs = runs_for_folds(problem.block, self.options, folds=2)
                problem = problem._replace(block=replace(problem.block, clusters=runs))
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
        self,
        components: tuple[int, int] = (1, 2),
        labels: int = 12,
        ax: Axes | None = None,
        *,
        scaling: int | str = 2,
        groups: UserData = None,
    ) -> Axes:
        """Plot the `ordination` in the plane of two of its axes.

        Parameters
        ----------
        components : pair of int
        labels : int
            So many of the strongest responses, and of the strongest predictors, are drawn.
        ax : Axes, optional
        scaling : {2, 1, 3}
        groups : column name or array, optional
            Labels by which the rows are coloured.
        """
        rows = self._fitted_rows("plot_triplot()")
        return triplot(self, rows, components, labels, scaling, groups, ax)

    def plot_inclusion(self, terms: int = 25, ax: Axes | None = None) -> Axes:
        """Plot the `inclusion` probabilities of the selected terms and the likeliest others, up to
        so many ``terms``."""
        most = check_integer("terms", terms, 1)
        keeps_others = self._detail.keeps_unselected(self.estimate.matrix)
        return term_plots.inclusion(by_choice(self), most, keeps_others, ax)


def _probabilities(estimate: Estimate[RegressionDetail], block: Block) -> Array:
    assert estimate.family is not None
    family = estimate.family.distribution
    chances = family.probabilities(block, estimate.predict(block), estimate.averaged_over(block))
    sizes = np.where(family.are("binomial"), 2, family.sizes)
    return chances[:, np.arange(chances.shape[2]) < sizes[:, None]]
