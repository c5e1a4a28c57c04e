import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from sklearn.linear_model import Ridge

import tracereg as tr
from tests.regression.oracles import reduced_rank, simulate, with_constant
from tracereg import ReducedRankRegression as RRR
from tracereg.linalg.columns import Columns


@pytest.mark.parametrize("case", range(4))
def test_matches_vegan(data, from_r, case):
    vegan = from_r["ordinations"][case]
    scaling = "standardize" if vegan["scale"] else None
    model = tr.rsc(f"cols('y*') ~ {vegan['terms']}", data)
    results = model.fit(len(vegan["eigenvalues"]), scaling=scaling)
    assert_allclose(results.singular_values**2 / 47, vegan["eigenvalues"], rtol=1e-9)
    assert_allclose(results.rsquared, vegan["rsquared"], rtol=1e-9)
    # vegan divides by the share of the degrees of freedom that the conditions leave.
    conditions = len(results.params) - len(results.matrix) - 1
    share = 1 - conditions / (results.nobs - 1)
    assert_allclose(results.rsquared_adj / share, vegan["rsquared_adj"], rtol=1e-9)
    assert_allclose(results.get_influence()["leverage"], vegan["hat"], rtol=1e-9)
    scores = (results.scores / results.singular_values).iloc[:, :2]
    assert_allclose(np.abs(scores), np.abs(vegan["scores"]), atol=1e-9)
    if not scaling:
        assert_allclose(np.abs(results.loadings.iloc[:, :2]), np.abs(vegan["loadings"]), atol=1e-9)


@given(st.data())
def test_matches_a_plain_qr_fit(draws):
    rng = np.random.default_rng(draws.draw(st.integers(0, 999)))
    p, q = draws.draw(st.integers(1, 6)), draws.draw(st.sampled_from([1, 2, 5, 40]))
    rank, ridge = draws.draw(st.integers(0, min(p, q))), draws.draw(st.sampled_from([0, 7.0]))
    Y, X, _ = simulate(rng, draws.draw(st.integers(12, 70)), p, q, 1)
    Z = rng.standard_normal((len(X), 2)) + X[:, :1] if draws.draw(st.booleans()) else None
    weights = rng.uniform(0.2, 3, len(X)) if draws.draw(st.booleans()) else None
    results = RRR(Y, X, condition=Z, weights=weights).fit(rank, ridge=ridge)
    expected = reduced_rank(Y, X, rank, Z, weights, ridge)
    assert results.rank == rank
    assert_allclose(results.params, expected, atol=1e-9)
    design = with_constant(X if Z is None else np.c_[Z, X])
    assert_allclose(results.predict(X, Z), design @ expected, atol=1e-9)
    assert_allclose(results.fittedvalues + results.resid, Y)
    w = np.ones((len(Y), 1)) if weights is None else weights[:, None]
    total = np.sum(w * (Y - np.average(Y, 0, weights)) ** 2)
    explained = results.rsquared + results.rsquared_condition
    assert_allclose(explained, 1 - np.sum(w * results.resid.to_numpy() ** 2) / total, atol=1e-9)


def test_a_threshold_minimises_the_penalised_criterion(rng):
    Y, X, _ = simulate(rng, rank=3)
    model = RRR(Y, X)
    rss = np.array([np.sum((Y - with_constant(X) @ reduced_rank(Y, X, r)) ** 2) for r in range(6)])
    for threshold in (0.5, 2, 4, 9, 14, 40):
        assert model.fit(threshold=threshold).rank == np.argmin(rss + threshold**2 * np.arange(6))


def test_without_an_intercept(rng):
    Y, X, _ = simulate(rng)
    results = RRR(Y, X + 1, intercept=False).fit(5)
    assert_allclose(results.params, np.linalg.lstsq(X + 1, Y, rcond=None)[0])
    assert_allclose(results.rsquared, 1 - np.sum(results.resid.to_numpy() ** 2) / np.sum(Y**2))


@pytest.mark.parametrize(("rows", "q"), [(300, 8), (30_000, 8), (60, 400)])
def test_is_as_accurate_as_qr_when_ill_conditioned(rng, rows, q):
    rotation = np.linalg.qr(rng.standard_normal((12, 12)))[0]
    X = rng.standard_normal((rows, 12)) * np.geomspace(1, 1e-7, 12) @ rotation
    Y = X @ rng.standard_normal((12, q)) + 1e-3 * rng.standard_normal((rows, q))
    expected = reduced_rank(Y, X, 7)
    assert_allclose(RRR(Y, X).fit(7).params, expected, atol=1e-7 * np.abs(expected).max())


@pytest.mark.parametrize(("rows", "responses"), [(5000, 9), (40, 300)])
def test_a_tiny_noise_is_measured(rng, rows, responses):
    _, X, B = simulate(rng, rows, 6, responses, 3)
    Y = X @ B + 1e-8 * rng.standard_normal((rows, responses))
    results, basis = RRR(Y, X).fit(), np.linalg.qr(with_constant(X))[0]
    assert results.rank == 3
    rss = np.sum((Y - basis @ (basis.T @ Y)) ** 2)
    assert_allclose(results.sigma, np.sqrt(rss / ((rows - 7) * responses)), rtol=1e-6)
    assert_allclose(results.singular_values, np.linalg.svd(basis[:, 1:].T @ Y)[1], rtol=1e-5)
    assert RRR(Y, X).fit("cv").rank == 3


@pytest.mark.parametrize("options", [{}, {"rank": "cv"}, {"ridge": "auto"}, {"scaling": "whiten"}])
def test_units_and_means_change_nothing(rng, options):
    Y, X, _ = simulate(rng)
    clean = RRR(Y, X).fit(**options)
    odd = RRR(Y * 1e-6, X * [1e-8, 1e8, 1, 1, 1, 1] + [0, 0, 1e9, 0, 0, 0]).fit(**options)
    assert odd.rank == clean.rank
    assert_allclose(odd.fittedvalues * 1e6, clean.fittedvalues, atol=1e-5)
    assert RRR(Y + 1e9, X).fit(**options).rank == clean.rank


def test_a_response_in_tiny_units_is_fitted_at_full_rank(rng):
    Y, X, _ = simulate(rng, rank=5)
    units = np.array([1e8, 1, 1e-8, 1, 1])
    assert_allclose(RRR(Y * units, X).fit(5).params / units, reduced_rank(Y, X, 5), atol=1e-8)


def test_collinear_and_constant_predictors_are_named(data):
    data = data.assign(twice=2 * data.a - data.b, one=0.1, same="x")
    clean = tr.rsc("cols('y*') ~ a + b + z", data).fit()
    results = tr.rsc("cols('y*') ~ one + a + b + twice + z + same", data).fit()
    assert_allclose(results.fittedvalues, clean.fittedvalues)
    assert_allclose(results.bse.loc[clean.bse.index], clean.bse)
    assert_allclose(results.sigma, clean.sigma)
    assert results.bse.loc[["one", "twice"]].isna().all(axis=None)
    assert results.params.loc[["one", "twice"]].isna().all(axis=None)
    assert not results.matrix.loc[["one", "twice"]].any(axis=None)
    assert "left out: one, same." in str(results.summary())
    assert "left out: twice (with a, b)." in str(results.summary())


def test_more_predictors_than_rows(rng):
    Y, X, _ = simulate(rng, 20, 45, 6, 2)
    x, y = (X - X.mean(0)) / X.std(0), Y - Y.mean(0)
    V = np.linalg.svd(y)[2][:2].T
    expected = np.linalg.pinv(x, 1e-10) @ y @ V @ V.T / X.std(0)[:, None]
    assert_allclose(RRR(Y, X).fit(2).matrix, expected, atol=1e-10)


def test_without_residual_df_the_default_cross_validates_and_says_so(rng):
    hidden = rng.standard_normal((40, 2))
    X = hidden @ rng.standard_normal((2, 70)) + rng.standard_normal((40, 70))
    Y = hidden @ rng.standard_normal((2, 12)) + 0.5 * rng.standard_normal((40, 12))
    results = RRR(Y, X).fit()
    assert (results.rank, results.ridge > 0) == (2, True)
    assert "cross-validation chose the rank and a ridge" in str(results.summary())
    assert sum(RRR(rng.permutation(Y), X).fit().rank > 0 for _ in range(20)) <= 2
    assert RRR(np.r_[Y, Y[:1]], np.r_[X, X[:1]]).fit().rank == 2
    with pytest.raises(ValueError, match="no degrees of freedom"):
        RRR(Y, X).fit("bsw")


@pytest.mark.parametrize("rule", ["auto", "bsw", "klopp", "giraud", "strs", "bic", "gcv", "cv"])
def test_without_noise_every_rule_finds_the_rank(rng, rule):
    _, X, B = simulate(rng, rank=3)
    results = RRR(7 + X @ B, X).fit(rule)
    assert results.rank == 3
    assert_allclose(results.matrix, B, atol=1e-12)


def test_degenerate_responses(rng):
    Y, X, _ = simulate(rng)
    clean, padded = RRR(Y, X).fit(), RRR(np.c_[Y, np.full(60, 0.3)], X).fit()
    assert_allclose(padded.params.iloc[:, :5], clean.params)
    assert_allclose(padded.sigma, clean.sigma)
    assert_allclose(padded.fittedvalues["y6"], 0.3)
    shares = np.exp(Y) / np.exp(Y).sum(axis=1, keepdims=True)
    for scaling in (None, "whiten"):
        results = RRR(shares, X).fit(5, scaling=scaling)
        assert results.rank == 4
        assert_allclose(results.params, reduced_rank(shares, X, 5), atol=1e-10)
        assert "support only 4" in str(results.summary())


def test_full_rank_ridge_is_scikit_learns(rng):
    Y, X, _ = simulate(rng, 15, 30, 4)
    x = (X - X.mean(0)) / X.std(0)
    assert_allclose(RRR(Y, X).fit(4, ridge=3).fittedvalues, Ridge(3).fit(x, Y).predict(x))


def test_auto_ridge_is_the_fit_that_it_reports(rng):
    X = rng.standard_normal((50, 30))
    Y = X[:, :2] @ rng.standard_normal((2, 8)) + rng.standard_normal((50, 8))
    results = RRR(Y, X).fit(ridge="auto")
    assert results.penalties.nsmallest(2).index.sort_values().tolist() == ["x1", "x2"]
    x, y = X - X.mean(0), Y - Y.mean(0)
    B = np.linalg.solve(x.T @ x + np.diag(results.penalties * X.var(0)), x.T @ y)
    V = np.linalg.svd(y.T @ x @ B)[0][:, : results.rank]
    assert_allclose(results.matrix, B @ (V * results.shrinkage.to_numpy()) @ V.T, atol=1e-10)


def test_standardizing_is_a_fit_to_standardized_responses(rng):
    Y, X, _ = simulate(rng)
    Y = Y * [1, 100, 0.01, 5, 1]
    expected = reduced_rank(Y / Y.std(0), X, 2) * Y.std(0)
    results = RRR(Y, X).fit(2, scaling="standardize")
    assert_allclose(results.params, expected)
    assert_allclose(results.rsquared, results.rsquared_by_response.mean())


def test_whitening_is_canonical_correlation_analysis(rng):
    Y, X, _ = simulate(rng, kind="factor")
    results, mixing = RRR(Y, X).fit(2, scaling="whiten"), rng.standard_normal((5, 5))
    correlations = np.cos(subspace_angles(X - X.mean(0), Y - Y.mean(0)))[::-1]
    assert_allclose(results.rank_test()["canonical_correlation"], correlations)
    assert_allclose(RRR(Y @ mixing, X).fit(2, scaling="whiten").params, results.params @ mixing)
    assert results.llf > RRR(Y, X).fit(2).llf


def test_whitening_survives_a_nearly_singular_covariance(rng):
    Y, X, _ = simulate(rng, size=4)
    nearly = np.c_[Y, Y[:, 0] + 1e-9 * rng.standard_normal(60), X[:, 0]]
    results = RRR(nearly, X).fit(scaling="whiten")
    assert results.rank == 3
    assert_allclose(results.fittedvalues["y7"], X[:, 0], atol=1e-8)
    with pytest.raises(ValueError, match="standardize"):
        RRR(rng.standard_normal((60, 70)), X).fit(scaling="whiten")


def test_signs_do_not_depend_on_the_order_of_rows_or_columns(data):
    first = tr.rsc("y1 + y2 + y3 + y4 ~ a + b + z", data).fit(3)
    second = tr.rsc("y4 + y2 + y3 + y1 ~ z + b + a", data[::-1]).fit(3)
    assert_allclose(second.loadings.loc[first.loadings.index], first.loadings)
    assert_allclose(second.scores.loc[data.index], first.scores)
    assert (first.loadings.max() == first.loadings.abs().max()).all()


def test_components(data):
    results = tr.rsc("cols('y*') ~ a + b + k", data).fit(2)
    assert_allclose(results.predictor_weights @ results.loadings.T, results.matrix)
    assert_allclose(results.transform(data), results.scores)
    assert_allclose(results.rsquared_by_component.sum(), results.rsquared)
    Y = data.filter(like="y")
    assert_allclose(results.rsquared_by_response, 1 - results.resid.var() / Y.var())
    for name, columns in (("predictors", data[["a", "b", "k"]]), ("responses", Y)):
        shares = [(columns.corrwith(results.scores[n]) ** 2).mean() for n in (1, 2)]
        assert_allclose(results.explained_variance[name], shares)


def test_another_rank_does_not_read_the_rows_again(rng, monkeypatch):
    model = RRR(*simulate(rng)[:2])
    monkeypatch.setattr(Columns, "read", None)
    assert [model.fit(rank).summary() and model.fit(rank).rank for rank in (1, 3)] == [1, 3]


def test_overwritten_arrays_are_noticed(rng):
    Y, X, _ = simulate(rng)
    results = RRR(Y, X).fit()
    rng.shuffle(X)
    with pytest.raises(ValueError, match="changed in place"):
        _ = results.resid


def test_formula_and_arrays_agree(data):
    by_formula = tr.rsc("cols('y*') ~ a + g + Condition(z)", data, weights="b").fit()
    by_arrays = RRR(data.filter(like="y"), data[["a", "g"]], data.z, weights=data.b).fit()
    pd.testing.assert_frame_equal(by_formula.params, by_arrays.params)
    pd.testing.assert_frame_equal(by_formula.predict(data), by_arrays.predict(data))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 6}, "between 0 and 5"),
        ({"rank": -1}, "between 0 and 5"),
        ({"rank": 1.5}, "integer"),
        ({"rank": True}, "integer"),
        ({"rank": "best"}, "'bsw'"),
        ({"rank": 2, "threshold": 1}, "threshold="),
        ({"sigma": -1}, "sigma"),
        ({"sigma": 1, "rank": "aic"}, "no effect"),
        ({"ridge": "yes"}, "'auto'"),
        ({"ridge": 1, "rank": "bsw"}, "least squares"),
        ({"scaling": True}, "standardize"),
        ({"one_se": True}, "no effect"),
        ({"cov_type": "cluster"}, "groups"),
        ({"cov_type": "HC3", "ridge": 1}, "bootstrap"),
        ({"weights": 1}, "weights"),
    ],
)
def test_bad_options_are_refused(rng, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        RRR(*simulate(rng)[:2]).fit(**options)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("options", [{}, {"scaling": "standardize"}, {"ridge": "auto"}])
def test_many_responses_in_strips_give_the_ordinary_fit(rng, monkeypatch, intercept, options):
    Y, X, _ = simulate(rng, 25, 4, 300, 2, "unequal", size=9)
    Y[:, 5], X[3, 0] = 0.1, np.nan
    arguments = Y, np.c_[X, X[:, 1]], rng.random(25), intercept, rng.uniform(1, 2, 25)
    monkeypatch.setattr("tracereg.linalg.columns.CHUNK_CELLS", 2000)
    strips = RRR(*arguments).fit(**options)
    monkeypatch.setattr("tracereg.solvers.projection.passes._MANY_RESPONSES", 1000)
    whole = RRR(*arguments).fit(**options)
    assert_allclose(strips.params, whole.params, atol=1e-9)
    assert str(strips.summary()) == str(whole.summary())
    assert_allclose(strips.rank_test(), whole.rank_test())
    if not whole.ridge:
        assert_allclose(strips.bse, whole.bse, atol=1e-9)
