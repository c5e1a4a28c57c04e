"""Completion's own part of its summary."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tracereg.linalg.arrays import Indices
from tracereg.report import Line, number
from tracereg.results import summary

if TYPE_CHECKING:
    from tracereg.results.completion import MatrixCompletionResults

# Noise levels that differ by more than this factor are not well described by one figure.
_UNEVEN_NOISE = 3.0


def describe(results: MatrixCompletionResults) -> summary.Description:
    detail = results.estimate.detail
    rows, columns = results.design.shape
    effects = results.options.effects
    has_covariates = len(results.design.names("covariates")) > 0
    has_errors = results.estimate.coefficients.cov is not None
    notes = [*summary.closed_form_notes(results), *_fit_notes(results), *_pattern_notes(results)]
    if has_covariates and has_errors:
        by_lines = results.estimate.coefficients.df is not None
        notes.append(summary.conditional_note(", which count whole rows or columns," * by_lines))
    coefficients = [summary.coefficients(results, has_errors)] if has_covariates else []
    return summary.Description(
        title="Matrix Completion",
        data=[
            Line("Table", f"{rows:,} x {columns:,}"),
            Line("Cells seen", f"{100 * detail.distinct / (rows * columns):.3g}%"),
            Line("Per row", _range(detail.row_counts)),
            Line("Per column", _range(detail.column_counts)),
            Line("Effects", "rows and columns" if effects == "both" else effects),
            *summary.method_lines(results),
        ],
        fit=[summary.rsquared_line(results, "R2 (in sample)"), *_within_columns(results)],
        full_rank=min(rows, columns),
        parts=[
            *_noise_lines(results),
            *_category_lines(results),
            *_treatment_lines(results),
            *coefficients,
        ],
        notes=notes,
    )


def _within_columns(results: MatrixCompletionResults) -> Iterator[Line]:
    if results.options.family is None:
        share = results.estimate.detail.rsquared_within
        yield Line("  within columns", number(round(share, 3), 3) or "undefined")


def _category_lines(results: MatrixCompletionResults) -> Iterator[Line]:
    mixture = results.design.mixture
    if mixture is not None and mixture.coded:
        width = sum(category.numbers.shape[1] for category in mixture.coded)
        text = f"{len(mixture.coded):,} of {len(mixture.columns):,} columns, coded as {width:,}"
        yield Line("Categories", f"{text}: see .predict_proba()")


def _noise_lines(results: MatrixCompletionResults) -> Iterator[Line]:
    if results.options.is_spectral or results.options.family:
        return
    found = results.estimate.detail.dependence
    by_row = results.estimate.noise.by_row is not None
    parts = ["unequal by " + ("row and column" if by_row else "column")]
    if found is not None and found.kind == "correlated":
        parts.append("correlated")
    if results.ordered:
        axes = "both axes" if results.ordered == "both" else f"the {results.ordered}"
        parts.append(f"serial along {axes}" if results.correlated else f"{axes} in order")
    yield Line("Noise", "; ".join(parts))


def _treatment_lines(results: MatrixCompletionResults) -> Iterator[Line]:
    found = results.estimate.detail.treatment
    if found is not None:
        where = f"{found.cells:,} cells of {found.units:,} unit{'s' * (found.units > 1)}"
        yield Line("Treated", f"{where}; effect {number(found.effect)}: see .treatment_effect()")


def _range(counts: Indices) -> str:
    if counts.min() == counts.max():
        return f"{counts.min():,}"
    return f"{counts.min():,}-{counts.max():,}, median {np.median(counts):,.0f}"


def _fit_notes(results: MatrixCompletionResults) -> Iterator[str]:
    options = results.options
    weak = np.count_nonzero(results.estimate.selection.figures.get("log_evidence", np.zeros(0)) < 0)
    if weak:
        reason = "the rank is fixed" if options.fixed_rank else "the spectrum has no gap"
        yield f"Components without evidence of their own ({weak}) are kept, shrunk, as {reason}."
    if options.family is not None:
        return
    sigmas = results.sigma_by_column[results.estimate.detail.columns.block[:-1] >= 0]
    if sigmas.max() > _UNEVEN_NOISE * sigmas.min():
        yield (
            f"The columns' noise runs from {number(sigmas.min(), 3)} to {number(sigmas.max(), 3)}: "
            "see .sigma_by_column."
        )
    bounds = results.bounds
    bounded = bounds[np.isfinite(bounds).any(axis=1)]
    if len(bounds.drop_duplicates()) == 1 and len(bounded):
        yield "Fills are kept within [{:g}, {:g}].".format(*bounds.iloc[0])
    elif len(bounded):
        yield f"Fills are kept within the range of {len(bounded):,} of the columns: see .bounds."


def _pattern_notes(results: MatrixCompletionResults) -> Iterator[str]:
    detail = results.estimate.detail
    design = results.design
    for kind, labels, counts, side in (
        ("rows", design.row_labels, detail.row_counts, detail.rows),
        ("columns", design.column_labels, detail.column_counts, detail.columns),
    ):
        if not counts.all():
            answer = "NaN" if side.blank[-1] else "the mean and the effects that are known"
            if results.ordered in (kind, "both"):
                answer = "their values from their neighbours"
            yield f"Empty {kind} get {answer}: {summary.names(labels[counts == 0])}."
    is_constant = (detail.column_counts > 0) & (detail.columns.block[:-1] < 0)
    if is_constant.any():
        constant = summary.names(design.column_labels[is_constant])
        yield f"Constant columns keep their value: {constant}."
    blocks = len(np.unique(detail.rows.block[detail.rows.block >= 0]))
    if blocks > 1:
        yield (
            f"The cells form {blocks:,} disconnected blocks. Between blocks, predictions are the "
            "mean and the effects alone, with wide intervals."
        )
    if detail.treatment is not None and detail.treatment.left_out:
        yield (
            "Treated cells whose unit or period has no untreated one "
            f"({detail.treatment.left_out:,}) are left out of the effect."
        )
    repeats = results.nobs - detail.distinct
    if repeats:
        yield f"Observations that repeat a cell ({repeats:,}) count as separate observations."
