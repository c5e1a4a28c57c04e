"""The rank that each rule would give a regression."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tracereg.core.closed_form import at_rank
from tracereg.core.options import Options
from tracereg.core.rows import Rows
from tracereg.linalg.projection import Projection
from tracereg.solvers.noise.learning import default_scaling
from tracereg.solvers.projection.crossval import held_out_errors, tune
from tracereg.solvers.projection.rules import RULES, equivalent_threshold
from tracereg.solvers.projection.spectrum import decompose


class Verdict(NamedTuple):
    """A rule's rank, and a threshold that gives it."""

    rank: int
    threshold: float


def compare_rules(
    textbook: Projection, modelled: Projection, rows: Rows | None, options: Options
) -> dict[str, Verdict]:
    """The default rule sees the rows as they are modelled, and learns a scaling unless one was
    named. The others see the textbook's projection. Cross-validation needs the ``rows``."""
    auto_scaling = options.scaling
    if "scaling" in options.learned and options.sigma is None:
        has_learned_it = options.rank_is_free and not options.ridge
        if modelled.df and not has_learned_it:
            auto_scaling = default_scaling(modelled)
        options = replace(options, scaling=None)
    spectrum = decompose(textbook, options.scaling)
    choices = {
        name: rule.choose(spectrum, options.sigma)
        for name, rule in RULES.items()
        if rule.applies(textbook.df, options.sigma)
    }
    if "auto" in choices and (auto_scaling != options.scaling or modelled is not textbook):
        rank = RULES["auto"].choose(decompose(modelled, auto_scaling), options.sigma).rank
        choices["auto"] = at_rank(spectrum.values, rank)
    if rows is not None and len(rows) > 2:
        options = replace(options, rank="cv", ridge=None)
        folds = held_out_errors(rows, textbook, options)
        choices["cv"] = at_rank(spectrum.values, tune(textbook, folds, options).rank)
    return {
        name: Verdict(choice.rank, equivalent_threshold(spectrum, choice))
        for name, choice in choices.items()
    }
