"""What the summary of a regression says."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tracereg.arguments import listing
from tracereg.formula import Design
from tracereg.regression.clusters import FEWEST_CLUSTERS
from tracereg.regression.fit import Fit
from tracereg.regression.rows import CONDITION, PREDICTORS, RESPONSE
from tracereg.regression.rules import RULES
from tracereg.report import Report, Section, coefficient_section, number, spectrum_section
from tracereg.report.content import MAX_COEFFICIENT_ROWS
from tracereg.report.text import shorten
from tracereg.results.coefficients import stacked

_EVIDENCE = {"threshold": "Threshold", "criterion": "Criterion", "cv_error": "CV error"}
# Beyond this ratio of standard deviations, the responses are probably in different units.
_UNEQUAL = 20


def describe(results: Any, design: Design, fit: Fit) -> Report:
    evidence = {
        title: fit.choice.evidence[x][1:]
        for x, title in _EVIDENCE.items()
        if x in fit.choice.evidence
    }
    cut = "threshold" if "Threshold" in evidence else f"rank {results.rank}"
    spectrum = spectrum_section(
        fit.values, results.rank, evidence, fit.goodness.added, cut_label=cut
    )
    shows_errors = fit.covariance is not None and _is_small(results, design)
    return Report(
        "Reduced-Rank Regression",
        design.formula,
        list(_data_facts(design, fit, results._clusters)),
        list(_fit_facts(results, fit)),
        [
            *([spectrum] if len(fit.values) else []),
            *_by_response(design, fit),
            _coefficients(results, design, fit),
        ],
        [
            *_rank_notes(results, fit, shows_errors),
            *_column_notes(results, design, fit),
            *_response_notes(design, fit),
        ],
    )


def _data_facts(design: Design, fit: Fit, clusters: int) -> Iterator[tuple[str, str]]:
    sizes, layout = fit.sizes, fit.coefficients.layout
    weighted = ", weighted" if "weights" in design else ""
    yield "Observations", f"{sizes.rows:,} ({sizes.dropped:,} dropped{weighted})"
    holes = f" ({sizes.holes:,} cells missing)" if sizes.holes else ""
    yield "Responses", f"{len(design[RESPONSE].names):,}{holes}"
    spanned = f" (span {sizes.k:,})" if sizes.k < layout.predictors else ""
    yield "Predictors", f"{layout.predictors:,}{spanned}"
    if CONDITION in design:
        yield "Conditions", f"{layout.conditions:,} (R2 {fit.goodness.conditioned:.3f})"
    if clusters:
        yield "Clusters", f"{clusters:,}"
    if fit.options.scaling:
        yield "Scaling", fit.options.scaling
    if fit.ridge:
        extras = ", adapted" if (fit.relevance != 1).any() else ""
        extras += ", soft" if (fit.shrinkage < 1).any() else ""
        yield "Ridge", number(fit.ridge, 3) + extras


def _fit_facts(results: Any, fit: Fit) -> Iterator[tuple[str, str]]:
    yield "Rank", f"{results.rank} of {len(fit.values):,}"
    yield "Chosen by", _rule(fit)
    if fit.options.sigma is not None:
        source = "(given)"
    elif fit.sizes.df:
        source = f"on {fit.sizes.noise_df:,} df"
    else:
        source = "(held-out error)" if fit.folds else "(beyond the cut)"
    if np.isfinite(results.sigma):
        yield "Noise sigma", f"{number(results.sigma)} {source}"
        yield "Noise level", number(results.noise_level)
    adjusted = f" (adjusted {results.rsquared_adj:.3f})" if fit.covariance else ""
    yield "Mean R2" if fit.options.scaling else "R2", f"{results.rsquared:.3f}{adjusted}"


def _rule(fit: Fit) -> str:
    options = fit.options
    if options.threshold is not None:
        return "the given threshold"
    if not isinstance(options.rank, str):
        return "the user"
    if fit.folds:
        return (
            f"{fit.folds}-fold CV, 1-SE rule"
            if options.one_se
            else f"{fit.folds}-fold cross-validation"
        )
    return RULES[options.rank].description


def _by_response(design: Design, fit: Fit) -> Iterator[tuple[str, str]]:
    shares, names = fit.goodness.by_response, design[RESPONSE].names
    if not fit.choice.rank or len(shares) < 2:
        return
    low, high = (
        f"{shares[x]:.2f} ({shorten(str(names[x]), 12)})"
        for x in (np.nanargmin(shares), np.nanargmax(shares))
    )
    yield "R2 by response", f"min {low}, median {np.nanmedian(shares):.2f}, max {high}"


def _is_small(results: Any, design: Design) -> bool:
    return 0 < len(results._terms) * len(design[RESPONSE].names) <= MAX_COEFFICIENT_ROWS


def _coefficients(results: Any, design: Design, fit: Fit) -> Section | tuple[str, str]:
    if not _is_small(results, design):
        shape = f"{len(results._terms):,} x {len(design[RESPONSE].names):,}"
        more = ".coef_table()" if fit.covariance else ".bootstrap()"
        return "Coefficients", f"{shape}: see .params, .loadings and {more}"
    if fit.covariance:
        return coefficient_section(results.coef_table())
    return coefficient_section(stacked(results.params).rename("estimate").reset_index())


def _rank_notes(results: Any, fit: Fit, shows_errors: bool) -> Iterator[str]:
    sizes, options = fit.sizes, fit.options
    if shows_errors:
        kind = "" if options.cov_type == "nonrobust" else f" ({options.cov_type})"
        yield f"Standard errors{kind} are conditional on the rank; see .bootstrap()."
    if 0 < results._clusters < FEWEST_CLUSTERS:
        yield "With so few clusters, errors are rough and the rank rule ignores the clusters."
    if options.needs_evidence:
        chosen = "the rank and a ridge penalty" if options.ridge == "auto" else "the rank"
        yield f"No residual degrees of freedom: cross-validation chose {chosen}. R2 flatters."
    elif not fit.ridge and not sizes.holes and sizes.k > max(sizes.df / 5, 5):
        yield "The predictors are many for the rows: ridge='auto' should predict better."
    if not isinstance(options.rank, str):
        if options.rank > results.rank:
            yield f"Rank {options.rank} was asked for, but the data span only {results.rank}."
    elif not results.rank:
        yield "Rank 0: no combination of the predictors stands out from the noise."
    elif results.rank == len(fit.values) > 1 and not fit.ridge:
        yield "The rank is the highest possible, so this is ordinary least squares."


def _column_notes(results: Any, design: Design, fit: Fit) -> Iterator[str]:
    names = results._terms[design.intercept :]
    empty = [
        name
        for role in (CONDITION, PREDICTORS)
        if role in design and not design[role].widths.all()
        for name, width in zip(design[role].term_names, design[role].widths, strict=True)
        if not width
    ]
    if len(fit.constant) or empty:
        yield f"Constant or absorbed, so without effect: {_names([*names[fit.constant], *empty])}."
    if len(fit.aliased) and not fit.sizes.is_wide:
        outcome = "" if fit.ridge else ", so set to 0"
        yield f"Collinear with earlier columns{outcome}: {_names(names[fit.aliased])}."


def _response_notes(design: Design, fit: Fit) -> Iterator[str]:
    deviations, responses = fit.goodness.deviations, design[RESPONSE].names
    if not deviations.all():
        yield f"Constant responses: {_names(responses[deviations == 0])}."
    if fit.options.scaling or not deviations.any():
        return
    typical = np.quantile(deviations[deviations > 0], 0.5, method="lower")
    if (ratio := deviations.max() / typical) > _UNEQUAL:
        yield (
            f"{_names([responses[deviations.argmax()]])} varies {ratio:,.0f} times as much as "
            "other responses and dominates. If the units differ, use scaling='standardize'."
        )


def _names(names: Any) -> str:
    return listing((shorten(str(name), 24) for name in names), most=4)
