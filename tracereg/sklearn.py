"""scikit-learn estimators, thin over the models. They need the ``sklearn`` extra."""

from __future__ import annotations

from typing import Self

import numpy as np

from tracereg.arguments import Seed
from tracereg.data.types import UserData
from tracereg.extras import require
from tracereg.linalg.arrays import Array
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
    """`MatrixCompletion` as an imputer. The parameters are those of the model and of its ``fit``.

    Attributes
    ----------
    results_ : MatrixCompletionResults
        The fit, without its training cells.
    rank_ : int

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
    ) -> None:
        self.rank = rank
        self.effects = effects
        self.bounds = bounds

    def fit(self, X: UserData, y: UserData = None) -> Self:
        """Learn the columns' structure from X of shape (rows, features), with NaN in its holes."""
        # New rows are filled one by one, so nothing can be learned from the order of these.
        model = MatrixCompletion(self._validated(X, reset=True), self.effects, ordered=None)
        self.results_ = model.fit(rank=self.rank, bounds=self.bounds, progress=False)
        self.results_.remove_data()
        self.rank_ = self.results_.rank
        return self

    def transform(self, X: UserData) -> Array:
        """X with its holes filled. Each row is filled on its own."""
        check_is_fitted(self)
        return self.results_.transform(self._validated(X, reset=False)).to_numpy(copy=True)

    def _validated(self, X: UserData, reset: bool) -> Array:
        return validate_data(self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
