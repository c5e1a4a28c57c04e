"""Heteroskedasticity-robust and clustered variances, from one more pass over the rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from operator import add

import numpy as np
import pandas as pd

from tracereg.formula import Encoded
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks
from tracereg.regression.covariance import Covariance
from tracereg.regression.rows import CLUSTERS, Training, design_of, response_of

MAX_PAIRS = 2_000_000_000
# The most cluster totals that are held at once; beyond it the rows are read again.
_TOTALS = 20_000_000
_LEVERAGE_POWER = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0, "cluster": 0.0}


def robust_variances(
    covariance: Covariance, training: Training, cov_type: str, df: int, targets: Array
) -> Array:
    """Of the predictions at the coordinates ``targets``, with statsmodels' corrections."""
    count, inside = len(training.rows), covariance.basis.inside(targets)
    if cov_type != "cluster":
        job = partial(_squares, covariance, cov_type, inside, targets - inside)
        return training.rows.reduce(job, add) * (count / df if cov_type == "HC1" else 1)
    levels, variances = training.levels(CLUSTERS), []
    step = max(1, _TOTALS // (len(levels) * len(covariance.loadings)))
    for start in range(0, len(targets), step):
        some = slice(start, start + step)
        job = partial(_totals, covariance, levels, inside[some], (targets - inside)[some])
        totals = training.rows.reduce(job, add)
        variances.append(np.einsum("tgq,tgq->tq", totals, totals))
    correction = len(levels) / (len(levels) - 1) * (count - 1) / df
    return np.vstack([np.empty((0, len(covariance.loadings))), *variances]) * correction


def weighted_rows(
    covariance: Covariance, rows: Encoded, width: int = 0
) -> Iterator[tuple[slice, Array, Array]]:
    """Chunks of (positions, coordinates, full-rank residuals), times the roots of the weights."""
    design, response, weights = design_of(rows), response_of(rows), rows.weights
    for some in chunks(len(rows), design.width + response.width + width, least=64):
        coordinates = covariance.basis.of_rows(design, some)
        residuals = covariance.residuals(coordinates, response.read(some))
        roots = 1.0 if weights is None else np.sqrt(weights[some, None])
        yield some, coordinates * roots, residuals * roots


def inflation(coordinates: Array, power: float) -> Array:
    """Undoes the shrinking of residuals by leverage. A row that fits itself has no residual."""
    spare = 1 - np.einsum("ij,ij->i", coordinates, coordinates)[:, None]
    return np.where(spare > 1e-10, spare, np.inf) ** -power


def _squares(
    covariance: Covariance, cov_type: str, inside: Array, outside: Array, rows: Encoded, _: int
) -> Array:
    """A row adds a·e + b·f to an estimate; the square is expanded into three matrix products."""
    total = np.zeros((len(inside), len(covariance.loadings)))
    for _some, coordinates, e in weighted_rows(covariance, rows, len(inside)):
        e *= inflation(coordinates, _LEVERAGE_POWER[cov_type])
        a, b, f = inside @ coordinates.T, outside @ coordinates.T, covariance.along_loadings(e)
        total += (a * a) @ (e * e) + 2 * (a * b) @ (e * f) + (b * b) @ (f * f)
    return np.maximum(total, 0)


def _totals(
    covariance: Covariance, levels: pd.Index, inside: Array, outside: Array, rows: Encoded, _: int
) -> Array:
    """What each cluster adds to each estimate: targets x clusters x responses."""
    from scipy.sparse import csc_array

    codes = levels.get_indexer(rows[CLUSTERS])
    totals = np.zeros((len(inside), len(levels), len(covariance.loadings)))
    for some, coordinates, e in weighted_rows(covariance, rows, len(inside)):
        present, local = np.unique(codes[some], return_inverse=True)
        # One sparse matrix, with a row for each target and cluster, does all the sums at once.
        cells = np.tile(local[:, None] + len(present) * np.arange(len(inside)), (2, 1))
        shares = np.vstack([coordinates @ inside.T, coordinates @ outside.T])
        starts = np.arange(len(shares) + 1) * len(inside)
        shape = len(inside) * len(present), len(shares)
        sums = csc_array((shares.ravel(), cells.ravel(), starts), shape)
        sums = sums @ np.vstack([e, covariance.along_loadings(e)])
        totals[:, present] += sums.reshape(len(inside), len(present), -1)
    return totals
