import numpy as np
import pytest

from tracereg import simulate

MATRIX_DESIGNS = [
    simulate.complete_design,
    simulate.column_masks,
    simulate.completion,
    simulate.matrix_regression,
]


@pytest.mark.parametrize("design", MATRIX_DESIGNS)
def test_truth_has_the_singular_values_asked_for(design):
    sample = design(50, (4, 6), 2, strength=3, random_state=1)
    assert np.linalg.svd(sample.truth)[1] == pytest.approx([3, 3, 0, 0])
    assert np.array_equal(sample.y, design(50, (4, 6), 2, strength=3, random_state=1).y)
    assert not np.array_equal(sample.y, design(50, (4, 6), 2, strength=3, random_state=2).y)


@pytest.mark.parametrize("design", MATRIX_DESIGNS[:3])
def test_mu_makes_the_design_an_isometry(design):
    sample = design(20_000, (4, 6), 2, sigma=0.5, random_state=0)
    assert sample.loss(np.zeros((4, 6))) == pytest.approx(2)
    assert np.mean(sample.y**2) == pytest.approx(2.25, rel=0.05)


def test_diagonal_truth_and_frame():
    sample = simulate.diagonal(30, 5, 2, sigma=0, random_state=0)
    assert sorted(np.abs(sample.truth[sample.truth != 0])) == [1, 1]
    assert list(sample.frame()) == ["y", "x1", "x2", "x3", "x4", "x5"]
    assert sample.y == pytest.approx(sample.X @ sample.truth.diagonal())


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((10, (3, 4), 4), {}, "rank must be between 0 and 3"),
        ((10, 3, 1), {}, "shape must be a pair"),
        ((0, (3, 4), 1), {}, "n must be at least 1"),
        ((10, (3, 4), 1), {"sigma": -1}, "sigma"),
        ((10, (3, 4), 1), {"entries": "uniform"}, "entries"),
        ((10**6, (100, 100), 1), {}, "the limit is"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        simulate.complete_design(*arguments, **options)
