"""Standard errors, intervals, likelihood and influence, with the user's labels."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tracereg.formula import Encoded
from tracereg.formula.containers import weights_for
from tracereg.linalg.arrays import Array
from tracereg.regression.covariance import Covariance
from tracereg.regression.goodness import model_df
from tracereg.regression.influence import influence
from tracereg.regression.labelled import LabelledFit, predicted_at
from tracereg.regression.rows import design_of
from tracereg.regression.sandwich import MAX_PAIRS, robust_variances
from tracereg.results import CoefficientInference, Prediction


class InferredFit(LabelledFit, CoefficientInference):
    """The part of `RegressionResults` that rests on formulas for least squares."""

    # The variances of the coefficients and the number of clusters, where they took another pass.
    _robust: tuple[Array, int] | None

    def _covariance(self, what: str) -> Covariance:
        if (covariance := self._fit.covariance) is not None:
            return covariance
        if self._fit.sizes.holes:
            reason = "where responses are missing"
        elif self.ridge:
            reason = "for a ridge fit"
        else:
            reason = "with more predictors than rows, or no residual degrees of freedom"
        raise ValueError(f"There is no formula for {what} {reason}. Use bootstrap().")

    @property
    def cov_type(self) -> str:
        """The kind of standard errors."""
        return self._fit.options.cov_type

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom of each response in the full-rank fit."""
        return self._fit.sizes.df

    @property
    def _clusters(self) -> int:
        return self._robust[1] if self._robust else 0

    @property
    def _inference_df(self) -> int:
        return self._clusters - 1 if self._clusters else self.df_resid

    @cached_property
    def _variances(self) -> Array:
        covariance = self._covariance("standard errors")
        return (
            self._robust[0] if self._robust else covariance.variances(covariance.basis.of_params())
        )

    @property
    def bse(self) -> pd.DataFrame:
        """Standard errors of `params`, given the rank; NaN for an aliased column."""
        errors = np.sqrt(self._variances)
        errors[self._design.intercept + np.r_[self._fit.aliased, self._fit.constant]] = np.nan
        return pd.DataFrame(errors, self._terms, self._responses, copy=False)

    def get_prediction(
        self, new: Any = None, condition: Any = None, weights: Any = 1.0
    ) -> Prediction:
        """Predictions with standard errors and intervals, given the rank.

        Parameters
        ----------
        new, condition
            As for `predict`.
        weights : float, column name or array of shape (rows,)
            The weights of the new observations, which divide their noise variance.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has the intervals for the mean and for a new observation.
        """
        covariance = self._covariance("prediction intervals")
        if new is None:
            rows = self._require_training("get_prediction()").in_memory("get_prediction()")
            rows, weights = rows.complete(), weights if rows.weights is None else rows.weights
        elif not isinstance(rows := self._new_rows(new, condition), Encoded):
            raise ValueError("get_prediction() needs its rows in memory. Pass new.compute().")
        weights = weights_for(weights, new, rows.index)[:, None]
        mean = rows.spread(predicted_at(self._fit.coefficients, rows))
        variances = rows.spread(self._prediction_variances(covariance, rows))
        tables = mean, np.sqrt(variances), np.sqrt(variances + covariance.noise[0] / weights)
        mean, se_mean, se_obs = (
            pd.DataFrame(x, rows.index, self._responses, copy=False) for x in tables
        )
        return Prediction(mean, se_mean, se_obs, self._inference_df)

    def _prediction_variances(self, covariance: Covariance, rows: Encoded) -> Array:
        if self.cov_type == "nonrobust":
            return covariance.variances_at(design_of(rows))
        if len(rows) * self.nobs > MAX_PAIRS:
            raise ValueError(
                f"Robust intervals set each new row against each training row; the limit is "
                f"{MAX_PAIRS:,} pairs. Pass at most {MAX_PAIRS // self.nobs:,} rows at a time."
            )
        training = self._require_training("A robust prediction interval").unchanged()
        targets = covariance.basis.of_rows(design_of(rows))
        return robust_variances(covariance, training, self.cov_type, self.df_resid, targets)

    def get_influence(self) -> pd.DataFrame:
        """The weight of each training row on the fit.

        Returns
        -------
        DataFrame
            ``leverage`` (averaged over responses), ``residual_distance`` (the size of the row's
            studentized residuals, about 1 for a typical row) and ``cooks_distance``.
        """
        covariance = self._covariance("influence")
        rows = self._require_training("get_influence()").in_memory("get_influence()")
        roots = 1.0 if rows.weights is None else np.sqrt(rows.weights)[:, None]
        coordinates = covariance.basis.of_rows(design_of(rows)) * roots
        table = influence(covariance, coordinates, self.resid.to_numpy() * roots)
        return pd.DataFrame(table, rows.kept_index)

    @property
    def df_model(self) -> float:
        """The exact degrees of freedom of the low-rank part, over all responses."""
        self._covariance("degrees of freedom")
        fit = self._fit
        return model_df(fit.values, self.rank, fit.sizes.k, fit.sizes.q, fit.options.scaling)

    @property
    def rsquared_adj(self) -> float:
        """`rsquared` less what noise alone would explain; vegan's figure at full rank."""
        sizes, conditioned = self._fit.sizes, self.rsquared_condition
        total, before = sizes.rows - self._design.intercept, sizes.rows - sizes.unpenalised
        after = before - self.df_model / sizes.q
        return (1 - conditioned) * total / before - (
            1 - conditioned - self.rsquared
        ) * total / after

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood: with one noise variance or, if whitened, any covariance."""
        self._covariance("the likelihood")
        return self._fit.goodness.log_likelihood

    @property
    def _df_mean(self) -> float:
        return self.df_model + self._fit.sizes.unpenalised * self._fit.sizes.q

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in statsmodels, the noise variance is not counted."""
        return 2 * self._df_mean - 2 * self.llf

    @property
    def bic(self) -> float:
        """The Bayesian criterion, with the number of cells as the sample size."""
        return float(np.log(self.nobs * self._fit.sizes.q) * self._df_mean - 2 * self.llf)
