"""Tests of linear hypotheses in the least-squares fit of full rank: terms, contrasts and models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from tracereg.arguments import check_choice, check_size, listing
from tracereg.core.rows import Block, weighted
from tracereg.core.solver import as_observed
from tracereg.data.types import UserData
from tracereg.estimates.least_squares import Basis
from tracereg.formula.constraints import linear_hypothesis
from tracereg.inference import sandwich
from tracereg.inference.manova import TESTS, Test, multivariate_test, sandwich_test
from tracereg.inference.permutation import Hypothesis, complement
from tracereg.inference.spans import beyond, orthonormal
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.projection import Projection
from tracereg.results.anova import AnovaFrame, anova_table
from tracereg.results.shuffling import Shuffling
from tracereg.solvers.projection.scaling import Scaling, scaling_for

if TYPE_CHECKING:
    from tracereg.results.regression import RegressionResults

_TYPES = {
    1: "each term after those above it",
    2: "each term after all others that do not contain it",
    3: "each term after all others, as they are coded",
}
# A column of unit length lies in a span if no more than this of it is left.
_NESTED = 1e-7


def _whitening(projection: Projection, what: str) -> Scaling:
    try:
        return scaling_for(projection, "whiten")
    except ValueError:
        count = len(projection.response_norms)
        raise ValueError(
            f"{what} needs as many residual degrees of freedom as responses; there are "
            f"{projection.df} for {count:,}. Use fewer terms or responses, or anova()."
        ) from None


def _classical_table(
    results: RegressionResults, effects: Mapping[str, Array], df_resid: int, test: str, of: str
) -> pd.DataFrame:
    """Normal theory, for the whitened responses' coordinates in each hypothesis."""
    check_choice("test", test, TESTS)
    options = results.options
    has_other_errors = options.cov_type != "nonrobust"
    if has_other_errors and "cov_type" not in options.learned:
        raise ValueError(
            f"{test}'s test takes the rows as independent and alike, which the fit was told that "
            "they are not. Use anova() or wald_test()."
        )
    tests = [multivariate_test(test, effect, df_resid) for effect in effects.values()]
    table = AnovaFrame(tests, list(effects), Test._fields)
    notes = [f"{test}'s test of {of}, in the full-rank fit."]
    if has_other_errors:
        notes.append("The rows are unequal or serial: anova() and wald_test() allow for that.")
    table.attrs["notes"] = notes
    return table


def manova_table(results: RegressionResults, test: str, kind: int) -> pd.DataFrame:
    if kind not in _TYPES:
        raise ValueError(f"type must be 1, 2 or 3, not {kind!r}.")
    projection = results._as_observed("manova()")
    whitened = _whitening(projection, "manova()").apply(projection.projected)
    coding = results.design["predictors"]
    columns = projection.unit_predictors
    terms = list(map(set, coding.terms))
    effects = {}
    for number, name in enumerate(coding.term_names):
        others = np.arange(len(terms)) < number if kind == 1 else np.arange(len(terms)) != number
        if kind == 2:
            others &= [not terms[number] < term for term in terms]
        given = orthonormal(columns[:, others[coding.term_of]])
        effects[name] = beyond(columns[:, coding.term_of == number], given).T @ whitened
    return _classical_table(results, effects, projection.df, test, _TYPES[kind])


def wald_test(results: RegressionResults, hypothesis: UserData, test: str) -> pd.Series:
    check_choice("test", test, TESTS)
    covariance = results._covariance("wald_test()")
    projection = results._projection("wald_test()")
    contrasts, constants = linear_hypothesis(hypothesis, results._terms)
    is_aliased = np.isnan(results.params.to_numpy()[:, 0]) & contrasts.any(axis=0)
    if is_aliased.any():
        names = listing(map(repr, results._terms[is_aliased]))
        raise ValueError(f"The hypothesis has aliased coefficients: {names}. Leave them out.")
    basis = Basis.of(projection, np.eye(projection.rank))
    targets = contrasts @ basis.of_params()
    if orthonormal(divide_or_zero(targets.T, column_norms(targets.T))).shape[1] < len(targets):
        raise ValueError("Some equations of the hypothesis follow from the others. Leave them out.")
    effects = targets[:, 1:] @ covariance.full - constants
    if projection.layout.intercept:
        effects += np.outer(contrasts[:, 0], covariance.response_mean)

    if results.cov_type == "nonrobust":
        effects = solve_triangular(np.linalg.qr(targets.T, mode="r"), effects, trans="T")
        whitened = _whitening(projection, "wald_test()").apply(effects)
        found = multivariate_test(test, whitened, projection.df)
    else:
        size = contrasts.shape[1] * effects.shape[1]
        check_size(size, size, "The covariance", "Use anova().")
        rows = results._modelled("wald_test()")
        of_params = sandwich.whole_covariance(
            replace(covariance, basis=basis), rows, results.cov_type, results.df_resid
        )
        of_all = np.kron(np.eye(effects.shape[1]), contrasts)
        found = sandwich_test(effects, np.asarray(of_all @ of_params @ of_all.T), results._t_df)
    return pd.Series(found, Test._fields, name=test)


def nested_classically(
    larger: RegressionResults, smaller: RegressionResults, test: str
) -> pd.DataFrame:
    projection = larger._as_observed("compare()")
    blocks = _both(larger, smaller, are_filtered="serial" not in larger.options.learned)
    span = _added_span(projection, *blocks)
    whitened = _whitening(projection, f"{test}'s test").apply(projection.projected)
    effects = {"Added": span.T @ whitened}
    return _classical_table(larger, effects, projection.df, test, "the added terms")


def nested_by_permutation(
    larger: RegressionResults, smaller: RegressionResults, shuffling: Shuffling
) -> pd.DataFrame:
    spectrum = larger._tested("compare()")
    block, fewer = _both(larger, smaller, are_filtered=True)
    span = _added_span(spectrum.projection, block, fewer)
    return anova_table(
        spectrum=spectrum,
        design=larger.design,
        block=block,
        hypotheses={"Added": Hypothesis(span, span.shape[1])},
        options=larger.options,
        by="nested",
        shuffling=shuffling,
        progress=False,
    )


def _both(larger: RegressionResults, smaller: RegressionResults, are_filtered: bool) -> list[Block]:
    """The rows of the two fits. Any filter is that of the larger, within its clusters."""
    rows, fewer = (fit._fitted_rows("compare()") for fit in (larger, smaller))
    if not are_filtered or len(rows) != len(fewer):
        return [rows.block, fewer.block]
    fewer = replace(fewer, block=replace(fewer.block, clusters=rows.block.clusters))
    return [larger._as_modelled(own).block for own in (rows, fewer)]


def _added_span(projection: Projection, larger: Block, smaller: Block) -> Array:
    """What the predictors of one model add to all terms of another one, on the same rows."""
    ours, theirs = (weighted(as_observed(x).response.array(), x.weights) for x in (larger, smaller))
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-10, atol=0):
        raise ValueError(
            "The two fits must have the same rows, responses and weights. If one has dropped "
            "incomplete rows, drop them from the data of both."
        )
    basis = weighted(Basis.of(projection).of_rows(larger.design), larger.weights)
    design = smaller.design.dense()
    if smaller.intercept:
        design = np.column_stack([np.ones(len(design)), design - design[:1]])
    design = weighted(design, smaller.weights)
    design = divide_or_zero(design, column_norms(design))
    coordinates = basis.T @ design
    if column_norms(design - basis @ coordinates).max(initial=0) > _NESTED:
        raise ValueError("The fits are not nested: each has a term that the other cannot express.")
    first = len(coordinates) - projection.rank
    rest = complement(orthonormal(coordinates))
    if np.abs(rest[1 - larger.intercept : first]).max(initial=0) > _NESTED:
        raise ValueError("The smaller fit must have the intercept and conditions of the larger.")
    return orthonormal(rest[first:])
