"""Sparse fits beside the cross-validated group lasso. Sizes are rows x predictors x responses.

``python -m benchmarks.selection`` prints their accuracy on real tables, which needs R with the
packages spls, pls, vegan and ade4.
"""

import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import MultiTaskLassoCV

import tracereg as tr
from benchmarks.harness import Case, inputs, relative_error, rscript_with, size
from benchmarks.regression import interfaces


def _community(sets, species, sites):
    return "ade4", sets, f"model.matrix(~ ., {sites})[, -1]", f"decostand({species}, 'hellinger')"


# The package, its data sets, and R's expressions for the predictors and the responses.
TABLES = {
    "yeast": ("spls", "yeast", "yeast$x", "yeast$y"),
    "mice": ("spls", "mice", "mice$x", "mice$y"),
    "lymphoma": ("spls", "lymphoma", "lymphoma$x", "diag(3)[lymphoma$y + 1, ]"),
    "gasoline": ("pls", "gasoline", "gasoline$NIR", "gasoline$octane"),
    "yarn": ("pls", "yarn", "yarn$NIR", "yarn$density"),
    "mayonnaise": ("pls", "mayonnaise", "mayonnaise$NIR", "diag(6)[mayonnaise$oil.type, ]"),
    "mite": _community("mite, mite.env, mite.pcnm", "mite", "cbind(mite.env, mite.pcnm)"),
    "Tarentaise birds": _community("tarentaise", "tarentaise$ecol", "tarentaise$envir"),
    "coastal plants": _community("mafragh", "mafragh$flo", "mafragh$env"),
    "urban birds": _community("aviurba", "aviurba$fau", "aviurba$mil"),
    "Rhone fish": _community("jv73", "jv73$poi", "cbind(jv73$morpho, jv73$phychi)"),
}


def simulate(rows, p, q, active=10, rank=2):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((rows, p))
    B = np.zeros((p, q))
    B[:active] = rng.choice([-1, 1], (active, rank)) @ rng.standard_normal((rank, q)) / 5
    return X @ B + rng.standard_normal((rows, q)), X, B


def lasso(Y, X, eps=0.05):
    return MultiTaskLassoCV(alphas=20, eps=eps, cv=5, tol=1e-3, max_iter=300).fit(X, Y)


def _lasso_slopes(Y, X):
    return lasso(Y, X).coef_.T


def sparse_fits():
    """Sparse fits: 10 predictors matter, at rank 2"""
    for shape in inputs((100, 200, 20), (20_000, 100, 30), (300, 5000, 20)):
        Y, X, B = simulate(*shape)
        # rrpack's cv.srrr is a hundred times slower than this on the smallest input.
        peers = {"MultiTaskLassoCV": partial(_lasso_slopes, Y, X)}
        ours, error = interfaces(Y, X, sparse=True), relative_error(B)
        yield Case("Sparse regression", size(shape), ours, peers, error, shape[1] == 5000)


GROUPS = [sparse_fits]


def read(package, sets, predictors, responses):
    script = f"""
        suppressMessages(library(vegan)); data({sets}, package = c("{package}", "vegan"))
        write.csv(unclass(as.matrix({predictors})), "X", row.names = FALSE)
        write.csv(unclass(as.matrix({responses})), "Y", row.names = FALSE)
    """
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([rscript_with("vegan"), "-e", script.strip()], cwd=folder, check=True)
        return [pd.read_csv(Path(folder) / name).to_numpy(float) for name in "XY"]


def one_table(rng, X, Y):
    errors = np.zeros(3)
    counts = np.zeros(2)
    fold = rng.permutation(len(X)) % 4
    for test in fold == np.arange(4)[:, None]:
        deviations = X[~test].std(axis=0)
        scaled = (X - X[~test].mean(axis=0)) / np.where(deviations > 0, deviations, np.inf)
        model = tr.ReducedRankRegression(Y[~test], scaled[~test])
        fits = model.fit(sparse=True), model.fit(ridge="auto"), lasso(Y[~test], scaled[~test], 0.01)
        errors += [np.sum((np.asarray(x.predict(scaled[test])) - Y[test]) ** 2) for x in fits]
        counts += fits[0].selected.sum() / 4, fits[2].coef_.any(axis=0).sum() / 4
    shuffled = (tr.ReducedRankRegression(rng.permutation(Y), X) for _ in range(40))
    invented = np.mean([model.fit(sparse=True).selected.any() for model in shuffled])
    return *(errors[:2] / errors[2]), *counts, invented


def main():
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    found = {name: one_table(rng, *read(*x)) for name, x in TABLES.items()}
    columns = ["sparse", "ridge='auto'", "selected", "lasso's", "picks on shuffled rows"]
    table = pd.DataFrame(found, columns).T
    table.loc["median"] = table.median()
    print("Held-out error over the lasso's", table.round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
