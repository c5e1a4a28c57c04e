"""Families: speed beside R, and accuracy on real communities and in simulations.

    python -m benchmarks.families

The communities come from R's vegan and ade4, and the peers are glmnet and rrpack.
"""

import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
from scipy.special import xlogy

import tracereg as tr
from benchmarks.harness import Case, R, rscript_with
from tests.families.samples import ARGUMENTS, drawn, low_rank, mean_of

RANK = 2
# Each community's data set, species and sites, and whether only presences are used.
COMMUNITIES = {
    "development": {
        "mite": ("mite, mite.env", "mite", "mite.env", False),
        "dune": ("dune, dune.env", "dune", "dune.env", True),
        "lichens": ("varespec, varechem", "varespec", "varechem", True),
        "fish": ("doubs", "doubs$fish", "doubs$env", False),
        "alpine plants": ("aravo", "aravo$spe", "aravo$env", True),
        "coastal plants": ("mafragh", "mafragh$flo", "mafragh$env", True),
        "urban birds": ("aviurba", "aviurba$fau", "aviurba$mil", False),
        "birds": ("rpjdl", "rpjdl$fau", "rpjdl$mil", True),
        "mayflies": ("meau", "meau$spe", "meau$env", False),
        "caddisflies": ("trichometeo", "trichometeo$fau", "trichometeo$meteo", False),
    },
    "validation": {
        "dune meadow": ("dunedata", "dunedata$veg", "dunedata$envir", False),
        "river mayflies": ("meaudret", "meaudret$spe", "meaudret$env", False),
        "Tarentaise birds": ("tarentaise", "tarentaise$ecol", "tarentaise$envir", True),
        "Atlas birds": ("atlas", "atlas$birds", "atlas$meteo", True),
        "Rhone fish": ("jv73", "jv73$poi", "jv73$morpho", False),
        "woodland birds": ("avimedi", "avimedi$fau", "avimedi$plan", False),
        "mite presences": ("mite, mite.pcnm", "mite", "mite.pcnm", True),
        "forest trees": ("BCI, BCI.env", "BCI", "BCI.env[c(1, 2, 8, 9)]", True),
    },
}

_PEERS = """
suppressMessages({{library(vegan); library(ade4); library(glmnet); library(rrpack)}})
data({0}); Y <- as.matrix({1}); if ({3}) Y <- 1 * (Y > 0)
Y <- Y[, colSums(Y > 0) >= 4 & apply(Y, 2, sd) > 0]
X <- model.matrix(~ ., as.data.frame({2}))[, -1]; X <- scale(X[, apply(X, 2, sd) > 0])
family <- if ({3}) binomial() else poisson(); ridge <- reduced <- Y * NA; set.seed(1)
for (fold in 0:4) {{
  test <- (seq_len(nrow(Y)) - 1) %% 5 == fold
  for (j in seq_len(ncol(Y))) ridge[test, j] <- tryCatch(
    predict(cv.glmnet(X[!test, ], Y[!test, j], family = family$family, alpha = 0, nfolds = 5),
            X[test, ], s = "lambda.min", type = "response"), error = function(e) mean(Y[!test, j]))
  try({{
    ranks <- list(penaltySVD = "rankCon", lambdaSVD = seq_len(min(5, ncol(X))))
    fit <- cv.mrrr(Y[!test, ], X[!test, ], family = list(family), familygroup = rep(1, ncol(Y)),
                   penstr = ranks, nfold = 5)
    reduced[test, ] <- family$linkinv(cbind(1, X[test, ]) %*% coef(fit$fit))
  }})
}}
for (name in c("Y", "X", "ridge", "reduced")) write.csv(get(name), name, row.names = FALSE)
"""


def simulate(family, rows, p, q):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((rows, p))
    slopes = 0.5 * low_rank(rng, p, q, RANK) / np.sqrt(p)
    return drawn(rng, family, X @ slopes + 0.5), X, slopes


def _slopes(Y, X, family, **options):
    return tr.ReducedRankRegression(Y, X, family=family).fit(**options).matrix


def _relative_error(truth, found):
    return np.linalg.norm(np.asarray(found) - truth) / np.linalg.norm(truth)


def families_beside_r():
    """Counts and presences, beside rrpack's cv.mrrr, and beside VGAM's rrvglm at a given rank"""
    of_vgam = {"poisson": "poissonff", "binomial": "binomialff(multiple.responses = TRUE)"}
    for shape in [(60, 6, 12), (500, 12, 40)]:
        for family in of_vgam:
            Y, X, slopes = simulate(family, *shape)
            name = "{}, {:,} x {} x {}".format(family, *shape)
            error = partial(_relative_error, slopes)
            arrays = {"Y": Y, "X": X}
            ranks = "list(penaltySVD = 'rankCon', lambdaSVD = 1:6)"
            tuned = f"cv.mrrr(Y, X, family = list({family}()), familygroup = rep(1, ncol(Y)), "
            peer = R("rrpack", f"{tuned}penstr = {ranks})", arrays, value="coef(fit$fit)[-1, ]")
            yield Case(f"{name}, default", partial(_slopes, Y, X, family), {"cv.mrrr": peer}, error)
            told = f"rrvglm(Y ~ X, {of_vgam[family]}, Rank = {RANK})"
            peers = {"rrvglm": R("VGAM", told, arrays, value="coef(fit, matrix = TRUE)[-1, ]")}
            ours = partial(_slopes, Y, X, family, rank=RANK, ridge=0)
            yield Case(f"{name}, rank {RANK}", ours, peers, error)


def families_at_scale():
    """Families on long data, which hold 200 MB, and in the other models"""
    Y, X, slopes = simulate("negbin", 100_000, 50, 200)
    error = partial(_relative_error, slopes)
    yield Case("negbin, 100,000 x 50 x 200", partial(_slopes, Y, X, "negbin"), error=error)
    lazy = [da.from_array(x, chunks=(25_000, -1)) for x in (Y, X)]
    yield Case("the same on Dask", partial(_slopes, *lazy, "negbin"), error=error)

    rng = np.random.default_rng(4)
    likes = drawn(rng, "binomial", low_rank(rng, 2000, 300, 3))
    likes[rng.random(likes.shape) < 0.7] = np.nan
    yield Case("a binomial table, 2,000 x 300", tr.MatrixCompletion(likes, family="binomial").fit)
    task = np.repeat(np.arange(500), 20)
    x = rng.standard_normal(len(task))
    level, slope = rng.standard_normal((2, 500))[:, task]
    y = drawn(rng, "binomial", level + (1 + slope / 2) * x)
    data = pd.DataFrame({"y": y, "x": x, "task": task})
    setup = "d <- setNames(as.data.frame(d), c('y', 'x', 'task'))"
    peer = R("lme4", "glmer(y ~ x + (x | task), d, binomial)", {"d": data.to_numpy()}, setup)
    model = partial(tr.MultiTaskRegression.from_formula, "y ~ x + lowrank(x, by=task)", data)
    yield Case(
        "500 binomial tasks of 20 rows", lambda: model(family="binomial").fit(), {"glmer": peer}
    )


GROUPS = [families_beside_r, families_at_scale]


def deviance(Y, means, is_binary):
    """Binomial, or negative binomial of size 1, so that only the predicted means count."""
    if is_binary:
        means = np.clip(means, 1e-4, 1 - 1e-4)
        return -2 * np.sum(xlogy(Y, means) + xlogy(1 - Y, 1 - means))
    means = np.clip(means, 1e-4, 1e100)
    return 2 * np.sum(xlogy(Y, Y / means) - (Y + 1) * np.log((Y + 1) / (means + 1)))


def one_community(rng, sets, species, sites, is_binary):
    with tempfile.TemporaryDirectory() as folder:
        script = _PEERS.format(sets, species, sites, str(is_binary).upper())
        (Path(folder) / "peers.R").write_text(script)
        subprocess.run(
            [rscript_with("rrpack"), "peers.R"], cwd=folder, check=True, capture_output=True
        )
        names = ("Y", "X", "ridge", "reduced")
        Y, X, *peers = (pd.read_csv(Path(folder) / x).to_numpy(float) for x in names)
    family = "binomial" if is_binary else "negbin"
    best = np.nanmin([deviance(Y, means, is_binary) for means in peers])
    found = {}
    for name, options in {"default": {}, "ridge='auto'": {"ridge": "auto"}}.items():
        means = np.empty(Y.shape)
        for fold in range(5):
            test = np.arange(len(Y)) % 5 == fold
            model = tr.ReducedRankRegression(Y[~test], X[~test], family=family)
            means[test] = model.fit(**options).predict(X[test])
        found[name] = deviance(Y, means, is_binary) / best
    shuffled = (tr.ReducedRankRegression(rng.permutation(Y), X, family=family) for _ in range(40))
    return found | {"rank on shuffled rows": np.mean([model.fit().rank > 0 for model in shuffled])}


def one_simulation(rng, model, kind):
    """The rank that is found for a true one of 2, and the coverage of the slopes or the means."""
    size = {"binomial": 1.0, "ordinal": 1.0, "trials": 0.7}.get(kind, 0.5)
    if model == "completion":
        eta = size * low_rank(rng, 150, 60, RANK) + rng.normal(0, 0.5, 60)
        holes = rng.random(eta.shape) < 0.25
        table = np.where(holes, np.nan, drawn(rng, kind, eta))
        results = tr.MatrixCompletion(table, **ARGUMENTS[kind]).fit()
        lower, upper = results.get_prediction(np.nonzero(holes)).conf_int().to_numpy().T
        truth = mean_of(kind, eta[holes])
        return results.rank == RANK, np.mean((lower < truth) & (truth < upper))
    if model == "regression":
        X = rng.normal(size=(150, 8))
        truth = size * low_rank(rng, 8, 20, RANK) / np.sqrt(8)
        Y = drawn(rng, kind, X @ truth + rng.normal(0, 0.7, 20), correlation=0.4)
        results = tr.ReducedRankRegression(Y, X, **ARGUMENTS[kind]).fit()
    elif model == "matrices":
        X = rng.normal(size=(1500, 8, 10))
        truth = size * low_rank(rng, 8, 10, RANK) / np.sqrt(80)
        results = tr.TraceRegression(
            drawn(rng, kind, np.tensordot(X, truth)), X, **ARGUMENTS[kind]
        ).fit()
    else:
        X, task = rng.normal(size=(3000, 6)), np.arange(3000) % 60
        truth = size * low_rank(rng, 6, 60, RANK) / np.sqrt(6)
        eta = np.sum(X * truth.T[task], axis=1) + rng.normal(0, 0.5, 60)[task]
        results = tr.MultiTaskRegression(drawn(rng, kind, eta), X, task, **ARGUMENTS[kind]).fit()
    return results.rank == RANK, np.mean(abs(results.matrix - truth) < 1.96 * results.matrix_bse)


def main():
    warnings.simplefilter("ignore", tr.DominantRowWarning)
    rng = np.random.default_rng(0)
    cases = [
        (model, kind)
        for model in ("regression", "completion", "matrices", "tasks")
        for kind in ARGUMENTS
        if kind != "ordinal" or model in ("regression", "completion")
    ]
    found = {x: np.mean([one_simulation(rng, *x) for _ in range(100)], axis=0) for x in cases}
    table = 100 * pd.DataFrame(found, ["exact rank", "coverage"]).T
    print(table.unstack(0).round(1).to_string(), end="\n\n", flush=True)
    for use, communities in COMMUNITIES.items():
        table = pd.DataFrame({name: one_community(rng, *x) for name, x in communities.items()}).T
        table.loc["all"] = [*np.exp(np.log(table.iloc[:, :2]).mean()), table.iloc[:, 2].mean()]
        print(
            f"{use}: held-out deviance over the best peer's", table.round(3).to_string(), sep="\n"
        )


if __name__ == "__main__":
    main()
