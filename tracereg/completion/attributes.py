"""What a fitted table is made of, with the user's labels."""

from __future__ import annotations

import numpy as np
import pandas as pd

from tracereg.arguments import check_size
from tracereg.completion.estimate import Estimate, Fit
from tracereg.completion.fitting import coefficients_of
from tracereg.completion.goodness import Goodness
from tracereg.completion.labels import Labels
from tracereg.completion.options import Options
from tracereg.results import CoefficientInference, components


class Attributes(CoefficientInference):
    """The part of `MatrixCompletionResults` that needs no observations."""

    _labels: Labels
    _options: Options
    _fit: Fit
    _goodness: Goodness

    @property
    def rank(self) -> int:
        return self._fit.estimate.rank

    @property
    def matrix(self) -> pd.DataFrame:
        """The low-rank part, without effects or covariates, (rows, columns)."""
        check_size(*self._labels.shape, "The matrix", "Use row_factors and column_factors.")
        return self._labels.frame(self._fit.estimate.parts.interaction.dense())

    @property
    def row_factors(self) -> pd.DataFrame:
        """(rows, rank), in the data's units: ``matrix`` is ``row_factors @ column_factors.T``."""
        interaction = self._fit.estimate.parts.interaction
        factors = interaction.left * interaction.values
        return pd.DataFrame(factors, self._labels.rows, components(self.rank))

    @property
    def column_factors(self) -> pd.DataFrame:
        """(columns, rank), orthonormal; each component's largest entry is positive."""
        factors = self._fit.estimate.parts.interaction.right
        return pd.DataFrame(factors, self._labels.columns, components(self.rank), copy=True)

    @property
    def row_effects(self) -> pd.Series:
        """What each row adds to the intercept; zeros if the model has no row effects."""
        effects = self._fit.estimate.parts.row_effects * self._options.effects.rows
        return pd.Series(effects, self._labels.rows, name="effect")

    @property
    def column_effects(self) -> pd.Series:
        """What each column adds to the intercept; zeros if the model has no column effects."""
        effects = self._fit.estimate.parts.column_effects * self._options.effects.columns
        return pd.Series(effects, self._labels.columns, name="effect")

    @property
    def params(self) -> pd.Series:
        """The intercept and the covariates' coefficients; NaN for one that the effects absorb."""
        terms, intercept = self._labels.terms, self._options.effects.intercept
        names = pd.Index([*["Intercept"] * intercept, *terms], dtype=object, tupleize_cols=False)
        return pd.Series(coefficients_of(self._fit, len(terms), intercept), names)

    @property
    def bse(self) -> pd.Series:
        """Standard errors of ``params``, given the rank and with independent noise."""
        coefficients = self._posterior("bse", "Or call bootstrap().").coefficients
        variances = np.full(len(self._labels.terms), np.nan)
        variances[coefficients.kept] = coefficients.cov.diagonal()
        if self._options.effects.intercept:
            at_zero = coefficients.variances(np.zeros((1, len(variances))))
            variances = np.concatenate([self._goodness.level_variance + at_zero, variances])
        return pd.Series(np.sqrt(variances), self.params.index)

    @property
    def sigma(self) -> float:
        return self._goodness.sigma

    @property
    def sigma_by_column(self) -> pd.Series:
        """Each column's noise standard deviation; ``sigma`` is their root mean square."""
        sigmas = np.sqrt(self._fit.estimate.noise_variances[:-1])
        return pd.Series(sigmas, self._labels.columns, name="sigma")

    @property
    def singular_values(self) -> pd.Series:
        values = self._fit.singular_values
        return pd.Series(values, components(len(values)), name="singular_value", copy=True)

    @property
    def threshold(self) -> float:
        return self._fit.threshold

    @property
    def noise_level(self) -> float:
        return self._fit.noise_level

    @property
    def selection(self) -> pd.DataFrame:
        """Each rank with the singular value that it adds and the log Bayes factor for adding it."""
        table = self.singular_values.to_frame()
        table["log_evidence"] = pd.Series(self._fit.log_evidence, components(self.rank))
        table = table.reindex(pd.RangeIndex(len(table) + 1, name="rank"))
        return table.assign(threshold=self.threshold, chosen=table.index == self.rank)

    @property
    def nobs(self) -> int:
        return self._goodness.nobs

    @property
    def rsquared(self) -> float:
        return self._goodness.rsquared

    @property
    def df_resid(self) -> int:
        """Observations less the parameters of effects, factors and covariates; at least 1."""
        return self._goodness.df_resid

    _inference_df = df_resid

    @property
    def method(self) -> str:
        return self._options.method

    @property
    def converged(self) -> bool:
        return self._fit.converged

    @property
    def iterations(self) -> int:
        """The number of sweeps; 0 for the closed form."""
        return self._fit.sweeps

    def _posterior(self, what: str, remedy: str = "") -> Estimate:
        if self.method == "spectral":
            raise ValueError(
                f"{what} needs a posterior, which method='spectral' does not have. "
                f"Fit with the default method. {remedy}".strip()
            )
        return self._fit.estimate
