"""TraceRegression with matrix predictors: the estimates."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeCV

import tracereg as tr
from tracereg.simulate import complete_design
from tracereg.solvers.matrices import averaging


def serial(size, rho):
    return rho ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


def correlated(sample, rho):
    """The same truth and noise on predictors that are correlated along both axes."""
    left, right = (np.linalg.cholesky(serial(size, rho)) for size in sample.truth.shape)
    X = left @ sample.X @ right.T
    return sample.y + np.tensordot(X - sample.X, sample.truth), X


@pytest.mark.parametrize("rho", [0, 0.8])
def test_rank_and_error_match_an_oracle(rho):
    exact, errors = [], np.zeros(2)
    for seed, rank in enumerate((0, 1, 2, 3) * 4):
        sample = complete_design(220, (12, 14), rank, strength=5, random_state=seed)
        y, X = correlated(sample, rho)
        results = tr.TraceRegression(y + 50, X).fit()
        left, _, right = np.linalg.svd(sample.truth)
        tangent = np.minimum.outer(np.arange(12), np.arange(14)) < rank
        design = (left.T @ X @ right.T)[:, tangent]
        errors += sample.loss(results.matrix), np.trace(np.linalg.inv(design.T @ design))
        exact.append(results.rank == rank)
    assert np.mean(exact) >= 0.9
    assert np.sqrt(errors[0] / errors[1]) < 1.15


@pytest.mark.parametrize("n", [70, 400])
@pytest.mark.parametrize("sigma", [0, 1e-7])
def test_recovery_without_noise(n, sigma):
    sample = complete_design(n, (8, 9), 2, sigma=sigma, random_state=0)
    results = tr.TraceRegression(sample.y, sample.X).fit()
    assert results.rank == 2
    assert results.matrix.to_numpy() == pytest.approx(sample.truth, abs=1e-6)


def test_full_rank_without_shrinkage_is_ordinary_least_squares():
    sample = complete_design(80, (3, 4), 3, random_state=0)
    z = sample.X[:, 0, :2] + np.random.default_rng(1).standard_normal((80, 2))
    results = tr.TraceRegression(sample.y, sample.X, z).fit(3, shrink=False)
    ols = sm.OLS(sample.y, np.c_[np.ones(80), z, sample.X.reshape(80, -1)]).fit()
    assert np.r_[results.params, results.matrix.to_numpy().ravel()] == pytest.approx(
        ols.params, abs=1e-5
    )
    assert results.bse.to_numpy() == pytest.approx(ols.bse[:3], rel=1e-3)
    assert results.pvalues.to_numpy() == pytest.approx(ols.pvalues[:3], rel=1e-3)
    assert results.rsquared == pytest.approx(ols.rsquared)


def test_a_threshold_minimises_the_criterion_on_the_observed_design():
    y, X = correlated(complete_design(90, (4, 5), 2, random_state=3), 0.5)

    def least_rss(rank):
        def resid(x):
            return y - np.tensordot(
                X, x[: 4 * rank].reshape(4, rank) @ x[4 * rank :].reshape(rank, 5)
            )

        starts = np.random.default_rng(0).standard_normal((3, 9 * rank))
        return min(2 * least_squares(resid, start).cost for start in starts)

    rss, ranks = np.array([y @ y, *map(least_rss, (1, 2, 3, 4))]), set()
    for threshold in (0.01, 0.4, 3):
        results = tr.TraceRegression(y, X, intercept=False).fit(threshold=threshold)
        ours = np.mean(results.resid**2) + threshold**2 * results.rank
        assert ours == pytest.approx(min(rss / 90 + threshold**2 * np.arange(5)), rel=1e-6)
        ranks.add(results.rank)
    assert len(ranks) == 3


@pytest.mark.parametrize("method", ["refined", "spectral"])
@pytest.mark.parametrize("rank", range(5))
def test_a_fixed_rank_is_the_rank_of_the_matrix(method, rank):
    sample = complete_design(100, (4, 6), 1, random_state=0)
    results = tr.TraceRegression(sample.y, sample.X).fit(rank, method=method)
    assert results.rank == np.linalg.matrix_rank(results.matrix, 1e-9) == rank


def test_closed_form_with_known_covariances_and_mu():
    sample = complete_design(20_000, (3, 4), 1, random_state=0)
    y, X = correlated(sample, 0.6)
    model = tr.TraceRegression(y, 5 * X)
    results = model.fit(
        method="spectral", mu=0.2, row_cov=serial(3, 0.6), column_cov=serial(4, 0.6)
    )
    assert results.rank == 1
    assert 5 * results.matrix.to_numpy() == pytest.approx(sample.truth, abs=0.05)
    assert "worse than a constant" in str(model.fit(method="spectral").summary())


def test_plug_in_noise_level_is_near_the_true_one():
    sample = complete_design(2000, (20, 30), 2, random_state=0)
    model = tr.TraceRegression(sample.y, sample.X, intercept=False)
    results = model.fit(method="spectral")
    assert results.rank == 2
    assert 1 < results.noise_level / sample.noise_level < 1.3
    assert model.fit("klopp", method="spectral").threshold == 2 * results.noise_level


def test_digits_are_predicted_as_well_as_by_tuned_ridge():
    digits = load_digits()
    X, flat, y = digits.images, digits.data, digits.target
    results = tr.TraceRegression(y[::2], X[::2]).fit()
    ridge = RidgeCV(np.geomspace(1e-2, 1e6, 40)).fit(flat[::2], y[::2])
    ours, theirs = (
        np.mean((y[1::2] - p) ** 2) for p in (results.predict(X[1::2]), ridge.predict(flat[1::2]))
    )
    assert ours < 1.005 * theirs
    assert "ridge regression" in str(results.summary())
    assert results.rank == np.linalg.matrix_rank(results.matrix, 1e-9)


@pytest.mark.parametrize(("rank", "averaged"), [(1, False), (10, True)])
def test_large_problems_try_ridge_only_if_the_residuals_hold_signal(monkeypatch, rank, averaged):
    calls, ridge = [], averaging.tuned_ridge
    monkeypatch.setattr(averaging, "_CHEAP_RIDGE", 10)
    monkeypatch.setattr(averaging, "tuned_ridge", lambda *a: calls.append(1) or ridge(*a))
    sample = complete_design(200, (10, 10), rank, strength=rank**-0.5, random_state=0)
    results = tr.TraceRegression(sample.y, sample.X).fit()
    assert bool(calls) == ("ridge" in str(results.summary())) == averaged


def test_intervals_cover_a_covariate_that_is_correlated_with_the_matrices():
    scores = []
    for seed in range(100):
        sample = complete_design(100, (5, 6), 1, random_state=seed)
        z = np.random.default_rng([seed, 1]).standard_normal(100) + sample.X.sum(axis=(1, 2)) / 3
        results = tr.TraceRegression(sample.y + 2 * z, sample.X, z).fit()
        scores.append((results.params["z1"] - 2) / results.bse["z1"])
    assert 0.85 < np.sqrt(np.mean(np.square(scores))) < 1.2


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(-8, 8), st.integers(0, 8))
def test_units_offsets_and_order_do_not_matter(seed, power, spread):
    sample, rng = complete_design(150, (5, 6), 2, random_state=seed), np.random.default_rng(seed)
    units = np.outer(np.geomspace(10.0**-spread, 10.0**spread, 5), np.ones(6))
    rows, order = rng.permutation(150), rng.permutation(6)
    clean = tr.TraceRegression(sample.y, sample.X).fit()
    X = ((sample.X + 1e6) * units)[rows][:, :, order]
    other = tr.TraceRegression(10.0**power * (sample.y[rows] + 1e6), X).fit()
    assert other.rank == clean.rank
    expected = clean.matrix.to_numpy()[:, order]
    assert other.matrix.to_numpy() * units / 10.0**power == pytest.approx(expected, abs=1e-5)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6), st.integers(2, 25), st.integers(1, 4), st.integers(1, 4), st.booleans()
)
def test_any_small_problem_gives_a_consistent_fit(seed, n, m1, m2, shrink):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, (n, m1, m2)) * (rng.random((m1, m2)) < 0.8)
    y = np.tensordot(X, rng.integers(-1, 2, (m1, m2))) + rng.choice([0, 1]) * rng.standard_normal(n)
    rank = rng.choice(np.array(["auto", "auto", 1, min(m1, m2)], object))
    results = tr.TraceRegression(y, X).fit(rank, shrink=shrink)
    assert results.predict(X).to_numpy() == pytest.approx(y - results.resid.to_numpy())
    assert np.sum(results.resid**2) <= n * y.var() + 1e-9
    assert results.rank == np.linalg.matrix_rank(results.matrix, 1e-13)
    assert "Rank" in str(results.summary())
