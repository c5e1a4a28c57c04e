"""The results object: its parts, new rows, storage, limits and plots."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import tracereg as tr
from tests.completion.tables import long, rms, simulate

CASE = simulate()
FRAME = pd.DataFrame(CASE.table).add_prefix("v").rename_axis(index="who", columns="item")


@pytest.fixture(scope="module")
def results():
    return tr.MatrixCompletion(FRAME).fit()


@pytest.mark.parametrize("method", ["variational", "spectral"])
@pytest.mark.parametrize("effects", ["both", "rows", "columns", "none"])
def test_the_parts_add_up_to_the_predictions(method, effects):
    results = tr.MatrixCompletion(CASE.table, effects).fit(method=method)
    total = results.matrix.add(results.row_effects, axis=0) + results.column_effects
    total += results.params.get("Intercept", 0)
    assert_allclose(total.to_numpy()[CASE.holes], results.predict(CASE.holes))
    assert_allclose(results.row_factors @ results.column_factors.T, results.matrix, atol=1e-12)
    assert_allclose(results.fittedvalues + results.resid, CASE.full[CASE.mask])
    assert results.rank == np.linalg.matrix_rank(results.matrix)
    if results.method == "spectral":
        assert results.rank == np.sum(results.singular_values >= results.threshold)
    else:
        assert np.isnan(results.threshold)
    assert results.rank == results.selection.chosen.idxmax()


def test_cells_can_be_named_in_any_form(results):
    expected = results.predict([(2, "v1"), (0, "v5")])
    frame = pd.DataFrame({"item": ["v1", "v5"], "extra": 0, "who": [2, 0]})
    forms = [frame, frame.rename(columns={"who": "row", "item": "column"}), ([2, 0], ["v1", "v5"])]
    for cells in [*forms, frame.to_dict("list"), frame.set_index(["item", "who"]).index]:
        assert_array_equal(results.predict(cells), expected)
    assert results.predict((2, "v1"))[0] == expected[0]
    assert results.predict(frame[:0]).empty
    assert results.predict(frame.assign(who=[2, None])).isna().tolist() == [False, True]
    with pytest.raises(ValueError, match="'who'"):
        results.predict(frame.drop(columns="who"))


def test_fitted_values_of_long_data_keep_its_order_and_index():
    data = long(CASE.table).sample(frac=1, random_state=0)
    results = tr.MatrixCompletion.from_formula("value ~ lowrank(row, column)", data).fit()
    pd.testing.assert_series_equal(results.fittedvalues, results.predict(data), check_names=False)
    assert_allclose(results.get_prediction().se_obs, results.get_prediction(data).se_obs)
    assert results.rsquared == pytest.approx(1 - rms(results.resid) ** 2 / np.var(data.value))


def test_new_rows_are_filled_as_well_as_by_a_refit():
    case = simulate(0, (200, 25))
    filled = tr.MatrixCompletion(case.table[:150]).fit().transform(case.table[150:])
    refit = tr.MatrixCompletion(case.table).fit().complete()[150:]
    assert rms(filled - case.full[150:]) < 1.03 * rms(refit - case.full[150:])


def test_a_new_row_does_not_depend_on_its_batch_or_form(results):
    expected = results.transform(FRAME)
    assert_allclose(expected, results.complete(), atol=0.02)
    for row in FRAME[7:8], FRAME.loc[7], CASE.table[7], FRAME[7:8].iloc[:, ::-1].assign(note="x"):
        assert_allclose(results.transform(row), expected[7:8])
    means = results.params["Intercept"] + results.column_effects
    assert_allclose(results.transform(FRAME[:1] * np.nan).loc[0], means)
    assert results.transform(FRAME[:0]).shape == (0, 25)
    with pytest.raises(ValueError, match="'v3'"):
        results.transform(FRAME.drop(columns="v3"))
    with pytest.raises(ValueError, match="24 columns"):
        results.transform(CASE.table[:, 1:])


def test_a_formula_model_takes_new_rows_long_or_wide():
    data = long(CASE.table)
    results = tr.MatrixCompletion.from_formula(
        "value ~ lowrank(row, column)", data[data.row < 30]
    ).fit()
    filled = results.transform(data[data.row >= 30])
    assert list(filled.index) == list(range(30, 40))
    assert_allclose(filled, results.transform(CASE.table[30:]))
    with pytest.raises(ValueError, match="column 99"):
        results.transform(data.assign(column=99))


@pytest.mark.parametrize("method", ["variational", "spectral"])
def test_stored_results_predict_the_same(tmp_path, method):
    data = long(CASE.table, x=np.random.default_rng(1).random((40, 25)))
    model = tr.MatrixCompletion.from_formula("value ~ poly(x, 2) + lowrank(row, column)", data)
    results = model.fit(method=method, bounds=(-5, None))
    results.save(tmp_path / "bare", remove_data=True)
    bare = tr.load(tmp_path / "bare")
    for stored in pickle.loads(pickle.dumps(results)), copy.deepcopy(results), bare:
        assert_array_equal(stored.predict(data), results.predict(data))
        assert str(stored.summary()) == str(results.summary())
    assert_array_equal(pickle.loads(pickle.dumps(results)).resid, results.resid)
    with pytest.raises(ValueError, match="training rows"):
        bare.complete()


def test_dense_results_past_the_limit_are_refused():
    data = long(CASE.table)
    cells = scipy.sparse.coo_array((data.value, (data.row, data.column)), (20_000, 20_000))
    results = tr.MatrixCompletion(cells).fit()
    for call in results.complete, results.impute, lambda: results.transform(cells):
        with pytest.raises(ValueError, match="predict"):
            call()
    with pytest.raises(ValueError, match="row_factors"):
        _ = results.matrix
    assert_allclose(
        results.predict(CASE.holes), tr.MatrixCompletion(CASE.table).fit().predict(CASE.holes)
    )
    assert len(str(results.summary()).splitlines()) <= 35


def sparse_fit(_=None):
    table = simulate(0, (300, 200), seen=0.1).table
    return tr.MatrixCompletion(table).fit().complete().to_numpy()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_workers_give_the_same_fit(threaded):
    expected = sparse_fit()
    with ThreadPoolExecutor(2) as pool:
        assert_allclose(list(pool.map(sparse_fit, range(2))), [expected] * 2, atol=1e-10)
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as workers:
            assert_allclose(workers.apply_async(sparse_fit).get(60), expected, atol=1e-10)


def test_the_summary_fits_a_screen_and_names_stay_text():
    table = FRAME.assign(**{"<b>a&b</b>": np.nan})
    summary = tr.MatrixCompletion(table).fit().summary()
    assert max(map(len, str(summary).splitlines())) <= 78
    assert "40 x 26" in str(summary)
    assert "&lt;b&gt;a&amp;b" in summary.as_html()


def test_the_plot_of_holes_shows_the_observed_cells(results):
    assert_array_equal(results.plot_missing().images[0].get_array(), CASE.mask)
    large = tr.MatrixCompletion(simulate(0, (900, 6), 0, seen=0.5).table).fit(rank=0)
    assert large.plot_missing().images[0].get_array().mean() == pytest.approx(large.nobs / 5400)
    plt.close("all")


@pytest.mark.parametrize("method", ["variational", "spectral"])
@pytest.mark.parametrize("table", [FRAME, CASE.table])
def test_the_plot_of_a_row_shows_its_values(method, table):
    results, (_, ax) = tr.MatrixCompletion(table).fit(method=method), plt.subplots()
    assert results.plot_row(3, ax=ax) is ax
    fitted, observed = (np.asarray(line.get_ydata()) for line in ax.lines)
    assert_allclose(fitted[~CASE.mask[3]], results.complete().loc[3][~CASE.mask[3]])
    assert_array_equal(observed, CASE.full[3, CASE.mask[3]])
    assert len(ax.collections) == (method == "variational")
    with pytest.raises(ValueError, match="99"):
        results.plot_row(99)
    plt.close("all")
