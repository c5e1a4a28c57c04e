"""Gaps in real time series, and placebo treatments in real panels, beside their usual remedies.

    python -m benchmarks.completion_order [development]

The method was developed on some of the tables. The manual's figures are from the others.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.optimize import nnls

import tracereg as tr
from benchmarks.completion_tables import panel, wide

SERIES = {
    "development": [
        "datasets::EuStockMarkets",
        "datasets::Seatbelts",
        "ggplot2::economics",
        "AER::USMacroG",
        "lattice::environmental",
        "Ecdat::Irates",
        "Ecdat::Capm",
    ],
    "validation": [
        "Ecdat::Macrodat",
        "Ecdat::Forward",
        "AER::USMacroSW",
        "AER::FrozenJuice",
        "fpp2::uschange",
        "fpp2::visnights",
        "fpp2::arrivals",
        "texmex::summer",
        "wooldridge::intdef",
        "wooldridge::fish",
    ],
}
# Each panel's data set, unit, time and outcome, and whether to take its logarithm.
PANELS = {
    "development": [
        ("AER::Guns", "state", "year", "violent", True),
        ("AER::Guns", "state", "year", "robbery", False),
        ("plm::Produc", "state", "year", "gsp", True),
        ("plm::Produc", "state", "year", "unemp", False),
        ("causaldata::castle", "sid", "year", "l_homicide", False),
        ("causaldata::texas", "statefip", "year", "bmprison", False),
        ("gapminder::gapminder", "country", "year", "lifeExp", False),
        ("plm::Gasoline", "country", "year", "lgaspcar", False),
        ("Ecdat::Cigar", "state", "year", "price", False),
        ("AER::Fatalities", "state", "year", "fatal", False),
    ],
    "validation": [
        ("AER::Guns", "state", "year", "prisoners", True),
        ("AER::Guns", "state", "year", "income", False),
        ("plm::Produc", "state", "year", "emp", True),
        ("plm::SumHes", "country", "year", "sr", False),
        ("AER::USSeatBelts", "state", "year", "fatalities", False),
        ("AER::Municipalities", "municipality", "year", "expenditures", False),
        ("plm::Snmesp", "firm", "year", "n", False),
        ("wooldridge::driving", "state", "year", "totfatrte", False),
        ("wooldridge::prison", "state", "year", "criv", False),
        ("causaldata::organ_donations", "State", "Quarter_Num", "Rate", False),
        ("nlme::Milk", "Cow", "Time", "protein", False),
        ("plm::Grunfeld", "firm", "year", "value", True),
    ],
}
FORMULA = "y ~ treated(d) + lowrank(unit, time)"


def gaps(rng, shape):
    """Single cells, runs of eight within a column, and whole rows."""
    runs = np.repeat(rng.random((shape[0], shape[1])) < 0.15, 8, axis=0)[: shape[0]]
    rows = np.broadcast_to(rng.random((shape[0], 1)) < 0.1, shape)
    return {"cells": rng.random(shape) < 0.15, "runs": runs, "rows": rows}


def one_series(rng, name):
    table = wide(name).dropna()
    full = table.loc[:, table.nunique() > 2].to_numpy(float)
    records = []
    for _ in range(5):
        for kind, hidden in gaps(rng, full.shape).items():
            if not hidden.any() or (~hidden).sum(axis=0).min() < 10:
                continue
            table = np.where(hidden, np.nan, full)
            results = tr.MatrixCompletion(table).fit()
            fills = {
                "ours": results.complete(),
                "lines": pd.DataFrame(table).interpolate(limit_direction="both"),
                "unordered": tr.MatrixCompletion(table, ordered=None).fit().complete(),
            }
            errors = {
                k: ((x - full) / full.std(axis=0)).to_numpy()[hidden] for k, x in fills.items()
            }
            limits = results.get_prediction(np.nonzero(hidden)).conf_int(obs=True).to_numpy()
            inside = (limits[:, 0] <= full[hidden]) & (full[hidden] <= limits[:, 1])
            squares = {k: np.mean(x**2) for k, x in errors.items()}
            records.append({"name": name, "kind": kind, "coverage": inside.mean(), **squares})
    return records


def simplex_weights(options, target, penalty):
    """Positive weights that sum to 1, by ridge regression with an intercept."""
    size = options.std()
    options = (options - options.mean(axis=0)) / size
    target = (target - target.mean()) / size
    count = options.shape[1]
    stacked = np.vstack([options, np.sqrt(penalty) / size * np.eye(count), 1e4 * np.ones(count)])
    weights = nnls(stacked, np.r_[target, np.zeros(count), 1e4], maxiter=100 * count)[0]
    return weights / weights.sum()


def synthetic_did(values, is_treated, onset):
    """Synthetic difference in differences (Arkhangelsky and others 2021), for one onset."""
    controls = values[~is_treated]
    treated = values[is_treated].mean(axis=0)
    noise = np.var(np.diff(controls[:, :onset]), ddof=1)
    penalty = np.sqrt(is_treated.sum() * (values.shape[1] - onset)) * noise * onset
    by_unit = simplex_weights(controls[:, :onset].T, treated[:onset], penalty)
    by_time = simplex_weights(controls[:, :onset], controls[:, onset:].mean(axis=1), 1e-12 * noise)
    differences = treated - by_unit @ controls
    return differences[onset:].mean() - by_time @ differences[:onset]


def as_long(values, is_treated, onset):
    unit, time = np.indices(values.shape).reshape(2, -1)
    d = is_treated[unit] & (time >= onset)
    return pd.DataFrame({"unit": unit, "time": time, "y": values.ravel(), "d": d})


def one_panel(rng, name, unit, time, outcome, in_logs):
    values = panel(name, unit, time, outcome).dropna().to_numpy(float)[:100]
    values = np.log(values) if in_logs else values
    onset = values.shape[1] - min(8, values.shape[1] // 3)
    records = []
    for count in [1, min(6, len(values) // 4)] * 30:
        is_treated = rng.permutation(len(values)) < count
        model = tr.MatrixCompletion.from_formula(FORMULA, as_long(values, is_treated, onset))
        effect = model.fit().treatment_effect().iloc[0]
        records.append(
            {
                "name": f"{name} {outcome}",
                "kind": "one unit" if count == 1 else "several",
                "coverage": effect["pvalue"] > 0.05,
                "ours": effect["estimate"] ** 2,
                "synthetic": synthetic_did(values, is_treated, onset) ** 2,
            }
        )
    return records


def report(title, records):
    means = pd.DataFrame(records).groupby(["kind", "name"]).mean()
    coverage = means.pop("coverage")
    ratios = np.sqrt(means.pop("ours") / means.min(axis=1))
    print(title, ratios.unstack("kind").round(2).to_string(), sep="\n")
    digest = {
        "error": np.exp(np.log(ratios).groupby("kind").mean()),
        "worst": ratios.groupby("kind").max(),
        "coverage": coverage.groupby("kind").mean(),
        "least coverage": coverage.groupby("kind").min(),
    }
    print(pd.DataFrame(digest).round(3).to_string(), end="\n\n")


def main(use):
    warnings.simplefilter("ignore", tr.DominantRowWarning)
    rng = np.random.default_rng(0)
    report(
        "Series: our RMSE over the better of straight lines and a fit without order",
        [record for name in SERIES[use] for record in one_series(rng, name)],
    )
    report(
        "Panels: the RMSE of placebo effects over that of synthetic difference in differences",
        [record for entry in PANELS[use] for record in one_panel(rng, *entry)],
    )


if __name__ == "__main__":
    main("development" if sys.argv[1:] == ["development"] else "validation")
