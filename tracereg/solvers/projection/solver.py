"""The rank selection criterion (RSC) of Bunea, She and Wegkamp.

Model
    Y = 1a' + ZC + XB + E, with B of low rank. Serially correlated rows are first filtered.
Objective
    |W^½ (Y − 1a' − ZC − XB) S|² + λ |diag(sd X) B S|² + τ² rank(B), where W holds the rows'
    weights, S is the `scaling` of the responses and λ a `ridge` penalty.
Solution
    Partial out the intercept and Z, and project Y on X. If P Y S = U D V', then
    XB = U_r D_r V_r' S⁻¹, where r counts the singular values that reach τ. With λ > 0 the same
    holds once the rows √λ diag(sd X) are appended to X, and rows of zeros to Y.

The rows are read once, by `compress`, and again by `prepare` if they are not independent and alike.
Any rank, rule, scaling or penalty is then a small operation on the compressed data, by
`fit_prepared`. The `rules` choose τ or r.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tracereg.core.closed_form import Choice, at_rank, at_threshold
from tracereg.core.estimate import Estimate, Figure
from tracereg.core.options import Options
from tracereg.core.rows import Rows
from tracereg.core.solver import WorkingRule
from tracereg.estimates.regression import RegressionDetail
from tracereg.linalg.arrays import Array
from tracereg.linalg.projection import Projection
from tracereg.linalg.threads import blas_for
from tracereg.solvers.noise.feedback import Feedback, FeedbackTests
from tracereg.solvers.projection import assembly
from tracereg.solvers.projection.crossval import Tuning, held_out_errors, tune
from tracereg.solvers.projection.global_test import global_pvalue
from tracereg.solvers.projection.preparation import Prepared, compress, prepare
from tracereg.solvers.projection.rules import RULES, calibrated
from tracereg.solvers.projection.spectrum import Spectrum, decompose


def fit(
    rows: Rows,
    working: WorkingRule,
    options: Options,
    start: Estimate[RegressionDetail] | None = None,
) -> Estimate[RegressionDetail]:
    data = compress(rows, working)
    options = options_in_force(options, data.projection)
    return fit_prepared(prepare(data, rows, working, options), options, start)


def options_in_force(options: Options, projection: Projection) -> Options:
    """Without residuals, only held-out rows can tell signal from noise."""
    rule = RULES.get(str(options.rank))
    if options.threshold is not None or options.ridge or rule is None:
        return options
    if rule.applies(projection.df, options.sigma):
        return options
    if options.rank != "auto":
        raise ValueError(
            f"rank={options.rank!r} estimates the noise from the residuals, but {projection.count} "
            "rows leave no degrees of freedom for them. Use the default, which then "
            "cross-validates."
        )
    if options.ridge is None:
        return replace(options, needs_evidence=True, ridge="auto")
    return replace(options, needs_evidence=True, rank="cv")


def fit_prepared(
    prepared: Prepared,
    options: Options,
    start: Estimate[RegressionDetail] | None = None,
    feedback: Feedback | None = None,
) -> Estimate[RegressionDetail]:
    """The rows are read again only for folds."""
    data, rows, projection, filtered = prepared
    with blas_for(min(projection.count, len(projection.mean))):
        tuning = _tune(rows, projection, options) if options.cross_validates else None
        if tuning is None:
            spectrum = decompose(projection, options.scaling, float(options.ridge or 0))
        else:
            spectrum = decompose(projection, options.scaling, tuning.penalty, tuning.adapted)
        if filtered is not None and options.rank_is_free:
            # Series that merely wander look related in their levels, but not once filtered.
            tested = calibrated(decompose(filtered, options.scaling), options.sigma)
            choice = at_rank(spectrum.values, tested.rank)
        else:
            choice = _choose(spectrum, options, tuning)
        tests = None
        if feedback is not None:
            tests = FeedbackTests(feedback, filtered or projection)
            if options.rank_is_free and (limit := tests.limit(choice.rank)) < choice.rank:
                choice = at_rank(spectrum.values, limit)
        is_soft = tuning is not None and tuning.soft
        components = assembly.leading(spectrum, data.projection, choice.rank, is_soft)
        if data.cells is not None:
            warm = None if start is None else start.matrix
            components = data.cells.refit(components, options, warm)
        estimate = assembly.assemble(spectrum, choice, components, options, tuning, prepared)
        if tests is not None and not choice.rank:
            pvalue = max(estimate.detail.overall_pvalue, tests.pvalue(0))
            estimate = replace(estimate, detail=replace(estimate.detail, overall_pvalue=pvalue))
        if filtered is not None:
            return assembly.with_filtered_errors(estimate, filtered, options)
        return estimate


def _tune(rows: Rows, projection: Projection, options: Options) -> Tuning:
    are_grouped = rows.group_count("fold_groups") or rows.splits
    is_testable = options.needs_evidence and not are_grouped
    pvalue = global_pvalue(projection, rows) if is_testable else np.nan
    return tune(projection, held_out_errors(rows, projection, options), options, pvalue)


def _choose(spectrum: Spectrum, options: Options, tuning: Tuning | None) -> Choice:
    if tuning is not None:
        count = len(spectrum.values) + 1
        curve: dict[Figure, Array] = {
            "cv_error": tuning.error[:count],
            "cv_se": tuning.standard_error[:count],
        }
        return at_rank(spectrum.values, tuning.rank, curve)
    if options.threshold is not None:
        return at_threshold(spectrum.values, options.threshold)
    if isinstance(options.rank, str):
        return RULES[options.rank].choose(spectrum, options.sigma)
    return at_rank(spectrum.values, options.rank)
