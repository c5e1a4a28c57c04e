"""Judging components when rows come in clusters, by flipping the signs of whole clusters.

The projected response is a sum of one term for each cluster. Outside the components that are real,
each term is as likely to have had the other sign, however its rows depend on one another.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np
import pandas as pd

from tracereg.arguments import check_size
from tracereg.formula import Encoded
from tracereg.linalg.arrays import Array
from tracereg.regression.covariance import basis_of
from tracereg.regression.projection import Projection
from tracereg.regression.rows import CLUSTERS, Training, design_of, response_of

# With fewer, not even a perfect fit is rarer than the default rule's level.
FEWEST_CLUSTERS = 8
# Pooled clusters are still independent, and this many give the test all the power that it can use.
_MOST_CLUSTERS = 200


def with_clusters(projection: Projection, training: Training) -> Projection:
    """The projection with each cluster's term, if the clusters are enough to judge by."""
    levels = training.levels(CLUSTERS)
    if len(levels) < FEWEST_CLUSTERS:
        return projection
    count = min(len(levels), _MOST_CLUSTERS)
    check_size(count, projection.projected.size, "The clusters' totals", "Pass rank=.")
    terms = training.rows.reduce(partial(_terms, projection, levels, count), add)
    return replace(projection, by_cluster=terms)


def _terms(projection: Projection, levels: pd.Index, count: int, rows: Encoded, _: int) -> Array:
    basis, design, response = basis_of(projection), design_of(rows), response_of(rows)
    pools, weights = levels.get_indexer(rows[CLUSTERS]) % count, rows.weights
    first, terms = 1 + projection.condition_rank, np.zeros((count, *projection.projected.shape))
    for pool in np.unique(pools):
        members = np.flatnonzero(pools == pool)
        x = basis.of_rows(design.take(members))
        y = response.take(members).read(slice(None), projection.mean[design.width :])
        y -= x[:, 1:first] @ projection.response[: first - 1]
        terms[pool] = x[:, first:].T @ (y if weights is None else y * weights[members, None])
    return terms
