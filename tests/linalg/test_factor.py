import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tracereg.linalg.aliasing import independent_columns
from tracereg.linalg.columns import Columns
from tracereg.linalg.factor import compress, merge, triangularize

SEEDS = st.integers(0, 9999).map(np.random.default_rng)


@given(
    SEEDS, st.lists(st.integers(0, 30), min_size=1, max_size=4), st.integers(1, 12), st.booleans()
)
def test_merged_factors_have_the_cross_products_of_all_rows(rng, sizes, width, collinear):
    parts = [rng.standard_normal((size, width)) + 100 * n for n, size in enumerate([2, *sizes])]
    parts = [np.c_[part, part[:, :1]] if collinear else part for part in parts]
    weights = [rng.uniform(0.1, 5, len(part)) for part in parts]
    factor = merge([compress(Columns.of(x), w) for x, w in zip(parts, weights, strict=True)])
    rows, weight = np.vstack(parts), np.concatenate(weights)
    centred = rows - np.average(rows, 0, weight)
    assert_allclose(factor.mean, np.average(rows, 0, weight), atol=1e-10)
    assert_allclose(factor.root.T @ factor.root, centred.T * weight @ centred, atol=1e-7)
    assert not np.tril(factor.root, -1).any()


@given(SEEDS, st.lists(st.booleans(), min_size=1, max_size=14))
def test_aliased_columns_are_those_that_follow_from_earlier_ones(rng, is_new):
    columns = np.zeros((30, 0))
    for new in is_new:
        column = rng.standard_normal(30) if new else columns @ rng.integers(-1, 2, columns.shape[1])
        columns = np.c_[columns, column]
    kept = independent_columns(triangularize(columns), np.full(len(is_new), 1e-9), 30)
    assert kept.tolist() == np.flatnonzero(is_new).tolist()


@pytest.mark.parametrize("least", [1e-2, 1e-5, 1e-9, 1e-14, 0])
@pytest.mark.parametrize("route", ["cross-products", "rotations"])
def test_every_route_keeps_the_singular_values_that_qr_does(
    rng, threaded, monkeypatch, least, route
):
    if route == "rotations":
        monkeypatch.setattr("tracereg.linalg.factor._by_cross_products", lambda *_: None)
    sizes = np.r_[np.geomspace(1, least or 1, 7), [least] * 2]
    rows = rng.standard_normal((5000, 9)) * sizes @ np.linalg.qr(rng.standard_normal((9, 9)))[0]
    expected = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)
    found = np.linalg.svd(compress(Columns.of(rows)).root, compute_uv=False)
    assert_allclose(found, expected, rtol=1e-9, atol=2e-15 * expected[0])
