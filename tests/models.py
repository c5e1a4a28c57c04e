"""A small data set for each model, with a covariate ``z``."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import tracereg as tr


class Example(NamedTuple):
    from_formula: Callable
    formula: str
    data: pd.DataFrame

    def model(self, data=None, **arguments):
        return self.from_formula(self.formula, self.data if data is None else data, **arguments)

    @property
    def responses(self):
        return ["u", "v", "w"] if "u" in self.data else "y"


def regression(rng):
    data = pd.DataFrame(rng.standard_normal((60, 7)), columns=list("uvwabcz"))
    data[["u", "v", "w"]] += 2 * data[["a", "b", "c"]].to_numpy()
    return Example(tr.rsc, "u + v + w ~ a + b + c + Condition(z)", data)


def completion(rng):
    cells = pd.MultiIndex.from_product([range(40), list("pqr")], names=["row", "column"])
    data = cells.to_frame(False).assign(z=rng.standard_normal(120), y=5 * rng.standard_normal(120))
    formula = "y ~ z + lowrank(row, column)"
    return Example(tr.MatrixCompletion.from_formula, formula, data.drop([4, 17, 90]))


def trace(rng):
    images = rng.standard_normal((90, 3, 4))
    z = rng.standard_normal(90)
    y = z + 2 * np.trace(images, axis1=1, axis2=2) + rng.standard_normal(90)
    data = pd.DataFrame({"y": y, "z": z, "image": list(images)})
    return Example(tr.TraceRegression.from_formula, "y ~ z + lowrank(image)", data)


def multitask(rng):
    data = pd.DataFrame(rng.standard_normal((160, 5)), columns=list("yabcz"))
    data["task"] = list(range(8)) * 20
    data["y"] += np.sum(2 * rng.standard_normal((8, 3))[data.task] * data[["a", "b", "c"]], axis=1)
    formula = "y ~ z + lowrank(a + b + c, by=task)"
    return Example(tr.MultiTaskRegression.from_formula, formula, data)


def diagonal(rng):
    def from_formula(formula, data, **arguments):
        return tr.TraceRegression.from_formula(formula, data, structure="diagonal", **arguments)

    X = rng.standard_normal((70, 5))
    z = rng.standard_normal(70)
    data = pd.DataFrame({"y": z + X[:, :3].sum(axis=1) + rng.standard_normal(70), "z": z})
    return Example(from_formula, "y ~ z + lowrank(x)", data.assign(x=list(X)))


MODELS = [regression, completion, trace, multitask, diagonal]


def autoregressive(rng, rho, length, *shape):
    """Stationary series of variance 1, along the first axis."""
    values = rng.normal(size=(length, *shape))
    for time in range(1, length):
        values[time] = rho * values[time - 1] + np.sqrt(1 - rho**2) * values[time]
    return values
