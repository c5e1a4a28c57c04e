"""Ranks where the predictors are sums of past responses, against Johansen's and Dickey's tests."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from statsmodels.tsa.adfvalues import mackinnonp
from statsmodels.tsa.vector_ar.vecm import VECM

import tracereg as tr

ON_LEVELS = "diff(cols('y*')) ~ lag(cols('y*'))"


def walks(rng, rows=100, columns=4, rho=0.0):
    steps = lfilter([1], [1, -rho], rng.standard_normal((rows, columns)), axis=0)
    return pd.DataFrame(steps.cumsum(axis=0)).add_prefix("y")


@pytest.mark.parametrize("rho", [0, 0.6])
def test_independent_walks_seldom_have_a_rank(rng, rho):
    ranks = [tr.rsc(ON_LEVELS, walks(rng, 80, rho=rho)).fit().rank for _ in range(20)]
    assert np.count_nonzero(ranks) <= 3


def test_one_walk_gets_the_pvalue_of_dickey_and_fuller(rng):
    for _ in range(4):
        walk = walks(rng, 200, 1)
        model = tr.rsc(ON_LEVELS, walk)
        t = model.fit("full", cov_type="nonrobust").coef_table().t[1]
        if t < -1:  # Ours is two-sided, which matters only near and above 0.
            assert model.fit().rank_test().pvalue[0] == pytest.approx(mackinnonp(t), abs=0.08)


def test_cointegration_is_found_and_is_johansens(rng, tmp_path):
    levels = walks(rng, 150)
    levels["y0"] = levels.y1 + rng.standard_normal(150)
    formula = ON_LEVELS + " + Condition(lag(diff(cols('y*'))))"
    model = tr.rsc(formula, levels)
    results = model.fit()
    tests = results.rank_test()
    assert results.rank == (tests.pvalue <= 0.05).sum() == results.compare_ranks()["rank"].auto == 1
    assert "Feedback" in str(results.summary())
    johansen = VECM(levels, deterministic="co").fit()
    assert_allclose(model.fit(1, scaling="whiten").matrix, johansen.beta @ johansen.alpha.T)
    results.save(tmp_path / "fit.npz")
    assert_allclose(tr.load(tmp_path / "fit.npz").rank_test(), tests)
    assert_allclose(tr.rsc(formula, dd.from_pandas(levels, 3)).fit().rank_test(), tests, atol=0.05)


def test_walks_that_the_responses_do_not_drive_are_ordinary_predictors(rng):
    results = tr.ReducedRankRegression(rng.standard_normal((100, 4)), walks(rng)).fit()
    assert "Feedback" not in str(results.summary())
