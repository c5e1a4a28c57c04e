import numpy as np
from numpy.testing import assert_allclose

from tracereg.linalg.rotation import rotation


def test_rotation_whitens_one_factor_diagonalises_the_other_and_keeps_the_product():
    rng = np.random.default_rng(0)
    U, V = rng.standard_normal((30, 4)), rng.standard_normal((20, 4))
    turn = rotation(U.T @ U / 30, V.T @ V / 20)
    left, right = U @ turn.left, V @ turn.right
    assert_allclose(left @ right.T, U @ V.T, atol=1e-12)
    assert_allclose(left.T @ left / 30, np.eye(4), atol=1e-12)
    assert_allclose(right.T @ right / 20, np.diag(turn.variances), atol=1e-12)
    assert_allclose(turn.variances * 600, np.linalg.svd(U @ V.T)[1][:4] ** 2)
