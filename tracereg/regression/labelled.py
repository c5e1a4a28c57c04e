"""The estimate of a regression with the user's labels, and predictions from it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from tracereg.formula import Design, Encoded
from tracereg.formula.containers import library_of
from tracereg.formula.partitions import (
    Partitions,
    is_dask,
    partition_new_arrays,
    partition_new_rows,
)
from tracereg.linalg.arrays import Array
from tracereg.regression.estimator import Coefficients
from tracereg.regression.fit import Fit
from tracereg.regression.rows import (
    CONDITION,
    OFFSET,
    PREDICTORS,
    RESPONSE,
    Training,
    design_of,
    offset_of,
)
from tracereg.results import Results, components


class LabelledFit(Results):
    """The part of `RegressionResults` that needs no distribution theory."""

    _design: Design
    _fit: Fit
    _training: Training | None

    @property
    def rank(self) -> int:
        """The rank of the estimate."""
        return self._fit.choice.rank

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fit.sizes.rows

    @property
    def sigma(self) -> float:
        """The noise standard deviation, pooled over the responses of the full-rank fit."""
        return self._fit.goodness.sigma

    @property
    def noise_level(self) -> float:
        """The largest singular value that noise alone is expected to give."""
        return self._fit.goodness.noise_level

    @property
    def threshold(self) -> float:
        """The singular values at or above this are kept."""
        return self._fit.choice.threshold

    @property
    def ridge(self) -> float:
        """The ridge penalty, on predictors of unit variance; 0 for least squares."""
        return self._fit.ridge

    @property
    def penalties(self) -> pd.Series:
        """Each predictor's ridge penalty. ``ridge="auto"`` may lower it for the relevant ones."""
        penalties = self.ridge / self._fit.relevance
        return pd.Series(penalties, self._design[PREDICTORS].names, name="penalty")

    @property
    def shrinkage(self) -> pd.Series:
        """The factor on each kept component, which only ``ridge="auto"`` may put below 1."""
        return pd.Series(self._fit.shrinkage.copy(), components(self.rank), name="shrinkage")

    @property
    def singular_values(self) -> pd.Series:
        """The singular values of the projected response, before the cut."""
        values = self._fit.values
        return pd.Series(values.copy(), components(len(values)), name="singular_value")

    @property
    def selection(self) -> pd.DataFrame:
        """For each rank: its last singular value, its R², the rule's evidence, and which won."""
        fit = self._fit
        ranks = pd.RangeIndex(len(fit.values) + 1, name="rank")
        columns = {"singular_value": np.r_[np.nan, fit.values]}
        columns["rsquared"] = np.r_[0, np.cumsum(fit.goodness.added)]
        return pd.DataFrame(columns | fit.choice.evidence | {"chosen": ranks == self.rank}, ranks)

    @cached_property
    def _responses(self) -> pd.Index:
        return self._design[RESPONSE].names

    @cached_property
    def _terms(self) -> pd.Index:
        """The labels of the rows of `params`."""
        names: list[Any] = ["Intercept"] * self._design.intercept
        for role in (CONDITION, PREDICTORS):
            names += self._design[role].names.tolist() if role in self._design else []
        return pd.Index(names, tupleize_cols=False)

    @property
    def params(self) -> pd.DataFrame:
        """Terms by responses: the intercept, any conditioning terms, then the predictors."""
        params = self._fit.coefficients.params()
        return pd.DataFrame(params, self._terms, self._responses, copy=False)

    @property
    def matrix(self) -> pd.DataFrame:
        """The low-rank coefficients, predictors by responses."""
        first = len(self._terms) - self._fit.coefficients.layout.predictors
        return self.params.iloc[first:]

    @property
    def loadings(self) -> pd.DataFrame:
        """Responses by components. The largest entry of each column is positive."""
        loadings = self._fit.coefficients.loadings.copy()
        return pd.DataFrame(loadings, self._responses, components(self.rank))

    @property
    def predictor_weights(self) -> pd.DataFrame:
        """Predictors by components, such that ``matrix = predictor_weights @ loadings.T``."""
        coefficients = self._fit.coefficients
        weights = coefficients.score_weights[coefficients.layout.conditions :].copy()
        return pd.DataFrame(weights, self._design[PREDICTORS].names, components(self.rank))

    @property
    def rsquared(self) -> float:
        """The share of the total variation that the predictors explain.

        As in vegan it leaves out `rsquared_condition`, and in a scaled fit every response counts
        alike. Without an intercept the variation is about zero, as in statsmodels.
        """
        return float(self._fit.goodness.added[: self.rank].sum())

    @property
    def rsquared_condition(self) -> float:
        """The share of the total variation that the conditioning terms explain."""
        return self._fit.goodness.conditioned

    @property
    def rsquared_by_response(self) -> pd.Series:
        """The share of each response's variation that the predictors explain; NaN if constant."""
        return pd.Series(self._fit.goodness.by_response.copy(), self._responses, name="rsquared")

    @property
    def rsquared_by_component(self) -> pd.Series:
        """What each kept component adds to `rsquared`."""
        added = self._fit.goodness.added[: self.rank].copy()
        return pd.Series(added, components(self.rank), name="rsquared")

    @property
    def explained_variance(self) -> pd.DataFrame:
        """Each component's share of the variance of the predictors and of the responses.

        Every column counts alike, as dietary-pattern studies report it.
        """
        goodness = self._fit.goodness
        shares = {"predictors": goodness.of_predictors, "responses": goodness.of_responses}
        return pd.DataFrame(shares, components(self.rank))

    @property
    def fittedvalues(self) -> pd.DataFrame:
        """Rows by responses. Lazy for a Dask fit, as are `resid` and `scores`."""
        return self._on_training("fittedvalues", predicted_at, self._responses)

    @property
    def resid(self) -> pd.DataFrame:
        """The responses less `fittedvalues`."""
        return self._on_training("resid", _residuals, self._responses)

    @property
    def scores(self) -> pd.DataFrame:
        """Rows by components: the combinations of the predictors that carry the fit."""
        return self._on_training("scores", _scores, components(self.rank))

    def predict(self, new: Any = None, condition: Any = None) -> pd.DataFrame:
        """Predict the responses.

        Parameters
        ----------
        new : DataFrame, mapping or array of shape (rows, predictors), optional
            New rows; by default the training rows. Columns are matched by name if they have names.
        condition : DataFrame or array, optional
            Their conditioning columns, for a model made from arrays.

        Returns
        -------
        DataFrame
            One row for each row of ``new``, NaN where a predictor is missing. Lazy for Dask input.
        """
        if new is None:
            return self.fittedvalues
        job = partial(_new_frame, predicted_at, self._fit.coefficients, self._responses)
        return self._new_rows(new, condition).map(job)

    def transform(self, new: Any, condition: Any = None) -> pd.DataFrame:
        """The `scores` of new rows, which are given as to `predict`."""
        job = partial(_new_frame, _scores, self._fit.coefficients, components(self.rank))
        return self._new_rows(new, condition, (PREDICTORS, CONDITION)).map(job)

    def _on_training(self, what: str, compute: Callable, columns: pd.Index) -> Any:
        rows = self._require_training(what).unchanged().rows
        return rows.map(partial(_training_frame, compute, self._fit.coefficients, columns))

    def _new_rows(
        self, new: Any, condition: Any, roles: tuple[str, ...] = (PREDICTORS, CONDITION, OFFSET)
    ) -> Encoded | Partitions:
        design = self._design
        if design.formula is not None:
            if condition is not None:
                raise ValueError("With a formula, the conditioning columns belong in the new rows.")
            return (
                partition_new_rows(design, new, roles)
                if is_dask(new)
                else design.new_rows(new, roles)
            )
        if condition is not None and CONDITION not in design:
            raise ValueError("condition= was given, but the model has no conditioning columns.")
        if is_dask(new) and hasattr(new, "columns"):
            return partition_new_rows(design, new, roles)
        arguments = {PREDICTORS: ("new", new)}
        if CONDITION in design:
            by_name = library_of(new) in ("pandas", "polars") and CONDITION not in design.unnamed
            if condition is None and not by_name:
                raise ValueError("The model has conditioning columns. Pass theirs as condition=.")
            arguments[CONDITION] = ("condition", new if condition is None else condition)
        return (
            partition_new_arrays(design, arguments)
            if is_dask(new)
            else design.new_arrays(arguments)
        )


def predicted_at(coefficients: Coefficients, rows: Encoded) -> Array:
    predicted = coefficients.predict(design_of(rows))
    if (offset := offset_of(rows)) is not None:
        predicted += offset
    return predicted


def _residuals(coefficients: Coefficients, rows: Encoded) -> Array:
    predicted = predicted_at(coefficients, rows)
    for span, block in rows[RESPONSE].spans():
        np.subtract(block[:], predicted[:, span], out=predicted[:, span])
    return predicted


def _scores(coefficients: Coefficients, rows: Encoded) -> Array:
    return coefficients.scores(design_of(rows))


def _training_frame(
    compute: Callable, coefficients: Coefficients, columns: pd.Index, rows: Encoded
) -> pd.DataFrame:
    return pd.DataFrame(compute(coefficients, rows), rows.kept_index, columns, copy=False)


def _new_frame(
    compute: Callable, coefficients: Coefficients, columns: pd.Index, rows: Encoded
) -> pd.DataFrame:
    return pd.DataFrame(rows.spread(compute(coefficients, rows)), rows.index, columns, copy=False)
