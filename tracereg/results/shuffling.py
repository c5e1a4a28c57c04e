"""How the rows are rearranged for a permutation test."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.arguments import Seed, check_integer, seed_of
from tracereg.data.rows import MemoryRows
from tracereg.data.types import UserData
from tracereg.inference import permutation
from tracereg.inference.resampling import units_of
from tracereg.linalg.arrays import Indices


class Shuffling(NamedTuple):
    """``trading`` numbers the sets of rows that can take one another's places, if that is not all
    of them."""

    shuffle: permutation.Shuffle
    draws: int
    kind: str
    trading: Indices | None = None

    @property
    def description(self) -> str:
        return f"{self.draws:,} {self.kind}"


def shuffling_of(
    rows: MemoryRows,
    cov_type: str,
    count: int,
    strata: UserData,
    plots: UserData,
    random_state: Seed,
) -> Shuffling:
    """Rows that are not alike cannot trade places, but their noise can change its sign."""
    count = check_integer("permutations", count, 0)
    rng = np.random.default_rng(seed_of(random_state))
    stratum = np.zeros(len(rows), np.intp)
    within = ""
    if strata is not None:
        stratum = pd.factorize(rows.group_labels(strata))[0]
        within = " within strata"
    if plots is not None:
        # Plots are often numbered afresh in each stratum.
        plot = pd.factorize(rows.group_labels(plots))[0]
        members = _members(pd.factorize(plot + len(rows) * stratum)[0])
        shuffle = permutation.whole_plots(members, stratum[members[:, 0]], rng)
        places = np.argsort(members.ravel()) % members.shape[1]
        trading = pd.factorize(places + len(rows) * stratum)[0]
        return Shuffling(shuffle, count, f"permutations of whole plots{within}", trading)
    if within or cov_type == "nonrobust":
        shuffle = permutation.within_strata(stratum, rng)
        return Shuffling(shuffle, count, f"permutations{within}", stratum if within else None)
    units = {"cluster": "clusters", "runs": "runs of rows"}.get(cov_type, "rows")
    codes = pd.factorize(units_of(rows.block))[0]
    return Shuffling(permutation.by_cluster_signs(codes, rng), count, f"sign flips of {units}")


def _members(plot: Indices) -> Indices:
    sizes = np.bincount(plot)
    if sizes.min() < sizes.max():
        raise ValueError(
            f"Only plots of one size can trade places, and these have {sizes.min()} to "
            f"{sizes.max()} rows. Fit with groups=, whose tests flip the signs of whole plots."
        )
    return np.argsort(plot, kind="stable").reshape(len(sizes), -1)
