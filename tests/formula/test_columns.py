import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import tracereg as tr
from tracereg import ReducedRankRegression as RRR

FORMULA = "y1 + y2 + flag ~ a + g + I(k^4) + C(k):b + I(z > 20)"


@pytest.fixture
def data(data):
    return data.assign(flag=data.y3 > 0, k=data.k * 20)


def fitted(data, formula=FORMULA):
    return tr.rsc(formula, data).fit(2).params


FORMS = {
    "nullable": lambda x: x.convert_dtypes(),
    "arrow": lambda x: x.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda x: x.astype(object),
    "categories": lambda x: x.astype({"g": pd.CategoricalDtype(["unused", "low", "mid", "top"])}),
    "padded": lambda x: x.assign(g=np.where(x.index % 2, x.g + " ", x.g)),
    "polars": lambda x: pl.from_pandas(x),
    "mapping": lambda x: {name: column.tolist() for name, column in x.items()},
    "repeated index": lambda x: x.set_axis([0] * len(x)),
    "multi-index": lambda x: x.set_index(["y6", "y7"]),
}


@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(data, form, holes):
    expected = fitted(data[4:] if holes else data)
    if holes:
        data = data.astype({"flag": "boolean"})
        for row, name in enumerate(["a", "g", "k", "flag"]):
            data[name] = data[name].mask(data.index == row)
    results = tr.rsc(FORMULA, given := FORMS[form](data)).fit(2)
    assert results.params.index.tolist() == expected.index.tolist()
    assert_allclose(results.params, expected, atol=1e-10)
    assert results.predict(given).y1.isna().tolist() == [holes] * 3 + [False] * 45


def test_narrow_and_exact_number_types(data):
    small = data.astype({"k": "int8", "a": "float32"}).assign(b=data.b.astype(str).map(Decimal))
    assert_allclose(fitted(small), fitted(data.assign(a=small.a.astype(float))), atol=1e-12)


@pytest.mark.parametrize("layout", ["one array", "column by column"])
def test_long_frames(rng, layout):
    values = rng.standard_normal((12_000, 5))
    values[5, 3] = np.nan
    data = pd.DataFrame(values, columns=list("uvabc"))
    data = data if layout == "one array" else pd.DataFrame(dict(data.items()), copy=False)
    complete = np.delete(values, 5, axis=0)
    expected = np.linalg.lstsq(np.c_[np.ones(11_999), complete[:, 2:]], complete[:, :2], None)[0]
    assert_allclose(fitted(data, "u + v ~ ."), expected)


@pytest.mark.parametrize("term", ["center(a)", "bs(a, df=4)", "I(a > 0)", "poly(a, 2)"])
def test_a_hole_under_a_function_drops_its_row(data, term):
    results = tr.rsc(f"y1 + y2 ~ b + {term}", data.assign(a=data.a.mask(data.index < 2))).fit(2)
    assert_allclose(results.params, fitted(data[2:], f"y1 + y2 ~ b + {term}"))
    assert "46 (2 dropped)" in str(results.summary())


def test_a_term_may_deal_with_holes_itself(data):
    data.loc[:5, "a"] = np.nan
    assert tr.rsc("y1 ~ a.fillna(0) + is.na(a)", data).fit().nobs == 48
    with pytest.raises(ValueError, match="'a' is missing in row 0"):
        tr.rsc("y1 ~ b + a", data, missing="raise")


def test_levels_gone_with_their_rows_are_dropped(data):
    data.loc[data.g == "low", "a"] = np.nan
    assert fitted(data, "y1 + y2 ~ a + g").index.tolist() == ["Intercept", "a", "g[T.top]"]


def test_weights(data):
    expected = tr.rsc("y1 + y2 ~ a + g", data[1:], weights="b").fit().params
    weights = data.b.mask(data.index == 0, 0)
    for given in (weights[::-1], weights.to_numpy()):
        assert_allclose(tr.rsc("y1 + y2 ~ a + g", data, weights=given).fit().params, expected)
    with pytest.raises(ValueError, match="must not be negative"):
        tr.rsc("y1 ~ b", data, weights="a")


def text(column, row, value):
    return column.astype(str).mask(column.index == row, value)


@pytest.mark.parametrize(
    ("change", "formula", "message"),
    [
        (lambda x: text(x.a, 17, "?"), "y1 ~ c", r"47 of its 48 .*'\?', row 17.*C\(c\)"),
        (lambda x: text(x.b, 17, "n/a"), "y1 ~ log(c)", "'c' is text.*'n/a'"),
        (lambda x: text(x.a, 17, "?"), "c ~ b", r"'c' is text.*'\?'"),
        (lambda x: x.a.astype(str).str.replace(".", ","), "y1 ~ c", "written like.*decimal="),
        (lambda x: x.k.astype(str) + "%", "y1 ~ c", "'c' is text"),
        (lambda x: x.g, "y1 + c ~ a", "'c' must be numeric"),
        (lambda x: x.k.astype("category"), "c ~ a", "'c' must be numeric"),
        (lambda x: pd.date_range("2020", periods=48), "y1 ~ c", "'c' holds dates"),
        (lambda x: pd.date_range("2020", periods=48).strftime("%d/%m/%Y"), "y1 ~ c", "every row"),
        (lambda x: "id" + x.index.astype(str), "y1 ~ .", "'c' has a different value in every"),
        (lambda x: x.a.mask(x.index == 3, np.inf), "y1 ~ c", "'c' is infinite in row 3"),
        (lambda x: x.a, "y1 ~ log(c)", r"log\(c\) is infinite or undefined"),
        (lambda x: text(x.g, 5, "Low"), "y1 ~ c", "both '[Ll]ow' and '[Ll]ow'"),
        (lambda x: x.a * 1j, "y1 ~ c", "complex"),
        (lambda x: np.nan, "y1 ~ a + c", r"No rows are left.*'c' \(48\)"),
    ],
)
def test_ambiguous_columns_are_named(data, change, formula, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tr.rsc(formula, data.assign(c=change(data)))


def test_c_overrides(data):
    data = data.assign(
        text=data.k.astype(str), day=pd.Timestamp("2020") + pd.to_timedelta(data.k, "D")
    )
    for column in ("text", "day"):
        assert_allclose(fitted(data, f"y1 + y2 ~ C({column})"), fitted(data, "y1 + y2 ~ C(k)"))


def test_limits_and_repeated_names(data, rng):
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        tr.rsc("y1 ~ a", data.rename(columns={"b": "a"}))
    with pytest.raises(ValueError, match="limit is 5,000"):
        tr.rsc("y ~ C(id)", {"y": rng.random(6000), "id": np.arange(6000)})
    with pytest.raises(ValueError, match="limit is 250,000,000"):
        _ = RRR(rng.random((3, 20_000)), rng.random((3, 20_000))).fit(1).params
    with pytest.raises(ValueError, match="fewer rows at a time"):
        RRR(rng.random((5, 9000)), rng.random(5)).fit().get_prediction(rng.random(10**6))


def test_files_as_spreadsheets_save_them(data):
    clean = data[["y1", "y2", "a", "g"]]
    saved, formula = clean.to_csv(index=False), "cols('y*') ~ ."

    def read(text):
        return fitted(pd.read_csv(io.StringIO(text)), formula)

    for harmless in (
        saved.replace(",", " , "),
        saved.replace("\n", "\n,,,\n", 3),
        saved.replace("\n", ",\n"),
    ):
        assert_allclose(read(harmless), fitted(clean, formula))
    for text, cause in [
        (clean.to_csv(index=False, sep=";"), "sep=';'"),
        (clean.to_csv(index=False, sep=";", decimal=","), "sep=';'"),
        ("Survey,,,\n" + saved, "skiprows"),
        ("Survey\n" + saved, "skiprows"),
        (clean.to_csv(), "index_col=0"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read(text)


def test_frames_are_matched_by_label(data):
    Y, X = data[["y1", "y2"]], data[["a", "b"]]
    assert_allclose(RRR(Y, X[::-1]).fit(1).params, RRR(Y, X).fit(1).params)
    assert RRR(Y.to_numpy(), X[::-1]).fit().resid.index.equals(X.index[::-1])
    with pytest.raises(ValueError, match="reset_index"):
        RRR(Y, X.set_axis(X.index + 1))
    with pytest.raises(ValueError, match="Y has 48, X has 47"):
        RRR(Y, X[1:].to_numpy())


def test_new_rows(data):
    results = tr.rsc("y1 + y2 ~ scale(a) + g + b", data).fit(2)
    new = data.loc[data.g == "top", ["z", "b", "g", "a"]]
    expected = results.fittedvalues.loc[new.index]
    pd.testing.assert_frame_equal(results.predict(new), expected)
    for one_row in (new.iloc[0], new.iloc[0].to_dict()):
        assert_allclose(results.predict(one_row), expected[:1])
    assert results.predict(new[:0]).shape == (0, 2)
    assert results.predict(new.assign(g=None)).isna().all(axis=None)
    b = new.b  # noqa: F841 (it must not stand in for the column)
    with pytest.raises(ValueError, match="no column 'b'"):
        results.predict(new.drop(columns="b"))
    with pytest.raises(ValueError, match="'g' has the level 'other'"):
        results.predict(new.assign(g="other"))


def test_new_arrays(data):
    Y, X = data[["y1", "y2"]], data[["a", "b", "z"]]
    results = RRR(Y, X).fit(2)
    for new in (X[["z", "a", "b"]], data, X.to_numpy()):
        assert_allclose(results.predict(new), results.fittedvalues)
    assert_allclose(results.predict(X.to_numpy()[0]), results.fittedvalues[:1])
    with pytest.raises(ValueError, match="2 columns, but the model was fitted to 3"):
        results.predict(X.to_numpy()[:, :2])


def test_long_identifiers_stay_apart_beside_a_hole(data):
    ids = [None, *(2**60 + data.k[1:] // 20)]
    given = {"y1": data.y1.tolist(), "y2": data.y2.tolist(), "id": ids}
    for form in (given, pl.DataFrame(given)):
        assert_allclose(fitted(form, "y1 + y2 ~ C(id)"), fitted(data[1:], "y1 + y2 ~ C(k)"))


def test_weights_of_new_rows_are_matched_by_label(data):
    results = tr.rsc("y1 + y2 ~ a", data, weights="b").fit()
    for weights in ("b", data.b[::-1]):
        assert_allclose(
            results.get_prediction(data, weights=weights).se_obs, results.get_prediction().se_obs
        )


def test_errors_name_the_remedy_and_the_column():
    data = pd.DataFrame({"y1": [1, 2, 3, 4], "y2": [1, 0, 2, 3], "x": [1, 3, 2, 5], "g": [*"abab"]})
    with pytest.raises(TypeError, match="family='binomial'"):
        tr.rsc("g ~ x", data)
    with pytest.raises(ValueError, match=r"row 1\), for 'y2'\."):
        tr.rsc("log2(cols('y*')) ~ x", data)
