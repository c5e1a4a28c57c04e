import math

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tracereg as tr
from tracereg.formula.new_rows import read_by_name


def columns(terms, data):
    """The predictors that a right side gives, and the fit that holds them."""
    results = tr.rsc(f"y1 ~ {terms}", data).fit(0)
    return pd.DataFrame(
        results.rows.block.predictors.array(), columns=results.matrix.index
    ), results


def new_columns(results, new):
    return read_by_name(results.design, new).block.predictors.array()


def terms_of(formula, data, **options):
    return tr.rsc(formula, data, **options).fit(0).params.index.tolist()


@pytest.mark.parametrize("case", range(12))
def test_columns_are_rs_also_beyond_the_training_range(data, from_r, case):
    r = from_r["columns"][case]
    ours, results = columns(r["terms"], data)
    assert_allclose(ours[:4], r["head"], rtol=1e-9, atol=1e-11)
    assert_allclose(new_columns(results, pd.DataFrame(from_r["new"])), r["new"], 1e-9, 1e-11)


ATOMS = st.sampled_from(
    ["a", "b", "z", "g", "C(k)", "np.log(b)", "flag", "C(g, Sum)", "cr(z, df=3)"]
)
TERMS = st.recursive(
    ATOMS,
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+*:/"), inner),
    max_leaves=3,
)


@given(st.lists(st.tuples(st.sampled_from("+++-"), TERMS), max_size=4), st.sampled_from("01"))
def test_random_formulas_give_patsys_columns(data, summands, intercept):
    data["flag"] = data.a > data.a.median()
    terms = " ".join([intercept, *(f"{sign} {term}" for sign, term in summands)])
    theirs = patsy.dmatrix(terms, data, return_type="dataframe")
    ours, _ = columns(terms, data)
    assert sorted(ours) == sorted(set(theirs) - {"Intercept"})
    assert_allclose(ours, theirs[list(ours)], atol=1e-10)


def test_left_sides(data):
    expected = tr.rsc("y1 + y2 + y3 ~ a", data).fit().params
    names = ["y2", "y3"]  # noqa: F841 (the formula reads it)
    for left in (
        "cbind(y1, y2, y3)",
        "cols('y[1-3]')",
        "y1 + cols(names)",
        "(`y1` + Q('y2')) + y3",
    ):
        pd.testing.assert_frame_equal(tr.rsc(f"{left} ~ a", data).fit().params, expected)
    results = tr.rsc("log(b) + I(y1 - y2) + cbind(y3 * 2) ~ a", data).fit(0)
    means = [np.log(data.b).mean(), (data.y1 - data.y2).mean(), 2 * data.y3.mean()]
    assert_allclose(results.params.loc["Intercept"], means)


def test_the_dot_leaves_out_columns_with_another_role(data):
    formula = "cols('y[1-6]') + abs(y7) ~ . - g + Condition(log(z))"
    assert terms_of(formula, data, weights="b") == ["Intercept", "log(z)", "a", "k"]
    assert terms_of("y1 ~ .^2 - 1", data[["y1", "a", "b"]]) == ["a", "b", "a:b"]


def test_offsets(data):
    results = tr.rsc("y1 + y2 ~ a + offset(log(b))", data).fit(1)
    moved = tr.rsc("I(y1 - log(b)) + I(y2 - log(b)) ~ a", data).fit(1)
    assert_allclose(results.params, moved.params)
    assert_allclose(results.predict(data), moved.predict(data).add(np.log(data.b), axis=0))
    assert_allclose(results.resid, moved.resid, atol=1e-12)


def test_conditioning_terms_are_coded_whole(data):
    results = tr.rsc("y1 + y2 ~ a + g + Condition(g:factor(k))", data).fit(0)
    assert_allclose(results.fittedvalues.y1, data.groupby(["g", "k"]).y1.transform("mean"))


def test_the_callers_functions_and_constants(data):
    log, limit = math.log, 4  # noqa: F841 (the formula must not take math's log)

    def center(x, at):
        x -= at
        return x

    before = data.copy()
    results = tr.rsc("y1 ~ center(b, limit) + log(z)", data).fit(1)
    expected = tr.rsc("y1 ~ I(b - 4) + np.log(z)", data).fit(1)
    assert_allclose(results.params, expected.params)
    assert data.equals(before)


def test_a_term_that_looks_at_other_rows_is_not_used_on_new_ones(data):
    for term in ("I(a - a.mean())", "I(a > a.median())", "pd.qcut(a, 3)"):
        with pytest.raises(ValueError, match="depends on the other rows"):
            tr.rsc(f"y1 ~ {term}", data).fit().predict(data[:5])


def test_thousands_of_terms(rng):
    data = pd.DataFrame(rng.standard_normal((8, 3001))).add_prefix("x").assign(g=list("aabb") * 2)
    written = " + ".join(data.columns[1:-1])
    assert len(terms_of(f"x0 ~ {written}", data)) == 3001
    assert len(terms_of("x0 ~ cols('x1*'):x2", data)) == 1112
    with pytest.raises(ValueError, match="limit is 20,000"):
        tr.rsc("x0 ~ .^2", data)


@pytest.mark.parametrize(
    "name",
    ["Sepal.Length", "b.T", "a b", "µg", "2020", 2020, "class", "C", "I", "b-w", "log", "ns"],
)
def test_an_exact_column_name_wins(data, name):
    expected = tr.rsc("y1 ~ a + C(g) + I(a^2) + b", data).fit(1).params
    data = data.rename(columns={"a": name})
    inner = f"`{name}`" if str(name).isdigit() else name
    results = tr.rsc(f"y1 ~ {name} + C(g) + I({inner}^2) + b", data).fit(1)
    assert_allclose(results.params, expected)
    assert results.params.index[1] == name


def test_integer_labels_come_back_as_given(rng):
    data = pd.DataFrame(rng.standard_normal((20, 4)))
    params = tr.rsc("cols([0, 1]) ~ .", data).fit().params
    assert (params.columns.tolist(), params.index.tolist()) == ([0, 1], ["Intercept", 2, 3])


def test_headers_are_never_evaluated(data, tmp_path):
    header = f"x') + open('{tmp_path}/ran', 'w').write('') + Q('x"
    data = data[["y1", "a", "b", "g"]].rename(columns={"b": header, "g": header + "g"})
    assert header in terms_of("y1 ~ .^2", data)
    assert header in terms_of("y1 ~ cols('x*')", data)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y1 - y2 ~ a", r"write I\(y1 - y2\)"),
        ("y1*y2 ~ a", r"write I\(y1\*y2\)"),
        ("y1 ~ . - Y2", "no column 'Y2'.*Did you mean 'y2'"),
        ("y1 + y2 ~ a + y2", "'y2' is a response"),
        ("exp(y1) ~ a:y1", "'y1' is a response"),
        ("y1 ~ log(bb)", "no column 'bb'"),
        ("y1 ~ sqr(b)", "Did you mean 'sqrt'"),
        ("y1 ~ data", "no column 'data'"),
        ("y1 ~ I(data.a)", "not a column of the data"),
        ("y1 ~ cols('q*')", r"no column 'q\*'"),
        ("y1 ~ a b", "Join terms with"),
        ("y1 ~ (a + b", "brackets"),
        ("y1 ~ `a", "does not close"),
        ("y1 ~ a +", "nothing beside it"),
        ("y1 ~ 2*a", r"inside I\(\)"),
        ("y1 ~ a^0.5", "For a power"),
        ("y1 ~ a:Condition(z)", "cannot stand inside"),
        ("y1 ~ lowrank(a)", "low-rank already"),
        ("y1 ~ poly(k, 4)", "distinct values"),
        ("y1 ~ relevel(g, 'none')", "reference level"),
        ("y1 ~ C(g, Treatment('none'))", "Cannot code"),
        ("y1 ~ lowrank(a, by=g + k)", "one column"),
        ("~ a", "responses ~ terms"),
        (". ~ a", "right side"),
    ],
)
def test_mistakes_are_named(data, formula, message):
    with pytest.raises(ValueError, match=message):
        tr.rsc(formula, data)


def test_logical_values_behave_as_in_r(data):
    high, two = data.a > 0, data.k == 2
    cases = {
        "I((a > 0) + (k == 2))": high.astype(int) + two,
        "I(-(a > 0))": -high.astype(int),
        "I(a > 0 & k == 2)": high & two,
        "I(k == 2 | !a > 0)": two | ~high,
    }
    for term, expected in cases.items():
        assert_allclose(columns(term, data)[0].iloc[:, 0], expected.astype(float))
