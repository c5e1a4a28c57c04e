"""What a bootstrap returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import check_level
from tracereg.linalg.arrays import Array
from tracereg.results.coefficients import stacked


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """Replicates of a fit. A regression chooses the rank anew in each; completion keeps it.

    Attributes
    ----------
    params : DataFrame or Series
        The coefficients of the original fit.
    draws : ndarray
        The coefficients of each replicate, of shape ``(replications, *params.shape)``.
    ranks : ndarray
        The rank of each replicate.
    """

    params: Any
    draws: Array
    ranks: Array

    @property
    def rank_frequencies(self) -> pd.Series:
        """The share of replicates in which each rank won."""
        ranks, counts = np.unique(self.ranks, return_counts=True)
        return pd.Series(counts / len(self.ranks), pd.Index(ranks, name="rank"), name="share")

    @property
    def bse(self) -> Any:
        """Standard errors, shaped as ``params``."""
        return 0 * self.params + self.draws.std(axis=0, ddof=1)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals, laid out as the results' own ``conf_int``."""
        tail = check_level(alpha) / 2
        lower, upper = np.quantile(self.draws, [tail, 1 - tail], axis=0)
        limits = {"lower": lower.ravel(order="F"), "upper": upper.ravel(order="F")}
        return pd.DataFrame(limits, stacked(self.params).index)

    def __repr__(self) -> str:
        shares = ", ".join(f"{rank}: {share:.0%}" for rank, share in self.rank_frequencies.items())
        return f"<Bootstrap of {len(self.ranks)} replications; rank {shares}>"
