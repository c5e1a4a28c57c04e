"""Serial rows in trace and multi-task regression."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, toeplitz
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal

import tracereg as tr
from tests.models import autoregressive


def panel(rng, length=60, tasks=10, rho=0.5, signal=1.0, of_predictors=0.9):
    """Task after task, with slopes of rank 1."""
    task = np.repeat(np.arange(tasks), length)
    X = np.vstack([autoregressive(rng, of_predictors, length, 2) for _ in range(tasks)])
    noise = np.concatenate([autoregressive(rng, rho, length) for _ in range(tasks)])
    slopes = signal * np.outer([1, -0.5], rng.normal(1, 1, tasks))
    return np.sum(X * slopes.T[task], axis=1) + task + noise, X, task


def images(rng, rho=0.5, signal=1.0, shape=(3, 4), of_predictors=0.9):
    X = autoregressive(rng, of_predictors, 150, *shape)
    return signal * X[:, 0].sum(axis=1) + autoregressive(rng, rho, 150), X


def correlations(rho, length, tasks=1):
    return block_diag(*[toeplitz(rho ** np.arange(length))] * tasks)


@pytest.mark.parametrize("length", [5, 40])
def test_unrelated_panels_have_no_rank(rng, length):
    samples = (panel(rng, length, 300 // length, rho=0.9, signal=0) for _ in range(6))
    assert sum(tr.MultiTaskRegression(*sample).fit().rank > 0 for sample in samples) <= 1


@pytest.mark.parametrize("shape", [(3, 4), (9, 9)])
def test_unrelated_series_of_matrices_have_no_rank(rng, shape):
    samples = (images(rng, rho=0.9, signal=0, shape=shape) for _ in range(5))
    assert sum(tr.TraceRegression(*sample).fit().rank > 0 for sample in samples) <= 1


def test_the_correlation_maximises_the_restricted_likelihood(rng):
    y, X, task = panel(rng, length=12, tasks=8)
    design = block_diag(*(sm.add_constant(X[task == t]) for t in range(8)))

    def deviance(rho):
        fit = sm.GLS(y, design, correlations(rho, 12, 8)).fit()
        of_design = np.linalg.slogdet(fit.normalized_cov_params)[1]
        return fit.df_resid * np.log(fit.ssr) - of_design + 88 * np.log1p(-(rho**2))

    expected = minimize_scalar(deviance, bounds=(-0.99, 0.99), method="bounded").x
    results = tr.MultiTaskRegression(y, X, task).fit(shrink=False, serial=True)
    assert results.serial == pytest.approx(expected, abs=1e-3)


def test_a_given_correlation_is_generalized_least_squares(rng):
    y, X, task = panel(rng, length=12, tasks=4)
    weights = rng.uniform(0.5, 2, len(y))
    design = block_diag(*(sm.add_constant(X[task == t]) for t in range(4)))
    cov = correlations(0.6, 12, 4) / np.sqrt(np.outer(weights, weights))
    expected = sm.GLS(y, design, cov).fit()
    model = tr.MultiTaskRegression(y, X, task, weights=weights)
    results = model.fit(2, shrink=False, serial=0.6, tol=1e-6)
    assert_allclose(results.task_params.T.to_numpy().ravel(), expected.params, atol=1e-4)
    assert_allclose(results.task_bse.T.to_numpy().ravel(), expected.bse, rtol=1e-3)
    noise = multivariate_normal(cov=cov * expected.ssr / len(y))
    assert results.llf == pytest.approx(noise.logpdf(expected.resid))
    about_mean = y - np.average(y, weights=weights)
    assert results.rsquared == pytest.approx(
        1 - weights @ expected.resid**2 / (weights @ about_mean**2)
    )


def test_short_series_keep_their_levels_and_get_wider_errors(rng):
    model = tr.MultiTaskRegression(*panel(rng, length=25, rho=0.95, signal=2))
    results, independent = model.fit(1), model.fit(1, serial=False)
    assert_allclose(results.task_params, independent.task_params)
    assert (results.matrix_bse > 1.5 * independent.matrix_bse).all(axis=None)
    assert results.serial == 0
    assert "which the estimate ignores" in str(results.summary())
    assert model.fit().bootstrap(3).rank_frequencies.index.min() > 0


@pytest.mark.parametrize("by", ["response", "predictor", "its rough copy"])
def test_sorted_rows_are_not_a_series(rng, by):
    y, X, task = panel(rng, rho=0, of_predictors=0, signal=0.5)
    keys = {"response": y, "predictor": X[:, 0], "its rough copy": y + rng.normal(0, 0.3, len(y))}
    order = np.argsort(keys[by])
    assert tr.MultiTaskRegression(y[order], X[order], task[order]).fit().options.serial == 0


@pytest.mark.parametrize("index", [["day"], ["task", "day"]])
def test_a_time_index_orders_each_task(rng, index):
    y, X, task = panel(rng)
    days = np.tile(pd.date_range("2000", periods=60), 10)
    data = pd.DataFrame({"y": y, "a": X[:, 0], "b": X[:, 1], "unit": task, "task": task})
    data = data.assign(day=days).set_index(index).sample(frac=1, random_state=0)
    results = tr.MultiTaskRegression.from_formula("y ~ lowrank(a + b, by=unit)", data).fit()
    expected = tr.MultiTaskRegression(y, X, task).fit()
    assert results.serial == expected.serial > 0.4
    assert results.llf == pytest.approx(expected.llf)


def test_refits_and_files_keep_the_correlation(rng, tmp_path):
    results = tr.TraceRegression(*images(rng, rho=0.7, signal=2)).fit()
    assert f"serial correlation {results.serial:g}\n" in str(results.summary())
    results.save(tmp_path / "fit")
    loaded = tr.load(tmp_path / "fit")
    assert loaded.serial == results.serial > 0.5
    assert loaded.bootstrap(40).bse.iloc[0] == pytest.approx(results.bse.iloc[0], rel=0.35)
    assert loaded.cross_validate().coverage["model"] > 0.85


def test_new_tasks_are_filtered_too(rng):
    y, X, task = panel(rng, tasks=20)
    whole = tr.MultiTaskRegression(y, X, task).fit()
    old = task < 19
    results = tr.MultiTaskRegression(y[old], X[old], task[old]).fit()
    extended = results.with_tasks(X[~old], y[~old], task[~old])
    assert_allclose(extended.task_bse[19], whole.task_bse[19], rtol=0.2)


def test_what_cannot_be_filtered_is_refused(rng):
    y, X, task = panel(rng, length=2)
    with pytest.raises(ValueError, match="closed form"):
        tr.MultiTaskRegression(y, X, task).fit(method="spectral", serial=0.5)
    with pytest.raises(ValueError, match="needs residuals"):
        tr.MultiTaskRegression(y, X, task).fit(serial=True)
