import numpy as np
import pytest
from numpy.testing import assert_allclose

import tracereg as tr
from tracereg.core.covariates import Covariates
from tracereg.solvers.matrices.stack import Stack


@pytest.mark.parametrize("mean", [3, 1e6])
def test_a_stack_acts_as_the_partialled_matrices(rng, threaded, mean):
    X, z = rng.standard_normal((200, 4, 5)), rng.standard_normal((200, 1))
    fixed = np.c_[np.ones(200), z]
    flat = X.reshape(200, -1) - fixed @ np.linalg.lstsq(fixed, X.reshape(200, -1), rcond=None)[0]
    block = tr.TraceRegression(flat[:, 0], X, z).fit(0).rows.block
    stack = Stack.of(X + mean, Covariates.of(block, None))
    clean = flat.reshape(X.shape)
    left, right = rng.standard_normal((4, 2)), rng.standard_normal((5, 2))
    assert_allclose(stack.squares, np.sum(clean**2, axis=0))
    assert_allclose(stack.times(left @ right.T), np.tensordot(clean, left @ right.T), atol=1e-8)
    assert_allclose(stack.gradient(flat[:, 0]).ravel(), flat[:, 0] @ flat, atol=1e-7)
    slopes = np.c_[(clean @ right).reshape(200, -1), (left.T @ clean).reshape(200, -1)]
    assert_allclose(stack.jacobian(left, right), slopes, atol=1e-8)


def test_skipping_plain_noise_changes_no_rank(rng, monkeypatch):
    X = rng.standard_normal((700, 26, 26))
    signal = X[:, 0, 0] + X[:, 1, 1] / 2
    models = [
        tr.TraceRegression(x * signal + rng.standard_normal(700), X) for x in (0, 0.7, 1.3, 3)
    ]
    skipping = [model.fit().rank for model in models]
    monkeypatch.setattr("tracereg.solvers.matrices.gauss_newton._LEAST_SIDE", 99)
    assert skipping == [model.fit().rank for model in models]
    assert {0, 2} <= set(skipping)
