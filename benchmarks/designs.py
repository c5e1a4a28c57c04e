"""Matrix predictors, many tasks and the diagonal design. Errors are of the coefficients."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LassoCV, OrthogonalMatchingPursuitCV, RidgeCV

import tracereg as tr
from benchmarks.harness import Case, R, inputs, relative_error, size


def cp_regression(y, X, rank):
    from tensorly.regression import CPRegressor

    return CPRegressor(rank, verbose=0, random_state=0).fit(X, y).weight_tensor_


def designs_with_matrices():
    """Matrix predictors, beside peers of which tensorly is given the rank"""
    for count, side, rank in inputs((300, 12, 3), (2_000, 64, 3), (20_000, 32, 3)):
        rng = np.random.default_rng(5)
        X = rng.standard_normal((count, side, side))
        A = rng.standard_normal((side, rank)) @ rng.standard_normal((rank, side))
        y, flat = np.tensordot(X, A) + rng.standard_normal(count), X.reshape(count, -1)
        peers = {
            "tensorly": partial(cp_regression, y, X, rank),
            "RidgeCV": lambda y=y, flat=flat, A=A: RidgeCV().fit(flat, y).coef_.reshape(A.shape),
        }
        model = partial(tr.TraceRegression.from_formula, "y ~ 0 + lowrank(X)", {"y": y, "X": X})
        ours = {
            "formula": lambda model=model: model().fit().matrix,
            "arrays": partial(_matrix, y, X),
            "spectral": partial(_matrix, y, X, method="spectral"),
        }
        name = f"{count:,} of {side} x {side}"
        yield Case("Matrix predictors", name, ours, peers, relative_error(A), count < 20_000)
        predict = partial(tr.TraceRegression(y, X).fit().predict, X)
        yield Case("Prediction", name, predict, {"tensordot": partial(np.tensordot, X, A)})


def _matrix(y, X, **options):
    """Without an intercept, because tensorly has none."""
    return tr.TraceRegression(y, X, intercept=False).fit(**options).matrix


def designs_with_tasks():
    """Tasks of 50 rows at rank 3, beside least squares for each task"""
    for tasks, p in inputs((100, 10), (5_000, 30)):
        rng = np.random.default_rng(6)
        X, task = rng.standard_normal((50 * tasks, p)), np.repeat(np.arange(tasks), 50)
        A = rng.standard_normal((p, 3)) @ rng.standard_normal((3, tasks))
        y = np.einsum("ij,ji->i", X, A[:, task]) + rng.standard_normal(len(X))
        data = pd.DataFrame(X).add_prefix("x").assign(y=y, task=task)
        ours = {
            "formula": lambda data=data: _tasks(data).matrix,
            "arrays": lambda y=y, X=X, task=task: tr.MultiTaskRegression(y, X, task).fit().matrix,
        }
        peer = partial(_each_task, X.reshape(tasks, 50, p), y.reshape(tasks, 50))
        name, error = f"{tasks:,} tasks of 50 x {p}", relative_error(A)
        yield Case("Multi-task regression", name, ours, {"lstsq by task": peer}, error, tasks > 100)
        peers = {"einsum": lambda X=X, A=A, task=task: np.einsum("ij,ij->i", X, A.T[task])}
        yield Case("Prediction", name, partial(_tasks(data).predict, data), peers)


def designs_as_mixed_models():
    """Random intercepts and slopes with a covariate of whole tasks, beside lme4"""
    formula = "y ~ x + arm + lowrank(x, by=task)"
    for tasks in inputs(30, 20_000):
        rng = np.random.default_rng(8)
        task = np.repeat(np.arange(tasks), 10)
        level, slope = rng.standard_normal((2, tasks))[:, task]
        x, noise = rng.standard_normal((2, len(task)))
        y = level + task % 2 + (1 + slope / 2) * x + noise
        data = pd.DataFrame({"y": y, "x": x, "arm": task % 2, "task": task})
        setup = "d <- setNames(as.data.frame(d), c('y', 'x', 'arm', 'task'))"
        peer = R("lme4", "lmer(y ~ x + arm + (x | task), d)", {"d": data.to_numpy()}, setup)
        models = {
            "formula": partial(tr.MultiTaskRegression.from_formula, formula, data),
            "arrays": partial(tr.MultiTaskRegression, y, x[:, None], task, np.c_[x, task % 2]),
        }
        ours = {name: lambda model=model: model().fit() for name, model in models.items()}
        yield Case("Random slopes", f"{tasks:,} tasks of 10 rows", ours, {"lmer": peer}, headline=1)


def _tasks(data):
    return tr.MultiTaskRegression.from_formula("y ~ lowrank(cols('x*'), by=task)", data).fit()


def _each_task(X, y):
    return np.column_stack(
        [np.linalg.lstsq(*task, rcond=None)[0] for task in zip(X, y, strict=True)]
    )


def designs_with_vectors():
    """The diagonal design, with 8 of the coefficients not zero"""
    for rows, p in inputs((200, 20), (300, 3_000), (20_000, 300)):
        rng = np.random.default_rng(7)
        X = rng.standard_normal((rows, p)) + 0.7 * rng.standard_normal((rows, 1))
        beta = np.r_[np.ones(8), np.zeros(p - 8)]
        y = X @ beta + rng.standard_normal(rows)
        peers = {
            x.__name__: lambda x=x, X=X, y=y: x().fit(X, y).coef_
            for x in (LassoCV, OrthogonalMatchingPursuitCV)
        }
        data = pd.DataFrame(X).add_prefix("x").assign(y=y)
        ours = {
            "formula": partial(_subset, tr.TraceRegression.from_formula, "y ~ lowrank(.)", data),
            "arrays": partial(_subset, tr.TraceRegression, y, X),
        }
        yield Case("Best subset", size(X.shape), ours, peers, relative_error(beta), p > rows)


def _subset(model, *arguments):
    return model(*arguments, structure="diagonal").fit().coefficients


GROUPS = [designs_with_matrices, designs_with_tasks, designs_as_mixed_models, designs_with_vectors]
