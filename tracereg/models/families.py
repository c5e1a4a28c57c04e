"""From the families that were asked for to a `Distribution`, if the responses can have them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import add

import numpy as np
import pandas as pd

from tracereg.core.families.distribution import LEVELLED, Distribution
from tracereg.core.options import Options
from tracereg.core.rows import Block, Rows
from tracereg.data.families import Families, Named
from tracereg.data.values import level_scores
from tracereg.formula.design import Design
from tracereg.formula.outcomes import check_outcomes
from tracereg.linalg.arrays import Array

MOST_LEVELS = 100


def of_responses(families: Families, design: Design, rows: Rows) -> Distribution | None:
    """For the models whose variables are their responses."""
    if families.are_gaussian:
        return None
    coding = design["response"]
    if len(coding.names) != len(coding.variables) and families.differ:
        raise ValueError("With a family for each response, each must be one column.")
    keys = coding.variables if len(coding.names) == len(coding.variables) else coding.names.tolist()
    scores = {
        position: level_scores(coding.levels[key])
        for position, key in enumerate(keys)
        if key in coding.levels
    }
    return checked(families.of(keys), scores, coding.names, design, rows)


def of_one_response(families: Families, design: Design, rows: Rows) -> Distribution | None:
    if families.differ or families.of([None])[0].name in LEVELLED:
        raise ValueError(
            "This model takes one family: 'gaussian', 'binomial', 'poisson' or 'negbin'. Ordinal "
            "and categorical responses are for rsc and MatrixCompletion."
        )
    return of_responses(families, design, rows)


def of_columns(families: Families, design: Design, block: Block) -> Distribution | None:
    """For a table. One more variable, like the first, stands for an unseen column."""
    if families.are_gaussian:
        return None
    labels = design.column_labels
    mixture = design.mixture
    named = families.of(labels.tolist()) if mixture is None else mixture.coded_families(families)
    if any(family.name == "categorical" for family in named):
        raise ValueError(
            "family='categorical' needs a dense wide table, with some cells in each such column. "
            "Pivot the data, and pass MatrixCompletion(table)."
        )
    scores = {}
    for own in () if mixture is None else mixture.levelled.values():
        if not own.is_coded:
            scores[own.category.start] = np.arange(len(own.levels), dtype=float)
    for levels in design["response"].levels.values():
        scores = dict.fromkeys(range(len(named)), level_scores(levels))

    # With one family for all, the numeric columns are on one scale, as ratings are.
    others = [x for x, family in enumerate(named) if family.name == "ordinal" and x not in scores]
    values = block.response.array()[:, 0]
    on_one_scale = [others] if others and not families.differ else [[x] for x in others]
    for shared in on_one_scale:
        scores |= dict.fromkeys(shared, np.unique(values[np.isin(block.column_codes, shared)]))
    if 0 in scores:
        scores[len(named)] = scores[0]
    return checked([*named, named[0]], scores, labels.append(labels[:1]), design, block)


def checked(
    named: Sequence[Named],
    scores: Mapping[int, Array],
    labels: pd.Index,
    design: Design,
    rows: Rows,
) -> Distribution | None:
    """``scores`` are those of the variables that have levels."""
    names = tuple(family.name for family in named)
    if set(names) == {"gaussian"}:
        return None
    listed = labels.tolist()
    for position, own in scores.items():
        _check_levels(names[position], len(own), listed[position], design)
    scores = {position: x for position, x in scores.items() if names[position] in LEVELLED}
    padded = np.full((len(names), max(map(len, scores.values()), default=1)), np.nan)
    for position, own in scores.items():
        padded[position, : len(own)] = own
    distribution = Distribution(
        names=names,
        dispersions=np.array([family.dispersion or 0.0 for family in named]),
        is_given=np.array([family.dispersion is not None for family in named]),
        scores=padded,
        cuts=np.full((len(names), padded.shape[1] - 1), np.nan),
        centres=np.zeros(len(names)),
        units=np.ones(len(names)),
        records=np.full(len(names), np.inf),
    )
    has_shares = check_outcomes(distribution, rows, labels, design)
    if design.per_trial or has_shares:
        return replace(distribution, has_trials=True)
    if "weights" not in design:
        return distribution
    return replace(distribution, unit_weight=rows.reduce(_total_weight, add) / len(rows))


def _total_weight(block: Block) -> float:
    assert block.weights is not None
    return float(block.weights.sum())


def _check_levels(name: str, count: int, label: object, design: Design) -> None:
    if name == "binomial" and count != 2:
        raise ValueError(
            f"Column {label!r} has {count} level{'s' * (count != 1)}, and family='binomial' takes "
            "two. Code it as 0 and 1, or use 'categorical' or 'ordinal'."
        )
    if name in LEVELLED and not 2 <= count <= MOST_LEVELS:
        raise ValueError(
            f"Column {label!r} has {count:,} distinct value{'s' * (count != 1)}, and "
            f"family={name!r} takes 2 to {MOST_LEVELS}. Leave it out, or give it another family."
        )
    if name == "ordinal" and not design.intercept:
        raise ValueError(f"The first cut of the ordinal {label!r} is the intercept, so keep that.")


def with_family(options: Options, family: Distribution | None) -> Options:
    """Refuses what only a Gaussian model has."""
    if family is None:
        return options
    if options.robust:
        raise ValueError(
            "robust=True is for family='gaussian'. A learned dispersion already weighs large "
            "counts down, and quantile_residuals() shows any outliers."
        )
    if options.threshold is not None or options.is_spectral:
        raise ValueError("Thresholds and the closed form are for family='gaussian'.")
    if options.sigma not in (None, 1):
        raise ValueError(
            "With a family, sigma can only be 1, which keeps the Poisson or binomial variance."
        )
    # Maximum likelihood takes the weights as they are, as R's glm does.
    return replace(options, family=family if options.shrinks else replace(family, unit_weight=1.0))
