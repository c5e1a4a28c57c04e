"""What a bootstrap returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic

import numpy as np
import pandas as pd

from tracereg.arguments import check_level
from tracereg.data.rows import Labelled
from tracereg.linalg.arrays import Array, Indices
from tracereg.results.labelling import entry_index, flat, term_index


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Generic[Labelled]):
    """Replicates of a fit.

    Attributes
    ----------
    params, matrix : DataFrame or Series
        Those of the original fit. ``matrix`` is None where its rows or columns were resampled.
    draws, matrix_draws : ndarray
        The same in each replicate, which is the first axis. A coefficient is NaN in a replicate in
        which it is aliased, and its standard error and interval come from the others.
    ranks : ndarray
        The rank of each replicate.
    """

    params: Labelled
    draws: Array
    ranks: Indices
    matrix: pd.DataFrame | None = None
    matrix_draws: Array | None = None

    @property
    def rank_frequencies(self) -> pd.Series:
        """The share of replicates in which each rank won."""
        ranks, counts = np.unique(self.ranks, return_counts=True)
        return pd.Series(counts / len(self.ranks), pd.Index(ranks, name="rank"), name="share")

    @property
    def bse(self) -> Labelled:
        """Standard errors, shaped as ``params``."""
        return 0 * self.params + _deviations(self.draws)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals, laid out as the results' own ``conf_int``."""
        tail = check_level(alpha) / 2
        lower, upper = _by_entry(self.draws).quantile([tail, 1 - tail]).to_numpy(float)
        return pd.DataFrame({"lower": lower, "upper": upper}, term_index(self.params))

    @property
    def matrix_bse(self) -> pd.DataFrame:
        """Standard errors, shaped as ``matrix``."""
        if self.matrix is None or self.matrix_draws is None:
            raise ValueError(_NO_MATRIX)
        return 0 * self.matrix + _deviations(self.matrix_draws)

    def matrix_conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals about ``matrix`` that hold this share of the replicates.

        Replicates are shrunk once more than the estimate, so their percentiles would be off centre.
        """
        if self.matrix is None or self.matrix_draws is None:
            raise ValueError(_NO_MATRIX)
        distances = _by_entry(np.abs(self.matrix_draws - self.matrix.to_numpy()))
        # The truth is one more draw among the replicates.
        level = min((1 - check_level(alpha)) * (1 + 1 / len(distances)), 1)
        margin = distances.quantile(level).to_numpy(float)
        centre = flat(self.matrix)
        limits = {"lower": centre - margin, "upper": centre + margin}
        return pd.DataFrame(limits, entry_index(self.matrix))

    def __repr__(self) -> str:
        shares = ", ".join(f"{rank}: {share:.0%}" for rank, share in self.rank_frequencies.items())
        return f"<Bootstrap of {len(self.ranks)} replications; rank {shares}>"


_NO_MATRIX = (
    "This bootstrap resampled whole rows or columns of the matrix, so it has no replicates of the "
    "entries. Use the results' get_prediction()."
)


def _by_entry(draws: Array) -> pd.DataFrame:
    """A column for each entry, in the order of `flat`. pandas then skips what is NaN."""
    return pd.DataFrame(draws.reshape(len(draws), draws[0].size, order="F"))


def _deviations(draws: Array) -> Array:
    return _by_entry(draws).std().to_numpy(float).reshape(draws.shape[1:], order="F")
