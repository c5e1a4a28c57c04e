import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import tracereg as tr
from tests.regression.oracles import noise, reduced_rank, simulate, with_constant
from tracereg import ReducedRankRegression as RRR


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"])
def test_full_rank_is_statsmodels(data, cov_type):
    data["site"] = np.arange(48) % 9
    ours, theirs = (
        ({"groups": "site"}, {"groups": data.site}) if cov_type == "cluster" else ({}, {})
    )
    model = tr.rsc("y1 + y2 ~ a + b + Condition(z)", data, weights="k")
    results = model.fit(2, cov_type=cov_type, cov_kwds=ours)
    wls = smf.wls("y2 ~ z + a + b", data, weights=data.k)
    wls = wls.fit(cov_type=cov_type, cov_kwds=theirs, use_t=True)
    for name in ("params", "bse", "tvalues", "pvalues"):
        assert_allclose(getattr(results, name)["y2"], getattr(wls, name), rtol=1e-8)
    assert_allclose(results.conf_int(0.1).loc["y2"], wls.conf_int(0.1))
    if cov_type != "cluster":
        frame = results.get_prediction(data[:5], weights=2).summary_frame().loc["y2"]
        assert_allclose(frame, wls.get_prediction(data[:5], weights=2).summary_frame())
    errors = results.get_prediction().se_mean["y2"]
    assert_allclose(errors, wls.get_prediction().se_mean)


def test_likelihood_and_influence_of_one_response_are_statsmodels(data):
    results, wls = (
        tr.rsc("y1 ~ a + g", data, "k").fit(1),
        smf.wls("y1 ~ a + g", data, weights=data.k).fit(),
    )
    for name in ("llf", "aic", "bic", "rsquared", "rsquared_adj", "scale"):
        assert_allclose(getattr(results, name), getattr(wls, name))
    table, ols = (
        tr.rsc("y1 ~ a + g", data).fit(1).get_influence(),
        smf.ols("y1 ~ a + g", data).fit(),
    )
    assert_allclose(table["cooks_distance"], ols.get_influence().cooks_distance[0])
    assert_allclose(table["residual_distance"], abs(ols.get_influence().resid_studentized_internal))


def test_whitened_likelihood_is_the_multivariate_normal_one(rng):
    results = RRR(*simulate(rng, kind="factor")[:2]).fit(2, scaling="whiten")
    log_det = np.linalg.slogdet(np.cov(results.resid.T, ddof=0))[1]
    assert_allclose(results.llf, -30 * (5 * np.log(2 * np.pi * np.e) + log_det))


@pytest.mark.parametrize("scaling", [None, "standardize", "whiten"])
def test_standard_errors_are_the_spread_of_the_estimates(rng, scaling):
    _, X, B = simulate(rng, 300, 6, 5, 2, size=3)
    X, Z = X + 1, rng.standard_normal((300, 1)) + X[:, :1]
    fits = [
        RRR(X @ B + noise(rng, "unequal", 300, 5), X, Z).fit(2, scaling=scaling) for _ in range(250)
    ]
    spread = np.std([fit.params for fit in fits], axis=0)
    assert_allclose(np.mean([fit.bse for fit in fits], axis=0), spread, rtol=0.17)


def test_clustered_errors_cover_where_plain_ones_do_not(rng):
    cluster, covered = np.repeat(np.arange(50), 6), []
    for _ in range(60):
        _, X, B = simulate(rng, 50, 4, 5, 1, size=3)
        X = X[cluster]
        model = RRR(X @ B + rng.standard_normal((50, 5))[cluster] + noise(rng, "white", 300, 5), X)
        fits = (
            model.fit(1, cov_type="nonrobust"),
            model.fit(1, cov_type="cluster", cov_kwds={"groups": cluster}),
        )
        covered.append([np.mean(np.abs(x.matrix - B) < 2.01 * x.bse[1:]) for x in fits])
    plain, clustered = np.mean(covered, axis=0)
    assert plain < 0.8 < 0.9 < clustered < 0.98


def test_cooks_distance_follows_deletion(rng):
    Y, X, _ = simulate(rng, 150, 6, 5, 2, size=2)
    whole = reduced_rank(Y, X, 5)
    left_out = (reduced_rank(np.delete(Y, i, 0), np.delete(X, i, 0), 5) for i in range(150))
    variances = np.sum((Y - with_constant(X) @ whole) ** 2, axis=0) / 143
    changes = [np.sum((with_constant(X) @ (params - whole)) ** 2, axis=0) for params in left_out]
    cooks = RRR(Y, X).fit(2).get_influence()["cooks_distance"]
    assert_allclose(cooks, np.sum(changes, axis=1) / variances.sum() / 7)


@pytest.mark.parametrize("rank", [0, 1, 6, "auto"])
@pytest.mark.parametrize("month", ["May", "Nov"])
def test_influence_sees_a_miskeyed_value_at_any_rank(rank, month):
    sea = tr.datasets.elnino()
    sea.loc[1971, month] *= 10
    with pytest.warns(tr.DominantRowWarning):
        results = RRR(sea.loc[:, "Jul":], sea.loc[:, :"Jun"]).fit(rank)
    assert results.get_influence().cooks_distance.idxmax() == 1971


@pytest.mark.parametrize(("shape", "options"), [((60, 6), {"ridge": 1}), ((20, 30), {})])
def test_refuses_where_there_is_no_formula(rng, shape, options):
    results = RRR(*simulate(rng, *shape)[:2]).fit(2, **options)
    for ask in (results.conf_int, results.get_prediction, lambda: results.aic):
        with pytest.raises(ValueError, match="bootstrap"):
            ask()
    assert (results.bootstrap(5).bse > 0).all(axis=None)


def test_the_bootstrap_agrees_with_the_formula_and_does_not_inflate_the_rank(rng):
    Y, X, _ = simulate(rng, 200, 15, 12, 2)
    results = RRR(Y, X).fit()
    bootstrap = results.bootstrap(200)
    assert bootstrap.rank_frequencies[2] > 0.9
    assert_allclose((bootstrap.bse / results.bse).median(axis=None), 1, atol=0.07)
    assert bootstrap.conf_int().index.equals(results.conf_int().index)
    assert_allclose(bootstrap.conf_int(), results.conf_int(), atol=0.08)
    assert RRR(rng.permutation(Y), X).fit().bootstrap(50).rank_frequencies[0] > 0.85


@pytest.mark.parametrize("options", [{}, {"ridge": 1e-3}])
def test_the_cluster_bootstrap_sees_through_repeated_rows(rng, options):
    Y, X, _ = simulate(rng, 80, 4, 3, 2, size=2)
    once, rows = RRR(Y, X).fit(2), np.repeat(np.arange(80), 4)
    bootstrap = RRR(Y[rows], X[rows]).fit(2, **options).bootstrap(150, groups=rows)
    assert_allclose((bootstrap.bse / once.bse).median(axis=None), 1, atol=0.15)


def test_clustered_errors_do_not_depend_on_the_order_of_the_rows(rng):
    Y, X, _ = simulate(rng, 900)
    cluster, order = np.arange(900) // 100, rng.permutation(900)
    mixed = RRR(Y[order], X[order]).fit(2, groups=cluster[order])
    assert_allclose(RRR(Y, X).fit(2, groups=cluster).bse, mixed.bse)
