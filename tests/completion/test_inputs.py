"""What users pass in: each form gives the clean result or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

import tracereg as tr
from tests.completion.tables import long, rms, simulate

FORMULA = "value ~ lowrank(row, column)"
CASE = simulate()
FRAME = pd.DataFrame(CASE.table).add_prefix("v")


def fit(table, *arguments, **options):
    return tr.MatrixCompletion(table, *arguments, **options).fit()


def fit_long(data, formula=FORMULA, **options):
    return tr.MatrixCompletion.from_formula(formula, data, **options).fit()


@pytest.mark.parametrize("method", ["variational", "spectral"])
def test_every_form_of_a_table_with_true_zeros_gives_one_fit(method):
    table = np.round(CASE.table - 5)
    data = long(table).sample(frac=1, random_state=0)
    cells = scipy.sparse.coo_array((data.value, (data.row, data.column)))
    masked = np.ma.masked_array(np.nan_to_num(table, nan=99).astype(np.int8), np.isnan(table))
    frame = pd.DataFrame(table).add_prefix("v")
    wide = [frame, frame.astype("Int64"), frame.astype("Float64"), frame.astype(object), masked]
    wide += [table.astype("float32"), pl.DataFrame(table).fill_nan(None), cells, cells.tocsc()]
    models = [*map(tr.MatrixCompletion, wide), tr.MatrixCompletion.from_formula(FORMULA, data)]
    expected = tr.MatrixCompletion(table).fit(method=method).complete()
    for results in (model.fit(method=method) for model in models):
        assert results.nobs == CASE.mask.sum()
        assert_allclose(results.complete(), expected, atol=1e-10)


def test_covariates_and_weights_as_tables_match_the_formula():
    rng = np.random.default_rng(1)
    x, w = rng.standard_normal((40, 25)), 1 + rng.random((40, 25))
    shuffled = pd.DataFrame(w).sample(frac=1, random_state=0).iloc[:, ::-1]
    wide = fit(CASE.table + x, weights=shuffled, exog={"x": x})
    data = long(CASE.table + x, holes=True, x=x, w=w)
    other = fit_long(data, "value ~ x + lowrank(row, column)", weights="w")
    assert_allclose(wide.bse, other.bse)
    assert_allclose(wide.complete(), other.complete())
    assert_allclose(wide.predict(data), other.predict(data))
    assert_allclose(
        wide.transform(CASE.table + x, {"x": x}),
        fit(CASE.table + x, weights=w, exog={"x": x}).transform(CASE.table + x, {"x": x}),
    )


def test_a_cell_given_twice_is_two_observations():
    data = long(CASE.table)
    twice = pd.concat([data, data[:1].assign(value=data.value[0] + 1)])
    cells = scipy.sparse.coo_array((twice.value, (twice.row, twice.column)))
    for results in fit_long(twice), fit(cells):
        assert results.nobs == len(data) + 1
        assert results.complete().iloc[data.row[0], data.column[0]] == pytest.approx(
            data.value[0] + 0.5
        )
        assert results.resid.abs().max() < 1.5


@pytest.mark.parametrize("extreme", [100, 1e8])
def test_columns_in_their_own_units(extreme):
    case = simulate(0, (150, 20), 3, effects=False)
    units, shifts = np.geomspace(1 / extreme, extreme, 20), np.r_[np.zeros(19), 1e9]
    table = case.table * units + shifts
    plain, mixed = fit(case.table), fit(table)
    assert mixed.rank == plain.rank == 3
    assert_array_equal(mixed.complete().to_numpy()[case.mask], table[case.mask])
    error = rms((mixed.complete() - shifts) / units - case.full)
    assert error < 1.05 * rms(plain.complete() - case.full)


def test_a_large_mean_changes_nothing_else():
    assert_allclose(fit(CASE.table + 1e9).complete() - 1e9, fit(CASE.table).complete(), atol=1e-4)


def test_empty_lines_and_unseen_labels_get_the_effects_and_wide_intervals():
    table = FRAME.copy()
    table.loc[3], table["v4"] = np.nan, np.nan
    results = fit(table)
    cells = [(3, "v0"), (99, "v0"), (0, "v4"), (0, "new"), (3, "v4"), (0, "v0")]
    effects = [results.column_effects["v0"]] * 2 + [results.row_effects[0]] * 2 + [0]
    assert_allclose(
        results.predict(cells)[:5], results.params["Intercept"] + np.array(effects), atol=0.05
    )
    errors = results.get_prediction(cells).se_mean
    assert np.all(errors[:5] > 3 * errors.iloc[5])
    assert "Empty rows" in str(results.summary())
    assert "v4" in str(results.summary())


def test_empty_lines_are_nan_where_a_mean_means_nothing():
    table = CASE.table * np.geomspace(1e-3, 1e3, 25)
    table[:, 4] = table[3] = np.nan
    assert fit(table).complete().isna().sum().tolist() == [0] * 4 + [40] + [0] * 20
    assert fit(table, "none").complete().loc[3].isna().all()
    assert "NaN" in str(fit(table).summary())


def test_disconnected_blocks_are_bridged_by_effects_alone():
    case = simulate(0, (60, 40), seen=0.9)
    case.table[:30, 20:] = case.table[30:, :20] = np.nan
    results = fit(case.table)
    additive = results.params["Intercept"] + results.row_effects[0] + results.column_effects[39]
    assert results.predict([(0, 39)])[0] == pytest.approx(additive)
    across = np.nonzero(np.kron([[0, 1], [1, 0]], np.ones((30, 20))))
    limits, actual = results.get_prediction(across).conf_int(obs=True), case.full[across]
    assert np.mean((limits.lower < actual) & (actual < limits.upper)) > 0.9
    assert "2 disconnected blocks" in str(results.summary())


def test_a_constant_column_a_column_seen_once_and_no_holes():
    table = FRAME.assign(same=FRAME.v0 * 0 + 0.1, once=[7.0] + [np.nan] * 39)
    results = fit(table)
    assert results.rank == 2
    assert (results.complete().same == 0.1).all()
    assert_allclose(results.impute(1)[0].same, 0.1)
    assert results.complete().once.between(-5, 15).all()
    assert "same" in str(results.summary())
    assert_array_equal(fit(CASE.full).complete(), CASE.full)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=4),
        elements=st.sampled_from([0, 1, 2.5, np.nan]),
    )
)
@pytest.mark.filterwarnings("ignore::tracereg.ConvergenceWarning")
def test_tiny_tables_are_completed(table):
    table[0, 0] = np.nan_to_num(table[0, 0])
    results, seen = fit(table), np.isfinite(table)
    for filled in results.complete(), results.transform(table), results.impute(1)[0]:
        assert np.isfinite(filled.to_numpy()).all()
        assert_array_equal(filled.to_numpy()[seen], table[seen])
    assert results.complete().abs().to_numpy().max() < 10


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.assign(name=[f"no. {x}" for x in range(40)]), "'name'"),
        (FRAME.assign(day=pd.Timestamp("2020")), "'day'"),
        (FRAME.assign(**{"Unnamed: 0": range(40)}), "'Unnamed: 0'.*index_col"),
        (FRAME.assign(price=["1.5"] * 39 + ["?"]), r"'price'.*'\?'"),
        (FRAME.assign(ratio=np.inf), "'ratio' is infinite"),
        (FRAME.rename(columns={"v1": "v0"}), "'v0'"),
        (FRAME * np.nan, "no observed cell"),
        (FRAME[:0], "no observed cell"),
        (FRAME.stack(), "unstack"),
        (pd.DataFrame({"a;b": ["x;2", "y;4"]}), "sep="),
        (np.ones((2, 2, 2)), "dimensions"),
        (scipy.sparse.coo_array([[1, np.inf]]), "infinite in row 0, column 1"),
        (scipy.sparse.coo_array(([1.0], ([0], [0])), (10**9, 5)), "long data"),
    ],
)
def test_bad_tables_are_refused_by_name(table, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tr.MatrixCompletion(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": "row"}, "effects"),
        ({"weights": -np.ones((40, 25))}, "weights"),
        ({"weights": np.full((40, 25), np.nan)}, "weights"),
        ({"weights": np.ones(40)}, "weights"),
        ({"weights": FRAME.notna().set_axis(range(1, 41))}, "by position"),
        ({"exog": np.ones((40, 25))}, "exog"),
    ],
)
def test_bad_model_arguments_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tr.MatrixCompletion(FRAME, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"rank": -1},
        {"rank": 26},
        {"rank": 1.5},
        {"rank": "cv"},
        {"rank": "klopp", "method": "variational"},
        {"method": "als"},
        {"threshold": 1, "method": "variational"},
        {"threshold": 1, "rank": 1, "method": "spectral"},
        {"row_probabilities": np.zeros(40), "method": "spectral"},
        {"bounds": (5, 1)},
        {"bounds": 5},
        {"maxiter": 0},
        {"ridge": 1},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        tr.MatrixCompletion(FRAME).fit(**options)


@pytest.mark.parametrize(
    "formula",
    [
        "value ~ row",
        "value ~ lowrank(row)",
        "value ~ lowrank(row, row)",
        "value ~ lowrank(row + x, column)",
        "value + x ~ lowrank(row, column)",
    ],
)
def test_other_models_formulas_are_refused(formula):
    with pytest.raises(ValueError, match=r"lowrank|one response"):
        tr.MatrixCompletion.from_formula(formula, long(CASE.table).assign(x=1.0))


def test_labels_of_another_type_are_an_error():
    numbers, text = fit_long(long(CASE.table)), fit_long(long(CASE.table).astype({"row": str}))
    for results, row in (numbers, "1"), (text, 1), (fit(CASE.table), "1"):
        with pytest.raises(TypeError, match="row label"):
            results.predict({"row": [row], "column": [1]})
    assert numbers.predict([(1.0, 2.0)])[0] == numbers.predict([(1, 2)])[0]


def test_a_label_in_another_case_is_an_error():
    with pytest.raises(ValueError, match="Did you mean 'v1'"):
        fit(FRAME).predict([(0, " V1")])


def test_new_rows_given_to_predict_point_to_transform():
    for rows in FRAME, CASE.table:
        with pytest.raises(ValueError, match="transform"):
            fit(FRAME).predict(rows)


def test_a_negative_position_is_not_taken_for_a_new_row():
    with pytest.raises(ValueError, match="row -1"):
        fit(CASE.table).predict([(-1, 0)])


def test_a_factor_keeps_all_its_levels_if_there_are_no_effects():
    data = long(simulate(effects=False).table).assign(g=lambda x: x.index % 2)
    data["value"] += 3 + data.g
    results = fit_long(data, "value ~ C(g) + lowrank(row, column)", effects="none")
    assert_allclose(results.params, [3, 4], atol=0.1)


def test_dates_and_categories_are_labels():
    data, days = long(CASE.table), pd.date_range("2020", periods=25)
    names = pd.Categorical.from_codes(data.row, [f"r{50 - i}" for i in range(45)])
    labelled = data.assign(row=names, column=days[data.column])
    results = fit_long(labelled)
    assert_allclose(results.complete(), fit(CASE.table).complete())
    assert list(results.complete().columns) == list(days)
    assert_allclose(results.predict(labelled), results.fittedvalues)


def test_repeated_and_nested_row_labels():
    repeated = fit(FRAME.set_axis(["a", "a", *map(str, range(38))]))
    nested = fit(FRAME.set_axis(pd.MultiIndex.from_product([range(20), ["x", "y"]])))
    assert_array_equal(repeated.complete(), nested.complete())
    assert_array_equal(repeated.resid, nested.resid)
    assert nested.predict([((1, "x"), "v3")])[0] == repeated.predict([("0", "v3")])[0]
    with pytest.raises(ValueError, match="more than one row labelled 'a'"):
        repeated.predict([("a", "v3")])


def test_covariates_take_the_formula_language():
    rng, data = np.random.default_rng(1), long(CASE.table)
    data = data.assign(
        x=rng.random(len(data)), g=rng.choice(["a", "b"], len(data)), base=rng.random(len(data))
    )
    data["value"] += np.log(data.x) + 2 * (data.g == "b") + data.base
    data.loc[0, "x"] = np.nan
    results = fit_long(data, "value ~ log(x) + g + offset(base) + lowrank(row, column)")
    assert_allclose(results.params[["log(x)", "g[T.b]"]], [1, 2], atol=0.1)
    assert "1 dropped" in str(results.summary())
    assert_allclose(
        results.predict(data.drop(columns="value")), results.fittedvalues.reindex(data.index)
    )
    with pytest.raises(ValueError, match="'c'"):
        results.predict(data.assign(g="c"))
    with pytest.raises(ValueError, match="covariates are not known"):
        results.complete()


def test_aliased_covariates_are_named_and_change_no_fitted_value():
    data = long(CASE.table, x=np.random.default_rng(1).standard_normal((40, 25)))
    data = data.assign(twice=2 * data.x, one=1.0)
    results = fit_long(data, "value ~ . + lowrank(row, column)")
    assert_allclose(
        results.fittedvalues, fit_long(data, "value ~ x + lowrank(row, column)").fittedvalues
    )
    assert results.bse.isna().tolist() == [False, False, True, True]
    assert "left out: one. Collinear, so left out: twice (with" in " ".join(
        str(results.summary()).split()
    )


def test_the_units_of_a_covariate_change_only_its_coefficient():
    data = long(CASE.table, x=np.random.default_rng(1).standard_normal((40, 25)))
    formula = "value ~ x + lowrank(row, column)"
    t = [
        fit_long(data.assign(x=x), formula).tvalues["x"]
        for x in (data.x, 1e-8 * data.x, 1e9 + data.x)
    ]
    assert_allclose(t, t[0], rtol=1e-4)


def test_the_data_are_neither_modified_nor_shared():
    table, data = CASE.table.copy(), long(CASE.table)
    cells = scipy.sparse.coo_array((data.value.to_numpy(copy=True), (data.row, data.column)))
    models = tr.MatrixCompletion(table), tr.MatrixCompletion(cells)
    before = [model.fit().complete() for model in models]
    assert_array_equal(table, CASE.table)
    assert_array_equal(cells.data, data.value)
    table[:], cells.data[:] = 0, 0
    assert_array_equal([model.fit().complete() for model in models], before)
