"""The diagonal design."""

from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm

import tracereg as tr
from tracereg.simulate import diagonal
from tracereg.solvers.subsets import solver as subsets


def fit(y, X, *args, exog=None, **options):
    return tr.TraceRegression(y, X, exog, structure="diagonal").fit(*args, **options)


def problem(seed):
    rng = np.random.default_rng(seed)
    p, n = rng.integers(2, 9), rng.integers(12, 40)
    X = rng.standard_normal((n, p)) @ (np.eye(p) + rng.uniform(0, 2) * rng.standard_normal((p, p)))
    return X @ (rng.standard_normal(p) * (rng.random(p) < 0.5)) + rng.standard_normal(n), X


def brute_force(y, X):
    """The least sum of squares at each size."""
    y, X = y - y.mean(), X - X.mean(axis=0)
    return [y @ y] + [
        min(
            np.linalg.lstsq(X[:, s], y, rcond=None)[1][0]
            for s in combinations(range(X.shape[1]), size)
        )
        for size in range(1, X.shape[1] + 1)
    ]


@pytest.mark.parametrize(("exhaustive", "share"), [(subsets.EXHAUSTIVE, 1), (0, 0.98)])
def test_matches_brute_force(monkeypatch, exhaustive, share):
    monkeypatch.setattr(subsets, "EXHAUSTIVE", exhaustive)
    matches = []
    for y, X in map(problem, range(50)):
        rss, size = np.array(brute_force(y, X)), X.shape[1] // 2
        penalised, fixed = fit(y, X, threshold=0.3), fit(y, X, size)
        criterion = np.mean(penalised.resid**2) + 0.09 * penalised.rank
        matches += [np.isclose(criterion, min(rss / len(y) + 0.09 * np.arange(len(rss))))]
        matches += [np.isclose(np.sum(fixed.resid**2), rss[size])]
    assert np.mean(matches) >= share


def test_support_is_found_among_more_predictors_than_rows():
    found = []
    for seed, rank in enumerate((0, 1, 5) * 7):
        sample = diagonal(70, 400, rank, strength=2, random_state=seed)
        X = sample.X + sample.X[:, :1]
        results = fit(sample.y + (X - sample.X) @ sample.truth.diagonal(), X)
        found.append(np.array_equal(results.matrix != 0, sample.truth != 0))
    assert np.mean(found) >= 0.9


def test_a_pair_that_is_useless_one_at_a_time():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((60, 10)), rng.standard_normal(60)
    X[:, 1] = X[:, 0] + 0.01 * y
    results = fit(y + 0.1 * rng.standard_normal(60), X)
    assert list(np.flatnonzero(results.coefficients)) == [0, 1]


def test_estimates_are_least_squares_on_the_support():
    sample = diagonal(60, 25, 2, random_state=0)
    support = np.flatnonzero(sample.truth.diagonal())
    z = sample.X[:, support[0]] + np.random.default_rng(1).standard_normal(60)
    results = fit(sample.y, sample.X, exog=z)
    ols = sm.OLS(sample.y, np.c_[np.ones(60), z, sample.X[:, support]]).fit()
    assert np.r_[results.params, results.coefficients.iloc[support]] == pytest.approx(ols.params)
    assert results.conf_int().to_numpy() == pytest.approx(ols.conf_int()[:2])
    assert results.sigma**2 == pytest.approx(ols.scale)


@pytest.mark.parametrize("size", [6, 40])
@pytest.mark.parametrize("sigma", [0, 0.3])
def test_units_copies_and_constants_change_nothing(size, sigma):
    sample = diagonal(50, size, 3, sigma=sigma, random_state=0)
    clean = fit(sample.y, sample.X)
    X = np.c_[sample.X * np.geomspace(1e-8, 1e8, size), sample.X[:, :6], np.full(50, 0.1)]
    other = fit(1e-6 * sample.y, X)
    assert clean.rank == other.rank == 3
    assert 1e6 * other.fittedvalues.to_numpy() == pytest.approx(clean.fittedvalues.to_numpy())


def test_stacks_of_diagonal_matrices_and_formulas_give_the_same_fit():
    sample = diagonal(50, 4, 2, random_state=0)
    stack, table = sample.X[:, :, None] * np.eye(4), fit(sample.y, sample.X)
    model = tr.TraceRegression.from_formula("y ~ lowrank(.)", sample.frame(), structure="diagonal")
    assert model.fit().matrix.equals(table.matrix)
    assert fit(sample.y, stack).predict(stack).to_numpy() == pytest.approx(
        table.fittedvalues.to_numpy()
    )
    with pytest.raises(ValueError, match="must be diagonal"):
        fit(sample.y, stack + 1)


def test_thresholding_under_isometry_finds_the_support():
    sample = diagonal(500, 50, 3, random_state=0)
    results = fit(sample.y, sample.X, method="spectral")
    assert np.array_equal(results.matrix != 0, sample.truth != 0)
    with pytest.raises(ValueError, match="no closed form for correlated"):
        fit(sample.y, sample.X, method="spectral", row_cov=np.ones(50))


def test_a_wide_fit_refuses_its_dense_matrix():
    X = np.random.default_rng(0).standard_normal((20, 20_000))
    results = fit(X[:, 7], X)
    assert list(np.flatnonzero(results.coefficients)) == [7]
    with pytest.raises(ValueError, match="row_factors"):
        _ = results.matrix
    with pytest.raises(ValueError, match="rank must be between 0 and 19"):
        fit(X[:, 7], X, 20)
