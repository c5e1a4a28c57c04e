import pickle
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import tracereg as tr
from tests.regression.oracles import simulate

FORMULA = "cols('y*') ~ a*C(g, Sum) + ns(b, 3) + I(scale(a)^2) + offset(k) + Condition(center(z))"


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def whole(data):
    data = data.sort_values("g", ignore_index=True).assign(site=np.arange(48) % 7)
    data.loc[[10, 11, 12, 30], "a"] = np.nan
    return data


def parted(whole):
    """Partitions that lack levels; one is empty, and one has no complete row."""
    cuts = [0, 10, 13, 13, 14, 35, 48]
    return dd.from_map(lambda a, b: whole[a:b], cuts[:-1], cuts[1:], meta=whole[:0])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rank": "cv"},
        {"ridge": "auto", "cv": "site"},
        {"scaling": "whiten", "cov_type": "HC3"},
        {"cov_type": "cluster", "cov_kwds": {"groups": "site"}},
    ],
)
def test_gives_the_in_memory_fit(whole, options):
    lazy, eager = (tr.rsc(FORMULA, x, weights="k").fit(**options) for x in (parted(whole), whole))
    pd.testing.assert_frame_equal(lazy.params, eager.params, atol=1e-9)
    pd.testing.assert_frame_equal(lazy.selection, eager.selection, atol=1e-9)
    assert str(lazy.summary()) == str(eager.summary())
    if not lazy.ridge:
        assert_allclose(lazy.bse, eager.bse)


def test_row_results_stay_lazy(whole):
    lazy, eager = (tr.rsc(FORMULA, x).fit(2) for x in (parted(whole), whole))
    pairs = [(getattr(lazy, x), getattr(eager, x)) for x in ("fittedvalues", "resid", "scores")]
    for ours, theirs in [*pairs, (eager.predict(parted(whole)), eager.predict(whole))]:
        assert isinstance(ours, dd.DataFrame)
        assert_allclose(ours.compute(), theirs, atol=1e-9)
        assert ours.compute().index.tolist() == theirs.index.tolist()
    assert_allclose(pickle.loads(pickle.dumps(lazy)).predict(whole), eager.predict(whole))


def test_arrays(rng):
    Y, X, _ = simulate(rng)
    X[7, 1], weights = np.nan, rng.uniform(1, 2, 60)
    chunked = da.from_array(X, (11, 4))
    lazy = tr.ReducedRankRegression(da.from_array(Y, 25), chunked, weights=weights).fit("cv")
    eager = tr.ReducedRankRegression(Y, X, weights=weights).fit("cv")
    assert_allclose(lazy.selection["cv_error"], eager.selection["cv_error"])
    assert lazy.resid.compute().index.tolist() == eager.resid.index.tolist()
    assert_allclose(lazy.predict(chunked).compute(), eager.predict(X))


def test_says_what_needs_all_rows(whole):
    model = tr.rsc("y1 + y2 ~ a + b", parted(whole))
    results = model.fit()
    asks = results.anova, results.bootstrap, results.get_influence, results.plot_triplot
    for ask in (*asks, lambda: model.fit("cv", cv=KFold())):
        with pytest.raises(ValueError, match="all rows in memory"):
            ask()
    with pytest.raises(ValueError, match="depends on the other rows"):
        tr.rsc("y1 ~ I(b - b.mean())", parted(whole))


def test_reads_only_the_columns_that_it_needs(whole, tmp_path):
    whole.to_parquet(path := tmp_path / "data.parquet", use_dictionary=False)
    unused = pq.ParquetFile(path).metadata.row_group(0).column(list(whole).index("y7"))
    with path.open("r+b") as file:
        file.seek(unused.data_page_offset)
        file.write(b"\xff" * unused.total_compressed_size)
    expected = tr.rsc("y1 + y2 ~ a + g", whole).fit().params
    assert_allclose(tr.rsc("y1 + y2 ~ a + g", dd.read_parquet(path)).fit().params, expected)
    with pytest.raises(OSError, match="deserialize"):
        tr.rsc("y7 ~ a", dd.read_parquet(path))


def test_losing_a_worker_changes_nothing(whole, tmp_path):
    def load(start):
        import os

        if start == 32 and not (tmp_path / "lost").exists():
            (tmp_path / "lost").touch()
            time.sleep(0.1)
            os._exit(1)
        return whole[start : start + 8]

    frame = dd.from_map(load, range(0, 48, 8), meta=whole[:0])
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        results = tr.rsc("cols('y*') ~ a + log(b) + k", frame).fit()
        coded = tr.rsc(FORMULA, frame).fit("cv")
    assert (tmp_path / "lost").exists()
    assert_allclose(results.params, tr.rsc("cols('y*') ~ a + log(b) + k", whole).fit().params)
    assert_allclose(coded.params, tr.rsc(FORMULA, whole).fit("cv").params, atol=1e-9)
