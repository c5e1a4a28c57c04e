"""Predictions with their uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic

import numpy as np
import pandas as pd

from tracereg.data.labels import multi_index
from tracereg.data.rows import Labelled
from tracereg.linalg.arrays import Array
from tracereg.results.labelling import flat, t_intervals


@dataclass(frozen=True, eq=False)
class Prediction(Generic[Labelled]):
    """What ``get_prediction`` returns.

    Attributes
    ----------
    predicted_mean : DataFrame or Series
    se_mean : DataFrame or Series
        The standard error of the mean.
    se_obs : DataFrame or Series
        The standard error of a new observation, which includes its noise.
    df : float
        Degrees of freedom of the t distribution behind the intervals.
    bounds : ndarray of shape (predictions, 2), or None
        In completion, the range to which each mean and interval is clipped.
    unseen : Series or None
        Which cells lie in a row or column that had no observation, or which rows in a new task.
    limit : callable or None
        With a family, intervals are not symmetric, and this gives their ends.
    """

    predicted_mean: Labelled
    se_mean: Labelled
    se_obs: Labelled
    df: float = np.inf
    bounds: Array | None = None
    unseen: pd.Series | None = None
    limit: Callable[[float, bool], Array] | None = field(default=None, repr=False)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """``lower`` and ``upper`` limits for the mean or, with ``obs``, for a new observation."""
        errors = flat(self.se_obs if obs else self.se_mean)
        limits = t_intervals(flat(self.predicted_mean), errors, self.df, alpha, self._index())
        if self.limit is not None:
            limits["lower"] = flat(self.limit(alpha / 2, obs))
            limits["upper"] = flat(self.limit(1 - alpha / 2, obs))
        if self.bounds is None:
            return limits
        # A column that has been constant need not stay so.
        low, high = np.where(self.bounds[:, 0] < self.bounds[:, 1], self.bounds.T, np.nan)
        return limits.clip(low, high, axis=0)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each prediction, with statsmodels' columns.

        These are ``mean``, ``mean_se``, ``mean_ci_lower``, ``mean_ci_upper``, ``obs_ci_lower`` and
        ``obs_ci_upper``, and for tables and tasks ``unseen``. With several responses the rows
        are indexed by response, then row.
        """
        columns = {"mean": flat(self.predicted_mean)}
        columns["mean_se"] = flat(self.se_mean)
        for prefix in ("mean", "obs"):
            limits = self.conf_int(prefix == "obs", alpha)
            columns |= {f"{prefix}_ci_{side}": limits[side].to_numpy() for side in limits}
        if self.unseen is not None:
            columns["unseen"] = self.unseen.to_numpy()
        return pd.DataFrame(columns, limits.index, copy=False)

    def _index(self) -> pd.Index:
        mean = self.predicted_mean
        return mean.index if isinstance(mean, pd.Series) else _by_response_and_row(mean)


def _by_response_and_row(table: pd.DataFrame) -> pd.MultiIndex:
    rows = np.tile(np.arange(len(table)), table.shape[1])
    inner = table.index
    if not isinstance(inner, pd.MultiIndex):
        inner = pd.MultiIndex.from_arrays([inner])
    codes, responses = table.columns.to_flat_index().factorize()
    return multi_index(
        levels=[pd.Index(responses), *inner.levels],
        codes=[np.repeat(codes, len(table)), *(level[rows] for level in inner.codes)],
        names=["response", *inner.names],
    )
