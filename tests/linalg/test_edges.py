import numpy as np
import pytest
from numpy.testing import assert_allclose

from tracereg.linalg.edges import (
    coloured_edge,
    expected_squares,
    largest_share_quantile,
    white_edge,
)


@pytest.mark.parametrize("shape", [(1, 9), (8, 6), (20, 70)])
@pytest.mark.parametrize("spread", [1, 30])
def test_edges_match_simulation(rng, shape, spread):
    variances = np.geomspace(1, spread, shape[1])
    draws = rng.standard_normal((1500, *shape)) * np.sqrt(variances)
    tops = np.linalg.eigvalsh(draws @ draws.transpose(0, 2, 1))[:, -1]
    edge = white_edge(*shape) if spread == 1 else coloured_edge(shape[0], variances)[0]
    # With few dimensions that matter, the limit law errs on the safe side.
    assert 0.005 < np.mean(tops > edge.quantile(0.05, np.inf)) < 0.065


@pytest.mark.parametrize("shape", [(5, 8), (40, 40), (90, 30)])
def test_expected_squares_match_simulation(rng, shape):
    squares = np.mean(np.linalg.svd(rng.standard_normal((200, *shape)), compute_uv=False) ** 2, 0)
    assert_allclose(expected_squares(*shape), squares, atol=0.04 * squares[0])


@pytest.mark.parametrize(("rows", "columns", "n"), [(3, 4, 40), (8, 10, 30), (20, 15, 120)])
@pytest.mark.parametrize("least", [1.0, 0.1])
def test_the_largest_share_is_that_of_random_subspaces(rng, rows, columns, n, least):
    totals = np.geomspace(least, 1, columns)
    frames = np.linalg.qr(rng.standard_normal((4000, n, rows)))[0][:, :columns]
    largest = np.linalg.norm(np.sqrt(totals)[:, None] * frames, 2, axis=(1, 2)) ** 2
    assert 0.03 < np.mean(largest > largest_share_quantile(totals, rows, n, 0.05)) < 0.07
