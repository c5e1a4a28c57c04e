import numpy as np
import pytest
from numpy.testing import assert_allclose

from tracereg.linalg.edges import coloured_edge, expected_squares, white_edge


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
