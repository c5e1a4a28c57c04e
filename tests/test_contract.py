"""What each model's results must answer, at rank 0, rank 1 and full rank."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.axes import Axes
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import tracereg as tr
from tests.models import MODELS, completion, diagonal, multitask, regression, trace

FULL = 3

EVERY_MODEL = """
    rank singular_values noise_level threshold selection method converged iterations row_weights
    matrix row_factors column_factors matrix_bse matrix_conf_int
    params bse cov_params tvalues pvalues conf_int coef_table
    sigma scale nobs df_model df_resid rsquared llf aic bic
    fittedvalues resid predict get_prediction bootstrap cross_validate
    family deviance null_deviance dispersion cutpoints quantile_residuals
    summary plot_spectrum plot_matrix save remove_data bind design options estimate rows
"""
OWN = {
    regression: """
        anova compare_ranks rank_test get_influence transform scaling serial cov_type predict_proba
        ridge penalties shrinkage loadings scores predictor_weights explained_variance
        rsquared_adj rsquared_by_component rsquared_by_response rsquared_condition
        plot_coefficients plot_cv plot_loadings plot_residuals plot_triplot plot_inclusion
        selected inclusion eigenvalues ordination vif predictor_loadings manova wald_test compare
    """,
    completion: """
        complete impute transform row_effects column_effects sigma_by_column plot_missing plot_row
        sigma_by_row ordered correlated bounds treatment_effect placebo_test plot_event_study
        predict_proba
    """,
    trace: "coefficients serial",
    diagonal: "coefficients serial",
    multitask: "task_params with_tasks task_bse cov_re variance_components serial",
}
OF_FAMILIES = ["deviance", "null_deviance", "dispersion", "cutpoints"]
# All that a default fit may refuse, with the reason that it must give.
REFUSALS = {
    (regression, "plot_cv"): "cv",
    **{(regression, name): "sparse" for name in ("selected", "inclusion", "plot_inclusion")},
    (completion, "matrix_bse"): "get_prediction",
    (completion, "matrix_conf_int"): "get_prediction",
    (completion, "treatment_effect"): "treated",
    (completion, "placebo_test"): "treated",
    (completion, "plot_event_study"): "treated",
    (trace, "coefficients"): "diagonal",
    (regression, "predict_proba"): "family",
    (completion, "predict_proba"): "holds numbers",
    **{(make, name): "family" for make in MODELS for name in OF_FAMILIES},
}
MAY_HOLD_NAN = {
    "threshold",
    "selection",
    "tvalues",
    "pvalues",
    "coef_table",
    "anova",
    "compare",
    "cross_validate",
}
SELECTION = (
    "singular_value threshold rss rsquared criterion log_evidence cv_error cv_se pvalue chosen"
)


@pytest.fixture(params=MODELS)
def make(request):
    return request.param


@pytest.fixture
def example(make, rng):
    return make(rng)


@pytest.fixture(params=[0, 1, FULL])
def rank(request):
    return request.param


@pytest.fixture
def results(example, rank):
    return example.model().fit(rank=rank)


def ask(results, name, example, folder):
    new = example.data[:6]
    arguments = {
        "save": [folder / "fit"],
        "bootstrap": [3],
        "cross_validate": [2],
        "anova": ["terms", 9],
        "compare": [results],
        "wald_test": ["Intercept = 0"],
        "impute": [2],
        "plot_row": [0],
        "predict_proba": ["p"] if "row" in new else [],
        "transform": [example.data[-27:-3] if "row" in new else new],
        "with_tasks": [new.assign(task=99)],
    }
    member = getattr(results, name)
    return member(*arguments.get(name, [])) if callable(member) else member


def test_each_member_answers_unless_the_table_excuses_it(make, example, rank, tmp_path):
    # A table can be completed only if the covariates of its holes are given.
    holes = pd.DataFrame({"row": [1, 5, 30], "column": ["q", "r", "p"], "z": 0.5})
    data = pd.concat([example.data, holes]) if make is completion else example.data
    results = example.model(data).fit(rank=rank)
    members = set(EVERY_MODEL.split() + OWN[make].split())
    assert {name for name in dir(results) if name[0] != "_"} == members
    for name in sorted(members - {"remove_data"}):
        if (make, name) in REFUSALS:
            with pytest.raises(ValueError, match=REFUSALS[make, name]):
                ask(results, name, example, tmp_path)
            continue
        answer = ask(results, name, example, tmp_path)
        if name.startswith("plot_"):
            assert isinstance(answer, Axes), name
        elif isinstance(answer, float | pd.Series | pd.DataFrame) and name not in MAY_HOLD_NAN:
            assert not np.any(pd.isna(answer)), name
        else:
            assert answer is not None or name in ("save", "scaling", "ordered"), name


def test_the_rank_and_its_selection(results, rank):
    assert (type(results.rank), results.rank) == (int, rank)
    assert np.linalg.matrix_rank(results.matrix) == rank
    assert results.converged is True
    assert results.noise_level > 0
    assert np.isnan(results.threshold)
    assert results.singular_values.is_monotonic_decreasing
    assert list(results.selection) == SELECTION.split()
    assert results.selection.index[results.selection.chosen].tolist() == [rank]
    assert_allclose(results.selection.singular_value[1:], results.singular_values)
    assert f"rank {rank}" in repr(results)


def test_the_factors_multiply_to_the_matrix(results, rank):
    product = results.row_factors @ results.column_factors.T
    pd.testing.assert_frame_equal(product, results.matrix, atol=1e-10)
    assert_allclose(results.column_factors.T @ results.column_factors, np.eye(rank), atol=1e-10)


def test_fitted_values_and_residuals(results, example):
    assert results.nobs == len(example.data)
    assert_allclose(results.scale, results.sigma**2)
    assert -1e-12 <= results.rsquared <= 1
    observed = example.data[example.responses]
    assert_allclose(results.fittedvalues + results.resid, observed, atol=1e-9)
    assert results.resid.index.equals(example.data.index)


def test_the_covariance_agrees_with_the_intervals(results):
    cov = results.cov_params()
    assert cov.index.equals(results.conf_int().index)
    assert_allclose(np.sqrt(np.diag(cov)), results.coef_table().std_err, atol=1e-12)
    assert_allclose(cov, cov.T, atol=1e-12)
    assert np.linalg.eigvalsh(cov).min() > -1e-12


def test_one_prediction_for_each_row_in_order(results, example):
    new = example.data.iloc[[7, 2, 7, 5]].copy()
    new.iloc[3, new.columns.get_loc("z")] = np.nan
    predicted = results.predict(new)
    assert predicted.index.equals(new.index)
    assert_allclose(predicted[:3], results.predict().iloc[[7, 2, 7]], atol=1e-9)
    assert np.isnan(predicted.iloc[3]).all()
    prediction = results.get_prediction(new)
    assert_allclose(prediction.predicted_mean, predicted)
    assert_allclose(prediction.se_mean[:3], results.get_prediction().se_mean.iloc[[7, 2, 7]])
    assert np.all(prediction.se_obs[:3] > prediction.se_mean[:3])


def test_changing_what_is_returned_changes_nothing(results):
    summary = str(results.summary())
    names = "params bse matrix resid fittedvalues singular_values row_factors column_factors"
    for name in names.split():
        table = getattr(results, name)
        before = table.copy()
        table.iloc[:] = -7.0
        assert getattr(results, name).equals(before), name
    assert str(results.summary()) == summary


def test_summary(results):
    summary = results.summary()
    lines = str(summary).splitlines()
    assert len(lines) <= 38
    assert max(map(len, lines)) <= 78
    for text in (str(summary), summary.as_html(), summary.as_latex(), summary.as_csv()):
        assert "Rank" in text
        assert "nan" not in text.lower().replace("constant", "")


def test_copies_are_whole(results, example, tmp_path):
    results.save(tmp_path / "fit.npz")
    joblib.dump(results, tmp_path / "fit.joblib")
    copies = [tr.load(tmp_path / "fit.npz"), joblib.load(tmp_path / "fit.joblib")]
    for twin in (*copies, pickle.loads(pickle.dumps(results)), copy.deepcopy(results)):
        assert str(twin.summary()) == str(results.summary())
        assert_allclose(twin.resid, results.resid, atol=1e-12)
        assert_allclose(twin.predict(example.data), results.predict(example.data), atol=1e-12)
        assert_allclose(twin.get_prediction().se_obs, results.get_prediction().se_obs)
        assert twin.matrix.equals(results.matrix)
    assert_allclose(twin.bootstrap(3).bse, results.bootstrap(3).bse, atol=1e-9)


def test_remove_data_leaves_no_training_values(results, example):
    summary = str(results.summary())
    predicted = results.predict(example.data)
    rows = np.c_[example.data.select_dtypes(float), results.resid][::9]
    whole = pickle.dumps(results)
    assert any(value.tobytes() in whole for value in rows.flat)
    results.remove_data()
    rest = pickle.dumps(results)
    assert not any(value.tobytes() in rest for value in rows.flat)
    assert str(results.summary()) == summary
    assert_allclose(results.predict(example.data), predicted)
    with pytest.raises(ValueError, match="remove_data"):
        _ = results.resid


def test_fits_are_deterministic_under_threads_and_leave_the_data_alone(example, threaded):
    before = pickle.dumps(example.data)
    model = example.model()
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: model.fit().matrix, range(4))
    assert all(first.equals(other) for other in others)
    assert pickle.dumps(example.data) == before
    assert {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"} <= {2}


def test_an_option_that_only_the_closed_form_has_chooses_it(example):
    results = example.model().fit("klopp")
    assert (results.method, results.iterations) == ("spectral", 0)
    assert results.rank == np.sum(results.singular_values >= results.threshold)


def test_an_aliased_coefficient_is_nan(example):
    data = example.data.assign(twice=2 * example.data.z)
    formula = example.formula.replace("z", "z + twice")
    results = example.from_formula(formula, data).fit(1)
    assert np.isnan(results.params.loc["twice"]).all()
    assert np.isnan(results.bse.loc["twice"]).all()
    assert_allclose(results.fittedvalues, example.model().fit(1).fittedvalues, atol=1e-6)


def test_missing_values_are_dropped_or_refused(example):
    data = example.data.assign(z=example.data.z.mask(example.data.index == 3))
    assert example.model(data).fit().nobs == len(data) - 1
    with pytest.raises(ValueError, match="z"):
        example.model(data, missing="raise")


def test_bad_arguments_are_refused(example):
    for name, value in [("rank", -1), ("rank", 99), ("sigma", -1), ("tol", -1), ("method", "als")]:
        with pytest.raises(ValueError, match=name):
            example.model().fit(**{name: value})
    with pytest.raises(TypeError, match="rnak"):
        example.model().fit(rnak=1)
