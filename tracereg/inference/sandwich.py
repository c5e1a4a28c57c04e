"""Heteroskedasticity-robust and clustered variances, from one more pass over the rows.

A row with the residuals e adds ``a e + b K'e`` to a prediction, where a and b are the products of
its coordinates with the target's, inside and outside the span of the fit. The variance is the sum
of the squares of these terms or, with clusters, of their totals.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from tracereg.arguments import check_size
from tracereg.core.estimate import Estimate
from tracereg.core.rows import Block, Rows, weighted
from tracereg.core.solver import as_observed
from tracereg.estimates.least_squares import Covariance, residual_shares
from tracereg.estimates.regression import RegressionDetail
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.columns import COPY_WORK, chunks
from tracereg.linalg.threads import parallel_sum

# The most pairs of a row and a target that a robust prediction interval may sum over.
MAX_PAIRS = 2_000_000_000
# The most cluster totals that are held at once; beyond it the rows are read again.
_MOST_TOTALS = 20_000_000
# Clusters come in long pieces if a smaller share of the rows than this starts a new one.
_SELDOM = 0.02
# The power of 1 − leverage by which each kind divides the residuals.
_LEVERAGE_POWER = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0, "cluster": 0.0, "runs": 0.0}
_BY_CLUSTER = ("cluster", "runs")
COV_TYPES = ("nonrobust", *_LEVERAGE_POWER)


class WeightedRows(NamedTuple):
    """Some rows' coordinates and full-rank residuals, times the roots of their weights."""

    positions: slice
    coordinates: Array
    residuals: Array


def weighted_rows(
    covariance: Covariance,
    block: Block,
    leverage_power: float = 0.0,
    targets: int = 0,
    part: slice = slice(None),
) -> Iterator[WeightedRows]:
    """In chunks that leave room for a number for each of the ``targets``."""
    working = as_observed(block)
    width = block.layout.width + working.response.width + targets
    start, stop, _ = part.indices(len(block))
    for some in chunks(stop, width, least=64, start=start):
        coordinates = covariance.basis.of_rows(block.design, some)
        residuals = covariance.residuals(coordinates, working.response.read(some))
        weights = None if working.weights is None else working.weights[some]
        coordinates = weighted(coordinates, weights)
        residuals = weighted(residuals, weights)
        if leverage_power:
            shares = residual_shares(coordinates)[:, None]
            residuals *= divide_or_zero(1.0, shares**leverage_power)
        yield WeightedRows(some, coordinates, residuals)


def with_sandwich(
    estimate: Estimate[RegressionDetail], rows: Rows, cov_type: str
) -> Estimate[RegressionDetail]:
    """With the variances of its coefficients, where there is a formula for them."""
    covariance = estimate.detail.covariance
    if cov_type == "nonrobust" or covariance is None:
        return estimate
    targets = covariance.basis.of_params()
    variances = robust_variances(covariance, rows, cov_type, estimate.noise.df_resid, targets)
    clusters = rows.group_count("clusters")
    detail = replace(estimate.detail, robust_variances=variances, clusters=clusters)
    return replace(estimate, detail=detail)


def robust_variances(
    covariance: Covariance, rows: Rows, cov_type: str, df: float, targets: Array
) -> Array:
    """Of the predictions at the coordinates ``targets``, with statsmodels' corrections."""
    q = len(covariance.loadings)
    correction = _correction(rows, cov_type, df)
    if cov_type not in _BY_CLUSTER:
        return correction * rows.reduce(partial(_squares, covariance, cov_type, targets), add)
    clusters = rows.group_count("clusters")
    step = max(1, _MOST_TOTALS // (clusters * q))
    variances = np.empty((len(targets), q))
    for start in range(0, len(targets), step):
        some = slice(start, start + step)
        totals = rows.reduce(partial(_cluster_totals, covariance, clusters, targets[some]), add)
        variances[some] = np.einsum("tgq,tgq->tq", totals, totals)
    return correction * variances


def whole_covariance(covariance: Covariance, rows: Rows, cov_type: str, df: float) -> Array:
    """Of all the coefficients, by response and then term."""
    if cov_type == "nonrobust":
        return covariance.of_params(rows.reduce(partial(_residual_products, covariance), add) / df)
    targets = covariance.basis.of_params()
    correction = _correction(rows, cov_type, df)
    if cov_type not in _BY_CLUSTER:
        return correction * rows.reduce(partial(_products, covariance, cov_type, targets), add)
    clusters = rows.group_count("clusters")
    size = len(targets) * len(covariance.loadings)
    check_size(clusters, size, "The clusters' totals", "Use .bse, or fewer responses.")
    totals = rows.reduce(partial(_cluster_totals, covariance, clusters, targets), add)
    by_cluster = totals.transpose(1, 2, 0).reshape(clusters, size)
    return correction * by_cluster.T @ by_cluster


def _correction(rows: Rows, cov_type: str, df: float) -> float:
    if cov_type in _BY_CLUSTER:
        clusters = rows.group_count("clusters")
        return clusters / (clusters - 1) * (len(rows) - 1) / df
    return len(rows) / df if cov_type == "HC1" else 1.0


class _Terms(NamedTuple):
    """a and b, (rows, targets), and e and f = K'e, (rows, responses)."""

    positions: slice
    inside: Array
    outside: Array
    residuals: Array
    along_loadings: Array


def _terms(
    covariance: Covariance,
    cov_type: str,
    targets: Array,
    block: Block,
    per_target: int = 1,
    part: slice = slice(None),
) -> Iterator[_Terms]:
    """In chunks small enough for each row to make ``per_target`` numbers for every target."""
    inside = covariance.basis.inside(targets)
    for rows in weighted_rows(
        covariance, block, _LEVERAGE_POWER[cov_type], per_target * len(targets), part
    ):
        yield _Terms(
            positions=rows.positions,
            inside=rows.coordinates @ inside.T,
            outside=rows.coordinates @ (targets - inside).T,
            residuals=rows.residuals,
            along_loadings=covariance.along_loadings(rows.residuals),
        )


def _residual_products(covariance: Covariance, block: Block) -> Array:
    total = np.zeros((len(covariance.loadings),) * 2)
    for rows in weighted_rows(covariance, block):
        total += rows.residuals.T @ rows.residuals
    return total


def _squares(covariance: Covariance, cov_type: str, targets: Array, block: Block) -> Array:
    """The square of a row's term is expanded into three matrix products."""
    q = len(covariance.loadings)

    def of_part(part: slice) -> Array:
        total = np.zeros((len(targets), q))
        for _, a, b, e, f in _terms(covariance, cov_type, targets, block, part=part):
            total += (a * a).T @ (e * e) + 2 * (a * b).T @ (e * f) + (b * b).T @ (f * f)
        return total

    work = len(block) * len(targets) * (targets.shape[1] + q + COPY_WORK)
    return np.maximum(parallel_sum(of_part, len(block), work), 0)


def _products(covariance: Covariance, cov_type: str, targets: Array, block: Block) -> Array:
    q = len(covariance.loadings)
    total = np.zeros((q * len(targets),) * 2)
    for _, a, b, e, f in _terms(covariance, cov_type, targets, block, per_target=q):
        terms = e[:, :, None] * a[:, None, :] + f[:, :, None] * b[:, None, :]
        by_row = terms.reshape(len(e), -1)
        total += by_row.T @ by_row
    return total


def _cluster_totals(covariance: Covariance, clusters: int, targets: Array, block: Block) -> Array:
    """What each cluster adds to each prediction: targets x clusters x responses."""
    from scipy.sparse import csc_array

    assert block.clusters is not None
    if np.count_nonzero(np.diff(block.clusters)) < _SELDOM * len(block):
        return _totals_by_piece(covariance, clusters, targets, block)
    count = len(targets)
    totals = np.zeros((count, clusters, len(covariance.loadings)))
    for terms in _terms(covariance, "cluster", targets, block):
        present, cluster = np.unique(block.clusters[terms.positions], return_inverse=True)
        # One sparse matrix, with a row for each target and cluster, does all the sums at once.
        places = np.tile(cluster[:, None] + len(present) * np.arange(count), (2, 1))
        factors = np.vstack([terms.inside, terms.outside])
        starts = np.arange(len(factors) + 1) * count
        shape = count * len(present), len(factors)
        summation = csc_array((factors.ravel(), places.ravel(), starts), shape)
        sums = summation @ np.vstack([terms.residuals, terms.along_loadings])
        totals[:, present] += sums.reshape(count, len(present), -1)
    return totals


def _totals_by_piece(covariance: Covariance, clusters: int, targets: Array, block: Block) -> Array:
    """Each cluster's rows are summed first, which then makes any target cheap."""
    assert block.clusters is not None
    inside = covariance.basis.inside(targets)
    totals = np.zeros((len(targets), clusters, len(covariance.loadings)))
    for rows in weighted_rows(covariance, block):
        cluster_of = block.clusters[rows.positions]
        for cluster in np.unique(cluster_of):
            members = cluster_of == cluster
            sums = rows.coordinates[members].T @ rows.residuals[members]
            totals[:, cluster] += inside @ sums
            totals[:, cluster] += (targets - inside) @ covariance.along_loadings(sums)
    return totals
