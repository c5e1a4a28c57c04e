"""Responses of each family, for given links."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

from tests.models import Example

CUTS = np.array([-1.0, 0.2, 1.5])
# What a model is told, for each way of drawing.
ARGUMENTS = {
    "binomial": {"family": "binomial"},
    "trials": {"family": "binomial", "trials": 8},
    "poisson": {"family": "poisson"},
    "overdispersed": {"family": "poisson"},
    "negbin": {"family": "negbin"},
    "ordinal": {"family": "ordinal"},
}


def drawn(rng, kind, eta, correlation=0.0):
    """The noise has this correlation between the columns of a row, on the normal scale."""
    shared = rng.normal(size=(len(eta),) + (1,) * (eta.ndim - 1))
    normal = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=eta.shape)
    level = stats.norm.cdf(normal)
    if kind == "binomial":
        return 1.0 * (level > expit(-eta))
    if kind == "trials":
        return stats.binom.ppf(level, 8, rng.beta(5 * expit(eta), 5 * expit(-eta)))
    if kind == "ordinal":
        return 1.0 + np.sum(level[..., None] > expit(CUTS - eta[..., None]), axis=-1)
    if kind == "poisson":
        return stats.poisson.ppf(level, np.exp(eta))
    return stats.nbinom.ppf(level, 1.5, 1.5 / (1.5 + np.exp(eta)))


def mean_of(kind, eta):
    if kind == "ordinal":
        return 1 + expit(eta[..., None] - CUTS).sum(axis=-1)
    return expit(eta) if kind in ("binomial", "trials") else np.exp(eta)


def low_rank(rng, rows, columns, rank):
    """With equal singular values, and entries of variance ``rank``."""
    left, right = (np.linalg.qr(rng.normal(size=(x, rank)))[0] for x in (rows, columns))
    return left @ right.T * np.sqrt(rows * columns)


def with_family(rng, example, kind):
    """The example, with its standardized responses as the links of new ones."""
    values = example.data[example.responses]
    eta = np.asarray((values - values.mean()) / values.std())
    data = example.data.copy()
    data[example.responses] = drawn(rng, kind, eta)

    def from_formula(formula, data, **arguments):
        return example.from_formula(formula, data, **ARGUMENTS[kind] | arguments)

    return Example(from_formula, example.formula, data)


def people(rng, size=300):
    """A table with a column of each type, all of which go with one trait."""
    trait = rng.normal(size=size)

    def noisy():
        return trait + 0.5 * rng.normal(size=size)

    return pd.DataFrame(
        {
            "income": np.exp(noisy() / 2),
            "height": (170 + 9 * noisy()).astype("float32"),
            "visits": pd.array(rng.poisson(np.exp(1 + trait / 2)), "Int64"),
            "town": np.array(["Ayr", "Bath", "Cork"])[np.digitize(noisy(), [-0.5, 0.5])],
            "owns": pd.array(noisy() > 0.5, "boolean"),
            "health": pd.cut(noisy(), [-9, -1, 0, 1, 9], labels=["poor", "fair", "good", "best"]),
            "job": pd.Categorical(np.where(noisy() > 0, "paid", "none"), ["paid", "none", "other"]),
        }
    )
