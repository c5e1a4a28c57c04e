"""What users pass to the three designs, and what they can do with the results."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest

import tracereg as tr

matplotlib.use("agg")

N = 120
IMAGES = tr.simulate.complete_design(N, (3, 4), 1, strength=2, random_state=0)


MODELS = {
    "matrices": (tr.TraceRegression.from_formula, "lowrank(image)"),
    "diagonal": (
        partial(tr.TraceRegression.from_formula, structure="diagonal"),
        "lowrank(a + b + c)",
    ),
    "tasks": (tr.MultiTaskRegression.from_formula, "lowrank(a + b + c, by=task)"),
}


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.standard_normal((N, 4)), columns=["a", "b", "c", "age"])
    frame = frame.assign(
        image=list(IMAGES.X), task=list("pqrstu") * 20, sex=rng.choice(["f", "m"], N)
    )
    return frame.assign(y=IMAGES.y + 2 * frame.a + frame.age).set_axis(np.arange(N) + 1000)


@pytest.fixture(params=MODELS)
def fit(request):
    build, term = MODELS[request.param]
    return lambda data, left="y ~ age + sex", **options: build(f"{left} + {term}", data).fit(
        **options
    )


def same(first, second, **tolerance):
    return np.asarray(first) == pytest.approx(np.asarray(second), nan_ok=True, **tolerance)


def test_arrays_and_formulas_agree(data):
    predictors, exog = data[["a", "b", "c"]], data[["age", "sex"]].iloc[::-1]
    arrays = {
        "matrices": (
            tr.TraceRegression(data.y, IMAGES.X, exog.iloc[::-1]),
            [IMAGES.X, exog.iloc[::-1]],
        ),
        "diagonal": (
            tr.TraceRegression(data.y, predictors, exog, structure="diagonal"),
            [predictors, exog],
        ),
        "tasks": (
            tr.MultiTaskRegression(data.y, predictors, data.task, exog),
            [predictors, data.task, exog],
        ),
    }
    for name, (model, new) in arrays.items():
        build, term = MODELS[name]
        ours, theirs = model.fit(), build(f"y ~ age + sex + {term}", data).fit()
        pd.testing.assert_series_equal(ours.params, theirs.params)
        pd.testing.assert_frame_equal(ours.matrix, theirs.matrix)
        pd.testing.assert_series_equal(ours.predict(*new), theirs.fittedvalues)
        with pytest.raises(TypeError, match="fitted with exog"):
            ours.predict(*new[:-1])
        with pytest.raises(TypeError, match="has a formula"):
            theirs.predict(data, exog=exog)


@pytest.mark.parametrize("method", ["refined", "spectral"])
@pytest.mark.parametrize("rank", [0, 1, 3])
def test_saved_results_predict_and_summarise(fit, data, method, rank, tmp_path):
    results = fit(data, "y ~ ns(age, df=2) + sex", rank=rank, method=method)
    results.save(tmp_path / "fit.npz", remove_data=True)
    for copy in (tr.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(results))):
        assert same(
            copy.predict(data.drop(columns="y").iloc[:5, ::-1]),
            results.fittedvalues.iloc[:5],
        )
        assert str(copy.summary()) == str(results.summary())
    assert results.rank == np.linalg.matrix_rank(results.matrix, 1e-9) <= rank
    assert results.selection["chosen"].sum() == 1
    assert max(map(len, str(results.summary()).splitlines())) <= 78


@pytest.mark.parametrize("rank", [0, 2])
def test_plots(fit, data, rank):
    results, (figure, axes) = fit(data, rank=rank), plt.subplots(2)
    assert results.plot_matrix(axes[0]) is axes[0]
    assert results.plot_spectrum(axes[1]) is axes[1]
    if axes[0].images:
        assert same(axes[0].images[0].get_array(), results.matrix)
    else:
        assert axes[0].get_title() == f"{rank} of 3 predictors selected"
    plt.close(figure)


def test_missing_values_drop_rows_and_predict_nan(fit, data):
    holed = data.copy()
    holed.loc[1003, "a"] = holed.loc[1007, "age"] = np.nan
    holed.at[1003, "image"] = np.where(np.eye(3, 4), np.nan, 1)
    results, clean = fit(holed), fit(data.drop([1003, 1007]))
    assert same(results.matrix, clean.matrix)
    assert "118 (2 dropped)" in str(results.summary())
    assert same(results.predict(holed), clean.fittedvalues.reindex(data.index))
    assert results.predict(holed.loc[[1003]]).isna().all()


def test_offsets_are_subtracted_and_added_back(fit, data):
    results = fit(
        data.assign(y=data.y + data.index, shift=data.index), "y ~ age + sex + offset(shift)"
    )
    assert same(results.resid, fit(data).resid, abs=1e-8)
    assert same(results.predict(data.assign(shift=0)), fit(data).fittedvalues, abs=1e-8)


def test_collinear_covariates_are_named(fit, data):
    results = fit(data.assign(months=12 * data.age, one=1e9), "y ~ age + months + one + sex")
    assert same(results.fittedvalues, fit(data).fittedvalues, abs=1e-7)
    assert same(results.bse[["age", "months"]], [fit(data).bse["age"], np.nan])
    assert "left out: months (with age)." in str(results.summary())
    assert "left out: one." in str(results.summary())


def test_covariates_in_extreme_units(fit, data):
    results = fit(data.assign(age=1e-8 * data.age + 1, y=data.y + 1e9))
    assert same(results.resid, fit(data).resid, abs=1e-4)


@pytest.mark.parametrize("method", ["refined", "spectral"])
@pytest.mark.parametrize("response", ["0.1", "0", "0.1 + 3 * age"])
def test_a_response_that_the_covariates_explain_has_rank_0(fit, data, method, response):
    results = fit(data.assign(y=data.eval(response)), method=method)
    assert results.rank == 0
    assert np.abs(results.resid).max() < 1e-7
    assert "Rank" in str(results.summary())


def test_data_are_left_alone_and_threads_agree(fit, data):
    before = pickle.dumps(data)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(fit, [data, data])
    assert first.matrix.equals(second.matrix)
    matrix = first.matrix
    matrix.iloc[:] = 0
    assert first.matrix.equals(second.matrix)
    assert pickle.dumps(data) == before


@pytest.mark.parametrize("dtype", [np.int8, np.float32, bool])
@pytest.mark.parametrize("method", ["refined", "spectral"])
def test_matrices_of_any_type(dtype, method):
    X = np.asfortranarray((IMAGES.X * 30).astype(dtype) if dtype is not bool else IMAGES.X > 0)
    X.flags.writeable = False
    narrow, wide = (
        tr.TraceRegression(IMAGES.y, x).fit(1, method=method) for x in (X, X.astype(float))
    )
    assert same(narrow.matrix, wide.matrix)


def test_task_labels_come_back_as_given(data):
    formula = "y ~ lowrank(a + b, by=task)"
    plain = tr.MultiTaskRegression.from_formula(formula, data).fit()
    kinds = [
        pd.Categorical(data.task, list("zpqrstu")),
        pd.to_datetime(data.task.map(ord), unit="D"),
        data.task.map(ord).astype("Int64"),
    ]
    for labels in kinds:
        other = data.assign(task=labels)
        results = tr.MultiTaskRegression.from_formula(formula, other).fit()
        assert list(results.matrix) == list(other.task.iloc[:6])
        assert same(pickle.loads(pickle.dumps(results)).predict(other), plain.fittedvalues)
    frame = pl.DataFrame({name: data[name].tolist() for name in ("y", "a", "b", "task")})
    assert same(tr.MultiTaskRegression.from_formula(formula, frame).fit().matrix, plain.matrix)


def test_axis_labels_and_a_single_matrix():
    model = tr.TraceRegression(
        IMAGES.y, IMAGES.X, row_labels=["Fz", "Cz", "Pz"], column_labels=range(1, 5)
    )
    results = model.fit()
    assert results.matrix.loc["Cz", 4] == results.matrix.iloc[1, 3]
    assert same(results.predict(IMAGES.X[0]), results.fittedvalues[:1])
    with pytest.raises(ValueError, match=r"shape \(3, 4\).*\(4, 3\)"):
        results.predict(IMAGES.X.transpose(0, 2, 1))


@pytest.mark.parametrize("name", ["matrices", "tasks"])
def test_stopping_early_warns(data, name):
    build, term = MODELS[name]
    exact = data.assign(
        y=np.tensordot(IMAGES.X, IMAGES.truth)
        if name == "matrices"
        else data.a * data.task.map(ord)
    )
    with pytest.warns(tr.ConvergenceWarning):
        results = build(f"y ~ {term}", exact).fit(1, maxiter=1)
    assert not results.converged
    assert "not converged" in str(results.summary())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rank": 4}, ValueError, "between 0 and 3"),
        ({"rank": -1}, ValueError, "between 0 and 3"),
        ({"rank": 1.5}, TypeError, "integer"),
        ({"rank": "cv"}, ValueError, "'auto', 'klopp'"),
        ({"rank": "klopp", "method": "refined"}, ValueError, "method='spectral'"),
        ({"rank": 1, "threshold": 1}, ValueError, "not both"),
        ({"row_cov": np.ones(3), "method": "refined"}, ValueError, "method='spectral'"),
        ({"row_cov": np.ones((3, 3)), "method": "spectral"}, ValueError, "definite|closed form"),
        ({"method": "als"}, ValueError, "method must be"),
        ({"weights": 1}, TypeError, "weights"),
    ],
)
def test_bad_options(fit, data, options, error, message):
    with pytest.raises(error, match=message):
        fit(data, **options)


@pytest.mark.parametrize(
    ("model", "formula", "message"),
    [
        (tr.TraceRegression, "y ~ age", "needs one lowrank"),
        (tr.TraceRegression, "y ~ lowrank(a + b)", "structure='diagonal'"),
        (tr.TraceRegression, "y ~ lowrank(a)", r"'a' must have shape \(n, m1, m2\)"),
        (tr.TraceRegression, "y ~ lowrank(a, by=task)", "MultiTaskRegression"),
        (tr.TraceRegression, "y + a ~ lowrank(image)", "one response"),
        (tr.MultiTaskRegression, "y ~ lowrank(a + b)", "needs by="),
        (tr.MultiTaskRegression, "y ~ lowrank(image, by=task)", "TraceRegression"),
    ],
)
def test_bad_formulas(data, model, formula, message):
    with pytest.raises(ValueError, match=message):
        model.from_formula(formula, data)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (IMAGES.X[:-1], {}, "same number of rows"),
        (IMAGES.X[:, 0], {}, r"\(n, m1, m2\)"),
        (IMAGES.X[..., None], {}, r"\(n, m1, m2\)"),
        (np.where(IMAGES.X > 3, np.inf, IMAGES.X), {}, "matrices"),
        (np.where(IMAGES.X > 3, np.nan, IMAGES.X), {"missing": "raise"}, "'matrices' is missing"),
        (IMAGES.X, {"row_labels": ["a"]}, "row_labels has 1"),
        (IMAGES.X, {"exog": np.eye(N)}, "use up all"),
    ],
)
def test_bad_arrays(X, options, message):
    with pytest.raises(ValueError, match=message):
        tr.TraceRegression(IMAGES.y, X, **options).fit()


def test_sizes_past_the_limits_are_refused():
    y = np.arange(4.0)
    with pytest.raises(ValueError, match="6,002 unknowns"):
        tr.TraceRegression(y, np.ones((4, 1, 6001))).fit()
    with pytest.raises(ValueError, match="cross-products"):
        tr.MultiTaskRegression(np.ones(400), np.ones((400, 2000)), np.arange(400) // 2).fit()
