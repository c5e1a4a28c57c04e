"""scikit-learn estimators, thin over the models. They need the ``sklearn`` extra."""

from __future__ import annotations

from typing import Self

import numpy as np
import pandas as pd

from tracereg.arguments import Seed
from tracereg.data.types import UserData
from tracereg.data.values import kind_of, trimmed
from tracereg.extras import require
from tracereg.linalg.arrays import Array, Mask
from tracereg.models.completion import MatrixCompletion
from tracereg.models.regression import ReducedRankRegression

require("sklearn", "sklearn")

from sklearn import base  # noqa: E402
from sklearn.utils import Tags  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["LowRankImputer", "ReducedRankRegressor"]


class ReducedRankRegressor(base.MultiOutputMixin, base.RegressorMixin, base.BaseEstimator):
    """`ReducedRankRegression` as a regressor.

    The parameters are those of the model and of its ``fit``. ``ridge="auto"`` predicts best.

    Attributes
    ----------
    results_ : RegressionResults
        The fit, without its training rows.
    rank_ : int
    coef_ : ndarray of shape (responses, features) or (features,)
    intercept_ : ndarray of shape (responses,), or float

    Examples
    --------
    >>> import tracereg as tr
    >>> sea = tr.datasets.elnino()
    >>> ReducedRankRegressor().fit(sea.loc[:, :"Jun"], sea.loc[:, "Jul":]).rank_
    1
    """

    def __init__(
        self,
        rank: int | str = "auto",
        *,
        ridge: float | str | None = None,
        scaling: str | None = "auto",
        fit_intercept: bool = True,
        cv: UserData = 10,
        random_state: Seed = 0,
    ) -> None:
        self.rank = rank
        self.ridge = ridge
        self.scaling = scaling
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Self:
        """Fit to X of shape (rows, features) and y of shape (rows,) or (rows, responses)."""
        X, y = validate_data(
            self,
            X,
            y,
            dtype=(np.float64, np.float32),
            multi_output=True,
            y_numeric=True,
            ensure_min_samples=2,
        )
        weights = None if sample_weight is None else np.asarray(sample_weight)
        model = ReducedRankRegression(y, X, intercept=self.fit_intercept, weights=weights)
        options = {name: getattr(self, name) for name in ("ridge", "scaling", "cv", "random_state")}
        self.results_ = model.fit(self.rank, progress=False, **options)
        self.results_.remove_data()
        params = self.results_.params.fillna(0).to_numpy().T.reshape(*y.shape[1:], -1)
        self.rank_ = self.results_.rank
        self.coef_ = params[..., int(self.fit_intercept) :]
        self.intercept_ = params.T[0] if self.fit_intercept else 0.0
        return self

    def predict(self, X: UserData) -> Array:
        """Predict the responses of X."""
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_)


class LowRankImputer(base.OneToOneFeatureMixin, base.TransformerMixin, base.BaseEstimator):
    """`MatrixCompletion` as an imputer. A frame may have text and categorical columns.

    Parameters
    ----------
    rank, effects, bounds, family
        Those of the model and of its ``fit``.
    add_indicator : bool
        Append a column of 0 and 1 for each feature that had holes in ``fit``.
    sample_posterior : bool
        Fill each hole with a draw, and not with its mean or its likeliest level.
    random_state : int, optional
        Seeds the draws. With None, each call of ``transform`` makes other ones.

    Attributes
    ----------
    results_ : MatrixCompletionResults
        The fit, without its training cells.
    rank_ : int
    indicated_ : ndarray
        The positions of the features that get an indicator.

    Examples
    --------
    >>> import tracereg as tr
    >>> sea = tr.datasets.elnino()
    >>> sea.loc[1997, "Oct"] = None
    >>> float(LowRankImputer().set_output(transform="pandas").fit_transform(sea).Oct[1997].round())
    25.0
    """

    def __init__(
        self,
        rank: int | str = "auto",
        *,
        effects: str = "both",
        bounds: tuple[float, float] | None = None,
        family: UserData = "gaussian",
        add_indicator: bool = False,
        sample_posterior: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.rank = rank
        self.effects = effects
        self.bounds = bounds
        self.family = family
        self.add_indicator = add_indicator
        self.sample_posterior = sample_posterior
        self.random_state = random_state

    def fit(self, X: UserData, y: UserData = None) -> Self:
        """Learn the columns' structure from X of shape (rows, features), with NaN in its holes."""
        is_mixed = isinstance(X, pd.DataFrame) and any(
            kind_of(column) in ("text", "category") for _, column in X.items()
        )
        table = self._validated(X, is_mixed, reset=True)
        # New rows are filled one by one, so nothing can be learned from the order of these.
        model = MatrixCompletion(table, self.effects, ordered=None, family=self.family)
        self.results_ = model.fit(rank=self.rank, bounds=self.bounds, progress=False)
        self.results_.remove_data()
        self.rank_ = self.results_.rank
        self.indicated_ = np.flatnonzero(_holes(table).any(axis=0) & bool(self.add_indicator))
        return self

    def transform(self, X: UserData) -> Array | pd.DataFrame:
        """X with its holes filled, each row on its own; a frame if it has categories.

        A level that ``fit`` did not see stays as it is, and plays no part in the fills.
        """
        check_is_fitted(self)
        mixture = self.results_.design.mixture
        table = self._validated(X, mixture is not None, reset=False)
        is_new = np.zeros(table.shape, bool) if mixture is None else mixture.new_levels(table)
        known = table.mask(is_new) if is_new.any() else table
        if self.sample_posterior:
            (filled,) = self.results_.impute(1, self.random_state, new_rows=known)
        else:
            filled = self.results_.transform(known)
        indicators = _holes(table)[:, self.indicated_].astype(float)
        if mixture is None:
            return np.hstack([filled.to_numpy(), indicators])
        for position in np.flatnonzero(is_new.any(axis=0)).tolist():
            given, fills = (x.iloc[:, position].to_numpy(object) for x in (table, filled))
            filled.isetitem(position, np.where(is_new[:, position], given, fills))
        filled[self.get_feature_names_out()[table.shape[1] :]] = indicators
        return filled

    def get_feature_names_out(self, input_features: UserData = None) -> np.ndarray:
        """The features' names, and then those of any indicators."""
        names = super().get_feature_names_out(input_features)
        return np.array(
            [*names, *(f"missingindicator_{x}" for x in names[self.indicated_])], object
        )

    def _validated(self, X: UserData, is_mixed: bool, reset: bool) -> pd.DataFrame:
        if is_mixed:
            return pd.DataFrame(validate_data(self, X, reset=reset, skip_check_array=True))
        values = validate_data(self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan")
        return pd.DataFrame(values, columns=getattr(self, "feature_names_in_", None))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _holes(table: pd.DataFrame) -> Mask:
    """Blank text is one too."""
    holes = table.isna().to_numpy(copy=True)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            holes[:, position] = trimmed(table.iloc[:, position]).isna()
    return holes
