"""The closed form against its definition, computed densely."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import tracereg as tr
from tests.completion.tables import long, simulate


def sampled(shape, count, rows=None, columns=None, seed=0):
    """Cells drawn with replacement, as in the paper, and T, the mean of Y_i X_i."""
    case = simulate(seed, shape, effects=False)
    row, column = (
        case.rng.choice(shape[0], count, p=rows),
        case.rng.choice(shape[1], count, p=columns),
    )
    values = case.truth[row, column] + 0.3 * case.rng.standard_normal(count)
    cells = scipy.sparse.coo_array((values, (row, column)), shape)
    return cells, cells.toarray() / count


def cut(matrix, threshold):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return (left * np.where(values >= threshold, values, 0)) @ right


def spectral(cells, **options):
    return tr.MatrixCompletion(cells, "none").fit(method="spectral", **options)


@pytest.mark.parametrize(("shape", "count"), [((30, 20), 2000), ((300, 250), 8000)])
@pytest.mark.parametrize("rank", [1, 20])
def test_it_thresholds_the_rescaled_observations(shape, count, rank):
    cells, mean = sampled(shape, count)
    threshold = 0.9999 * np.linalg.svd(mean.size * mean, compute_uv=False)[rank - 1]
    for results in spectral(cells, threshold=threshold), spectral(cells, rank=rank):
        assert results.rank == rank
        assert_allclose(results.matrix, cut(mean.size * mean, threshold), atol=1e-8)


def test_the_default_threshold_is_the_plug_in_noise_level():
    cells, mean = sampled((30, 20), 5000)
    squares = scipy.sparse.coo_array((cells.data**2, (cells.row, cells.col)), cells.shape).toarray()
    level = 600 / 5000 * (np.sqrt(squares.sum(axis=0).max()) + np.sqrt(squares.sum(axis=1).max()))
    results = spectral(cells)
    assert results.threshold == results.noise_level == pytest.approx(level)
    assert results.rank == 2
    assert_allclose(results.matrix, cut(600 * mean, level), atol=1e-10)


def test_the_theorems_threshold_exceeds_twice_the_true_noise_and_finds_strong_signal():
    cells, mean = sampled((10, 8), 200_000)
    results, truth = spectral(cells, rank="klopp"), simulate(0, (10, 8), effects=False).truth
    assert results.threshold >= 2 * np.linalg.norm(80 * mean - truth, 2)
    assert 1 <= results.rank <= 2


def test_known_uneven_sampling_is_undone():
    rows, columns = np.linspace(1, 5, 30) / 90, np.linspace(3, 1, 20) / 40
    cells, mean = sampled((30, 20), 20_000, rows, columns)
    roots = np.sqrt(np.outer(rows, columns))
    shuffled = pd.Series(7 * rows).sample(frac=1, random_state=0)
    results = spectral(cells, row_probabilities=shuffled, column_probabilities=columns)
    assert results.rank == 2
    assert_allclose(
        results.matrix, cut(mean / roots, results.threshold / 600**0.5) / roots, atol=1e-9
    )


def test_effects_and_covariates_are_least_squares():
    case = simulate()
    data = long(case.table, x=case.rng.standard_normal((40, 25)), w=1 + case.rng.random((40, 25)))
    model = tr.MatrixCompletion.from_formula("value ~ x + lowrank(row, column)", data, weights="w")
    results, root = model.fit(rank=0, method="spectral"), np.sqrt(data.w.to_numpy())
    design = np.column_stack([data.x, np.eye(40)[data.row], np.eye(25)[data.column]])
    solution = np.linalg.lstsq(design * root[:, None], data.value * root, rcond=None)[0]
    assert_allclose(results.fittedvalues, design @ solution)
    assert results.params["x"] == pytest.approx(solution[0])


def test_an_additive_table_has_rank_zero():
    table = simulate(rank=0, sigma=0).table
    assert tr.MatrixCompletion(table).fit(method="spectral", threshold=0).rank == 0


def test_sparse_input_never_becomes_dense():
    cells = sampled((30, 20), 3000)[0]
    spread = scipy.sparse.coo_array(
        (cells.data, (cells.row * 500, cells.col * 500)), (15_000, 10_000)
    )
    tracemalloc.start()
    results = tr.MatrixCompletion(spread).fit(method="spectral")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert results.rank == 2
    assert peak < 15_000 * 10_000 * 8 / 20


def test_what_needs_a_posterior_is_refused():
    results = tr.MatrixCompletion(simulate().table).fit(method="spectral")
    for call in (
        results.get_prediction,
        results.impute,
        lambda: results.bse,
        lambda: results.transform([[1]]),
    ):
        with pytest.raises(ValueError, match="default method"):
            call()
    assert np.isnan(results.cross_validate().coverage["model"])
