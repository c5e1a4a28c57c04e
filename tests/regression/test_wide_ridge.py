"""Cross-validation with more predictors than rows, against refits in plain NumPy."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tracereg as tr


def ridge(X, Z, Y, weights, penalties):
    """Coefficients of X and then of Z, and the matrix whose eigenvectors give the components."""
    root = np.sqrt(weights)[:, None]
    on_z = np.linalg.pinv(root * Z)
    x, y = (root * a - root * Z @ (on_z @ (root * a)) for a in (X, Y))
    augmented = np.vstack([x, np.diag(np.sqrt(penalties))])
    B = np.linalg.lstsq(augmented, np.vstack([y, np.zeros((X.shape[1], Y.shape[1]))]))[0]
    return B, on_z * root.T, y.T @ x @ B, x


def held_out_curve(X, Z, Y, weights, fold, penalties_in):
    errors = np.zeros(Y.shape[1] + 1)
    for number in np.unique(fold):
        train, test = fold != number, fold == number
        B, on_z, explained, _ = ridge(
            X[train], Z[train], Y[train], weights[train], penalties_in(train)
        )
        axes = np.linalg.eigh(explained)[1][:, ::-1]
        for rank in range(len(errors)):
            cut = B @ axes[:, :rank] @ axes[:, :rank].T
            fitted = X[test] @ cut + Z[test] @ on_z @ (Y[train] - X[train] @ cut)
            errors[rank] += weights[test] @ np.sum((Y[test] - fitted) ** 2, axis=1)
    return errors / Y.size


@pytest.mark.parametrize(("responses", "decay"), [(4, 0), (30, 0), (4, 3)])
def test_the_curve_is_that_of_refits(rng, responses, decay):
    X = rng.normal(size=(24, 24)) * np.arange(1, 25.0) ** -decay @ rng.normal(size=(24, 60))
    Y = X[:, :2] @ rng.normal(size=(2, responses)) + rng.normal(size=(24, responses))
    z, weights, fold = rng.normal(size=24), rng.uniform(1, 3, 24), np.arange(24) % 5
    data = pd.concat([pd.DataFrame(X).add_prefix("x"), pd.DataFrame(Y).add_prefix("y")], axis=1)
    model = tr.rsc("cols('y*') ~ cols('x*') + Condition(z)", data.assign(z=z), weights=weights)
    penalty = 10.0 ** (1 - 2 * decay)
    curve = model.fit(ridge=penalty, cv=fold).selection["cv_error"]
    variances = np.diag(np.cov(X.T, aweights=weights, ddof=0))
    Z = np.column_stack([np.ones(24), z])
    expected = held_out_curve(X, Z, Y, weights, fold, lambda _: penalty * variances)
    assert_allclose(curve[:16], expected[: len(curve[:16])], rtol=1e-6)


def test_adapted_penalties_are_learned_without_the_fold(rng):
    X = rng.normal(size=(40, 90))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    Y = X[:, :2] @ rng.normal(size=(2, 1)) * 3 + rng.normal(size=(40, 1))
    ones, fold = np.ones((40, 1)), np.arange(40) % 8
    results = tr.ReducedRankRegression(Y, X).fit(1, ridge="auto", cv=fold)
    assert np.ptp(results.penalties) > 0

    def curve(first):
        def adapted(train):
            B, *_, x = ridge(X[train], ones[train], Y[train], ones[train, 0], np.full(90, first))
            df = np.linalg.solve(x.T @ x + first * np.eye(90), x.T @ x).diagonal()
            relevance = B[:, 0] ** 2 / df
            return results.ridge / np.maximum(relevance / relevance.mean(), 1e-6)

        return held_out_curve(X, ones, Y, ones[:, 0], fold, adapted)

    # The first penalty is on the grid, which falls from 30 times the largest eigenvalue.
    squares = np.linalg.svd(X, compute_uv=False)[:-1] ** 2
    high, low = 30 * squares[0], squares[-1] / 100
    grid = np.geomspace(high, low, round(3 * np.log10(high / low)))
    grid = np.r_[grid, low * np.array([1e-1, 1e-2, 1e-4])]
    gaps = [np.abs(curve(first) / results.selection["cv_error"] - 1).max() for first in grid]
    assert min(gaps) < 1e-4


def test_a_level_of_one_fold_decides_nothing(rng):
    X = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 50)) + 0.1 * rng.normal(size=(30, 50))
    Y = X[:, :1] @ rng.normal(size=(1, 4)) + 0.1 * rng.normal(size=(30, 4))
    Y[0] += 5
    data = pd.concat([pd.DataFrame(X).add_prefix("x"), pd.DataFrame(Y).add_prefix("y")], axis=1)
    data["site"] = ["rare"] + ["common"] * 29
    assert tr.rsc("cols('y*') ~ cols('x*') + Condition(site)", data).fit().rank == 1


def test_dask_gives_the_same(rng):
    X, Y = rng.normal(size=(30, 70)), rng.normal(size=(30, 5))
    Y += 2 * X[:, :1]
    eager = tr.ReducedRankRegression(Y, X).fit(ridge="auto")
    lazy = tr.ReducedRankRegression(da.from_array(Y, 8), da.from_array(X, 8)).fit(ridge="auto")
    assert_allclose(lazy.selection["cv_error"], eager.selection["cv_error"])
