"""Without shrinkage, the numbers are those of statsmodels, VGAM and MASS."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats

import tracereg as tr

FOLDER = Path(__file__).parents[1] / "reference"
DATA = pd.read_csv(FOLDER / "families.csv").assign(
    tried=lambda x: x.c1 + x.c2 + 1, share=lambda x: x.c1 / x.tried, site=np.arange(150) // 5
)
FROM_R = json.loads((FOLDER / "families.json").read_text())
TERMS = "x1 + x2 + x3 + x4 + Condition(z)"
PLAIN = "z + x1 + x2 + x3 + x4"
F = sm.families


@pytest.mark.parametrize("weights", [None, "exposure"])
@pytest.mark.parametrize(
    ("prefix", "family"),
    [("c", F.Poisson()), ("p", F.Binomial()), ("k", F.NegativeBinomial(alpha=0.5))],
)
def test_full_rank_is_a_glm_for_each_response(prefix, family, weights):
    formula = f"{prefix}1 + {prefix}2 ~ {TERMS} + offset(exposure / 2)"
    results = tr.rsc(formula, DATA, weights, family=family).fit("full", ridge=0)
    given = {"offset": DATA.exposure / 2, "var_weights": DATA.get(weights)}
    fits = {
        name: smf.glm(f"{name} ~ {PLAIN}", DATA, family=family, **given).fit(tol=1e-13)
        for name in results.params
    }
    intervals = results.get_prediction().conf_int()
    for name, fit in fits.items():
        assert_allclose(results.params[name], fit.params, atol=1e-7)
        assert_allclose(results.bse[name], fit.bse, rtol=1e-6)
        assert_allclose(results.pvalues[name], fit.pvalues, rtol=1e-4)
        assert_allclose(results.fittedvalues[name], fit.fittedvalues, rtol=1e-6)
        assert_allclose(results.cov_params().loc[name, name], fit.cov_params(), atol=1e-8)
        theirs = fit.get_prediction(DATA, offset=DATA.exposure / 2).conf_int()
        assert_allclose(intervals.loc[name], theirs, rtol=1e-5)
    for member in ["deviance"] + ["null_deviance", "llf", "aic"] * (weights is None):
        total = sum(getattr(fit, member) for fit in fits.values())
        assert getattr(results, member) == pytest.approx(total, rel=1e-7), member


def test_trials_are_the_two_columns_of_statsmodels():
    theirs = smf.glm(f"c1 + I(tried - c1) ~ {PLAIN}", DATA, family=F.Binomial()).fit()
    for model in (
        tr.rsc(f"c1 ~ {PLAIN}", DATA, family="binomial", trials="tried"),
        tr.rsc(f"share ~ {PLAIN}", DATA, "tried", family="binomial"),
    ):
        results = model.fit("full", ridge=0)
        assert_allclose(
            results.coef_table()[["estimate", "std_err"]].T, [theirs.params, theirs.bse], 1e-5
        )
        assert (results.llf, results.deviance) == pytest.approx((theirs.llf, theirs.deviance))


@pytest.mark.parametrize("cov_type", ["HC0", "cluster"])
def test_sandwiches_are_those_of_statsmodels(cov_type):
    given = {
        "cov_type": cov_type,
        "cov_kwds": {"groups": DATA.site} if cov_type == "cluster" else {},
    }
    theirs = smf.glm(f"k1 ~ {PLAIN}", DATA, family=F.Poisson()).fit(tol=1e-13, **given)
    results = tr.rsc(f"k1 ~ {TERMS}", DATA, family="poisson").fit("full", ridge=0, **given)
    assert_allclose(results.cov_params(), theirs.cov_params(), atol=1e-8)
    assert "times as much as the family allows" in " ".join(str(results.summary()).split())


def test_holes_leave_each_response_its_own_rows():
    data = DATA.assign(c1=DATA.c1.mask(DATA.x1 > 1), c2=DATA.c2.mask(DATA.x2 > 1))
    model = tr.rsc(f"c1 + c2 ~ {PLAIN}", data, missing="available", family="poisson")
    results = model.fit("full", ridge=0)
    for name in ("c1", "c2"):
        theirs = smf.glm(f"{name} ~ {PLAIN}", data, family=F.Poisson()).fit()
        assert_allclose(
            [results.params[name], results.bse[name]], [theirs.params, theirs.bse], 1e-5
        )
    assert results.quantile_residuals().isna().sum().tolist() == results.resid.isna().sum().tolist()


@pytest.mark.parametrize(
    ("name", "left", "family"),
    [
        ("poisson1", "cols('c*')", "poisson"),
        ("poisson2", "cols('c*')", "poisson"),
        ("binomial2", "cols('p*')", "binomial"),
        ("negbin2", "cols('k*')", "negbin"),
        ("categorical1", "level", "categorical"),
    ],
)
def test_a_given_rank_is_that_of_vgam(name, left, family):
    offset = " + offset(log(exposure))" * (family == "poisson")
    results = tr.rsc(f"{left} ~ {TERMS}{offset}", DATA, family=family).fit(int(name[-1]), ridge=0)
    params = np.array(FROM_R[name]["params"])
    if family == "negbin":  # Each mean is followed by the log of its size.
        assert_allclose(results.dispersion, np.exp(-params[0, 1::2]), rtol=1e-4)
        params = params[:, ::2]
    assert_allclose(results.params, params, atol=2e-5)
    assert results.llf == pytest.approx(FROM_R[name]["llf"], abs=1e-6)


def test_a_negative_binomial_is_that_of_mass():
    results = tr.rsc("k1 ~ z + x1 + x2", DATA, family="negbin").fit("full", ridge=0)
    expected = FROM_R["glm.nb"]
    assert 1 / results.dispersion["k1"] == pytest.approx(expected["theta"], rel=1e-5)
    for member in ("params", "bse", "llf", "deviance", "null_deviance"):
        assert_allclose(np.ravel(getattr(results, member)), expected[member], rtol=1e-5)


def test_an_ordinal_response_is_that_of_polr():
    results = tr.rsc("grade ~ z + x1 + x2", DATA, family="ordinal").fit("full", ridge=0)
    expected = FROM_R["polr"]
    assert_allclose(results.params.grade[1:], expected["slopes"], atol=1e-5)
    assert_allclose(results.bse.grade[1:], expected["bse"], rtol=1e-4)
    cuts = results.cutpoints.loc["grade"] - results.params.grade["Intercept"]
    assert_allclose(cuts, expected["cuts"], atol=1e-5)
    assert results.aic == pytest.approx(12 - 2 * expected["llf"])
    assert_allclose(results.predict_proba() @ [1, 2, 3, 4], results.predict().grade)


def test_each_response_can_have_its_own_family():
    families = {"level": "categorical", "c1": "poisson", "p1": "binomial"}
    results = tr.rsc("level + c1 + x4 + p1 ~ z + x1", DATA, family=families).fit("full", ridge=0)
    multinomial = sm.MNLogit(DATA.level, sm.add_constant(DATA[["z", "x1"]])).fit(disp=0)
    assert list(results.params) == ["level[b]", "level[c]", "level[d]", "c1", "x4", "p1"]
    assert_allclose(results.params.iloc[:, :3], multinomial.params, atol=1e-6)
    assert_allclose(results.bse.iloc[:, :3], multinomial.bse, rtol=1e-5)
    assert_allclose(results.predict(DATA).iloc[:, :4], multinomial.predict(), atol=1e-6)
    assert_allclose(results.params.x4, smf.ols("x4 ~ z + x1", DATA).fit().params)
    assert results.family.tolist() == ["categorical", "poisson", "gaussian", "binomial"]


def test_the_interval_of_a_level_is_by_the_delta_method_on_its_log_odds():
    results = tr.rsc("level ~ x1", DATA, family="categorical").fit("full", ridge=0)

    def log_odds(params):
        odds = np.exp(np.r_[0, params.reshape(3, 2) @ [1, 0.7]])
        return np.log(odds / (odds.sum() - odds))

    params = results.params.T.to_numpy().ravel()
    gradient = optimize.approx_fprime(params, log_odds)
    errors = np.sqrt(np.diag(gradient @ results.cov_params().to_numpy() @ gradient.T))
    upper = stats.logistic.cdf(log_odds(params) + stats.norm.ppf(0.975) * errors)
    assert_allclose(results.get_prediction({"x1": [0.7]}).conf_int().upper, upper, rtol=1e-5)


def test_a_given_ridge_is_added_to_the_deviance():
    X = stats.zscore(DATA[["x1", "x2", "x3"]].to_numpy())
    results = tr.ReducedRankRegression(DATA.p1, X, family="binomial").fit(
        "full", ridge=20, tol=1e-5
    )
    # The shrunk fit also has half a made-up success and failure, spread over the rows.
    model = sm.GLM((DATA.p1 + 0.5 / 150) / (1 + 1 / 150), sm.add_constant(X), F.Binomial())
    gradient = model.score(results.params.p1.to_numpy()) * (1 + 1 / 150)
    assert_allclose(gradient, 20 * results.params.p1 * [0, 1, 1, 1], atol=1e-4)


def test_the_other_models_without_shrinkage_are_glms():
    images = DATA[["x1", "x2", "x3", "x4"]].to_numpy().reshape(-1, 2, 2)
    trace = tr.TraceRegression(DATA.p1, images, DATA[["z"]], family="binomial").fit(2, shrink=False)
    theirs = smf.glm(f"p1 ~ {PLAIN}", DATA, family=F.Binomial()).fit()
    assert_allclose(np.r_[trace.params, np.ravel(trace.matrix)], theirs.params, atol=1e-4)
    assert_allclose(np.r_[trace.bse, np.ravel(trace.matrix_bse)], theirs.bse, rtol=1e-3)
    assert (trace.deviance, trace.aic) == pytest.approx((theirs.deviance, theirs.aic))

    data = DATA.assign(task=DATA.site % 3)
    formula = "c1 ~ z + lowrank(x1 + x2, by=task) + offset(log(exposure))"
    tasks = tr.MultiTaskRegression.from_formula(formula, data, family="poisson").fit(
        2, shrink=False
    )
    theirs = smf.glm(
        "c1 ~ z + C(task) * (x1 + x2)", data, family=F.Poisson(), exposure=data.exposure
    )
    assert_allclose(tasks.fittedvalues, theirs.fit().fittedvalues, rtol=1e-4)
