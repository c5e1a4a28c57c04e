"""Inputs that could be misread without a word, through every entry point."""

import io
import os
import pickle
import subprocess
import sys
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.model_selection import StratifiedGroupKFold

import tracereg as tr
from tests.models import MODELS, completion, multitask, regression
from tracereg.sklearn import ReducedRankRegressor

RRR = tr.ReducedRankRegression


@pytest.fixture(params=MODELS)
def example(request, rng):
    return request.param(rng)


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


# Formulas


def test_a_frame_of_the_callers_holds_the_responses(data):
    expected = tr.rsc("y1 + y2 ~ a + g", data).fit()
    H = data[["y1", "y2"]][::-1]
    for environment in (data[["a", "g"]], data[["y1", "a", "g"]].assign(y1=0.0)):
        pd.testing.assert_frame_equal(tr.rsc("H ~ .", environment).fit().params, expected.params)
    H = H[::-1].to_numpy()
    results = tr.rsc("cbind(H) ~ a + g", data).fit()
    assert list(results.params) == ["H1", "H2"]
    assert_allclose(results.predict(data[["a", "g"]]), expected.fittedvalues)


@pytest.mark.parametrize("header", ["a*b", "a:b", "a-b", "a + b", "a/b", "log(b)", "a^2"])
def test_a_header_that_is_also_a_formula_needs_backticks(data, header):
    data[header] = data.z
    with pytest.raises(ValueError, match="backticks"):
        tr.rsc(f"y1 ~ {header}", data)
    expected = tr.rsc("y1 ~ z", data).fit(1).params
    assert_allclose(tr.rsc(f"y1 ~ `{header}`", data).fit(1).params, expected)
    alone = data[["y1", header]]
    assert_allclose(tr.rsc(f"y1 ~ {header}", alone).fit(1).params, expected)


def test_huge_terms_are_refused(rng):
    numbers = pd.DataFrame(rng.random((30, 1000))).add_prefix("x").assign(y=rng.random(30))
    long_sum = " + ".join(numbers.columns[:-1])
    for right in (
        f"I({long_sum})",
        f"({long_sum}):x0",
        "*".join(numbers.columns[:25]),
        "ns(x0, 10**9)",
    ):
        with pytest.raises(ValueError, match=r"too many|df must be"):
            tr.rsc(f"y ~ {right}", numbers)
    factors = (numbers.iloc[:, :12] > 0.5).assign(y=numbers.y)
    with pytest.raises(ValueError, match="12 factors"):
        tr.rsc(f"y ~ {':'.join(factors.columns[:12])}", factors)


def test_no_complete_row_counts_the_columns_with_holes(rng):
    wide = pd.DataFrame(np.where(np.eye(1500)[:6], np.nan, 1.0)).add_prefix("y")
    wide.iloc[0, 1200:] = np.nan
    with pytest.raises(ValueError, match=r"'y4' \(1\) and 301 more.*missing='available'"):
        tr.rsc("cols('y*') ~ x", wide.assign(x=rng.random(6)))


# Guesses


def test_nothing_is_guessed_from_the_look_of_a_value_or_name(data):
    seasons = data.assign(season=["2010-11", "2011-12", "2012-13"] * 16)
    assert len(tr.rsc("y1 ~ season", seasons).fit().params) == 3
    dilution = pd.DataFrame({"u": [1, 1, 2, 4, 8, 16], "x": [2, 2, 4, 8, 16, 32.5]})
    assert tr.rsc("u ~ x", dilution).fit().nobs == 6
    assert tr.MatrixCompletion(data[["y1", "y2"]].assign(id=range(48))).fit().nobs == 144


def test_a_saved_index_is_named_at_every_entry_point(data):
    clean = data[["y1", "y2"]]
    for saved in (read(clean.to_csv()), pl.read_csv(clean.to_csv().encode())):
        for enter in (
            lambda x: RRR(x, data.a),
            lambda x: RRR(data.a, x),
            lambda x: RRR(data.a, data.b, x),
            lambda x: tr.rsc("y1 ~ .", x),
            lambda x: tr.rsc("cols('*') ~ 1", x),
            lambda x: tr.MultiTaskRegression(data.a, x, data.g),
            lambda x: tr.TraceRegression(data.a, x, structure="diagonal"),
            tr.MatrixCompletion,
        ):
            with pytest.raises(ValueError, match="no header"):
                enter(saved)


@pytest.mark.parametrize("labelled", [False, True])
def test_blank_rows_and_trailing_commas_are_never_filled(data, labelled):
    clean = data[["y1", "y2", "y3"]].mask(np.eye(48, 3, dtype=bool))
    text = clean.to_csv(index=labelled).replace("\n", ",\n") + "," * (3 + labelled) + "\n"
    results = tr.MatrixCompletion(read(text, index_col=0 if labelled else None)).fit()
    assert_allclose(results.complete()[:48], tr.MatrixCompletion(clean).fit().complete(), rtol=1e-2)
    for table in (results.complete(), *results.impute(1)):
        assert table.shape == (49, 3)
        assert table.iloc[48].isna().all()


def test_labels_that_differ_in_case_are_named_unless_declared(data):
    data["town"] = ["Lyon", "Nice", "Metz"] * 15 + ["LYON", "Nice", "Metz"]
    data["week"] = data.index // 3
    for enter in (
        lambda x: tr.MultiTaskRegression.from_formula("y1 ~ lowrank(a, by=town)", x),
        lambda x: tr.MultiTaskRegression(x.y1, x.a, x.town),
        lambda x: tr.MatrixCompletion.from_formula("y1 ~ lowrank(week, town)", x),
        lambda x: RRR(x.y1, x[["town"]]),
        lambda x: tr.rsc("y1 ~ a", x).fit(cov_type="cluster", groups="town"),
    ):
        with pytest.raises(ValueError, match="LYON"):
            enter(data)
        enter(data.astype({"town": "category"}))
    model = tr.MultiTaskRegression.from_formula("y1 ~ lowrank(a, by=C(town))", data)
    assert model.fit().matrix.shape == (1, 4)


@pytest.mark.parametrize("column", ["response", "z"])
def test_a_code_for_a_missing_value_is_named_in_every_model(example, column):
    name = np.ravel(example.responses)[0] if column == "response" else column
    example.data.loc[8, name] = -999
    # In a table, the row is the table's.
    row = 2 if "row" in example.data and column == "response" else 8
    with pytest.warns(tr.DominantRowWarning, match=f"Row {row} .* -999"):
        example.model().fit()
    example.model(weights=np.where(example.data.index == 8, 1e-9, 1)).fit()


@pytest.mark.parametrize(("rows", "wild"), [(30, 2), (100, 2), (2000, 200)])
def test_several_codes_in_one_column_do_not_hide_each_other(rng, rows, wild):
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=[*"abcd"])
    table.loc[: wild - 1, "a"] = -9999
    models = tr.rsc("a + b ~ .", table), tr.rsc("c + d ~ .", table), tr.MatrixCompletion(table)
    for model in models:
        with pytest.warns(tr.DominantRowWarning, match="Row 0 .*'a'.* -9999"):
            model.fit(0)


@pytest.mark.parametrize("position", [0, 30, 61])
def test_a_row_of_totals_is_named_once_wherever_it_stands(position):
    sea = tr.datasets.elnino()
    sheet = pd.concat([sea[:position], sea.sum().to_frame("Total").T, sea[position:]])
    for model in (tr.rsc("Nov + Dec ~ .", sheet), tr.MatrixCompletion(sheet)):
        with pytest.warns(tr.DominantRowWarning, match="Row 'Total'") as caught:
            model.fit()
        assert [x.filename for x in caught if x.category is tr.DominantRowWarning] == [__file__]


@pytest.mark.parametrize("rows", [6, 30, 3000])
def test_clean_data_hardly_ever_draw_the_warning(rng, rows):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(50):
            counts = rng.poisson(np.geomspace(0.02, 20, 8), (rows, 8))
            RRR(counts, np.c_[rng.standard_t(4, rows), rng.lognormal(size=rows)]).fit()
    assert len(caught) <= 1


# Identity


def test_long_integers_stay_apart(data):
    card = pd.Series([10**20 + number % 4 for number in range(48)], dtype=object)
    data = data.assign(card=card, short=data.index % 4)
    for model, formula in [
        (tr.rsc, "y1 ~ C({})"),
        (tr.MultiTaskRegression.from_formula, "y1 ~ lowrank(a, by={})"),
        (tr.MatrixCompletion.from_formula, "y1 ~ lowrank(C({}), g)"),
    ]:
        loaded = pickle.loads(pickle.dumps(model(formula.format("card"), data).fit(1)))
        assert_allclose(
            loaded.predict(data), model(formula.format("short"), data).fit(1).fittedvalues
        )


def test_cells_keep_their_labels_and_two_pairs_are_not_guessed(rng):
    results = tr.MatrixCompletion(rng.standard_normal((9, 8))).fit()
    with pytest.raises(ValueError, match="list of pairs"):
        results.predict(((1, 2), (5, 7)))
    cells = [(1, 2), (50, 7), (5, 70)]
    for new in (cells, ([1, 50, 5], [2, 7, 70]), pd.MultiIndex.from_tuples(cells)):
        frame = results.get_prediction(new).summary_frame()
        assert frame.unseen.to_dict() == dict(zip(cells, [False, True, True], strict=True))
        assert_allclose(frame["mean"], results.predict(cells))


def test_padded_sparse_layouts_are_refused():
    cells = scipy.sparse.coo_array(([1.0, 0, 2, 3], ([0, 1, 2, 3], [0, 3, 1, 2])))
    for padded in (cells.todia(), cells.tobsr((2, 2))):
        with pytest.raises(TypeError, match="padding"):
            tr.MatrixCompletion(padded)


def test_boolean_features_are_numbers_in_scikit_learn(rng):
    X = rng.random((60, 3)) < [0.5, 0.5, 0]
    fitted = ReducedRankRegressor(1, fit_intercept=False).fit(X, X @ [1, 2, 3])
    assert_allclose(fitted.coef_, [1, 2, 0], atol=1e-9)


def test_masks_and_grouped_splitters_give_the_folds_that_they_mean(data):
    data.loc[3, "a"] = np.nan
    model = tr.rsc("y1 + y2 ~ a + b", data.assign(site=data.index // 4))

    def errors(cv, **options):
        return model.fit("cv", cv=cv, **options).selection.cv_error

    masks = [(data.index % 4 != fold, data.index % 4 == fold) for fold in range(4)]
    assert_allclose(errors(masks), errors([tuple(map(np.flatnonzero, pair)) for pair in masks]))
    with pytest.raises(ValueError, match="48 rows"):
        errors([(mask[1:], ~mask[1:]) for mask, _ in masks])
    assert_allclose(
        errors(StratifiedGroupKFold(12), groups="site"),
        errors([(data.index // 4 != k, data.index // 4 == k) for k in range(12)]),
    )


def test_arrays_changed_after_the_fit_never_give_wrong_residuals(rng):
    for position in range(4):
        y, X, z, weights = arrays = [rng.random(shape) for shape in (50, (50, 2, 2), (50, 1), 50)]
        flat = X.reshape(50, 4)
        fits = [
            RRR(y, flat, z, weights=weights).fit(1),
            tr.TraceRegression(y, X, z, weights=weights).fit(1),
            tr.MultiTaskRegression(y, flat, np.arange(50) % 3, z, weights=weights).fit(1),
            tr.MatrixCompletion(flat, weights=np.outer(weights, np.ones(4))).fit(1),
        ]
        before = [results.resid for results in fits]
        arrays[position][17] += 1
        for results, expected in zip(fits, before, strict=True):
            for ask in (lambda x: x.resid, lambda x: pickle.loads(pickle.dumps(x)).resid):
                try:
                    assert_allclose(ask(results), expected)
                except ValueError as error:
                    assert "changed in place" in str(error)  # noqa: PT017


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_extreme_units_are_refused_and_large_ones_change_no_rank(example, factor):
    for name in (example.responses, "z"):
        data = example.data.copy()
        data[name] *= factor
        with pytest.raises(ValueError, match="Change its unit"):
            example.model(data)
        data[name] = example.data[name] * factor**0.25
        assert example.model(data).fit().rank == example.model().fit().rank


def test_extreme_units_are_refused_in_tables_and_terms_but_not_in_new_rows(data):
    for table in (1e200 * np.eye(4), scipy.sparse.coo_array(1e-200 * np.eye(4))):
        with pytest.raises(ValueError, match="Change its unit"):
            tr.MatrixCompletion(table)
    with pytest.raises(ValueError, match="Change its unit"):
        tr.rsc("y1 ~ exp(20 * z)", data)
    results = tr.rsc("y1 ~ a", data).fit(1)
    assert_allclose(results.predict({"a": [1e-200]}), results.params[:1])


# Dask


@pytest.mark.parametrize(
    "step", [lambda x: x.dropna(subset=["y"]), lambda x: x[x.u > -1], lambda x: x.assign(w=x.u)]
)
def test_parquet_partitions_that_dask_fuses(rng, tmp_path, step):
    frame = pd.DataFrame(rng.standard_normal((600, 8)), columns=list("yxuvabcd"))
    frame["g"] = rng.integers(30, size=600)
    dd.from_pandas(frame, 15).to_parquet(tmp_path)
    lazy, expected = (
        tr.rsc("y ~ x", step(data)).fit(1, cov_type="cluster", groups="g")
        for data in (dd.read_parquet(tmp_path), frame)
    )
    assert_allclose(lazy.bse, expected.bse)
    pd.testing.assert_frame_equal(lazy.resid.compute(), expected.resid, check_index_type=False)
    assert_allclose(lazy.predict(step(dd.read_parquet(tmp_path))).compute(), expected.fittedvalues)


# Saving


def test_saving_keeps_the_mode_follows_links_and_names_the_path(data, tmp_path):
    results = tr.rsc("y1 ~ a", data).fit()
    (tmp_path / "fit").touch(0o600)
    (tmp_path / "link").symlink_to(tmp_path / "fit")
    results.save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "fit").stat().st_mode & 0o777 == 0o600
    assert tr.load(tmp_path / "fit").nobs == 48
    with pytest.raises(FileNotFoundError, match=r"absent/fit'$"):
        results.save(tmp_path / "absent" / "fit")


@pytest.mark.parametrize("zone", ["Europe/Paris", "dateutil/Europe/Paris", "UTC", "-03:30"])
def test_time_zones_survive_saving(rng, zone):
    days = pd.date_range("2020-03-27", periods=4, tz=zone)
    results = tr.MatrixCompletion(pd.DataFrame(rng.random((9, 4)), columns=days)).fit()
    assert list(map(str, pickle.loads(pickle.dumps(results)).matrix)) == list(map(str, days))


def test_dropped_rows_are_not_saved(example):
    secret = np.float64(1.2345678)
    example.data.loc[0, "z"] = np.nan
    example.data.loc[0, example.responses] = secret
    assert secret.tobytes() not in pickle.dumps(example.model().fit())


# Side effects, text and messages

CONCURRENT = """
import threading, threadpoolctl
from tracereg.linalg.threads import serial_blas

# The hold that begins first ends first, and its thread lives on.
held, released, done = (threading.Event() for _ in range(3))
def first():
    with serial_blas():
        held.set()
        released.wait()
    done.set()
    threading.Event().wait()
threading.Thread(target=first, daemon=True).start()
held.wait()
with serial_blas():
    released.set()
    done.wait()
print({x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"})
"""


@pytest.mark.skipif(os.cpu_count() < 2, reason="BLAS has only one thread to give back")
def test_overlapping_fits_give_blas_its_threads_back():
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "2")
    printed = subprocess.check_output([sys.executable, "-c", CONCURRENT], env=os.environ | threads)
    assert printed.strip() == b"{2}"


def test_each_table_of_a_summary_escapes_names(data):
    name = "=<b>a_%,"
    tables = tr.rsc("y1 ~ .", data[["y1"]].assign(**{name: data.a})).fit(1).summary().tables
    assert "=&lt;b&gt;a" in tables[-1].as_html() == tables[-1]._repr_html_()
    assert r"a\_\%" in tables[-1].as_latex_tabular()
    assert read(tables[-1].as_csv()).iloc[1].tolist().count("'" + name) == 1


def test_anova_names_its_test_and_what_it_leaves_out(data):
    results = tr.rsc("y1 + y2 ~ a * g + b + I(2 * b)", data).fit()
    printed = str(results.anova("margin", 9, strata="k"))
    assert "after all others" in printed
    assert "9 permutations within strata" in printed
    assert "Inside an interaction, so not tested: a, g." in printed
    assert "Spanned by other terms, so not tested: I(2 * b)." in str(results.anova("terms", 9))


def test_an_aliased_column_changes_nothing_where_responses_are_missing():
    for seed in range(8):
        data = regression(np.random.default_rng(seed)).data
        data = data.assign(u=data.u.mask(data.index % 7 == 0), both=data.a + data.b)
        plain, aliased = (
            tr.rsc(f"u + v ~ {right}", data, missing="available").fit(2).fittedvalues
            for right in ("a + b + c", "a + b + both + c")
        )
        assert_allclose(aliased, plain, atol=1e-6)


def test_clusters_of_whole_tasks_are_resampled_and_give_no_replicates_of_entries(rng):
    results = multitask(rng).model().fit()
    replicates = results.bootstrap(60, groups="task")
    assert 0.5 < replicates.bse["z"] / results.bse["z"] < 2
    with pytest.raises(ValueError, match="no replicates"):
        _ = replicates.matrix_bse


def test_groups_of_a_wide_tables_rows_are_drawn_together(rng):
    table = completion(rng).data.pivot(index="row", columns="column", values="y")
    table += 20 * (table.index.to_numpy() // 8)[:, None]
    results = tr.MatrixCompletion(table).fit()
    grouped = results.bootstrap(40, groups=table.index // 8).bse["Intercept"]
    assert grouped > 2 * results.bootstrap(40).bse["Intercept"]


def test_tables_with_two_levels_of_labels_are_plotted(rng):
    labels = pd.MultiIndex.from_product([list("ab"), range(3)])
    table = pd.DataFrame(rng.random((6, 6)), labels, labels)
    assert tr.MatrixCompletion(table).fit().plot_missing().images
    assert RRR(table, table.iloc[:, :2] ** 2).fit(1).plot_matrix().images
