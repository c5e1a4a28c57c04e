import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import tracereg as tr
from tests.regression.oracles import noise, simulate
from tracereg import ReducedRankRegression as RRR


@pytest.mark.parametrize("by", [None, "terms", "margin", "axis"])
@pytest.mark.parametrize("case", range(4))
def test_anova_matches_vegan(data, from_r, case, by):
    vegan = from_r["ordinations"][case]
    model, expected = tr.rsc(f"cols('y*') ~ {vegan['terms']}", data), vegan["tests"][by or "model"]
    table = model.fit(scaling="standardize" if vegan["scale"] else None).anova(by)
    assert table["df"].tolist() == expected["df"]
    assert_allclose(table["variance"], expected["variance"], rtol=1e-8)
    assert_allclose(table["F"][:-1], expected["F"], rtol=1e-8)
    if by in (None, "axis"):
        assert_allclose(table["pvalue"][:-1], expected["p"], atol=0.07)


def test_one_response_has_the_classical_p_values(data):
    data["y"] = data.y7 + 0.3 * data.b
    results, ols = tr.rsc("y ~ a + b + k", data).fit(), smf.ols("y ~ a + b + k", data).fit()
    assert_allclose(results.anova("margin", 4999)["pvalue"][:-1], ols.pvalues[1:], atol=0.02)
    assert_allclose(results.rank_test()["pvalue"], ols.f_pvalue)


def test_absorbed_and_aliased_terms_have_no_df(data):
    data = data.assign(kelvin=data.z + 273, twice=2 * data.a)
    results = tr.rsc("cols('y*') ~ z + kelvin + a + twice + b + Condition(z)", data).fit()
    assert results.anova("terms", 9)["df"].tolist() == [0, 0, 1, 0, 1, 44]
    assert results.anova("margin", 9)["df"].tolist() == [0, 0, 0, 0, 1, 44]
    assert results.anova("terms", 9).loc["z", ["F", "pvalue"]].isna().all()


@pytest.mark.parametrize("responses", [6, 40])
def test_null_terms_beside_strong_ones_hold_their_size(rng, responses):
    pvalues = []
    for _ in range(150):
        X, Z = rng.standard_normal((30, 3)), rng.standard_normal((30, 1))
        X[:, 1] += X[:, 0]
        Y = 4 * (X[:, :1] + Z) * rng.standard_normal(responses) + noise(
            rng, "factor", 30, responses
        )
        results = RRR(Y, X, Z).fit(1)
        pvalues.append(
            [results.anova(by, 59)["pvalue"].iloc[1] for by in ("terms", "margin", "axis")]
        )
    assert_allclose(np.mean(np.array(pvalues) <= 0.2, axis=0), 0.2, atol=0.09)


def test_strata_keep_rows_in_their_block(rng):
    block = np.repeat(np.arange(6), 8)
    x = rng.standard_normal(6)[block]
    results = RRR(np.c_[x, -x] + rng.standard_normal((48, 2)), x).fit()
    assert results.anova()["pvalue"].iloc[0] < 0.01
    assert np.isnan(results.anova(strata=block)["pvalue"].iloc[0])


@pytest.mark.parametrize(("shape", "repeats"), [((60, 25, 25), 200), ((16, 3, 30), 100)])
def test_the_rank_test_holds_its_size_with_correlated_noise(rng, shape, repeats):
    fits = [RRR(*simulate(rng, *shape, 1, "factor", 9)[:2]).fit(0) for _ in range(repeats)]
    pvalues = np.array([fit.rank_test()["pvalue"][:2] for fit in fits])
    assert (pvalues[:, 0] < 0.05).all()
    assert 0.1 < np.mean(pvalues[:, 1] < 0.2) < 0.3


def test_declared_clusters_are_respected_by_the_rank_rule_and_the_tests(rng):
    cluster, found = np.repeat(np.arange(30), 8), []
    for _ in range(40):
        X, Y = (
            rng.standard_normal((30, n))[cluster] + rng.standard_normal((240, n)) for n in (4, 5)
        )
        plain = RRR(Y, X).fit(cov_type="nonrobust")
        clustered = RRR(Y, X).fit(cov_type="cluster", groups=cluster)
        pvalues = (
            clustered.rank_test()["pvalue"][0],
            clustered.anova(permutations=99)["pvalue"].iloc[0],
        )
        found.append([plain.rank > 0, clustered.rank > 0, *np.less(pvalues, 0.05)])
    fooled, *others = np.mean(found, axis=0)
    assert max(others) <= 0.125 < 0.6 < fooled
    signal = RRR(Y + 3 * X[:, :2] @ rng.standard_normal((2, 5)), X)
    results = signal.fit(cov_type="cluster", groups=cluster)
    assert results.rank == results.bootstrap(10).rank_frequencies.idxmax() == 2
