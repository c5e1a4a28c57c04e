import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.tsa.api import VAR

import tracereg as tr

TWO_LAGS = "cols('y*') ~ lag(cols('y*'), 1:2)"


@pytest.fixture
def series(rng):
    """A first-order autoregression of rank 1."""
    values = rng.standard_normal((200, 3))
    for row in range(1, 200):
        values[row] += 0.8 * values[row - 1].mean()
    frame = pd.DataFrame(values, pd.date_range("2001-01-01", periods=200), ["y1", "y2", "y3"])
    return frame.assign(x=rng.random(200) + 1, g=rng.choice(["a", "b"], 200))


def test_full_rank_is_statsmodels_var(series):
    results = tr.rsc(TWO_LAGS, series).fit("full", cov_type="nonrobust")
    var = VAR(series[["y1", "y2", "y3"]]).fit(2)
    assert_allclose(results.params, var.params)
    assert_allclose(results.bse, var.bse)
    assert results.params.index[[1, 6]].tolist() == ["lag(y1, 1)", "lag(y3, 2)"]
    ahead = series.reindex(pd.date_range("2001-01-01", periods=201))
    forecast = pickle.loads(pickle.dumps(results)).predict(ahead)
    assert forecast[:2].isna().all(axis=None)
    assert_allclose(forecast[-1:], var.forecast(var.endog, 1))


def test_the_default_finds_the_rank_of_an_autoregression(series):
    assert tr.rsc(TWO_LAGS, series).fit().rank == 1


@pytest.mark.parametrize(
    ("term", "plain"),
    [
        ("lag(x)", "x1"),
        ("lag(x, k=2)", "x2"),
        ("lag(lag(x))", "x2"),
        ("lag(x, c(0, 2))", "x + x2"),
        ("lag(log(x), 2)", "log(x2)"),
        ("log(lag(x, 2))", "log(x2)"),
        ("I(x - lag(x))", "I(x - x1)"),
        ("lag(g) * lag(x, 1:2)", "g1 * (x1 + x2)"),
        ("lag(cbind(x, y2)) + Condition(lag(g))", "x1 + y21 + Condition(g1)"),
        ("lag(x, by=g)", "x_by_g"),
        ("lag(log(cols('x')))", "log(x1)"),
        ("lag(log(x), 1:2)", "log(x1) + log(x2)"),
        ("diff(x)", "I(x - x1)"),
        ("diff(x, by=g)", "I(x - x_by_g)"),
        ("diff(log(x), lag=2)", "log(x / x2)"),
        ("diff(diff(x))", "I(x - 2 * x1 + x2)"),
        ("abs(diff(x)):g", "abs(x - x1):g"),
        ("lag(diff(x), 0:1)", "I(x - x1) + I(x1 - x2)"),
        ("diff(2 * cbind(x, y2) + 1)", "I(x - x1) + I(y2 - y21)"),
    ],
)
def test_a_lag_is_the_column_that_pandas_shifts(series, term, plain):
    series.iloc[7, 0] = np.nan  # A dropped row still has a successor.
    shifted = series.assign(
        x1=series.x.shift(),
        x2=series.x.shift(2),
        y21=series.y2.shift(),
        g1=series.g.shift(),
        x_by_g=series.groupby("g").x.shift(),
    )
    expected = tr.rsc(f"y1 ~ {plain}", shifted).fit(1).fittedvalues
    results = tr.rsc(f"y1 ~ {term}", series.sample(frac=1, random_state=0)).fit(1)
    pd.testing.assert_frame_equal(results.fittedvalues.sort_index(), expected, check_freq=False)


def test_differences_of_a_block_stand_on_either_side(series):
    formula = "diff(cols('y*')) ~ lag(diff(cols('y*')), 1:2)"
    results = tr.rsc(formula, series).fit("full")
    var = VAR(series[["y1", "y2", "y3"]].diff()[1:]).fit(2)
    assert_allclose(results.params, var.params)
    assert results.params.columns[0] == "diff(y1)"
    assert results.params.index[-1] == "lag(diff(y3), 2)"
    assert_allclose(pickle.loads(pickle.dumps(results)).predict(series)[3:], var.fittedvalues)
    assert_allclose(tr.rsc(formula, dd.from_pandas(series, 3)).fit("full").params, var.params)


def test_a_missing_period_is_a_missing_value(series):
    series = series.to_period("D")
    with_gap = tr.rsc("y1 ~ lag(x)", series.drop(series.index[50])).fit(1)
    assert series.index[51] not in with_gap.fittedvalues.index
    assert with_gap.nobs == 197


def test_the_other_levels_of_an_index_are_units(series):
    panel = series.set_index("g", append=True)
    by_column = tr.rsc("y1 ~ lag(x, by=g)", series).fit(1)
    assert_allclose(tr.rsc("y1 ~ lag(x)", panel).fit(1).params, by_column.params)


def test_lags_cross_partitions(series):
    lazy = dd.from_pandas(series, npartitions=5)
    results = tr.rsc(TWO_LAGS, lazy).fit()
    expected = tr.rsc(TWO_LAGS, series).fit()
    assert_allclose(results.params, expected.params)
    assert_allclose(results.predict(lazy).compute(), expected.predict(series))


def test_other_models_take_lags(series):
    formula = "y1 ~ lowrank(lag(y2) + x, by=g)"
    results = tr.MultiTaskRegression.from_formula(formula, series).fit(1)
    shifted = series.assign(y2=series.y2.shift())
    plain = tr.MultiTaskRegression.from_formula("y1 ~ lowrank(y2 + x, by=g)", shifted).fit(1)
    assert_allclose(results.predict(series), plain.predict(shifted))


def test_the_callers_own_lag_is_kept(series):
    def lag(values):
        return 2 * values

    doubled = tr.rsc("y1 ~ lag(x)", series).fit(1)
    assert_allclose(2 * doubled.matrix, tr.rsc("y1 ~ x", series).fit(1).matrix)


@pytest.mark.parametrize(
    ("term", "index", "message"),
    [
        ("lag(x, -1)", None, "steps from 0"),
        ("lag(x, 1.5)", None, "steps from 0"),
        ("lag(x, 1:99999999)", None, "steps from 0"),
        ("lag(rowSums(cols('y*')))", None, "inside the function"),
        ("abs(diff(cols('y*')))", None, "several terms"),
        ("lag(z)", None, "no column 'z'"),
        ("lag(x)", pd.date_range("2001", periods=100).repeat(2), "by=firm"),
        ("lag(x)", pd.Index(np.arange(200)[::-1], name="year"), "sort_index"),
        ("lag(x)", pd.MultiIndex.from_product([[1, 2], range(100)]), "by=firm"),
    ],
)
def test_what_is_unclear_is_refused(series, term, index, message):
    with pytest.raises(ValueError, match=message):
        tr.rsc(f"y1 ~ {term}", series if index is None else series.set_axis(index))
