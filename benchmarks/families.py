"""Families: speed beside R, and accuracy on real communities and in simulations.

    python -m benchmarks.families

The communities come from R's vegan and ade4, and the peers are glmnet and rrpack.
"""

import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import xlogy
from sklearn.linear_model import LogisticRegression

import tracereg as tr
from benchmarks.harness import Case, R, inputs, relative_error, rscript_with, size
from benchmarks.regression import interfaces
from tests.families.samples import ARGUMENTS, drawn, low_rank, mean_of
from tracereg.sklearn import LowRankImputer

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


def families_beside_r():
    """Counts and presences, beside rrpack's cv.mrrr, and beside VGAM's rrvglm at a given rank"""
    of_vgam = {"poisson": "poissonff", "binomial": "binomialff(multiple.responses = TRUE)"}
    for shape in inputs((60, 6, 12), (400, 10, 30)):
        for family in of_vgam:
            Y, X, slopes = simulate(family, *shape)
            error, arrays = relative_error(slopes), {"Y": Y, "X": X}
            ranks = "list(penaltySVD = 'rankCon', lambdaSVD = 1:6)"
            tuned = f"cv.mrrr(Y, X, family = list({family}()), familygroup = rep(1, ncol(Y)), "
            peer = R("rrpack", f"{tuned}penstr = {ranks})", arrays, value="coef(fit$fit)[-1, ]")
            name, ours = f"{family.title()} regression", interfaces(Y, X, {"family": family})
            headline = family == "binomial" and len(Y) > 60
            yield Case(name, size(shape), ours, {"cv.mrrr": peer}, error, headline)
            told = f"rrvglm(Y ~ X, {of_vgam[family]}, Rank = {RANK})"
            peers = {"rrvglm": R("VGAM", told, arrays, value="coef(fit, matrix = TRUE)[-1, ]")}
            ours = interfaces(Y, X, {"family": family}, rank=RANK, ridge=0)["arrays"]
            yield Case(f"{name} at rank {RANK}", size(shape), ours, peers, error)


def _each_glm(Y, X):
    """Told the dispersion with which the counts were drawn."""
    design, family = sm.add_constant(X), sm.families.NegativeBinomial(alpha=1 / 1.5)
    return np.column_stack([sm.GLM(y, design, family).fit().params[1:] for y in Y.T])


def _each_logit(Y, X):
    return [LogisticRegression().fit(X, y) for y in Y.T]


def families_by_response():
    """Overdispersed counts and levels, beside a fit of full rank to each response"""
    for shape in inputs((200, 6, 8), (20_000, 20, 30)):
        Y, X, slopes = simulate("negbin", *shape)
        ours, error = interfaces(Y, X, {"family": "negbin"}), relative_error(slopes)
        peers = {"GLM by response": partial(_each_glm, Y, X)}
        yield Case("Negative binomial regression", size(shape), ours, peers, error, len(Y) > 200)
    for shape in inputs((200, 6, 8), (5_000, 10, 12)):
        Y, X, _ = simulate("ordinal", *shape)
        polr = R("MASS", "apply(Y, 2, function(y) polr(factor(y) ~ X))", {"Y": Y, "X": X})
        peers = {
            "ordinal": {"polr by response": polr},
            "categorical": {"LogisticRegression by response": partial(_each_logit, Y, X)},
        }
        for family, peer in peers.items():
            ours = interfaces(Y, X, {"family": family})
            yield Case(f"{family.title()} regression", size(shape), ours, peer)


def _binomial_table(rng, shape):
    likes = drawn(rng, "binomial", low_rank(rng, *shape, 3))
    likes[rng.random(shape) < 0.7] = np.nan
    ours = {
        "arrays": lambda: tr.MatrixCompletion(likes, family="binomial").fit().complete(),
        "scikit-learn": lambda: LowRankImputer(family="binomial").fit_transform(likes),
    }
    peer = R("softImpute", "complete(x, softImpute(x - 0.5, 3, 1))", {"x": likes})
    return Case("Binomial completion", size(shape), ours, {"softImpute, Gaussian": peer})


def _binomial_tasks(rng, tasks):
    task = np.repeat(np.arange(tasks), 20)
    x = rng.standard_normal(len(task))
    level, slope = rng.standard_normal((2, tasks))[:, task]
    y = drawn(rng, "binomial", level + (1 + slope / 2) * x)
    data = pd.DataFrame({"y": y, "x": x, "task": task})
    setup = "d <- setNames(as.data.frame(d), c('y', 'x', 'task'))"
    peer = R("lme4", "glmer(y ~ x + (x | task), d, binomial)", {"d": data.to_numpy()}, setup)
    model = partial(tr.MultiTaskRegression.from_formula, "y ~ x + lowrank(x, by=task)", data)
    return Case(
        "Binomial random slopes",
        f"{tasks:,} tasks of 20 rows",
        lambda: model(family="binomial").fit(),
        {"glmer": peer},
        headline=tasks > 30,
    )


def _binomial_matrices(rng, count, side):
    X = rng.standard_normal((count, side, side))
    A = low_rank(rng, side, side, RANK) / side
    y, flat = drawn(rng, "binomial", np.tensordot(X, A)), X.reshape(count, -1)
    return Case(
        "Binomial matrix predictors",
        f"{count:,} of {side} x {side}",
        lambda: tr.TraceRegression(y, X, family="binomial").fit().matrix,
        {"LogisticRegression": lambda: LogisticRegression().fit(flat, y).coef_.reshape(A.shape)},
        relative_error(A),
    )


def families_in_other_models():
    """Presences in tables, tasks and matrix predictors"""
    rng = np.random.default_rng(4)
    for table, tasks, matrices in inputs(((100, 40), 30, (400, 6)), ((2000, 300), 500, (5000, 20))):
        yield _binomial_table(rng, table)
        yield _binomial_tasks(rng, tasks)
        yield _binomial_matrices(rng, *matrices)


GROUPS = [families_beside_r, families_by_response, families_in_other_models]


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
    scale = {"binomial": 1.0, "ordinal": 1.0, "trials": 0.7}.get(kind, 0.5)
    if model == "completion":
        eta = scale * low_rank(rng, 150, 60, RANK) + rng.normal(0, 0.5, 60)
        holes = rng.random(eta.shape) < 0.25
        table = np.where(holes, np.nan, drawn(rng, kind, eta))
        results = tr.MatrixCompletion(table, **ARGUMENTS[kind]).fit()
        lower, upper = results.get_prediction(np.nonzero(holes)).conf_int().to_numpy().T
        truth = mean_of(kind, eta[holes])
        return results.rank == RANK, np.mean((lower < truth) & (truth < upper))
    if model == "regression":
        X = rng.normal(size=(150, 8))
        truth = scale * low_rank(rng, 8, 20, RANK) / np.sqrt(8)
        Y = drawn(rng, kind, X @ truth + rng.normal(0, 0.7, 20), correlation=0.4)
        results = tr.ReducedRankRegression(Y, X, **ARGUMENTS[kind]).fit()
    elif model == "matrices":
        X = rng.normal(size=(1500, 8, 10))
        truth = scale * low_rank(rng, 8, 10, RANK) / np.sqrt(80)
        results = tr.TraceRegression(
            drawn(rng, kind, np.tensordot(X, truth)), X, **ARGUMENTS[kind]
        ).fit()
    else:
        X, task = rng.normal(size=(3000, 6)), np.arange(3000) % 60
        truth = scale * low_rank(rng, 6, 60, RANK) / np.sqrt(6)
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
