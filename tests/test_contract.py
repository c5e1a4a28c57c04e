"""What every model's results promise, at rank 0, rank 1 and full rank."""

import copy
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import tracereg as tr

FULL = 3


def regression(rng):
    data = pd.DataFrame(rng.standard_normal((60, 7)), columns=list("uvwabcz"))
    data[["u", "v", "w"]] += 2 * data[["a", "b", "c"]].to_numpy()
    return tr.rsc, "u + v + w ~ a + b + c + Condition(z)", data


def completion(rng):
    data = pd.MultiIndex.from_product([range(40), list("pqr")], names=["row", "column"]).to_frame(
        False
    )
    data = data.assign(z=rng.standard_normal(120), y=5 * rng.standard_normal(120))
    return tr.MatrixCompletion.from_formula, "y ~ z + lowrank(row, column)", data.drop([4, 17, 90])


def trace(rng):
    images, z = rng.standard_normal((90, 3, 4)), rng.standard_normal(90)
    y = z + 2 * np.trace(images, axis1=1, axis2=2) + rng.standard_normal(90)
    data = pd.DataFrame({"y": y, "z": z, "image": list(images)})
    return tr.TraceRegression.from_formula, "y ~ z + lowrank(image)", data


def multitask(rng):
    data = pd.DataFrame(rng.standard_normal((160, 5)), columns=list("yabcz")).assign(
        task=list(range(8)) * 20
    )
    data["y"] += np.sum(2 * rng.standard_normal((8, 3))[data.task] * data[["a", "b", "c"]], axis=1)
    return tr.MultiTaskRegression.from_formula, "y ~ z + lowrank(a + b + c, by=task)", data


MODELS = [regression, completion, trace, multitask]


@pytest.fixture(
    params=[(x, rank) for x in MODELS for rank in (0, 1, FULL)],
    ids=lambda x: f"{x[0].__name__}-{x[1]}",
)
def case(request, rng):
    make, rank = request.param
    from_formula, formula, data = make(rng)
    return from_formula(formula, data).fit(rank=rank), data, rank


def test_shared_attributes(case):
    results, data, rank = case
    assert (type(results.rank), results.rank, results.nobs) == (int, rank, len(data))
    assert (
        np.linalg.matrix_rank(results.matrix.to_numpy()) == rank
        if rank
        else not results.matrix.any(axis=None)
    )
    for name in (
        "matrix",
        "params",
        "singular_values",
        "selection",
        "fittedvalues",
        "resid",
        "bse",
    ):
        assert isinstance(getattr(results, name), pd.DataFrame | pd.Series), name
    assert_allclose(results.scale, results.sigma**2)
    assert results.noise_level >= 0
    assert results.threshold >= 0
    assert -1e-12 <= results.rsquared <= 1
    observed = data[["u", "v", "w"]] if "u" in data else data.y
    assert_allclose(results.fittedvalues + results.resid, observed, atol=1e-9)
    assert results.resid.index.equals(data.index)
    assert f"rank {rank}" in repr(results)


def test_one_prediction_for_each_row_in_order(case):
    results, data, _ = case
    new = data.iloc[[7, 2, 7, 5]].copy()
    new.iloc[3, new.columns.get_loc("z")] = np.nan
    predicted = results.predict(new)
    assert predicted.index.equals(new.index)
    assert_allclose(predicted[:3], results.predict().iloc[[7, 2, 7]], atol=1e-9)
    assert np.isnan(predicted.iloc[3]).all()


def test_changing_what_is_returned_changes_nothing(case):
    results, summary = case[0], str(case[0].summary())
    for name in ("params", "bse", "matrix", "resid", "fittedvalues", "singular_values"):
        table = getattr(results, name)
        before = table.copy()
        table.iloc[:] = -7.0
        assert getattr(results, name).equals(before), name
    assert str(results.summary()) == summary


def test_summary(case):
    summary = case[0].summary()
    lines = str(summary).splitlines()
    assert len(lines) <= 38
    assert max(map(len, lines)) <= 78
    for text in (str(summary), summary.as_html(), summary.as_latex(), summary.as_csv()):
        assert "Rank" in text
        assert "nan" not in text.lower().replace("constant", "")


def test_every_public_member_answers_or_refuses_clearly(case, tmp_path):
    results, data, _ = case
    arguments = {"save": [tmp_path / "fit"], "bootstrap": [3], "impute": [2], "plot_row": [0]}
    answered = set()
    for name in (name for name in dir(results) if name[0] != "_" and name != "remove_data"):
        try:
            if inspect.ismethod(member := getattr(results, name)):
                needed = [
                    x
                    for x in inspect.signature(member).parameters.values()
                    if x.default is x.empty and x.kind != x.VAR_KEYWORD
                ]
                member(*arguments.get(name, [data[:6]] * len(needed)))
            answered.add(name)
        except ValueError as error:
            # A refusal is raised by the package itself, never from inside NumPy or pandas.
            assert inspect.trace()[-1].frame.f_globals["__name__"].startswith("tracereg"), error  # noqa: PT017
    assert answered >= {"summary", "predict", "conf_int", "coef_table", "plot_spectrum", "save"}


def test_copies_are_whole(case, tmp_path):
    results, data, _ = case
    results.save(tmp_path / "fit.npz")
    joblib.dump(results, tmp_path / "fit.joblib")
    copies = [tr.load(tmp_path / "fit.npz"), joblib.load(tmp_path / "fit.joblib")]
    for twin in (*copies, pickle.loads(pickle.dumps(results)), copy.deepcopy(results)):
        assert str(twin.summary()) == str(results.summary())
        assert_allclose(twin.resid, results.resid, atol=1e-12)
        assert_allclose(twin.predict(data), results.predict(data), atol=1e-12)
        assert twin.matrix.equals(results.matrix)


def test_remove_data_leaves_no_training_values(case):
    results, data, _ = case
    summary, predicted, whole = str(results.summary()), results.predict(data), pickle.dumps(results)
    rows = np.c_[data.select_dtypes(float), results.resid][::9]
    assert any(value.tobytes() in whole for value in rows.flat)
    results.remove_data()
    rest = pickle.dumps(results)
    assert not any(value.tobytes() in rest for value in rows.flat)
    assert str(results.summary()) == summary
    assert_allclose(results.predict(data), predicted)
    with pytest.raises(ValueError, match="remove_data"):
        _ = results.resid


@pytest.mark.parametrize("make", MODELS)
def test_fits_are_deterministic_under_threads_and_leave_the_data_alone(rng, make, threaded):
    from_formula, formula, data = make(rng)
    before = pickle.dumps(data)
    model = from_formula(formula, data)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: model.fit().matrix, range(4))
    assert all(first.equals(other) for other in others)
    assert pickle.dumps(data) == before
    assert {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"} <= {2}


@pytest.mark.parametrize("make", MODELS)
def test_bad_arguments_are_refused(rng, make):
    from_formula, formula, data = make(rng)
    for rank in (-1, 99):
        with pytest.raises(ValueError, match="rank"):
            from_formula(formula, data).fit(rank=rank)
    with pytest.raises(TypeError, match="rnak"):
        from_formula(formula, data).fit(rnak=1)
