"""Data from the five designs of Klopp (2011), with the truth that made them.

In each, ``y_i = <X_i, A> + noise``. The noise is Gaussian with standard deviation ``sigma``. ``A``
has ``rank`` singular values equal to ``strength``, with random singular vectors.

Examples
--------
>>> import tracereg as tr
>>> sample = tr.simulate.complete_design(2000, (8, 10), rank=2, random_state=0)
>>> model = tr.TraceRegression(sample.y, sample.X, intercept=False)
>>> results = model.fit(method="spectral", threshold=2 * sample.noise_level)
>>> results.rank <= (1 + 2 / 3) * 2  # Theorem 2
True
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tracereg.arguments import Seed, check_choice, check_integer, check_nonnegative, check_size
from tracereg.linalg.arrays import Array, Indices

__all__ = [
    "Simulation",
    "column_masks",
    "complete_design",
    "completion",
    "diagonal",
    "matrix_regression",
]


@dataclass(frozen=True, eq=False)
class Simulation:
    """One data set, and what only a simulation can know about it.

    Attributes
    ----------
    design : str
        The name of the function that made it.
    y, X : ndarray
        The response and the predictors, shaped as that function says.
    truth : ndarray, (m1, m2)
        The paper's A0.
    mu : float
        The constant of isometry: ``|A|_Π = |A| / mu``. It is 1 for matrix regression.
    noise_level : float
        The paper's Δ in this sample, on the scale of a closed-form fit's ``singular_values``:
        ``mu**2 * Δ``, or for matrix regression the largest singular value of the projected noise.
    task : ndarray or None
        For column masks, the task of each row.
    """

    design: str
    y: Array
    X: Array | Indices
    truth: Array
    mu: float
    noise_level: float
    task: Indices | None = None

    def loss(self, estimate: ArrayLike) -> float:
        """The squared error in the paper's norm, ``|estimate - truth|²_Π``.

        For matrix regression it is the sum of squares of ``X @ (estimate - truth)``.
        """
        if np.shape(estimate) != self.truth.shape:
            raise ValueError(
                f"estimate must have shape {self.truth.shape}, not {np.shape(estimate)}."
            )
        error = np.asarray(estimate) - self.truth
        if self.design == "matrix_regression":
            error = self.X @ error
        return float(np.sum(error**2) / self.mu**2)

    def frame(self) -> pd.DataFrame | dict[str, Array | Indices]:
        """The data for a formula, with the names that each function gives."""
        if self.design == "complete_design":
            return {"y": self.y, "X": self.X}
        if self.design == "completion":
            return pd.DataFrame({"y": self.y, "row": self.X[:, 0], "column": self.X[:, 1]})
        responses = _numbered(self.y, "y") if self.y.ndim == 2 else pd.DataFrame({"y": self.y})
        frame = responses.join(_numbered(self.X, "x"))
        return frame if self.task is None else frame.assign(task=self.task)


def complete_design(
    n: int,
    shape: tuple[int, int],
    rank: int,
    *,
    entries: str = "gaussian",
    strength: float = 1.0,
    sigma: float = 1.0,
    random_state: Seed = None,
) -> Simulation:
    """Matrices of independent ``"gaussian"`` or ``"rademacher"`` entries, for `TraceRegression`.

    ``X`` is (n, m1, m2), and ``frame()`` is a mapping with ``y`` and ``X``.
    """
    check_choice("entries", entries, ("gaussian", "rademacher"))
    rng, truth, noise = _start(n, shape, rank, strength, sigma, random_state)
    check_size(n, truth.size, "The matrices", "Lower n.")
    size = (n, *shape)
    X = rng.standard_normal(size) if entries == "gaussian" else rng.choice([-1.0, 1.0], size)
    y = np.tensordot(X, truth) + noise
    noise_level = _distance(np.tensordot(y, X, 1) / n, truth)
    return Simulation("complete_design", y, X, truth, 1.0, noise_level)


def column_masks(
    n: int,
    shape: tuple[int, int],
    rank: int,
    *,
    strength: float | None = None,
    sigma: float = 1.0,
    random_state: Seed = None,
) -> Simulation:
    """Rows of m1 Gaussian predictors, each in one of m2 tasks at random, for `MultiTaskRegression`.

    ``X`` is (n, m1), and ``frame()`` has ``y``, ``x1``, ``x2``, ... and ``task``. The default
    ``strength``, ``sqrt(m2)``, gives each component a variance of 1 in the response.
    """
    mu = float(np.sqrt(_checked(shape)[1]))
    strength = mu if strength is None else strength
    rng, truth, noise = _start(n, shape, rank, strength, sigma, random_state)
    check_size(n, shape[0], "The predictors", "Lower n.")
    X = rng.standard_normal((n, shape[0]))
    task = rng.integers(shape[1], size=n)
    y = np.einsum("ij,ji->i", X, truth[:, task]) + noise
    sums = np.array([np.bincount(task, y * column, shape[1]) for column in X.T])
    return Simulation("column_masks", y, X, truth, mu, _distance(mu**2 / n * sums, truth), task)


def completion(
    n: int,
    shape: tuple[int, int],
    rank: int,
    *,
    strength: float | None = None,
    sigma: float = 1.0,
    random_state: Seed = None,
) -> Simulation:
    """Cells drawn uniformly with replacement, for `MatrixCompletion`.

    ``X`` is (n, 2), the row and column of each cell, and ``frame()`` has ``y``, ``row`` and
    ``column``. The default ``strength``, ``sqrt(m1 * m2)``, gives each component a variance of 1.
    """
    mu = float(np.sqrt(np.prod(_checked(shape))))
    strength = mu if strength is None else strength
    rng, truth, noise = _start(n, shape, rank, strength, sigma, random_state)
    cells = rng.integers(truth.size, size=n)
    y = truth.ravel()[cells] + noise
    sums = np.bincount(cells, y, truth.size).reshape(shape)
    X = np.column_stack(np.unravel_index(cells, shape))
    return Simulation("completion", y, X, truth, mu, _distance(mu**2 / n * sums, truth))


def matrix_regression(
    n: int,
    shape: tuple[int, int],
    rank: int,
    *,
    strength: float = 1.0,
    sigma: float = 1.0,
    random_state: Seed = None,
) -> Simulation:
    """Rows of m2 responses to m1 Gaussian predictors, for `ReducedRankRegression`.

    ``y`` is (n, m2) and ``X`` is (n, m1); ``frame()`` has ``y1``, ``y2``, ..., ``x1``, ``x2``, ...
    """
    rng, truth, _ = _start(n, shape, rank, strength, sigma, random_state)
    check_size(n, sum(shape), "The data", "Lower n.")
    X = rng.standard_normal((n, shape[0]))
    noise = sigma * rng.standard_normal((n, shape[1]))
    noise_level = float(np.linalg.norm(np.linalg.qr(X)[0].T @ noise, 2))
    return Simulation("matrix_regression", X @ truth + noise, X, truth, 1.0, noise_level)


def diagonal(
    n: int,
    size: int,
    rank: int,
    *,
    strength: float = 1.0,
    sigma: float = 1.0,
    random_state: Seed = None,
) -> Simulation:
    """``size`` Gaussian predictors of which ``rank`` matter, for ``structure="diagonal"``.

    ``X`` is (n, size), the diagonals, and ``frame()`` has ``y``, ``x1``, ``x2``, ...
    """
    rng, truth, noise = _start(n, (size, size), 0, strength, sigma, random_state)
    check_size(n, size, "The predictors", "Lower n.")
    support = rng.choice(size, check_integer("rank", rank, 0, size), replace=False)
    truth[support, support] = strength * rng.choice([-1.0, 1.0], rank)
    X = rng.standard_normal((n, size))
    y = X @ truth.diagonal() + noise
    noise_level = float(np.abs(y @ X / n - truth.diagonal()).max())
    return Simulation("diagonal", y, X, truth, 1.0, noise_level)


def _checked(shape: tuple[int, int]) -> tuple[int, int]:
    if np.shape(shape) != (2,):
        raise ValueError(f"shape must be a pair (m1, m2), not {shape!r}.")
    rows, columns = (check_integer("Each size", size, 1) for size in shape)
    check_size(rows, columns, "The true matrix", "Use a smaller one.")
    return rows, columns


class _Start(NamedTuple):
    rng: np.random.Generator
    truth: Array
    noise: Array


def _start(
    n: int, shape: tuple[int, int], rank: int, strength: float, sigma: float, random_state: Seed
) -> _Start:
    """The generator, the true matrix, and n draws of noise."""
    check_integer("rank", rank, 0, min(_checked(shape)))
    check_size(check_integer("n", n, 1), 1, "The response", "Lower n.")
    rng = np.random.default_rng(random_state)
    left, right = (np.linalg.qr(rng.standard_normal((size, rank)))[0] for size in shape)
    truth = check_nonnegative("strength", strength) * left @ right.T
    return _Start(rng, truth, check_nonnegative("sigma", sigma) * rng.standard_normal(n))


def _distance(first: Array, second: Array) -> float:
    return float(np.linalg.norm(first - second, 2))


def _numbered(values: Array | Indices, prefix: str) -> pd.DataFrame:
    return pd.DataFrame(values, columns=[f"{prefix}{k + 1}" for k in range(values.shape[1])])
