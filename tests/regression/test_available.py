import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import tracereg as tr
from tests.regression.oracles import simulate
from tracereg import ReducedRankRegression as RRR


def with_holes(rng, Y, share=0.3):
    return np.where(rng.random(Y.shape) < share, np.nan, Y)


def test_is_least_squares_on_the_observed_cells(rng):
    Y, X, _ = simulate(rng, 50, 3, 4, 1, size=2)
    Y, z, w = with_holes(rng, Y), rng.standard_normal((50, 1)) + X[:, :1], rng.uniform(1, 3, 50)

    def predict(theta):
        return theta[:4] + z * theta[4:8] + np.outer(X @ theta[8:11], theta[11:])

    def residuals(theta):
        return ((Y - predict(theta)) * np.sqrt(w)[:, None])[~np.isnan(Y)]

    best = least_squares(residuals, rng.standard_normal(15), xtol=1e-14, ftol=1e-14)
    results = RRR(Y, X, z, weights=w, missing="available").fit(1)
    assert_allclose(results.predict(X, z), predict(best.x), atol=1e-3)
    total = np.nansum(w[:, None] * (Y - np.ma.average(np.ma.masked_invalid(Y), 0, w).data) ** 2)
    assert_allclose(results.rsquared + results.rsquared_condition, 1 - 2 * best.cost / total, 1e-5)


def test_full_rank_is_each_responses_own_regression(data, rng):
    data[["y1", "y2"]] = with_holes(rng, data[["y1", "y2"]].to_numpy())
    results = tr.rsc("y1 + log(y2 + 50) ~ a + g", data, missing="available").fit(2)
    assert results.nobs == len(results.resid) == data[["y1", "y2"]].notna().any(axis=1).sum()
    for response in results.params:
        alone = tr.rsc(f"{response} ~ a + g", data).fit(1)
        assert_allclose(results.params[response], alone.params[response], atol=1e-5)


@pytest.mark.parametrize("rank", [0, 2])
def test_finds_the_rank_with_correlated_noise_when_no_row_is_complete(rng, rank):
    found = []
    for _ in range(20):
        Y = with_holes(rng, (sample := simulate(rng, 150, 8, 20, rank, "factor", 2.5))[0], 0.4)
        found.append(RRR(Y, sample[1], missing="available").fit().rank)
    assert np.mean(np.array(found) == rank) >= 0.9


def test_answers_or_refuses_clearly(rng):
    Y, X, _ = simulate(rng, size=2)
    assert RRR(Y, X, missing="available").fit().params.equals(RRR(Y, X).fit().params)
    model = RRR(with_holes(rng, Y), X, missing="available")
    results = model.fit(scaling="standardize")
    assert "cells missing" in str(results.summary())
    assert results.bootstrap(10).rank_frequencies.idxmax() == 2
    for ask in (results.conf_int, results.anova, lambda: model.fit(ridge=1)):
        with pytest.raises(ValueError, match=r"bootstrap|available"):
            ask()
    Y[:, 1] = np.nan
    with pytest.raises(ValueError, match="'y2' is missing in every row"):
        RRR(Y, X, missing="available")


@pytest.mark.parametrize("scaling", ["noise", "whiten"])
def test_whitening_is_refused(rng, scaling):
    Y, X, _ = simulate(rng, 50, 3, 4, 1, size=2)
    with pytest.raises(ValueError, match="no scaling but 'standardize'"):
        RRR(with_holes(rng, Y), X, missing="available").fit(1, scaling=scaling)
