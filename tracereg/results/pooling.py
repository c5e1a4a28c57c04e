"""Rubin's rules, for the fits of several imputed tables."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.data.types import UserData
from tracereg.linalg.arrays import EPS, Array
from tracereg.results.base import Results
from tracereg.results.labelling import estimates_table, flat, term_index


def pool(fits: Iterable[UserData], alpha: float = 0.05) -> pd.DataFrame:
    """Combine one analysis of each table from ``impute()``, by Rubin's rules.

    Parameters
    ----------
    fits : results of statsmodels or tracereg
        Anything with ``params`` and ``bse``. Its ``df_resid``, if it has one, gives Barnard and
        Rubin's degrees of freedom for small samples.
    alpha : float

    Returns
    -------
    DataFrame
        Indexed by term, or by response and term. Columns ``estimate``, ``std_err``, ``t``,
        ``pvalue``, ``lower``, ``upper``, ``df`` and ``fmi``, the fraction of missing information.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import tracereg as tr
    >>> crime = tr.datasets.statecrime()[["murder", "poverty", "single"]]
    >>> crime.iloc[::5, 1] = None
    >>> tables = tr.MatrixCompletion(crime).fit().impute(10)
    >>> pooled = tr.pool(smf.ols("murder ~ poverty + single", x).fit() for x in tables)
    >>> list(pooled.index)
    ['Intercept', 'poverty', 'single']
    """
    fits = _checked(fits)
    params = [_labelled(fit.params) for fit in fits]
    first = params[0]
    for other in params:
        if other.shape != first.shape or not term_index(other).isin(term_index(first)).all():
            differing = term_index(other).symmetric_difference(term_index(first), sort=False)
            raise ValueError(
                f"The fits must have the same terms, but only some have {listing(differing)}."
            )
    errors = [0 * x + np.asarray(fit.bse) for x, fit in zip(params, fits, strict=True)]
    estimates = np.array([_in_order(x, first) for x in params])
    within = np.mean([_in_order(x, first) ** 2 for x in errors], axis=0)
    between = (1 + 1 / len(fits)) * estimates.var(axis=0, ddof=1)
    total = within + between
    share = between / np.where(total > 0, total, 1.0)

    df = (len(fits) - 1) / np.maximum(share, EPS) ** 2
    complete = np.min(
        [_in_order(0 * x + _df(fit), first) for x, fit in zip(params, fits, strict=True)], axis=0
    )
    # Barnard and Rubin's formula, by reciprocals so that either df may be infinite.
    of_complete = (1 + 2 / (complete + 1)) / (complete * np.maximum(1 - share, EPS))
    df = 1 / (1 / df + of_complete)
    table = estimates_table(estimates.mean(axis=0), np.sqrt(total), df, alpha, term_index(first))
    return table.assign(df=df, fmi=share + (1 - share) * 2 / (df + 3))


def _checked(fits: Iterable[UserData]) -> list[UserData]:
    found = list(fits) if isinstance(fits, Iterable) else [fits]
    for fit in found:
        if isinstance(fit, pd.DataFrame) or not (hasattr(fit, "params") and hasattr(fit, "bse")):
            raise TypeError(
                f"pool() takes fitted results with params and bse, not {type(fit).__name__}. Fit "
                "your model to each imputed table, and pass the list of the fits."
            )
    if len(found) < 2:
        raise ValueError(f"pool() needs the fits of at least two imputed tables, not {len(found)}.")
    return found


def _df(fit: UserData) -> Array | float:
    """Ours may differ by term."""
    return fit._param_df if isinstance(fit, Results) else float(getattr(fit, "df_resid", np.inf))


def _labelled(params: UserData) -> pd.DataFrame | pd.Series:
    if isinstance(params, pd.DataFrame | pd.Series):
        return params
    return pd.Series(params) if np.ndim(params) == 1 else pd.DataFrame(params)


def _in_order(values: pd.DataFrame | pd.Series, first: pd.DataFrame | pd.Series) -> Array:
    return pd.Series(flat(values), term_index(values))[term_index(first)].to_numpy()
