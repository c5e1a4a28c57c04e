import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import tracereg as tr
from tests.regression.oracles import simulate
from tracereg.sklearn import LowRankImputer, ReducedRankRegressor


@parametrize_with_checks(
    [ReducedRankRegressor(), ReducedRankRegressor(rank=1), LowRankImputer()],
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_regressor_is_the_model(rng):
    Y, X, _ = simulate(rng)
    expected = tr.ReducedRankRegression(Y, X).fit(ridge="auto").fittedvalues
    assert_allclose(ReducedRankRegressor(ridge="auto").fit(X, Y).predict(X), expected)


def test_pipeline_and_grid_search_with_pandas_output(rng):
    Y, X, _ = simulate(rng, 150, 12, 15, 2, size=2)
    X = pd.DataFrame(X, np.arange(150) + 7).add_prefix("x").mask(rng.random(X.shape) < 0.01)
    pipeline = make_pipeline(LowRankImputer(), ReducedRankRegressor()).set_output(
        transform="pandas"
    )
    search = GridSearchCV(pipeline, {"reducedrankregressor__rank": [1, 2, 12]}, cv=3).fit(X, Y)
    assert search.best_estimator_[-1].rank_ == 2
    filled = search.best_estimator_[0].transform(X)
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.where(X.notna()), X)
