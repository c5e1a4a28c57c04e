"""The regression of a line on those before it, from the scatter of the windows.

Each entry has an autoregression on its own past. What that leaves is regressed on the past of all
entries, under a ridge penalty that the evidence chooses and that grows with the lag.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracereg.linalg.arrays import Array, Indices
from tracereg.solvers.dependence.wishart import Wishart

# Tuned on the series of benchmarks.completion_order.
# The autoregression of all entries together counts for this many lines in that of each.
_POOLED_LINES = 20
# The penalties that are tried, for each line.
_RIDGES = np.geomspace(1e-3, 1e3, 7)
# Added to each variance, for entries that hardly vary.
_JITTER = 1e-9


class Filter(NamedTuple):
    """``window @ matrix`` is a line's innovation, and ``scatter`` is theirs with the penalty.

    ``doubt`` is the window's precision for the error of the coefficients, and ``initial`` that of
    the first lines. ``log_cost`` is what the coefficients take from the evidence.
    """

    matrix: Array
    scatter: Array
    doubt: Array
    initial: Array
    log_cost: float = 0.0


def autoregression(scatter: Array, count: float, size: int, prior: Wishart | None) -> Filter:
    """``size`` is that of a line, and ``prior`` is the one for the innovations, once known."""
    lags = len(scatter) // size - 1
    matrix = np.eye(len(scatter), size)
    doubt = np.zeros(scatter.shape)
    initial = np.zeros((lags * size,) * 2)
    if not lags:
        return Filter(matrix, scatter, doubt, initial)
    scatter = scatter + _JITTER * count * np.eye(len(scatter))
    own: Indices = np.arange(size)[:, None] + size * np.arange(lags + 1)
    own_scatters = scatter[own[:, :, None], own[:, None, :]]
    matrix[own[:, 1:], own[:, :1]] = -_own_coefficients(own_scatters, count)
    initial[own[:, :-1, None], own[:, None, :-1]] = count * np.linalg.inv(own_scatters[:, 1:, 1:])

    rest = matrix.T @ scatter @ matrix
    prior = prior or Wishart(None, rest.diagonal() / count, df=size + 1.0)
    units = np.sqrt(scatter.diagonal()[size:] / count) * np.repeat(np.arange(1, lags + 1), size)
    spreads, axes = np.linalg.eigh(scatter[size:, size:] / np.outer(units, units))
    axes /= units[:, None]
    cross = axes.T @ (scatter @ matrix)[size:]
    penalized = np.maximum(spreads, 0) + count * _RIDGES[:, None]
    rests = rest - cross.T @ (cross / penalized[:, :, None])
    costs = size * np.log(penalized / (count * _RIDGES[:, None])).sum(axis=1) / 2
    misfits = (prior.df + count) * np.linalg.slogdet(prior.df * prior.target + rests)[1] / 2
    best = np.argmin(costs + misfits)
    matrix[size:] -= axes @ (cross / penalized[best, :, None])
    doubt[size:, size:] = size * (axes / penalized[best]) @ axes.T
    return Filter(matrix, rests[best], doubt, initial, costs[best] + lags * np.log(count) / 2)


def _own_coefficients(scatters: Array, count: float) -> Array:
    """(entries, lags), from the scatter of each entry's own window."""
    in_noise_units = scatters * np.linalg.inv(scatters)[:, :1, :1]
    pooled = in_noise_units + in_noise_units.mean(axis=0) * _POOLED_LINES / count
    return np.linalg.solve(pooled[:, 1:, 1:], pooled[:, 1:, :1])[:, :, 0]
