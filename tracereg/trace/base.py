"""What the results of the models with one response and one rank-penalized term share."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.bilinear.convergence import warn_unconverged
from tracereg.bilinear.estimates import Cut, Ordinary
from tracereg.bilinear.masks import MaskFit
from tracereg.formula import Design, Encoded
from tracereg.linalg.arrays import Array
from tracereg.records import record
from tracereg.report.content import Report, Section, coefficient_section, number, spectrum_section
from tracereg.report.plots.matrices import heat_map
from tracereg.results import CoefficientInference, Results, components
from tracereg.trace.covariates import TraceFit
from tracereg.trace.options import Options
from tracereg.trace.rows import offset, response


@record("term_rows")
class Training:
    index: pd.Index
    response: Array
    fitted: Array


@record("term_outcome")
class Outcome:
    """A fit, apart from the coefficients of its rank-penalized term."""

    method: str
    rule: str
    cut: Cut
    ordinary: Ordinary
    names: pd.Index
    aliased: list[Any]
    nobs: int
    dropped: int
    total: float
    rss: float


def outcome(
    options: Options,
    fit: TraceFit | MaskFit,
    names: pd.Index,
    aliased: list,
    rows: Encoded,
    fitted: Array,
    intercept: bool,
) -> tuple[Training, Outcome]:
    """Sum up an engine's `fit`, whose fitted values are without the offset."""
    if not fit.cut.converged:
        warn_unconverged(options.maxiter)
    y, shift = response(rows), offset(rows)
    total, rss = (float(x @ x) for x in (y - y.mean() * intercept, y - fitted))
    described = options.method, options.rule_name, fit.cut, fit.ordinary, names, aliased
    training = Training(rows.kept_index, y + shift, fitted + shift)
    return training, Outcome(*described, len(rows), rows.dropped, total, rss)


class TermResults(CoefficientInference, Results):
    """Results whose ``params`` are the ordinary covariates' coefficients."""

    _design: Design
    _outcome: Outcome

    @property
    def rank(self) -> int:
        return self._outcome.cut.rank

    @property
    def params(self) -> pd.Series:
        """The coefficients of the terms outside ``lowrank()``; 0 for one that is aliased."""
        return pd.Series(self._outcome.ordinary.params, self._outcome.names, copy=True)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`, with the error of the low-rank term and given its rank."""
        names = self._outcome.names
        return pd.DataFrame(self._outcome.ordinary.cov, names, names, copy=True)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`; NaN for one that is aliased."""
        errors = pd.Series(np.sqrt(self._outcome.ordinary.cov.diagonal()), self._outcome.names)
        return errors.mask(errors.index.isin(self._outcome.aliased) & (errors == 0))

    @property
    def df_resid(self) -> float:
        """The observations less the effective number of parameters."""
        return self._outcome.ordinary.df_resid

    _inference_df = df_resid

    @property
    def sigma(self) -> float:
        return float(np.sqrt(self._outcome.ordinary.scale))

    @property
    def singular_values(self) -> pd.Series:
        """Those of the estimate, and then those of what it leaves out."""
        values = self._outcome.cut.singular_values
        return pd.Series(values, components(len(values)), name="singular_value", copy=True)

    @property
    def noise_level(self) -> float:
        return self._outcome.cut.noise_level

    @property
    def threshold(self) -> float:
        return self._outcome.cut.threshold

    @property
    def converged(self) -> bool:
        """Whether the iterations ended before ``maxiter``."""
        return self._outcome.cut.converged

    @property
    def selection(self) -> pd.DataFrame:
        """The ranks that were tried, with the criterion (lower is better) and the one chosen."""
        tried = self._outcome.cut.candidates
        columns = {
            "rss": tried.rss,
            "criterion": tried.criterion,
            "chosen": tried.ranks == self.rank - self._outcome.cut.padded,
        }
        return pd.DataFrame(columns, pd.Index(tried.ranks, name="rank")).dropna(axis=1, how="all")

    @property
    def nobs(self) -> int:
        return self._outcome.nobs

    @property
    def rsquared(self) -> float:
        """The share of the variation explained: about the mean if there is an intercept."""
        return 1 - self._outcome.rss / self._outcome.total if self._outcome.total else np.nan

    @property
    def fittedvalues(self) -> pd.Series:
        rows = self._require_training("fittedvalues")
        return self._as_response(rows.fitted.copy(), rows.index)

    @property
    def resid(self) -> pd.Series:
        rows = self._require_training("resid")
        return self._as_response(rows.response - rows.fitted, rows.index)

    def plot_matrix(self, ax: Any = None) -> Any:
        """Plot the estimated matrix as a heat map; return the axes."""
        ax = heat_map(self.matrix, "Coefficient", ax)
        ax.set_title(f"Estimated matrix, rank {self.rank}")
        return ax

    def _as_response(self, values: Array, index: pd.Index) -> pd.Series:
        return pd.Series(values, index, name=self._design["endog"].names[0])

    def _predictions(self, rows: Encoded, values: Array) -> pd.Series:
        return self._as_response(rows.spread(values + offset(rows)), rows.index)

    @abstractmethod
    def _heading(self) -> tuple[str, list[tuple[str, str]]]:
        """The title of the summary, and its lines about the size of the model."""

    def _report(self) -> Report:
        fit, (title, sizes) = self._outcome, self._heading()
        left = [("Observations", f"{fit.nobs:,} ({fit.dropped:,} dropped)"), *sizes]
        left.append(("Method", fit.method))
        right = [
            ("Rank", f"{self.rank} of {len(fit.cut.singular_values):,} ({self._rule()})"),
            ("Noise sigma", f"{number(self.sigma, 3) or 'unknown'} on {self.df_resid:,.0f} df"),
            ("Noise level", number(self.noise_level, 3)),
            ("R2", f"{self.rsquared:.3f}" if fit.total else "undefined"),
        ]
        parts = self._term_parts()
        if len(fit.names):
            parts.append(coefficient_section(self.coef_table()))
        return Report(title, self._design.formula, left, right, parts, self._notes())

    def _rule(self) -> str:
        fit = self._outcome
        if fit.rule != "auto":
            return {"klopp": "Theorem 2", "threshold": "threshold", "fixed": "fixed"}[fit.rule]
        if fit.method == "spectral":
            return "noise level"
        return "pruned" if fit.cut.ridge_share else "evidence"

    def _term_parts(self) -> list[Section | tuple[str, str]]:
        fit = self._outcome
        if fit.method == "spectral":
            label = f"threshold {number(self.threshold, 3)}"
            return [spectrum_section(self.singular_values, self.rank, cut_label=label)]
        tried, count = self.selection, len(fit.cut.singular_values)
        gains = -tried["criterion"].diff().reindex(components(count))
        columns = {"Criterion gain": gains} if fit.rule != "fixed" else {}
        return [spectrum_section(self.singular_values, self.rank, columns, cut_label="cut")]

    def _notes(self) -> list[str]:
        fit, cut = self._outcome, self._outcome.cut
        notes = {
            f"Aliased, and given the coefficient 0: {listing(fit.aliased)}.": fit.aliased,
            "The fit has not converged. Raise maxiter, or fix a lower rank.": not cut.converged,
            "The rank is at the limit of the search; the true one may be higher.": cut.capped,
            f"The data support {cut.rank - cut.padded} of the {cut.rank} components; the others "
            "are shrunk almost to zero.": cut.padded,
            f"No low rank stands out, so the estimate is {cut.ridge_share:.0%} ridge regression. "
            "Its rank counts the components that matter for prediction.": cut.ridge_share,
            "The closed form fits worse than a constant: the predictors may not have the "
            "distribution that it assumes. The default method assumes none.": (
                fit.method == "spectral" and cut.rank and self.rsquared < 0
            ),
            "Standard errors are conditional on the rank.": len(fit.names),
        }
        return [note for note, applies in notes.items() if applies]
