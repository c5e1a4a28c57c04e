"""The regression's own part of its summary."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.report import Line, Section, number
from tracereg.report.content import MAX_COEFFICIENT_ROWS
from tracereg.report.text import shorten
from tracereg.results import summary
from tracereg.solvers.noise.feedback import FEEDBACK
from tracereg.solvers.projection.passes import FEWEST_CLUSTERS

if TYPE_CHECKING:
    from tracereg.results.regression import RegressionResults

# Beyond this ratio of standard deviations, the responses are probably in different units.
_UNEQUAL = 20
_TITLES = {
    "RDA": "Reduced-Rank Regression",
    "CCA": "Canonical Correspondence Analysis",
    "dbRDA": "Distance-Based Redundancy Analysis",
}
_MOST_SELECTED = 20
_BY_RESPONSE = {
    "standardize": "unequal by response",
    "noise": "unequal or correlated by response",
    "whiten": "unequal or correlated by response",
}


def describe(results: RegressionResults) -> summary.Description:
    detail = results.estimate.detail
    if results.df_resid:
        sigma_source = f"on {detail.noise_df:,} df"
    else:
        sigma_source = "(held-out error)" if detail.folds else "(beyond the cut)"
    has_family = results.options.family is not None
    adjusted = "" if detail.covariance is None else f" (adjusted {results.rsquared_adj:.3f})"
    label = "Mean R2" if results.options.scaling else "R2"
    label = "Deviance explained" if has_family else label
    coefficients = _coefficients(results)
    notes = [*_rank_notes(results), *_response_notes(results)]
    if isinstance(coefficients, Section) and detail.covariance is not None:
        notes = [*_error_notes(results), *notes]
    return summary.Description(
        title=_TITLES[results.design.geometry.name],
        data=list(_data_facts(results)),
        fit=[Line(label, f"{results.rsquared:z.3f}{adjusted}")],
        full_rank=len(results.estimate.selection.singular_values),
        sigma_source=sigma_source,
        parts=[
            *(_shrinkage(results) if has_family else _noise(results)),
            *_selected(results),
            *_by_response(results),
            coefficients,
        ],
        notes=notes,
    )


def _data_facts(results: RegressionResults) -> Iterator[Line]:
    detail = results.estimate.detail
    predictors = len(results.design.row_labels)
    responses = len(results.design.names("response"))
    holes = f" ({detail.holes:,} cells missing)" if detail.holes else ""
    metric = results.design.geometry.metric
    yield Line("Distance", metric) if metric else Line("Responses", f"{responses:,}{holes}")
    spanned = f" (span {detail.span:,})" if detail.span < predictors else ""
    if detail.selected is not None:
        spanned = f" ({detail.selected.sum():,} selected)"
    yield Line("Predictors", f"{predictors:,}{spanned}")
    if "covariates" in results.design:
        count = len(results.design.names("covariates"))
        share = "deviance" if results.options.family else "R2"
        yield Line("Conditions", f"{count:,} ({share} {results.rsquared_condition:.3f})")
    if results.cov_type == "cluster" and detail.clusters:
        yield Line("Clusters", f"{detail.clusters:,}")
    if results.options.scaling:
        yield Line("Scaling", results.options.scaling)
    if detail.ridge:
        extras = ", adapted" if (detail.penalties != detail.ridge).any() else ""
        extras += ", soft" if (detail.shrinkage < 1).any() else ""
        yield Line("Ridge", number(detail.ridge, 3) + extras)


def _noise(results: RegressionResults) -> Iterator[Line]:
    """What the fit allowed for, in words."""
    options = results.options
    parts = [_BY_RESPONSE[options.scaling]] if options.scaling else []
    if options.serial:
        use = "" if results.serial else ", which the estimate ignores"
        parts.append(f"serial correlation {options.serial:g}{use}")
    elif options.run_length:
        parts.append("neighbouring rows alike")
    if options.cov_type == "cluster":
        parts.append("dependent within clusters")
    elif options.cov_type.startswith("HC"):
        parts.append("unequal by row")
    yield Line("Noise", "; ".join(parts) or "taken as white, with independent rows")
    if FEEDBACK in options.learned:
        yield Line("Feedback", "predictors build on past responses; rank tests allow for it")
    if options.cov_type != "nonrobust" and results.estimate.detail.covariance is not None:
        runs = f"clustered in {results.estimate.detail.clusters} runs of neighbouring rows"
        kinds = {"cluster": "clustered", "runs": runs}
        yield Line("Std. errors", kinds.get(options.cov_type, f"robust ({options.cov_type})"))


def _shrinkage(results: RegressionResults) -> Iterator[Line]:
    """What a fit with a family says in place of its noise."""
    if not results.ridge:
        yield Line("Shrinkage", "a learned prior" if results.options.shrinks else "none")
    if results.options.run_length:
        yield Line("Noise", "neighbouring rows alike")
    runs = f"clustered in {results.estimate.detail.clusters} runs of neighbouring rows"
    kinds = {"auto": "allow for correlated responses", "cluster": "clustered", "runs": runs}
    if results.cov_type != "nonrobust" and results.estimate.detail.has_errors:
        yield Line("Std. errors", kinds.get(results.cov_type, f"robust ({results.cov_type})"))


def _error_notes(results: RegressionResults) -> Iterator[str]:
    covariance = results.estimate.detail.covariance
    if covariance is not None and covariance.doubt is not None:
        yield "Standard errors allow for what the choice of the rank may have cut."
    elif results.rank < len(results.estimate.selection.singular_values):
        is_known = results.options.sigma is not None
        yield summary.conditional_note(" (by the residuals)" if is_known else "")


def by_choice(results: RegressionResults) -> pd.DataFrame:
    """``selected`` and ``inclusion``, with one row for all columns of a term."""
    table = pd.concat([results.selected, results.inclusion], axis=1)
    coding = results.design["predictors"]
    _, first, widths = np.unique(coding.choices, return_index=True, return_counts=True)
    terms = np.array(coding.term_names, dtype=object)[coding.term_of[first]]
    stands_alone = (widths == 1) & (coding.widths[coding.term_of[first]] > 1)
    return table.iloc[first].set_axis(np.where(stands_alone, table.index[first], terms))


def _selected(results: RegressionResults) -> Iterator[Line]:
    if results.options.terms is None:
        return
    table = by_choice(results)
    chances = table["inclusion"][table["selected"]].sort_values(ascending=False, kind="stable")
    shown = (f"{name} ({chance:.2f})" for name, chance in chances.items())
    yield Line("Selected", listing(shown, most=_MOST_SELECTED) or "none")


def _by_response(results: RegressionResults) -> Iterator[Line]:
    shares = results.estimate.detail.shares.by_response
    names = results.design.names("response")
    has_range = len(shares) > 1 and not np.isnan(shares).all()
    if not (results.rank and has_range) or results.design.geometry.metric:
        return
    low, high = (
        f"{shares[position]:.2f} ({shorten(str(names[int(position)]), 12)})"
        for position in (np.nanargmin(shares), np.nanargmax(shares))
    )
    label = "By response" if results.options.family else "R2 by response"
    yield Line(label, f"min {low}, median {np.nanmedian(shares):.2f}, max {high}")


def _coefficients(results: RegressionResults) -> Section | Line:
    predictors, responses = results.design.shape
    terms = len(results.estimate.coefficients.values) + predictors
    has_errors = results.estimate.detail.has_errors
    if results.design.geometry.name != "RDA":
        return Line("Scores", "see .ordination(), .eigenvalues and .anova()")
    if 0 < terms * responses <= MAX_COEFFICIENT_ROWS:
        return summary.coefficients(results, has_errors)
    more = ".coef_table()" if has_errors else ".bootstrap()"
    return Line("Coefficients", f"{terms:,} x {responses:,}: see .params, .loadings and {more}")


def _rank_notes(results: RegressionResults) -> Iterator[str]:
    detail = results.estimate.detail
    options = results.options
    if options.cov_type == "cluster" and 0 < detail.clusters < FEWEST_CLUSTERS:
        yield "With so few clusters, errors are rough and the rank rule ignores the clusters."
    if options.terms is not None:
        if detail.keeps_unselected(results.estimate.matrix):
            yield "Many small effects fit better than a few, so all predictors are kept, shrunk."
        if results.selected.any():
            yield "In brackets are inclusion probabilities. R2 flatters; see .cross_validate()."
        elif not results.rank:
            yield "No set of terms stands clear of the noise, but weak ones may be there."
        return
    if options.needs_evidence:
        chosen = "the rank and a ridge penalty" if options.ridge == "auto" else "the rank"
        yield f"No residual degrees of freedom: cross-validation chose {chosen}. R2 flatters."
    elif detail.covariance and detail.span > max(results.df_resid / 5, 5):
        yield "The predictors are many for the rows: ridge='auto' should predict better."
    if options.fixed_rank is not None:
        return
    if not results.rank:
        pvalue = "< 0.001" if detail.overall_pvalue < 0.001 else f"= {detail.overall_pvalue:.3f}"
        test = "" if np.isnan(detail.overall_pvalue) else f" Test of all predictors: p {pvalue}."
        yield f"Rank 0: no component stands clear of the noise, but weak ones may be there.{test}"
    elif results.rank == len(results.singular_values) > 1 and not (detail.ridge or options.family):
        yield "The rank is the highest possible, so this is least squares."


def _response_notes(results: RegressionResults) -> Iterator[str]:
    deviations = results.estimate.detail.shares.deviations
    responses = results.design.column_labels
    if not deviations.all():
        yield f"Constant responses: {summary.names(responses[deviations == 0])}."
    is_transformed = results.design.has_own_metric
    if results.options.scaling or results.options.family or is_transformed or not deviations.any():
        return
    ratio = deviations.max() / np.quantile(deviations[deviations > 0], 0.5, method="lower")
    if ratio > _UNEQUAL:
        yield (
            f"{summary.names([responses[int(deviations.argmax())]])} varies {ratio:,.0f} times as "
            "much as other responses and dominates. If the units differ, use scaling='standardize'."
        )
