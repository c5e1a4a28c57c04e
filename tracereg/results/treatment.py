"""Treatment effects under the user's labels."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tracereg.arguments import check_choice
from tracereg.core.estimate import Estimate
from tracereg.core.rows import Block
from tracereg.estimates.table import TableDetail
from tracereg.formula.design import Design
from tracereg.inference import treatment
from tracereg.inference.resampling import Problem, Refitter
from tracereg.linalg.arrays import Indices
from tracereg.results.labelling import estimates_table

GROUPINGS = (None, "unit", "time", "event")


@dataclass(frozen=True, eq=False)
class Study:
    """The ``estimate`` of the untreated ``problem``, and the ``treated`` cells with their
    ``events``: the periods since the onset."""

    design: Design
    refitter: Refitter[TableDetail]
    problem: Problem
    estimate: Estimate[TableDetail]
    treated: Block
    events: Indices

    def backdated(self, periods: int) -> Study:
        """As if the last periods before each onset were the treated ones."""
        block, options = self.problem
        is_hidden = treatment.backdated(block, self.treated, periods)
        if not is_hidden.any():
            raise ValueError(
                "A placebo test needs a treated unit with two periods before its onset."
            )
        hidden = block.take(np.flatnonzero(is_hidden))
        problem = Problem(block.take(np.flatnonzero(~is_hidden)), options)
        (estimate,) = self.refitter.fit_each([problem], 1, "Backdating")
        events = hidden.column_codes - treatment.onsets_of(self.treated)[hidden.row_codes]
        return replace(self, problem=problem, estimate=estimate, treated=hidden, events=events)

    def table(self, by: str | None, alpha: float, rng: np.random.Generator) -> pd.DataFrame:
        check_choice("by", by, GROUPINGS)
        (name,) = self.design.names("treatment")
        kept = np.flatnonzero(treatment.are_comparable(self.estimate.detail, self.treated))
        if not len(kept):
            raise ValueError("No untreated unit is left in those periods. Ask for fewer periods.")
        cells = self.treated.take(kept)
        codes = {
            None: np.zeros(len(cells), np.intp),
            "unit": cells.row_codes,
            "time": cells.column_codes,
            "event": self.events[kept],
        }
        found, groups = np.unique(codes[by], return_inverse=True)
        if by in ("unit", "time"):
            index = (self.design.row_labels if by == "unit" else self.design.column_labels)[found]
        else:
            index = pd.Index(found, name=by)
        placebos = treatment.Placebos.of(self.refitter, self.problem, cells, rng)
        effects = placebos.effects(self.estimate, cells, groups)
        table = estimates_table(effects.estimates, effects.errors, effects.df, alpha, index)
        table.insert(0, "term", name)
        return table
