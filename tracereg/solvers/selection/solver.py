"""Reduced-rank regression on the terms that matter.

Model
    Only some terms have coefficients, and those have low rank.
Choice
    The `search` finds the set of terms with the best `evidence`, in a `table` of whitened rows.
    Loud rows are weighted down, and a term whose evidence still rests on a few rows or clusters is
    barred, by its `inflation`. The search is then repeated. With a family, the responses are the
    deviance residuals of the fit without predictors.
Estimate
    The ordinary solver fits the chosen columns at the rank of that evidence, with shrinkage. If
    many small effects have the better evidence, it shrinks all columns instead.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tracereg.core.estimate import Estimate, Factors
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.core.solver import Solver, as_observed
from tracereg.estimates.regression import RegressionDetail
from tracereg.linalg.arrays import Array, Indices, Mask
from tracereg.linalg.lowrank import left_singular
from tracereg.linalg.threads import blas_for
from tracereg.solvers.noise.serial import as_modelled
from tracereg.solvers.selection import inflation, search
from tracereg.solvers.selection.evidence import LOG_ODDS_AGAINST, log_prior, shared_evidence
from tracereg.solvers.selection.subset import Subset
from tracereg.solvers.selection.table import Table

RegressionSolver = Solver[RegressionDetail]

_MOST_SEARCHES = 10
_FLIPS = 19


class Chosen(NamedTuple):
    """Both arrays have an entry for each column of the predictors. ``is_shared`` says that many
    small effects explain the data better than the selected ones do."""

    selected: Mask
    inclusion: Array
    rank: int
    is_shared: bool


def choose(block: Block, options: Options, solver: RegressionSolver) -> Chosen:
    """``options.terms`` numbers the terms of the columns."""
    assert options.terms is not None
    if options.family is None:
        # Filtered rows need no runs, which would be too few to tell many terms apart.
        filtered = replace(options, run_length=0) if options.serial else options
        block = as_modelled(block, as_observed, filtered).in_memory("sparse=True")
        response = as_observed(block).response.array()
    else:
        response = _residuals(block, options, solver)
    with blas_for(min(len(block), block.layout.width)):
        return _supported(block, response, options.terms)


def _supported(block: Block, response: Array, term_of: Indices) -> Chosen:
    table = Table.of(block, response, term_of)
    allowed = np.ones(len(table.starts) - 1, bool)
    for _ in range(_MOST_SEARCHES):
        subset = search.best_subset(table.candidates, allowed)
        doubt = 0.0
        if not search.is_credible(subset):
            break
        fit = inflation.by_row(table, subset)
        inflations = np.maximum(
            inflation.sandwich_inflations(table, fit), inflation.tail_inflations(table, fit)
        )
        overall = max(inflations.mean(), inflation.null_inflation(table, subset.axes))
        doubt = float(subset.evidence().log_factors[0] - subset.evidence(overall).log_factors[0])
        barred = _unsupported(subset, inflations)
        if not barred:
            break
        allowed[barred] = False
    selected = np.zeros(len(allowed), bool)
    selected[list(subset.terms)] = search.is_credible(subset, doubt)
    widths = np.diff(table.starts)
    return Chosen(
        selected=selected.repeat(widths),
        inclusion=search.inclusion(subset, allowed, doubt).repeat(widths),
        rank=search.highest_rank(subset) if selected.any() else 0,
        is_shared=_is_shared(table, subset.axes, max(subset.score - doubt, 0)),
    )


def _is_shared(table: Table, axes: int, score: float) -> bool:
    """Whether the rival model clearly beats this score.

    Rows that are loud in both tables give it evidence too. That part survives random signs.
    """
    responses = table.axes[:, :axes]
    found = partial(shared_evidence, left_singular(table.predictors), rows=table.rows)
    lead = found(responses) - score - LOG_ODDS_AGAINST
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_FLIPS, table.units.shape[0]))
    return lead > 0 and all(found((x @ table.units)[:, None] * responses) < lead for x in signs)


def _unsupported(subset: Subset, inflations: Array) -> list[int]:
    """The terms whose evidence falls short of their price in the prior, once it is deflated."""
    size = len(subset.terms)
    count = subset.data.count
    price = log_prior(size - 1, count) - log_prior(size, count)
    barred = []
    for term, own in zip(subset.terms, inflations, strict=True):
        if own > 1:
            left = subset.minus(term).evidence(own).log_factors
            if subset.evidence(own).log_factors - left <= price:
                barred.append(term)
    return barred


def _residuals(block: Block, options: Options, solver: RegressionSolver) -> Array:
    """A category has one for each level, and a hole has 0."""
    none = block.with_predictors(np.zeros(0, np.intp))
    estimate = solver(none, as_observed, replace(options, rank=0, terms=None))
    assert estimate.family is not None
    distribution = estimate.family.distribution
    errors = distribution.observed(none) - estimate.means(none)
    deviances = distribution.deviances(none, estimate.predict(none))
    sizes = np.sqrt(deviances).repeat(distribution.mean_counts, axis=1)
    if block.weights is not None:  # The table weighs the rows again.
        sizes /= np.sqrt(block.weights)[:, None]
    is_level = distribution.are("categorical").repeat(distribution.mean_counts)
    return np.nan_to_num(np.where(is_level, errors, np.sign(errors) * sizes))


def _for_selected(chosen: Chosen, options: Options) -> Options:
    """For the fit to the chosen columns. A rank that was given stays, as far as they allow it."""
    rank = chosen.rank if options.fixed_rank is None else options.fixed_rank
    is_tuned = options.ridge is None and options.family is None and chosen.selected.any()
    return replace(
        options,
        rank=min(rank, int(chosen.selected.sum())),
        ridge="auto" if is_tuned else options.ridge,
        terms=None,
    )


def for_all_columns(options: Options) -> Options:
    """A family's default is shrunk already."""
    return replace(options, ridge="auto" if options.family is None else None, terms=None)


def fit_chosen(
    block: Block, chosen: Chosen, options: Options, solver: RegressionSolver
) -> Estimate[RegressionDetail]:
    """Without the errors and the likelihood, which would ignore the choice."""
    if chosen.is_shared and options.ridge is None:
        estimate = solver(block, as_observed, for_all_columns(options))
    else:
        estimate = _of_selected(block, chosen, options, solver)
    return replace(
        estimate,
        status=replace(estimate.status, log_likelihood=np.nan),
        detail=replace(
            estimate.detail,
            covariance=None,
            posterior=None,
            selected=chosen.selected,
            inclusion=chosen.inclusion,
        ),
    )


def _of_selected(
    block: Block, chosen: Chosen, options: Options, solver: RegressionSolver
) -> Estimate[RegressionDetail]:
    """With zeros for the other columns."""
    selected = chosen.selected
    narrow = block.with_predictors(np.flatnonzero(selected))
    estimate = solver(narrow, as_observed, _for_selected(chosen, options))

    def widened(values: Array) -> Array:
        wide = np.zeros((len(selected), *values.shape[1:]))
        wide[selected] = values
        return wide

    detail = estimate.detail
    covariates = block.layout.covariates
    position = np.r_[np.arange(covariates), covariates + np.flatnonzero(selected)].tolist()
    chosen_by = "evidence" if options.fixed_rank is None else estimate.selection.chosen_by
    return replace(
        estimate,
        matrix=Factors(widened(estimate.matrix.left), estimate.matrix.right),
        aliased={
            position[column]: tuple(position[x] for x in on)
            for column, on in estimate.aliased.items()
        },
        selection=replace(estimate.selection, chosen_by=chosen_by),
        detail=replace(
            detail,
            centre=np.r_[detail.centre[:covariates], widened(detail.centre[covariates:])],
            penalties=widened(detail.penalties),
            projection=None,
            unfiltered=None,
        ),
    )
