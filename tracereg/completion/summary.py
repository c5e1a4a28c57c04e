"""What the summary and the table of held-out errors say."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.completion.attributes import Attributes
from tracereg.completion.fitting import HeldOut
from tracereg.completion.inputs import Observations
from tracereg.linalg.arrays import Array
from tracereg.report import Report
from tracereg.report.content import coefficient_section, number, spectrum_section
from tracereg.results.coefficients import t_quantile

_EFFECTS = {"both": "rows and columns"}
# Noise levels that differ by more than this factor are not well described by one figure.
_UNEVEN_NOISE = 3.0


def report(results: Attributes, formula: str | None) -> Report:
    parts: list[Any] = [_spectrum(results)]
    if len(results._labels.terms):
        parts.append(coefficient_section(_coefficients(results)))
    notes = [*_fit_notes(results), *_pattern_notes(results), *_coefficient_notes(results)]
    return Report(
        "Matrix Completion", formula, _data_facts(results), _fit_facts(results), parts, notes
    )


def _data_facts(results: Attributes) -> list[tuple[str, str]]:
    goodness, (rows, columns) = results._goodness, results._labels.shape
    share, effects = goodness.distinct / (rows * columns), results._options.effects_name
    return [
        ("Table", f"{rows:,} x {columns:,}"),
        (
            "Observations",
            f"{goodness.nobs:,}" + f" ({goodness.dropped:,} dropped)" * bool(goodness.dropped),
        ),
        ("Cells seen", f"{100 * share:.3g}%"),
        ("Per row", _range(goodness.row_counts)),
        ("Per column", _range(goodness.column_counts)),
        ("Effects", _EFFECTS.get(effects, effects)),
    ]


def _range(counts: Array) -> str:
    if counts.min() == counts.max():
        return f"{counts.min():,}"
    return f"{counts.min():,}-{counts.max():,}, median {np.median(counts):,.0f}"


def _fit_facts(results: Attributes) -> list[tuple[str, str]]:
    options, goodness = results._options, results._goodness
    rule = "fixed" if options.fixed_rank is not None else "by evidence"
    ending = f"{'yes' if results.converged else 'NO'}, {results.iterations} sweeps"
    if options.method == "spectral" and options.fixed_rank is None:
        rule = "theorem's threshold" if options.rank == "klopp" else "by threshold"
    return [
        ("Method", options.method),
        ("Rank", f"{results.rank} ({rule})"),
        ("Noise sigma", number(goodness.sigma)),
        ("Noise level", number(results.noise_level)),
        ("R2 (in sample)", f"{goodness.rsquared:.3f}"),
        ("  within columns", f"{goodness.rsquared_within:.3f}"),
        *[("Converged", ending)] * (options.method != "spectral"),
    ]


def _spectrum(results: Attributes) -> Any:
    table = results.selection[1:]
    if results.method == "spectral":
        return spectrum_section(table.singular_value, results.rank, {"Threshold": table.threshold})
    evidence = {"Log evidence": table.log_evidence}
    return spectrum_section(table.singular_value, results.rank, evidence, cut_label="cut")


def _coefficients(results: Attributes) -> pd.DataFrame:
    if results.method == "spectral":
        return results.params.rename_axis("term").reset_index(name="estimate")
    return results.coef_table()


def _fit_notes(results: Attributes) -> Iterator[str]:
    fit, sigmas = (
        results._fit,
        results.sigma_by_column[results._fit.estimate.columns.block[:-1] >= 0],
    )
    if not fit.converged:
        yield "The fit has not converged. Raise maxiter."
    if fit.capped:
        yield "The rank is at the limit that memory sets for a table of this size."
    if weak := np.count_nonzero(fit.log_evidence < 0):
        reason = "the rank is fixed" if results._options.fixed_rank else "the spectrum has no gap"
        yield f"Components without evidence of their own ({weak}) are kept, shrunk, as {reason}."
    if sigmas.max() > _UNEVEN_NOISE * sigmas.min():
        yield (
            f"The columns' noise runs from {number(sigmas.min(), 3)} to {number(sigmas.max(), 3)}: "
            "see .sigma_by_column."
        )
    if np.isfinite(results._options.bounds).any():
        yield "Predictions are clipped to [{:g}, {:g}].".format(*results._options.bounds)


def _pattern_notes(results: Attributes) -> Iterator[str]:
    goodness, labels, estimate = results._goodness, results._labels, results._fit.estimate
    for kind, names, counts, side in (
        ("rows", labels.rows, goodness.row_counts, estimate.rows),
        ("columns", labels.columns, goodness.column_counts, estimate.columns),
    ):
        if len(empty := names[counts == 0]):
            answer = "NaN" if side.blank[-1] else "the mean and the effects that are known"
            yield f"Empty {kind} get {answer}: {listing(empty, 3)}."
    constant = (goodness.column_counts > 0) & (estimate.columns.block[:-1] < 0)
    if constant.any():
        yield f"Constant columns keep their value: {listing(labels.columns[constant], 3)}."
    if (blocks := len(np.unique(estimate.rows.block[estimate.rows.block >= 0]))) > 1:
        yield (
            f"The cells form {blocks:,} disconnected blocks. Between blocks, predictions are the "
            "mean and the effects alone, with wide intervals."
        )
    if repeats := goodness.nobs - goodness.distinct:
        yield f"Observations that repeat a cell ({repeats:,}) count as separate observations."


def _coefficient_notes(results: Attributes) -> Iterator[str]:
    params = results.params
    if params.isna().any():
        names = listing(params.index[params.isna()], 3)
        yield f"Aliased with the effects or other covariates, and left out: {names}."
    if len(results._labels.terms) and results.method != "spectral":
        yield (
            "Standard errors are conditional on the rank and assume independent noise; "
            "bootstrap() allows for dependence within rows."
        )


def score_table(
    observations: Observations, predicted: HeldOut, bounds: tuple[float, float]
) -> pd.DataFrame:
    """Weighted errors of the model and the baselines, on the cells that the model can predict."""
    cells, known = observations.cells, ~np.isnan(predicted.model)
    if not known.any():
        raise ValueError("No held-out cell can be predicted: each is alone in its row or column.")
    centred = cells.value - cells.column_means(cells.value)[cells.grid.column]
    spread = np.sqrt(cells.column_means(centred**2))[cells.grid.column]
    spread[spread <= 1e-14 * np.abs(cells.value)] = np.inf

    def average(values: Array) -> float:
        return float(np.average(values[known], weights=cells.weight[known]))

    scores = {}
    guesses = predicted.model, predicted.effects_only, predicted.column_means
    for name, guess in zip(("model", "effects only", "column means"), guesses, strict=True):
        response = observations.response
        errors = response - np.clip(guess + (response - cells.value), *bounds)
        squares = average(errors**2), average((errors / spread) ** 2)
        scores[name] = np.sqrt(squares[0]), average(np.abs(errors)), np.sqrt(squares[1])
    table = pd.DataFrame(scores, index=["rmse", "mae", "scaled_rmse"]).T.assign(coverage=np.nan)
    if not np.isnan(predicted.variances).all():
        margin = t_quantile(0.05, np.inf) * np.sqrt(predicted.variances)
        table.loc["model", "coverage"] = np.mean(
            (abs(cells.value - predicted.model) <= margin)[known]
        )
    return table
