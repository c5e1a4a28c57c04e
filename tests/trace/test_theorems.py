"""Klopp's Theorems 2 and 3, and the optimality of the closed form, in all five designs."""

from functools import partial
from itertools import combinations

import numpy as np
import pytest

import tracereg as tr
from tracereg import simulate

SHAPE = (6, 8)
DESIGNS = {
    "gaussian": partial(simulate.complete_design, 600, SHAPE),
    "rademacher": partial(simulate.complete_design, 600, SHAPE, entries="rademacher"),
    "column masks": partial(simulate.column_masks, 800, SHAPE),
    "completion": partial(simulate.completion, 1500, SHAPE),
    "matrix regression": partial(simulate.matrix_regression, 60, SHAPE),
    "diagonal": partial(simulate.diagonal, 200, 6),
}
pytestmark = pytest.mark.parametrize("design", DESIGNS)


def closed_form(sample, threshold):
    if sample.design == "matrix_regression":
        return tr.ReducedRankRegression(sample.y, sample.X, intercept=False).fit(
            threshold=threshold
        )
    if sample.design == "completion":
        formula = "y ~ 0 + lowrank(row, column)"
        model = tr.MatrixCompletion.from_formula(formula, sample.frame(), effects="none")
    elif sample.design == "column_masks":
        model = tr.MultiTaskRegression(sample.y, sample.X, sample.task, intercept=False)
    else:
        structure = "diagonal" if sample.design == "diagonal" else None
        model = tr.TraceRegression(sample.y, sample.X, intercept=False, structure=structure)
    return model.fit(method="spectral", threshold=threshold)


def design_matrices(sample):
    """The paper's X_i, written out."""
    rows, columns = map(np.eye, sample.truth.shape)
    if sample.design == "completion":
        return rows[sample.X[:, 0], :, None] * columns[sample.X[:, 1], None, :]
    if sample.design == "column_masks":
        return sample.X[:, :, None] * columns[sample.task, None, :]
    return sample.X[:, :, None] * rows if sample.design == "diagonal" else sample.X


def truncations(matrix):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return [left[:, :r] * values[:r] @ right[:r] for r in range(len(values) + 1)]


def criterion_and_rivals(sample):
    """The paper's criterion without its penalty, and its minimisers at every rank."""
    if sample.design == "matrix_regression":
        inverse = np.linalg.pinv(sample.X)
        rivals = [inverse @ fitted for fitted in truncations(sample.X @ inverse @ sample.y)]
        return lambda A: np.sum((sample.y - sample.X @ A) ** 2), rivals
    T = np.tensordot(sample.y, design_matrices(sample), 1) / len(sample.y)
    assert np.linalg.norm(sample.mu**2 * T - sample.truth, 2) == pytest.approx(sample.noise_level)
    rivals = truncations(sample.mu**2 * T)
    if sample.design == "diagonal":
        supports = (s for r in range(len(T) + 1) for s in combinations(range(len(T)), r))
        rivals = [T * np.isin(np.arange(len(T)), support) for support in supports]
    return lambda A: np.sum(A**2) / sample.mu**2 - 2 * np.sum(T * A), rivals


def test_closed_form_minimises_the_criterion_over_all_ranks(design):
    sample, rng, ranks = DESIGNS[design](2, random_state=0), np.random.default_rng(0), set()
    unpenalised, rivals = criterion_and_rivals(sample)
    for multiple in (0.2, 0.5, 2, 30):
        threshold = multiple * sample.noise_level
        results = closed_form(sample, threshold)
        estimate, penalty = results.matrix.to_numpy(), (threshold / sample.mu) ** 2
        # Multiplying by a matrix near the identity moves the estimate without raising its rank.
        nudges = np.eye(len(estimate)) + 0.01 * rng.standard_normal((20, *[len(estimate)] * 2))
        nudges = nudges * np.eye(len(estimate)) if design == "diagonal" else nudges
        ours, *others = (
            unpenalised(A) + penalty * np.linalg.matrix_rank(A, 1e-9)
            for A in [estimate, *rivals, *nudges @ estimate]
        )
        assert ours == pytest.approx(min(others), rel=1e-9, abs=1e-12)
        assert results.rank == np.linalg.matrix_rank(estimate, 1e-9)
        ranks.add(results.rank)
    assert len(ranks) >= 3


@pytest.mark.parametrize("rho", [1, 1.5])
def test_theorem_2(design, rho):
    ranks = []
    for seed in range(12):
        true_rank, sigma = seed % 4, (0.3, 1, 4)[seed % 3]
        sample = DESIGNS[design](true_rank, sigma=sigma, random_state=seed)
        threshold = 2 * rho * sample.noise_level
        results, penalty = closed_form(sample, threshold), (threshold / sample.mu) ** 2
        loss, slack = sample.loss(results.matrix), 1 / (2 * rho**2 - 1)
        assert results.rank <= (1 + 2 / (4 * rho**2 - 1)) * true_rank
        for r, A in enumerate(truncations(sample.truth)):
            bias = sample.loss(A)
            assert loss**0.5 <= bias**0.5 + 2 * (penalty * max(true_rank / rho**2, r)) ** 0.5 + 1e-9
            assert loss <= (1 + 2 * slack) * bias + 2 * penalty * (1 + slack) * r + 1e-9
        ranks.append(results.rank)
    assert max(ranks) >= 2  # The zero matrix alone would meet the rank bound.


def test_theorem_3(design):
    """Each sample has its own truth, but with the same singular values, so the bounds agree."""
    simulator, (n, shape) = DESIGNS[design].func, DESIGNS[design].args
    options = DESIGNS[design].keywords
    draws = [simulator(12 * n, shape, 2, random_state=seed, **options) for seed in range(12)]
    spread = min(draws[0].truth.shape) * np.mean([sample.noise_level**2 for sample in draws])
    threshold = 2 * np.sqrt(spread)
    fits, penalty = [closed_form(s, threshold) for s in draws], (threshold / draws[0].mu) ** 2
    assert 1 < np.mean([fit.rank for fit in fits]) <= (1 + 2 / 3) * 2
    risk = np.mean([sample.loss(fit.matrix) for sample, fit in zip(draws, fits, strict=True)])
    for r in range(3):
        bias = np.mean([sample.loss(truncations(sample.truth)[r]) for sample in draws])
        assert risk <= 3 * bias + 4 * penalty * max(r, 0.5)
