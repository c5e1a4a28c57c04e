"""The steps of an ordination study beside vegan's. Sizes are sites x predictors x species."""

import numpy as np

import tracereg as tr
from benchmarks.harness import Case, R, inputs, size
from benchmarks.regression import frame

COUNTS = "cols('y*') ~ ."
HELLINGER = "hellinger(cols('y*')) ~ ."
SETUP = "d <- as.data.frame(X); H <- function() decostand(Y, 'hellinger')"


def community(sites, p, q):
    rng = np.random.default_rng(5)
    X = rng.standard_normal((sites, p))
    distances = np.sum((X[:, None, :4] - rng.standard_normal((q, 4))) ** 2, axis=-1)
    return 1.0 * rng.poisson(np.exp(3 - distances / 4) * rng.gamma(2, 0.5, (sites, q))), X


def _with_scores(model):
    results = model.fit("full")
    return results.eigenvalues, results.ordination()


def _cases(shape):
    Y, X = community(*shape)
    data = frame(Y, X)
    half = shape[1] // 2
    groups = {"a": list(data.filter(like="x"))[:half], "b": list(data.filter(like="x"))[half:]}
    a, b = f"X[, 1:{half}]", f"X[, -(1:{half})]"
    jobs = {
        "RDA, scores": (
            lambda: _with_scores(tr.rsc(HELLINGER, data)),
            "scores(rda(H() ~ ., d))",
        ),
        "CCA, scores": (lambda: _with_scores(tr.cca(COUNTS, data)), "scores(cca(Y ~ ., d))"),
        "db-RDA, scores": (
            lambda: _with_scores(tr.dbrda(COUNTS, data)),
            "scores(dbrda(Y ~ ., d, distance = 'bray'))",
        ),
        "CCA, test": (lambda: tr.cca(COUNTS, data).fit("full").anova(), "anova(cca(Y ~ ., d))"),
        "db-RDA, test": (
            lambda: tr.dbrda(COUNTS, data).fit("full").anova(),
            "anova(dbrda(Y ~ ., d, distance = 'bray'))",
        ),
        "partition, tests": (
            lambda: tr.rsc(HELLINGER, data).partition(groups),
            f"list(varpart(h <- H(), {a}, {b}), anova(rda(h, {a}, {b})), anova(rda(h, {b}, {a})),"
            f"anova(rda(h, {a})), anova(rda(h, {b})), anova(rda(h, X)))",
        ),
        "step": (
            lambda: tr.rsc(HELLINGER, data).step(),
            "{h <- H(); ordiR2step(rda(h ~ 1, d), rda(h ~ ., d), permutations = 999, trace = 0)}",
        ),
    }
    for name, (ours, theirs) in jobs.items():
        peer = R("vegan", theirs, {"Y": Y, "X": X}, SETUP)
        headline = shape[0] > 100 and name in ("CCA, scores", "db-RDA, test")
        yield Case(name, size(shape), ours, {"vegan": peer}, headline=headline)


def ordinations():
    """Ordination, with 999 permutations for each test"""
    for shape in inputs((70, 10, 35), (300, 12, 100)):
        yield from _cases(shape)


GROUPS = [ordinations]
