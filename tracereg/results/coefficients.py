"""Tests and intervals that follow from coefficients and their standard errors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from tracereg.arguments import check_level


def t_quantile(alpha: float, df: float) -> float:
    """The half-width of a two-sided interval, in standard errors."""
    return float(special.stdtrit(df, 1 - check_level(alpha) / 2))


def stacked(table: pd.DataFrame | pd.Series) -> pd.Series:
    """Terms by responses as one column, indexed by response and then term."""
    if isinstance(table, pd.Series):
        return table.rename_axis("term")
    labels = [table.columns.to_flat_index(), table.index.to_flat_index()]
    index = pd.MultiIndex.from_product(labels, names=["response", "term"])
    return pd.Series(table.to_numpy().ravel(order="F"), index)


class CoefficientInference:
    """For results with ``params``, ``bse`` and ``_inference_df``, the degrees of freedom of t."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def tvalues(self) -> Any:
        """Coefficients over their standard errors; NaN for one that the fit fixes at zero."""
        return self.params / self.bse.where(self.bse > 0)

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values of the coefficients, given the rank."""
        return 2 * special.stdtr(self._inference_df, -np.abs(self.tvalues))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals for the coefficients, given the rank.

        Returns
        -------
        DataFrame
            Columns ``lower`` and ``upper``; indexed by term, or by response and then term.
        """
        errors = stacked(self.bse)
        estimates = self.params.to_numpy().ravel(order="F")
        margin = t_quantile(alpha, self._inference_df) * errors.to_numpy()
        return pd.DataFrame(
            {"lower": estimates - margin, "upper": estimates + margin}, errors.index
        )

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficients as a tidy table.

        Returns
        -------
        DataFrame
            One row for each coefficient, with columns ``response`` (where there are several),
            ``term``, ``estimate``, ``std_err``, ``t``, ``pvalue``, ``lower`` and ``upper``.
        """
        table = self.conf_int(alpha)
        columns = {"estimate": self.params, "std_err": self.bse}
        columns |= {"t": self.tvalues, "pvalue": self.pvalues}
        for position, (name, values) in enumerate(columns.items()):
            table.insert(position, name, values.to_numpy().ravel(order="F"))
        return table.reset_index()
