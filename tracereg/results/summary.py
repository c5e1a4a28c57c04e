"""What every summary says, and where each model adds its own lines."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tracereg.arguments import listing
from tracereg.core.convergence import shortcomings
from tracereg.core.estimate import D, Figure, Selection
from tracereg.data.rows import Labelled, MemoryRows
from tracereg.report import Line, Report, Section, coefficient_section, number, spectrum_section
from tracereg.report.text import shorten
from tracereg.results.base import Results
from tracereg.results.families import family_lines, overdispersion_notes, pearson_ratio, range_notes
from tracereg.results.labelling import flat, term_index

# Of these figures, the first that is known stands beside the singular values.
_EVIDENCE: dict[Figure, str] = {
    "threshold": "Threshold",
    "cv_error": "CV error",
    "log_evidence": "Log evidence",
    "criterion": "Criterion",
    "pvalue": "P-value",
}


@dataclass(frozen=True)
class Description:
    """A model's own part of its summary. ``data`` and ``fit`` end the two columns of facts."""

    title: str
    data: Sequence[Line]
    fit: Sequence[Line]
    full_rank: int
    sigma_source: str = ""
    parts: Sequence[Section | Line] = ()
    notes: Sequence[str] = ()
    shows_spectrum: bool = True


def report(results: Results[D, Labelled], own: Description) -> Report:
    status = results.estimate.status
    selection = results.estimate.selection
    weighted = ", weighted" * ("weights" in results.design and not results.design.per_trial)
    observations = Line("Observations", f"{status.nobs:,} ({status.dropped:,} dropped{weighted})")
    facts = [
        Line("Rank", f"{results.rank} of {own.full_rank:,}"),
        Line("Chosen by", selection.chosen_by),
    ]
    family = results.estimate.family
    parts = list(own.parts)
    of_family: list[str] = []
    if family is not None:
        df = results._sample_size - results._df_mean
        about = (family, results.options, results._used, df)
        parts[:0] = family_lines(*about, results.design["response"])
        of_family += overdispersion_notes(pearson_ratio(*about))
        if np.isfinite(results.noise_level):
            facts.append(Line("Noise level", number(results.noise_level)))
    elif np.isfinite(results.sigma):
        source = own.sigma_source if results.options.sigma is None else "(given)"
        facts.append(Line("Noise sigma", f"{number(results.sigma)} {source}".strip()))
        facts.append(Line("Noise level", number(results.noise_level)))
    if own.shows_spectrum and len(selection.singular_values):
        parts.insert(0, _spectrum(selection, "Deviance" if family else "R2 added"))
    notes = chain(
        shortcomings(status),
        _outlier_notes(results),
        _rank_notes(results),
        _aliasing_notes(results),
        of_family,
        range_notes(None if results.design.has_own_metric else status.out_of_range),
        own.notes,
    )
    return Report(
        title=own.title,
        formula=results.design.formula,
        left=[observations, *own.data],
        right=facts + list(own.fit),
        parts=parts,
        notes=list(notes),
    )


def _spectrum(selection: Selection, share_label: str) -> Section:
    figures = selection.figures
    known = [name for name in _EVIDENCE if name in figures and np.isfinite(figures[name][1:]).any()]
    return spectrum_section(
        values=selection.singular_values,
        rank=selection.rank,
        columns={_EVIDENCE[name]: figures[name][1:] for name in known[:1]},
        shares=np.diff(figures["rsquared"][1:], prepend=0) if "rsquared" in figures else None,
        share_label=share_label,
        cut_label="threshold" if "threshold" in known else f"rank {selection.rank}",
    )


def method_lines(results: Results[D, Labelled]) -> list[Line]:
    """For the models that have two methods."""
    count = results.iterations
    steps = f", {count:,} iteration{'s' * (count > 1)}" if count else ""
    return [Line("Method", results.method + steps)]


def noise_lines(results: Results[D, Labelled], *others: str) -> list[Line]:
    """For the models of one response."""
    serial = results.options.serial
    use = "" if results.options.filters_estimate else ", which the estimate ignores"
    parts = [f"serial correlation {serial:g}{use}"] * bool(serial) + list(others)
    return [Line("Noise", "; ".join(parts))] if parts else []


def rsquared_line(results: Results[D, Labelled], label: str = "R2") -> Line:
    label = "Deviance explained" if results.options.family else label
    return Line(label, "undefined" if np.isnan(results.rsquared) else f"{results.rsquared:z.3f}")


def coefficients(results: Results[D, Labelled], has_errors: bool) -> Section | Line:
    if has_errors:
        return coefficient_section(results.coef_table())
    params = results.params
    return coefficient_section(term_index(params).to_frame(False).assign(estimate=flat(params)))


def conditional_note(kind: str = "") -> str:
    return f"Standard errors{kind} are conditional on the rank; see .bootstrap()."


def closed_form_notes(results: Results[D, Labelled]) -> Iterator[str]:
    if results.options.is_spectral and results.rank and results.rsquared < 0:
        yield (
            "The closed form fits worse than a constant: the design may not have the distribution "
            "that it assumes. The default method assumes none."
        )


def names(labels: Iterable[Hashable]) -> str:
    return listing((shorten(str(label), 24) for label in labels), most=4)


def _outlier_notes(results: Results[D, Labelled]) -> Iterator[str]:
    set_aside = results.estimate.status.set_aside
    if set_aside is None:
        return
    if not len(set_aside):
        yield "Robust fit: no observation was set aside."
    elif isinstance(results.rows, MemoryRows):
        labels = results.rows.index[set_aside].tolist()
        yield f"Robust fit: {len(labels):,} set aside ({names(labels)}); see .row_weights."
    else:
        yield f"Robust fit: {len(set_aside):,} set aside."


def _rank_notes(results: Results[D, Labelled]) -> Iterator[str]:
    asked = results.options.fixed_rank
    if asked is not None and asked > results.rank:
        yield f"Rank {asked} was asked for, but the data support only {results.rank}."


def _aliasing_notes(results: Results[D, Labelled]) -> Iterator[str]:
    design = results.design
    aliased = sorted(results.estimate.aliased.items())
    columns = design.names("covariates").append(design.names("predictors"))
    without_columns = [
        name
        for coding in design.codings.values()
        if not coding.widths.all()
        for name, width in zip(coding.term_names, coding.widths, strict=True)
        if not width
    ]
    absorbed = [columns[column] for column, on in aliased if not on] + without_columns
    if absorbed:
        yield f"Constant or absorbed by other terms, so left out: {names(dict.fromkeys(absorbed))}."
    collinear = [
        f"{names([columns[column]])} (with {names(columns[list(on)])})"
        for column, on in aliased
        if on
    ]
    if collinear:
        yield f"Collinear, so left out: {listing(collinear, most=3)}."
