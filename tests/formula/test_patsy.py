"""Whatever patsy accepts on the right gives patsy's columns and names."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import tracereg as tr
from tracereg.formula.new_rows import read_by_name


class _ByRange:
    def __init__(self):
        self.low = np.inf
        self.high = -np.inf

    def memorize_chunk(self, x):
        self.low = min(self.low, np.min(x))
        self.high = max(self.high, np.max(x))

    def memorize_finish(self):
        pass

    def transform(self, x):
        return (x - self.low) / (self.high - self.low)


by_range = patsy.stateful_transform(_ByRange)
knots = [-0.5, 0.5]
codes = np.array([[1.0, 0], [0, 2], [-1, -1]])


def halved(x):
    return x / 2


RIGHT_SIDES = """
    bs(a, df=5, include_intercept=True)
    bs(a, df=4, degree=2):g
    bs(a, knots=knots, lower_bound=-9, upper_bound=9)
    bs(center(a), 4)
    cr(a, df=4, constraints="center")
    cr(a, knots=knots, lower_bound=-9, upper_bound=9)
    cc(a, df=4, constraints='center')
    te(cr(a, df=3), cr(z, df=3))
    te(cr(a, df=3), cc(z, df=3), constraints='center')
    by_range(a) + by_range(center(z)):g
    np.exp(by_range(a))
    halved(a)*z
    standardize(a, ddof=1) + standardize(z, center=False) + standardize(b, rescale=False)
    center(np.log(b))
    Q("a") + Q('odd name')
    I(a**2) + I( a*z )
    (a + z + g)**2
    a/g
    0 + g + C(k)
    g:C(k) - 1
    C(g, Sum) + C(k, Poly)
    C(g, Helmert):a
    C(g, Diff)
    C(g, Treatment(1))
    C(g, Sum(omit=0))
    C(g, codes)
    C(g, patsy.ContrastMatrix(codes, ["p", "q"]))
    C(g, levels=["w", "v", "u"])
    C(k / 2)
    C(a > 0)
    np.where(a > 0, "up", "down")
    np.column_stack([a, z])
    np.maximum(a, 0) + abs(z)
    ordered + flag
    I(k // 2) + I(k % 2)
    a + a:z - a
"""


@pytest.fixture
def table(data):
    g = np.array(list("uvw"))[pd.factorize(data.g)[0] % 3]
    ordered = pd.Categorical(g, list("wuv"), ordered=True)
    return data.assign(g=g, ordered=ordered, flag=data.a > 0, **{"odd name": data.y7})


def our_columns(results, new):
    values = read_by_name(results.design, new).block.predictors.array()
    return pd.DataFrame(values, new.index, results.matrix.index)


def assert_same(ours, theirs):
    theirs = theirs.drop(columns="Intercept", errors="ignore")
    assert sorted(ours) == sorted(theirs)
    assert_allclose(ours, theirs[list(ours)], atol=1e-9)


@pytest.mark.parametrize("terms", [line.strip() for line in RIGHT_SIDES.strip().splitlines()])
def test_columns_and_names_in_fitting_predicting_and_after_saving(table, terms, tmp_path):
    theirs = patsy.dmatrix(terms, table, return_type="dataframe")
    results = tr.rsc(f"y1 ~ {terms}", table).fit(1)
    fitted = pd.DataFrame(results.rows.block.predictors.array(), columns=results.matrix.index)
    assert_same(fitted, theirs)

    new = table.iloc[[9, 2, 30]].assign(a=lambda x: x.a / 2, z=lambda x: x.z / 3)
    expected = patsy.dmatrix(theirs.design_info, new, return_type="dataframe")
    results.save(tmp_path / "fit", remove_data=True)
    loaded = tr.load(tmp_path / "fit").bind(**results.design.functions())
    for twin in (results, loaded, pickle.loads(pickle.dumps(results))):
        assert_same(our_columns(twin, new), expected)

    on_dask = tr.rsc(f"y1 ~ {terms}", dd.from_pandas(table, npartitions=3)).fit(1)
    assert_same(our_columns(on_dask, new), expected)


def test_covariates_of_the_other_models_are_patsys_too(table):
    terms = "bs(a, df=4, include_intercept=False) + by_range(b)"
    expected = patsy.dmatrix(terms, table).design_info.column_names[1:]
    cells = table.assign(row=table.index // 4, column=table.index % 4)
    for model, term in [
        (tr.MatrixCompletion, "lowrank(row, column)"),
        (tr.MultiTaskRegression, "lowrank(z, by=g)"),
    ]:
        results = model.from_formula(f"y1 ~ {terms} + {term}", cells).fit()
        assert results.params.index.tolist()[-5:] == expected
