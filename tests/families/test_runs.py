"""Serial rows in a regression with a family."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tracereg as tr
from tests.models import autoregressive
from tracereg import ReducedRankRegression as RRR


def counts(rng, rho=0.9, signal=0.0):
    X = autoregressive(rng, rho, 150, 3)
    links = 1 + signal * np.outer(X[:, 0], [1, -1, 1, 0.5]) + 0.7 * autoregressive(rng, rho, 150, 4)
    return rng.poisson(np.exp(links)), X


def test_unrelated_series_have_no_rank(rng):
    assert sum(RRR(*counts(rng), family="poisson").fit().rank > 0 for _ in range(8)) <= 1


def test_runs_are_the_clusters_of_errors_and_refits(rng, tmp_path):
    model = RRR(*counts(rng, signal=1), family="poisson")
    model.fit(3).save(tmp_path / "fit")
    results = tr.load(tmp_path / "fit")
    assert "clustered in 9 runs" in str(results.summary())
    runs = np.arange(150) * 9 // 150
    by_hand = model.fit(3, groups=runs)
    ratios = (results.bse / by_hand.bse).to_numpy()
    assert np.all((ratios > 0.999) & (ratios < 1.5))
    assert_allclose(results.bootstrap(3).bse, by_hand.bootstrap(3).bse, rtol=1e-6)
    assert model.fit(serial=False).cov_type == "auto"
    assert model.fit().rank == 1


@pytest.mark.parametrize("by", ["response", "total", "predictor"])
def test_sorted_rows_are_not_a_series(rng, by):
    Y, X = counts(rng, rho=0, signal=0.5)
    order = np.argsort({"response": Y[:, 0], "total": Y.sum(axis=1), "predictor": X[:, 0]}[by])
    model = RRR(Y[order], X[order], family="poisson")
    assert model.fit().cov_type == "auto"
    assert model.fit(serial=True).cov_type == "runs"


def test_partitions_have_the_same_runs(rng):
    data = pd.DataFrame(np.hstack(counts(rng, signal=1)), columns=list("pqrsabc"))
    whole, lazy = (
        tr.rsc("p + q + r + s ~ .", x, family="poisson").fit(1)
        for x in (data, dd.from_pandas(data, 2))
    )
    assert lazy.cov_type == "runs"
    assert_allclose(lazy.bse, whole.bse, rtol=1e-5)
