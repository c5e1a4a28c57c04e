"""The results of a reduced-rank regression: tests, comparisons and plots on top of the estimate."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from tracereg.arguments import check_integer, seed_of
from tracereg.formula import Design
from tracereg.formula.partitions import Partitions
from tracereg.linalg.arrays import Array
from tracereg.records import record
from tracereg.regression import bootstrap
from tracereg.regression.anova import STRATA, anova_table
from tracereg.regression.clusters import FEWEST_CLUSTERS
from tracereg.regression.crossval import tune
from tracereg.regression.fit import Fit
from tracereg.regression.inference import InferredFit
from tracereg.regression.plotting import Plots
from tracereg.regression.projection import Projection
from tracereg.regression.rank_tests import rank_tests
from tracereg.regression.rows import CLUSTERS, PREDICTORS, Training
from tracereg.regression.rules import RULES, at_rank
from tracereg.regression.spectrum import decompose
from tracereg.regression.summary import describe
from tracereg.report import Report
from tracereg.results import Bootstrap


@record("regression_results", frozen=False)
class RegressionResults(InferredFit, Plots):
    """What `ReducedRankRegression.fit` returns.

    Examples
    --------
    >>> import tracereg as tr
    >>> results = tr.rsc("Oct + Nov + Dec ~ Jun + Jul + Aug + Sep", tr.datasets.elnino()).fit()
    >>> results.rank
    1
    >>> results.params.shape
    (5, 3)
    """

    _design: Design
    _fit: Fit
    _robust: tuple[Array, int] | None
    _training: Training | None

    def _report(self) -> Report:
        return describe(self, self._design, self._fit)

    def _projection(self, what: str) -> Projection:
        if self._fit.sizes.holes:
            raise ValueError(f"{what} needs complete rows. Use bootstrap(), or missing='drop'.")
        if self._fit.projection is None:
            self._require_training(what)
        assert self._fit.projection is not None
        return self._fit.projection

    def rank_test(self) -> pd.DataFrame:
        """Test, for each rank from 0, whether the true rank is higher.

        Returns
        -------
        DataFrame
            Indexed by the rank under the null hypothesis, with the statistic and its ``pvalue``.
            The first rank that is not rejected is the test's estimate.
        """
        if 0 < self._clusters < FEWEST_CLUSTERS:
            raise ValueError(f"rank_test() needs at least {FEWEST_CLUSTERS} clusters.")
        table = pd.DataFrame(rank_tests(self._projection("rank_test()"), self._fit.options.scaling))
        return table.rename_axis("rank")

    def anova(
        self,
        by: str | None = None,
        permutations: int = 999,
        strata: Any = None,
        random_state: Any = 0,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Permutation tests of the full-rank least-squares fit, with vegan's F statistics.

        Parameters
        ----------
        by : {None, "terms", "margin", "axis"}
            Test the whole model, each term after those before it, each term after all others, or
            each component.
        permutations : int
        strata : column name or array, optional
            Rows are permuted only within these groups. Without them, a fit with clustered errors
            flips the signs of whole clusters instead of permuting.
        random_state : int
        progress : bool
            Show a progress bar in a long run.

        Returns
        -------
        DataFrame
            Columns ``df``, ``variance``, ``F`` and ``pvalue``, and a last row for the residual.
        """
        projection, training = self._projection("anova()"), self._require_training("anova()")
        training.in_memory("anova()")
        if not projection.df:
            raise ValueError("anova() needs residual degrees of freedom. Use bootstrap().")
        if strata is not None:
            training = training.with_groups(STRATA, strata)
        # Whitening is estimated from the unpermuted residuals, and would favour them.
        spectrum = decompose(projection, self._fit.options.scaling and "standardize")
        rows, seed = training.unchanged().in_memory("anova()"), seed_of(random_state)
        coding = self._design[PREDICTORS]
        return anova_table(spectrum, coding, rows, self.rank, by, permutations, seed, progress)

    def compare_ranks(self, progress: bool = True) -> pd.DataFrame:
        """The rank that each rule gives the least-squares fit, where the rule applies.

        Returns
        -------
        DataFrame
            Indexed by rule, with its ``rank`` and a ``threshold`` that gives that rank.
        """
        projection, options = self._projection("compare_ranks()"), self._fit.options
        spectrum = decompose(projection, options.scaling)
        choices = {
            name: rule.choose(spectrum, options.sigma)
            for name, rule in RULES.items()
            if rule.applies(projection.df, options.sigma)
        }
        if self._training is not None and self.nobs > 2:
            options = replace(options, rank="cv", ridge=None)
            tuning = tune(projection, self._training.split(options, progress), options)
            choices["cv"] = at_rank(spectrum, tuning.rank)
        rows = [(choice.rank, choice.threshold) for choice in choices.values()]
        return pd.DataFrame(rows, pd.Index(choices, name="rule"), ["rank", "threshold"])

    def bootstrap(
        self,
        replications: int = 200,
        groups: Any = None,
        random_state: Any = 0,
        progress: bool = True,
    ) -> Bootstrap:
        """Refit on bootstrap samples, choosing the rank (and any ridge penalty) anew each time.

        Least squares uses the wild bootstrap of rows or clusters; ridge resamples them.

        Parameters
        ----------
        replications : int
        groups : column name or array, optional
            Clusters of rows that belong together; by default those of ``cov_type="cluster"``.
        random_state : int
        progress : bool
            Show a progress bar in a long run.

        Returns
        -------
        Bootstrap
            With ``rank_frequencies``, ``bse`` and ``conf_int()``.
        """
        training = self._require_training("bootstrap()").unchanged()
        if groups is not None:
            training = training.with_groups(CLUSTERS, groups)
        count = check_integer("replications", replications, 2)
        rng = np.random.default_rng(seed_of(random_state))
        ranks, draws = bootstrap.replicate(training, self._fit, count, rng, progress)
        return Bootstrap(self.params, draws, ranks)

    def _without_data(self) -> Self:
        """With no more rows than columns, the compressed data are just the rows, rotated; and
        the total of a small cluster is close to its rows."""
        projection = self._fit.projection
        is_compressed = projection is not None and projection.count > len(projection.mean)
        is_compressed = is_compressed and self.cov_type != "cluster"
        fit = self._fit if is_compressed else replace(self._fit, projection=None)
        return self._replaced(_training=None, _fit=fit)

    def _storable(self) -> Self:
        is_lazy = self._training is not None and isinstance(self._training.rows, Partitions)
        return self._without_data() if is_lazy else self
