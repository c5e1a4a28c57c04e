"""The envelope algorithms against dense matrices."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tracereg.linalg.holes import Holes


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 999), st.integers(0, 2), st.integers(1, 4), st.sampled_from([0, 0.3, 0.9]))
def test_the_holes_have_the_conditional_distribution(seed, lags, width, share):
    rng = np.random.default_rng(seed)
    is_hole = rng.random((9, width)) < share
    size = (lags + 1) * width
    root = rng.standard_normal((size, size)) + 3 * np.eye(size)
    window = root @ root.T
    weights, shares = 0.5 + rng.random((2, 9 - lags))
    cells = np.arange(is_hole.size).reshape(is_hole.shape)
    places = [np.ix_(*[cells[t : t + lags + 1][::-1].ravel()] * 2) for t in range(9 - lags)]
    initial = window[width:, width:]
    precision = np.zeros((is_hole.size,) * 2)
    precision[np.ix_(*[cells[:lags][::-1].ravel()] * 2)] = initial
    for weight, place in zip(weights, places, strict=True):
        precision[place] += weight * window
    hidden = np.ix_(cells[is_hole], cells[is_hole])
    cov = np.zeros_like(precision)
    cov[hidden] = np.linalg.inv(precision[hidden])

    factor = Holes.of(is_hole, lags).factor(window, weights, initial)
    shift = rng.standard_normal(is_hole.sum())
    assert_allclose(factor.solve(shift), cov[hidden] @ shift, atol=1e-10)
    draws = np.array([factor.solve(0 * shift, noise) for noise in np.eye(len(shift))])
    assert_allclose(draws.T @ draws, cov[hidden], atol=1e-10)
    spread = factor.spread(window, shares)
    assert_allclose(spread.variances, cov[hidden].diagonal())
    assert_allclose(spread.traces, [np.sum(window * cov[place]) for place in places], atol=1e-10)
    scatter = sum(x * cov[place] for x, place in zip(shares, places, strict=True))
    assert_allclose(spread.scatter, scatter, atol=1e-10)
