"""The default regression on R's data sets, beside the classical rule and least squares.

python -m benchmarks.real_regressions [even | odd]

The defaults were tuned on the even-numbered tables, and the manual's figures are from the odd ones.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import tracereg as tr
from benchmarks.input_checks import r_tables, tables

FITS = {"default": {}, "classical": {"scaling": None, "cov_type": "nonrobust", "serial": False}}


def wide_tables(parity):
    """Those with 45 rows and 6 columns of more than 4 values, none a combination of others."""
    for _, table in tables(parity):
        values = table.loc[:, table.nunique() > 4].to_numpy()
        if values.shape[0] >= 45 and values.shape[1] >= 6:
            scaled = (values - values.mean(axis=0)) / values.std(axis=0)
            if np.linalg.matrix_rank(scaled, 1e-3) == values.shape[1]:
                yield values


def sides(rng, table):
    """Up to 10 random columns as responses, and up to 8 others as predictors."""
    columns = rng.permutation(table.shape[1])
    q = rng.integers(2, min(10, len(columns) - 2) + 1)
    p = rng.integers(2, min(8, len(columns) - q) + 1)
    return table[:, columns[:q]], table[:, columns[q : q + p]]


def varies(*arrays):
    return all(np.ptp(values, axis=0).all() for values in arrays)


def error_ratio(results, plain, Y, X):
    """Squared error over that of least squares, with every response counted alike."""
    ours, theirs = (
        np.sum((fit.predict(X).to_numpy() - Y) ** 2, axis=0) for fit in (results, plain)
    )
    return np.mean(ours / theirs)


def samples(rng, pool):
    """Random rows of a table for training, and the others for testing."""
    rows = []
    for table in pool * 12:
        Y, X = sides(rng, rng.permutation(table))
        n = min(rng.choice([30, 60, 120]), 2 * len(Y) // 3)
        if not varies(Y[:n], X[:n]):
            continue
        model = tr.ReducedRankRegression(Y[:n], X[:n])
        shuffled = tr.ReducedRankRegression(rng.permutation(Y[:n]), X[:n])
        plain = model.fit("full", scaling="standardize", cov_type="nonrobust")
        is_clear = plain.anova(random_state=rng).pvalue.iloc[0] <= 0.001
        for name, options in FITS.items():
            results = model.fit(**options)
            rows.append(
                {
                    "fit": name,
                    "clear signal missed": results.rank == 0 if is_clear else np.nan,
                    "rank on shuffled rows": shuffled.fit(**options).rank > 0,
                    "log error": np.log(error_ratio(results, plain, Y[n:], X[n:])),
                }
            )
    return rows


def populations(rng, pool):
    """Rows drawn with replacement, whose true slopes are least squares on the whole table."""
    rows = []
    for table in pool * 6:
        Y, X = sides(rng, table)
        drawn = rng.integers(len(Y), size=120)
        model = tr.ReducedRankRegression(Y[drawn], X[drawn])
        truth = tr.ReducedRankRegression(Y, X).fit("full").matrix.to_numpy().T.ravel()
        fits = {name: model.fit(**options) for name, options in FITS.items()}
        for name, results in (fits | {"least squares": model.fit("full")}).items():
            limits = results.matrix_conf_int()
            covered = (limits.lower <= truth) & (truth <= limits.upper)
            rows.append({"fit": name, "coverage": covered.mean()})
    return rows


def stored_by_group(parity):
    """Up to 6 responses on a factor of 2 to 8 levels, in tables that keep its levels together."""
    rows = []
    for _, table in r_tables(parity):
        numbers = table.select_dtypes("number").replace([np.inf, -np.inf], np.nan)
        # A column that only ever rises numbers the rows.
        is_response = [
            x.nunique() > 8 and not x.is_monotonic_increasing for _, x in numbers.items()
        ]
        Y = numbers.loc[:, is_response].iloc[:, :6].dropna()
        for _, factor in table.select_dtypes(exclude="number").loc[Y.index].items():
            codes, levels = pd.factorize(factor)
            is_stored = 2 <= len(levels) <= 8 and np.count_nonzero(np.diff(codes)) < len(levels)
            if not is_stored or Y.shape[1] < 2 or len(Y) < 30 or not varies(Y.to_numpy()):
                continue
            model = tr.ReducedRankRegression(Y.to_numpy(), np.eye(len(levels))[codes][:, 1:])
            plain = model.fit("full", scaling="standardize", cov_type="nonrobust")
            if plain.anova().pvalue.iloc[0] <= 0.001:
                for name, options in FITS.items():
                    rows.append(
                        {"fit": name, "missed in stored order": not model.fit(**options).rank}
                    )
            break
    return rows


def unrelated_series(rng, pool):
    """Responses from a table whose rows, in their own order, are serial. The predictors come from
    another such table, or are a step at an arbitrary time."""

    def is_serial(table):
        centred = table - table.mean(axis=0)
        correlations = np.sum(centred[1:] * centred[:-1], axis=0) / np.sum(centred**2, axis=0)
        return len(table) >= 80 and np.median(correlations) > 0.5

    def window(table):
        start = rng.integers(len(table) - 79)
        return table[start : start + 80, rng.permutation(table.shape[1])[:3]]

    series = list(filter(is_serial, pool))
    rows = []
    for number in range(1000):
        Y, X = (window(series[which]) for which in rng.choice(len(series), 2, replace=False))
        step = np.arange(80) >= 20 + number % 40
        for figure, predictors in [("unrelated series", X), ("a placebo step", step[:, None])]:
            if varies(Y, X):
                model = tr.ReducedRankRegression(Y, predictors.astype(float))
                for name, options in FITS.items():
                    rows.append({"fit": name, f"rank on {figure}": model.fit(**options).rank > 0})
    return rows


def main(parity):
    warnings.simplefilter("ignore", tr.DominantRowWarning)
    rng = np.random.default_rng(0)
    pool = list(wide_tables(parity))
    rows = samples(rng, pool) + populations(rng, pool) + unrelated_series(rng, pool)
    rows += stored_by_group(parity)
    table = pd.DataFrame(rows).set_index("fit").astype(float).groupby("fit").mean()
    error = np.exp(table.pop("log error"))
    print(f"{len(pool)} tables; in percent", (100 * table.T).round(1).to_string(), sep="\n")
    print("Held-out error over least squares'", error.dropna().round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main(int(sys.argv[1:] != ["even"]))
