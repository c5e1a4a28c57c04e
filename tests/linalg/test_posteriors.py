import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from tracereg.linalg import compiled
from tracereg.linalg.packed import pack, packed_posteriors, unpack
from tracereg.solvers.tasks.gaussians import posteriors


def equations(groups, size, seed=0):
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((groups, size + 2, size))
    return design.transpose(0, 2, 1) @ design + np.eye(size), rng.standard_normal((groups, size))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 70), st.integers(0, 9), st.integers(0, 100))
def test_posteriors_match_lapack(groups, size, seed):
    precision, shift = equations(groups, size, seed)
    found, cov = posteriors(precision, shift), np.linalg.inv(precision)
    assert_allclose(found.cov, cov, atol=1e-12)
    assert_allclose(found.mean, np.einsum("gij,gj->gi", cov, shift), atol=1e-12)


def test_packed_moments_and_maps_match_the_full_matrices():
    precision, shift = equations(5, 4)
    full, packed = posteriors(precision, shift), packed_posteriors(pack(precision), shift)
    matrix = np.arange(8.0).reshape(4, 2)
    assert_allclose(unpack(packed.moments), full.second_moments())
    assert_allclose(unpack(packed.mapped(matrix).cov), full.mapped(matrix).cov)
    assert_allclose(packed.variances(matrix), np.einsum("gkk->gk", full.mapped(matrix).cov))


@pytest.mark.parametrize("threads", [2, 5])
def test_the_number_of_threads_changes_nothing(monkeypatch, threads):
    precision, shift = equations(333, 6)
    serial = posteriors(precision, shift)
    monkeypatch.setattr("tracereg.linalg.threads._WORK_PER_PIECE", 1)
    with threadpool_limits(threads):
        assert_array_equal(posteriors(precision, shift).cov, serial.cov)


def test_a_loop_compiles_where_no_cache_can_be_written():
    namespace = {}
    exec("def double(x): return 2 * x", namespace)  # Numba cannot cache code without a file.
    assert compiled.compiled(namespace["double"])(4) == 8
