"""One small fit of every kind, and all the public numbers that it gives."""

import inspect
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

import tracereg as tr
from tests.families.samples import people


class Case(NamedTuple):
    """``new`` holds the arguments of ``predict``."""

    model: object
    options: dict
    new: tuple


def regressions(rng):
    data = pd.DataFrame(rng.standard_normal((30, 7)), columns=list("uvwabcz"))
    data[["u", "v", "w"]] += np.outer(data.a + data.b, [2, 1, -1])
    data = data.assign(g=list("pqr") * 10, site=np.arange(30) % 10, weight=rng.uniform(1, 3, 30))
    data.index = [f"r{number}" for number in range(30)]
    formula, new = "u + v + w ~ a + b + g + Condition(z)", (data[:3],)
    model = tr.rsc(formula, data)
    yield "rsc_default", Case(model, {}, new)
    yield "rsc_whitened", Case(model, {"scaling": "whiten", "cov_type": "HC3"}, new)
    yield "rsc_clustered", Case(model, {"cov_type": "cluster", "groups": "site"}, new)
    yield "rsc_ridge", Case(model, {"ridge": "auto", "cv": "site"}, new)
    yield "rsc_criterion", Case(model, {"rank": "bic"}, new)
    splits = [(np.arange(20), np.arange(20, 30)), (np.arange(10, 30), np.arange(10))]
    yield "rsc_splits", Case(model, {"rank": "cv", "cv": splits}, new)
    holed = data.assign(a=data.a.mask(data.index == "r4"), weight=data.weight * (data.site > 0))
    model = tr.rsc(f"{formula} + offset(c)", holed, weights="weight")
    yield "rsc_dropped_weighted", Case(model, {}, new)
    model = tr.rsc("u + v ~ a + I(2 * a) + I(0 * b) + Condition(z + I(-z))", data)
    yield "rsc_aliased", Case(model, {"rank": 1}, new)
    holed = data.assign(u=data.u.mask(data.site == 1), v=data.v.mask(data.site < 3))
    yield "rsc_available", Case(tr.rsc(formula, holed, missing="available"), {}, new)
    terms = (
        "bs(center(a), df=4) + cr(b, df=3) + cc(c, df=3):g + poly(z, 2) + np.exp(standardize(z))"
    )
    yield "rsc_transforms", Case(tr.rsc(f"u + v ~ {terms}", data), {"rank": 1}, new)
    Y, X = data[["u", "v", "w"]].to_numpy(), data[["a", "b", "c"]].to_numpy()
    model = tr.ReducedRankRegression(Y, X, data.z.to_numpy(), intercept=False)
    yield "rsc_arrays", Case(model, {"sigma": 1.0}, (X[:3], data.z.to_numpy()[:3]))
    many = X[:10, :1] * rng.standard_normal(210) + rng.standard_normal((10, 210))
    yield "rsc_many_responses", Case(tr.ReducedRankRegression(many, X[:10]), {}, (X[:1],))
    wide = X[:12, :1] + rng.standard_normal((12, 15))
    yield "rsc_many_predictors", Case(tr.ReducedRankRegression(Y[:12], wide), {}, (wide[:3],))


def completions(rng):
    full = 2 * rng.standard_normal((14, 1)) * rng.standard_normal(6)
    full += 0.3 * rng.standard_normal((14, 6))
    table = pd.DataFrame(full, columns=list("abcdef")).mask(rng.random((14, 6)) < 0.15)
    new = ([(0, "a"), (3, "c"), (99, "b")],)
    model = tr.MatrixCompletion(table.assign(constant=2.0, empty=np.nan))
    yield "table_default", Case(model, {"bounds": (-9, 9)}, new)
    options = {"method": "spectral", "rank": 1, "row_probabilities": np.linspace(1, 2, 14)}
    yield "table_spectral", Case(tr.MatrixCompletion(table), options, new)
    x, weights = rng.standard_normal((14, 6)), rng.uniform(1, 2, (14, 6))
    model = tr.MatrixCompletion(table + x, "columns", weights, {"x": x})
    yield "table_exog", Case(model, {}, ({"row": [0, 1], "column": ["a", "b"], "x": [1, 2]},))
    model = tr.MatrixCompletion(scipy.sparse.coo_array(table.fillna(0)), "none")
    yield "table_sparse", Case(model, {"rank": 1}, ([(0, 1), (2, 3)],))
    row, column = np.indices((14, 6)).reshape(2, -1)
    long = pd.DataFrame({"unit": row, "year": 2000 + column, "x": x.ravel(), "w": weights.ravel()})
    long = long.assign(y=table.to_numpy().ravel() + long.x + long.w, size=long.unit**2)
    long = long.iloc[rng.permutation(len(long))]
    formula = "y ~ x + size + offset(w) + lowrank(unit, year)"
    model = tr.MatrixCompletion.from_formula(formula, long, weights="w")
    yield "table_long", Case(model, {}, (long[:3],))


def newer(rng):
    """The kinds of fit that format 1 did not have."""
    walks = rng.standard_normal((40, 10)).cumsum(axis=1) * np.geomspace(1, 9, 40)[:, None]
    unit, year = np.indices(walks.shape).reshape(2, -1)
    long = pd.DataFrame({"y": walks.ravel(), "unit": unit, "year": year, "size": unit % 7})
    long["d"] = (unit < 3) & (year > 6)
    model = tr.MatrixCompletion.from_formula("y ~ size + treated(d) + lowrank(unit, year)", long)
    yield "table_treated", Case(model, {}, (long[5:10],))
    long["x"] = rng.standard_normal(400)
    long["y"] = long["size"] + rng.standard_normal(400) * (0.1 + long.x**2)
    model = tr.MultiTaskRegression.from_formula("y ~ size + lowrank(x, by=unit)", long)
    yield "tasks_uneven", Case(model, {}, (long[:3].assign(unit=[0, 1, 99]),))

    table = people(rng, 40)
    families = {"visits": "negbin", "health": "ordinal", "town": "categorical"}
    model = tr.rsc("visits + health + town ~ income + height", table, family=families)
    yield "rsc_families", Case(model, {}, (table[:3],))
    model = tr.MatrixCompletion(table.mask(rng.random(table.shape) < 0.1))
    yield "table_mixed", Case(model, {}, ([(0, "income"), (1, "owns")],))


def traces(rng):
    X, z = rng.standard_normal((40, 3, 4)), rng.standard_normal(40)
    y = z + 2 * X[:, 0, 0] + 0.5 * rng.standard_normal(40)
    data = pd.DataFrame({"y": y, "z": z, "image": list(X), "shift": np.arange(40) / 9})
    data.loc[5, "z"] = np.nan
    formula = "y ~ z + I(2 * z) + offset(shift) + lowrank(image)"
    yield "trace_dropped", Case(tr.TraceRegression.from_formula(formula, data), {}, (data[:3],))
    model, new = tr.TraceRegression(y, X, z, row_labels=list("abc")), (X[:3], z[:3])
    yield "trace_arrays", Case(model, {"rank": 3}, new)
    yield "trace_spectral", Case(model, {"method": "spectral"}, new)
    yield "trace_threshold", Case(model, {"threshold": 0.5}, new)
    spread = y + np.tensordot(X, np.eye(3, 4)[::-1]) + 2 * rng.standard_normal(40)
    yield "trace_ridge", Case(tr.TraceRegression(spread, X), {}, (X[:3],))
    model = tr.TraceRegression(y, X[:, 0], z, structure="diagonal")
    yield "diagonal_default", Case(model, {}, (X[:3, 0], z[:3]))
    yield "diagonal_spectral", Case(model, {"method": "spectral"}, (X[:3, 0], z[:3]))


def tasks(rng):
    data = pd.DataFrame(rng.standard_normal((60, 5)), columns=list("yabcz"))
    data["task"] = list("pqrstu") * 10
    data["y"] += data.z + 2 * data.a * np.tile(np.arange(6) - 2, 10)
    data.loc[7, "a"] = np.nan
    model = tr.MultiTaskRegression.from_formula("y ~ z + lowrank(a + b + c, by=task)", data)
    yield "tasks_default", Case(model, {}, (data[:3],))
    yield "tasks_fixed", Case(model, {"rank": 3}, (data[:3],))
    yield "tasks_spectral", Case(model, {"method": "spectral", "rank": 1}, (data[:3],))
    X, task = data[["a", "b"]].to_numpy(), np.arange(60) % 6
    model = tr.MultiTaskRegression(data.y.to_numpy(), X, task, intercept=False)
    yield "tasks_arrays", Case(model, {"shrink": False}, (X[:3], task[:3]))


def cases():
    makers = (regressions, completions, traces, tasks, newer)
    return {name: case for make in makers for name, case in make(np.random.default_rng(0))}


def calls(name, new):
    """The methods whose answers are kept, each with its arguments."""
    asked = {"predict": new, "get_prediction": new, "conf_int": (), "cov_params": ()}
    if name.startswith("rsc"):
        asked |= {"transform": new, "anova": ("terms", 19), "get_influence": ()}
        asked |= {"rank_test": (), "compare_ranks": ()}
    if name.startswith("table"):
        asked |= {"complete": (), "cross_validate": (2,), "treatment_effect": ()}
    return asked


def public_numbers(results, name, new):
    """Every property and every kept call that answers, as {name: {"values", "labels"}}."""
    answers = {}
    for member, _ in inspect.getmembers(type(results), lambda x: isinstance(x, property)):
        with suppress(ValueError):
            if not member.startswith("_"):
                answers[member] = getattr(results, member)
    for method, arguments in calls(name, new).items():
        with suppress(ValueError):
            if hasattr(results, method):
                answers[method] = getattr(results, method)(*arguments)
    if "get_prediction" in answers:
        answers["get_prediction"] = answers["get_prediction"].summary_frame().iloc[:, :6]
    if "treatment_effect" in answers:
        del answers["treatment_effect"]["term"]
    for column, values in answers.pop("selection").items():
        answers[f"selection.{column}"] = values
    return {member: _as_json(answer) for member, answer in answers.items()}


def _as_numbers(column):
    is_numeric = pd.api.types.is_numeric_dtype(column) or column.dtype == object
    return column.astype(float) if is_numeric else pd.factorize(column, sort=True)[0]


def _as_json(answer):
    if isinstance(answer, str):
        return {"values": answer, "labels": []}
    # Of very long tables, the corner stands for the whole.
    if isinstance(answer, pd.Series | pd.DataFrame):
        answer = answer.iloc[(slice(40), slice(8))[: answer.ndim]]
    labels = [list(map(str, axis)) for axis in getattr(answer, "axes", [])]
    if isinstance(answer, pd.Series | pd.DataFrame):  # Levels are kept as their positions.
        answer = pd.DataFrame(answer).apply(_as_numbers)
    values = [float(f"{value:.11g}") for value in np.asarray(answer, float).flat]
    return {"values": values, "labels": labels}
