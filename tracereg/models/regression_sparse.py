"""``fit(sparse=True)``: the terms and the noise are learned in turn."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tracereg.arguments import refuse
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.models.regression_data import Fit, RegressionData
from tracereg.solvers import regression
from tracereg.solvers.noise.feedback import FEEDBACK
from tracereg.solvers.noise.learning import Request
from tracereg.solvers.selection.solver import choose, fit_chosen

# Terms that were chosen by mistake in a series hide part of its correlation, so each round learns
# more of it.
_MOST_ROUNDS = 5
# A smaller change of that correlation is not worth another search.
_SETTLED = 0.1


def reject_for_sparse(options: Options, block: Block) -> None:
    refused = {
        f"rank={options.rank!r}": isinstance(options.rank, str) and options.rank != "auto",
        "threshold=": options.threshold is not None,
        "sigma=": options.sigma is not None,
        "one_se=": options.one_se,
        "robust=True": options.robust,
        "missing='available'": block.cell_weights is not None and options.family is None,
    }
    refuse(refused, "does not go with sparse=True. Leave one of them out.")
    if not block.layout.predictors:
        raise ValueError("sparse=True needs predictors to choose from.")


def fit_sparse(block: Block, options: Options, request: Request) -> Fit:
    reject_for_sparse(options, block)
    chosen = choose(block, options, regression.fit)
    for _ in range(_MOST_ROUNDS if options.family is None else 0):
        narrow = block.with_predictors(np.flatnonzero(chosen.selected))
        noise = RegressionData(narrow).fit(narrow, Options(seed=options.seed), request).options
        agrees_on_runs = bool(noise.run_length) == bool(options.run_length)
        is_settled = agrees_on_runs and abs(noise.serial - options.serial) < _SETTLED
        options = replace(
            options,
            scaling=noise.scaling,
            serial=noise.serial,
            filters_estimate=noise.filters_estimate,
            cov_type=noise.cov_type,
            run_length=noise.run_length,
            learned=tuple(name for name in noise.learned if name != FEEDBACK),
        )
        if is_settled:
            break
        chosen = choose(block, options, regression.fit)
    return Fit(options, fit_chosen(block, chosen, options, regression.fit))
