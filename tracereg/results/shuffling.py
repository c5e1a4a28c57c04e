"""How the rows are rearranged for a permutation test, and the rank that such tests give."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.arguments import Seed, check_integer, seed_of
from tracereg.core.geometry import Geometry
from tracereg.core.options import Options
from tracereg.core.solver import as_observed
from tracereg.data.rows import MemoryRows
from tracereg.data.types import UserData
from tracereg.inference import permutation
from tracereg.inference.anova import anova
from tracereg.inference.resampling import units_of
from tracereg.linalg.arrays import Array, Indices
from tracereg.solvers.noise.serial import as_modelled
from tracereg.solvers.projection.passes import FEWEST_CLUSTERS
from tracereg.solvers.projection.spectrum import Spectrum

# The chance of adding an axis that is not there.
_AXIS_LEVEL = 0.04
# The permutations for the test of an axis, and the number of axes that share them.
_AXIS_DRAWS = 299
_AXES_TOGETHER = 6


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


def exchange(cov_type: str, geometry: Geometry) -> str:
    """The kind of errors that says how rows are rearranged. Correspondence analysis permutes the
    predictors, to which unequal noise does not matter."""
    is_unequal = cov_type.startswith("HC")
    return "nonrobust" if is_unequal and geometry.masses is not None else cov_type


def axis_pvalues(
    spectrum: Spectrum, rows: MemoryRows, geometry: Geometry, options: Options, stop_above: float
) -> Array:
    """The tests of the rank of `cca` and `dbrda`, up to the first p-value above a level.

    Normal theory fits neither: the heaviest rows of a correspondence analysis can hide their noise
    from the residuals, and principal coordinates are made of the very rows that they describe.
    """
    block = as_modelled(rows.block, as_observed, options).in_memory("A permutation")
    has_few_clusters = 0 < block.group_count("clusters") < FEWEST_CLUSTERS
    cov_type = "nonrobust" if has_few_clusters else exchange(options.cov_type, geometry)
    rows = replace(rows, block=block)
    shuffle = shuffling_of(rows, cov_type, _AXIS_DRAWS, None, None, options.seed).shuffle
    axes = permutation.axes(spectrum.left, spectrum.usable)
    # Permuted predictors are each axis's own, so there is nothing for axes to share.
    together = _AXES_TOGETHER if geometry.masses is None else 1
    pvalues: list[float] = []
    while len(pvalues) < len(axes) and max(pvalues, default=0) <= stop_above:
        tested = axes[len(pvalues) : len(pvalues) + together]
        table = anova(spectrum, block, tested, shuffle, _AXIS_DRAWS, False, geometry)
        pvalues.extend(table.pvalue[:-1])
    rising = np.maximum.accumulate(np.array(pvalues))
    return rising[: np.count_nonzero(rising <= stop_above) + 1]


def rank_by_axes(spectrum: Spectrum, rows: MemoryRows, geometry: Geometry, options: Options) -> int:
    pvalues = axis_pvalues(spectrum, rows, geometry, options, _AXIS_LEVEL)
    return int(np.count_nonzero(pvalues <= _AXIS_LEVEL))


def _members(plot: Indices) -> Indices:
    sizes = np.bincount(plot)
    if sizes.min() < sizes.max():
        raise ValueError(
            f"Only plots of one size can trade places, and these have {sizes.min()} to "
            f"{sizes.max()} rows. Fit with groups=, whose tests flip the signs of whole plots."
        )
    return np.argsort(plot, kind="stable").reshape(len(sizes), -1)
