"""Matrix predictors, many tasks and the diagonal design. Errors are of the coefficients."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LassoCV, OrthogonalMatchingPursuitCV, RidgeCV

import tracereg as tr
from benchmarks.harness import Case, R, relative_error


def cp_regression(y, X, rank):
    from tensorly.regression import CPRegressor

    return CPRegressor(rank, verbose=0, random_state=0).fit(X, y).weight_tensor_


def designs_with_matrices():
    """Matrix predictors, beside peers of which tensorly is given the rank"""
    cases = (300, 12, 3), (2_000, 64, 1), (2_000, 64, 3), (2_000, 64, 5), (20_000, 32, 3)
    for count, side, rank in cases:
        rng = np.random.default_rng(5)
        X = rng.standard_normal((count, side, side))
        A = rng.standard_normal((side, rank)) @ rng.standard_normal((rank, side))
        y, flat = np.tensordot(X, A) + rng.standard_normal(count), X.reshape(count, -1)
        peers = {
            "tensorly": partial(cp_regression, y, X, rank),
            "RidgeCV": lambda y=y, flat=flat, A=A: RidgeCV().fit(flat, y).coef_.reshape(A.shape),
        }
        name, error = f"{count:,} of {side} x {side}, rank {rank}", relative_error(A)
        yield Case(name, partial(_matrix, y, X), peers, error)
    yield Case("the last, spectral", partial(_matrix, y, X, method="spectral"), {}, error)
    yield Case("predict 20,000 matrices", partial(tr.TraceRegression(y, X).fit().predict, X))


def _matrix(y, X, **options):
    """Without an intercept, because tensorly has none."""
    return tr.TraceRegression(y, X, intercept=False).fit(**options).matrix


def designs_with_tasks():
    """Tasks of 50 rows at rank 3, beside least squares for each task"""
    for tasks, p in ((100, 10), (1_000, 50), (10_000, 50)):
        rng = np.random.default_rng(6)
        X, task = rng.standard_normal((50 * tasks, p)), np.repeat(np.arange(tasks), 50)
        A = rng.standard_normal((p, 3)) @ rng.standard_normal((3, tasks))
        y = np.einsum("ij,ji->i", X, A[:, task]) + rng.standard_normal(len(X))
        data = pd.DataFrame(X).add_prefix("x").assign(y=y, task=task)
        peers = {"NumPy": partial(_each_task, X.reshape(tasks, 50, p), y.reshape(tasks, 50))}
        yield Case(
            f"{tasks:,} tasks, {p} predictors",
            lambda data=data: _tasks(data).matrix,
            peers,
            relative_error(A),
        )
    yield Case("predict 500,000 rows", partial(_tasks(data).predict, data))


def designs_as_mixed_models():
    """Random intercepts and slopes with a covariate of whole tasks, beside lme4"""
    formula = "y ~ x + arm + lowrank(x, by=task)"
    for tasks, size in ((30, 10), (1_000, 20), (20_000, 10)):
        rng = np.random.default_rng(8)
        task = np.repeat(np.arange(tasks), size)
        level, slope = rng.standard_normal((2, tasks))[:, task]
        x, noise = rng.standard_normal((2, len(task)))
        y = level + task % 2 + (1 + slope / 2) * x + noise
        data = pd.DataFrame({"y": y, "x": x, "arm": task % 2, "task": task})
        setup = "d <- setNames(as.data.frame(d), c('y', 'x', 'arm', 'task'))"
        peer = R("lme4", "lmer(y ~ x + arm + (x | task), d)", {"d": data.to_numpy()}, setup)
        yield Case(
            f"{tasks:,} tasks of {size} rows",
            lambda data=data: tr.MultiTaskRegression.from_formula(formula, data).fit(),
            {"lme4": peer},
        )


def _tasks(data):
    return tr.MultiTaskRegression.from_formula("y ~ lowrank(cols('x*'), by=task)", data).fit()


def _each_task(X, y):
    return np.column_stack(
        [np.linalg.lstsq(*task, rcond=None)[0] for task in zip(X, y, strict=True)]
    )


def designs_with_vectors():
    """The diagonal design, with 8 of the coefficients not zero"""
    for rows, p in ((200, 20), (300, 3_000), (20_000, 300)):
        rng = np.random.default_rng(7)
        X = rng.standard_normal((rows, p)) + 0.7 * rng.standard_normal((rows, 1))
        beta = np.r_[np.ones(8), np.zeros(p - 8)]
        y = X @ beta + rng.standard_normal(rows)
        peers = {
            x.__name__: lambda x=x, X=X, y=y: x().fit(X, y).coef_
            for x in (LassoCV, OrthogonalMatchingPursuitCV)
        }
        yield Case(f"{rows:,} x {p:,}", partial(_subset, y, X), peers, relative_error(beta))


def _subset(y, X):
    return tr.TraceRegression(y, X, structure="diagonal").fit().coefficients


GROUPS = [designs_with_matrices, designs_with_tasks, designs_as_mixed_models, designs_with_vectors]
