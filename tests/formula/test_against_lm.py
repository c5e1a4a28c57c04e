"""R's functions have R's meaning, missing values included: the fits of lm are stored."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tracereg as tr

REFERENCE = Path(__file__).parent.parent / "reference"
FITS = {
    x["right"]: x for x in map(json.loads, (REFERENCE / "formulas.jsonl").read_text().splitlines())
}
DATA = pd.read_csv(REFERENCE / "holes.csv")

pytestmark = pytest.mark.filterwarnings("ignore::tracereg.DominantRowWarning")


def fit(right, data=DATA):
    return tr.rsc(f"y ~ {right}", data).fit(threshold=0)


@pytest.mark.parametrize("right", FITS)
def test_the_rows_and_fitted_values_are_lms(right):
    expected = np.array(FITS[right]["fitted"], float)
    results = fit(right)
    assert_allclose(results.fittedvalues.y.reindex(DATA.index), expected, atol=1e-5)
    if results.design["predictors"].expressions.keys() != {"cut(b, 3)"}:
        assert_allclose(results.predict(DATA).y, expected, atol=1e-5)


@pytest.mark.parametrize("right", [right for right in FITS if right.startswith("relevel")][:4])
def test_relevel_gives_lms_coefficients(right):
    assert_allclose(fit(right).params.y, FITS[right]["coefficients"], atol=1e-5)


@pytest.mark.parametrize("right", ["ifelse(f, u, v)", "I(u > 0 | v > 3)", "I(h %in% 'yes')"])
def test_dask_drops_the_same_rows(right):
    results = fit(right, dd.from_pandas(DATA, npartitions=8))
    assert_allclose(results.fittedvalues.compute(), fit(right).fittedvalues)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("as.numeric(factor(k))", "as.numeric.*of a factor"),
        ("bs(pmax(a, 0), df = 6)", "knots.*strictly between"),
        ("a %in% (g + h)", "%in%"),
        ("relevel(factor(g), 4)", "reference level"),
        ("exp(a, b)", "exp"),
        ("nchar(g)", "unknown function 'nchar'"),
        ("ifelse(f, log(a), u)", "undefined"),
    ],
)
def test_the_rest_is_refused_by_name(right, message):
    with pytest.raises(ValueError, match=message):
        fit(right)


def positive(x):
    return np.asarray(x) > 0


@pytest.mark.parametrize(
    ("right", "lacking"),
    [
        ("positive(u)", ["u"]),
        ("ifelse(is.na(u), 0, positive(v))", ["v"]),
        ("positive(u.fillna(0) + v)", ["v"]),
        ("np.where(np.isnan(u), 0, np.square(u))", []),
        ("np.where(v > 3, 1, 0)", ["v"]),
        ("I(u.gt(0) | f)", ["u"]),
    ],
)
def test_a_function_that_would_swallow_a_hole_is_not_shown_one(right, lacking):
    assert fit(right).fittedvalues.index.equals(DATA.dropna(subset=lacking).index)
