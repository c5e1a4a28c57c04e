"""Accuracy and coverage of matrix completion, in simulations and on real tables beside peers.

    python -m benchmarks.completion_accuracy [simulations] [tables]

softImpute takes part if Rscript is on the path and has it.
"""

import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import tracereg as tr
from benchmarks.completion import cmfrec_tuned
from benchmarks.completion_tables import DEVELOPMENT, MIXED, VALIDATION, values_of

TRAINING, TUNING, TEST = 0, 1, 2
DESIGNS = [
    ((60, 40), 0.5, 0.5),
    ((200, 100), 0.2, 0.5),
    ((500, 12), 0.8, 0.5),
    ((25, 300), 0.6, 0.5),
    ((100, 60), 0.3, 1.0),
]


def rmse(predicted, actual):
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(actual)) ** 2)))


def covered(limits, actual):
    return np.mean((limits.lower.to_numpy() <= actual) & (actual <= limits.upper.to_numpy()))


def draw(rng, shape, rank, seen, sigma):
    """Standard normal effects and factors, the same with noise, and which cells are observed."""
    truth = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    truth += rng.standard_normal((shape[0], 1)) + rng.standard_normal(shape[1])
    return truth, truth + sigma * rng.standard_normal(shape), rng.random(shape) < seen


def one_simulation(rng, shape, rank, seen, sigma):
    truth, full, mask = draw(rng, shape, rank, seen, sigma)
    results = tr.MatrixCompletion(np.where(mask, full, np.nan)).fit()
    prediction = results.get_prediction(np.nonzero(~mask))
    exog = {"plain": rng.standard_normal(shape), "tied": 0.7 * truth + rng.standard_normal(shape)}
    table = np.where(mask, full + exog["plain"] + exog["tied"], np.nan)
    limits = tr.MatrixCompletion(table, exog=exog).fit().conf_int()
    return {
        "exact rank": results.rank == rank,
        "mean": covered(prediction.conf_int(), truth[~mask]),
        "observation": covered(prediction.conf_int(obs=True), full[~mask]),
        **{f"{name} covariate": covered(limits.loc[[name]], 1.0) for name in exog},
    }


def simulations():
    rng, shares = np.random.default_rng(0), {}
    for shape, seen, sigma in DESIGNS:
        runs = [one_simulation(rng, shape, rank, seen, sigma) for rank in (0, 1, 2, 3) * 75]
        shares[f"{shape[0]} x {shape[1]}, {seen:.0%} seen, noise {sigma}"] = pd.DataFrame(
            runs
        ).mean()
    print(pd.DataFrame(shares).T.round(3).to_string())


def tuned_cmfrec(cells):
    return cmfrec_tuned(cells[cells.part != TEST], cells[cells.part == TEST])


def iterative_imputer(cells):
    known, test = cells[cells.part != TEST], cells[cells.part == TEST]
    table = np.full((cells.row.max() + 1, cells.column.max() + 1), np.nan)
    if table.shape[1] > 200:  # It fits one regression on all the others for each column.
        return np.nan
    table[known.row, known.column] = known.value
    with warnings.catch_warnings(action="ignore"):
        filled = IterativeImputer(keep_empty_features=True).fit_transform(table)
    return filled[test.row, test.column]


def tuned_softimpute(cells):
    if not shutil.which("Rscript"):
        return np.nan
    script = Path(__file__).with_name("softimpute_tuned.R")
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        cells.assign(row=cells.row + 1, column=cells.column + 1).to_csv(file.name)
        run = subprocess.run(["Rscript", script, file.name], capture_output=True, text=True)
    return np.nan if run.returncode else np.array(run.stdout.split(), float)


PEERS = {"cmfrec": tuned_cmfrec, "imputer": iterative_imputer, "softImpute": tuned_softimpute}


def one_table(table, mixed):
    """Errors on a fifth of the cells. Only the peers get mixed units standardised for them."""
    row, column = np.nonzero(np.isfinite(table))
    part = np.random.default_rng(0).choice(3, len(row), p=[0.72, 0.08, 0.2])
    cells = pd.DataFrame({"row": row, "column": column, "value": table[row, column], "part": part})
    centre, unit = (np.nanmean(table, 0)[column], np.nanstd(table, 0)[column]) if mixed else (0, 1)
    standard, test = cells.assign(value=(cells.value - centre) / unit), part == TEST
    results = tr.MatrixCompletion.from_formula("value ~ lowrank(row, column)", cells[~test]).fit()
    ours = rmse(((results.predict(cells) - centre) / unit)[test], standard.value[test])
    ratios = {
        name: ours / rmse(peer(standard), standard.value[test]) for name, peer in PEERS.items()
    }
    limits = results.get_prediction(cells[test]).conf_int(obs=True)
    facts = {
        "cells": len(cells),
        "rank": results.rank,
        "coverage": covered(limits, cells.value[test]),
    }
    return facts | ratios | {"best": np.nanmax(list(ratios.values()))}


def tables():
    rows = {
        (use, kind, name): one_table(values_of(load), kind == MIXED)
        for use, kinds in (("development", DEVELOPMENT), ("validation", VALIDATION))
        for kind, loaders in kinds.items()
        for name, load in loaders.items()
    }
    scores = pd.DataFrame(rows).T.rename_axis(["use", "kind", "table"])
    print("Our held-out RMSE over each peer's; NaN where a peer is absent or was not run.")
    print(scores.round(3).to_string())
    size = np.where(scores.cells < 2000, "under 2,000 cells", "2,000 cells or more")
    for groups in "use", "kind", size:
        print(scores.groupby(groups).apply(digest).round(3).to_string())


def digest(scores):
    figures = {"tables": len(scores)}
    figures |= {name: np.exp(np.log(scores[name]).mean()) for name in (*PEERS, "best")}
    figures |= {"worst": scores.best.max(), "over 1.03": np.sum(scores.best > 1.03)}
    coverage = {"coverage": scores.coverage.median(), "least coverage": scores.coverage.min()}
    return pd.Series(figures | coverage)


if __name__ == "__main__":
    for job in sys.argv[1:] or ("simulations", "tables"):
        {"simulations": simulations, "tables": tables}[job]()
