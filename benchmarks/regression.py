"""Reduced-rank regression. Sizes are rows x predictors x responses, and the true rank is 4."""

import io
import tempfile
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import polars as pl
import statsmodels.api as sm
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV

import tracereg as tr
from benchmarks.harness import Case, R, relative_error
from tracereg.solvers.projection.rules import RULES

RANK, FORMULA = 4, "cols('y*') ~ ."
USUAL = (100_000, 60, 40)


def simulate(rows, p, q):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((rows, p)) + 2
    B = rng.standard_normal((p, RANK)) @ rng.standard_normal((RANK, q)) / np.sqrt(p)
    return X @ B + rng.standard_normal((rows, q)), X, B


def frame(Y, X):
    names = [f"y{n}" for n in range(Y.shape[1])] + [f"x{n}" for n in range(X.shape[1])]
    return pd.DataFrame(np.hstack([Y, X]), columns=names)


def size(shape):
    return " x ".join(f"{n:,}" for n in shape)


def plain_numpy(Y, X):
    X, Y = X - X.mean(axis=0), Y - Y.mean(axis=0)
    B = np.linalg.lstsq(X, Y, rcond=None)[0]
    V = np.linalg.svd(X @ B, full_matrices=False)[2][:RANK].T
    return B @ V @ V.T


def multivariate_ls(Y, X):
    from statsmodels.multivariate.multivariate_ols import MultivariateLS

    return MultivariateLS(Y, sm.add_constant(X)).fit()


def rrpack(call, Y, X):
    centred = {"Y": Y - Y.mean(axis=0), "X": X - X.mean(axis=0)}
    return R("rrpack", call, centred, value="coef(fit)")


def to_summary(data, formula=FORMULA, **options):
    results = tr.rsc(formula, data).fit(**options)
    str(results.summary())
    return results.matrix


def fit_shapes():
    """Regression: frame to summary, rank chosen"""
    shapes = [(100, 8, 6), (10_000, 60, 40), USUAL, (1_000_000, 60, 40), (6_000, 400, 400)]
    for shape in [*shapes, (1_000, 100, 1_500), (150, 15, 3_000), (150, 15, 30_000)]:
        Y, X, B = simulate(*shape)
        peers = {
            "NumPy": partial(plain_numpy, Y, X),
            "scikit-learn": lambda Y=Y, X=X: LinearRegression().fit(X, Y).coef_.T,
            "rrr.fit": rrpack(f"rrr.fit(Y, X, nrank = {RANK})", Y, X),
            "rrr": rrpack("rrr(Y, X)", Y, X),
            "rda": R("vegan", "rda(Y, X)", {"Y": Y, "X": X}, value="qr.coef(fit$CCA$QR, Y)"),
        }
        if shape[2] <= 40:
            peers["MultivariateLS"] = lambda Y=Y, X=X: multivariate_ls(Y, X).params[1:]
        yield Case(size(shape), partial(to_summary, frame(Y, X)), peers, relative_error(B))


def fit_interfaces():
    """Regression: each interface, beside the bare cross-products that are its floor"""
    for shape in (USUAL, (1_000_000, 60, 40)):
        Y, X, _ = simulate(*shape)
        data, both = frame(Y, X), np.hstack([Y, X])
        floor = {"A.T @ A": lambda both=both: both.T @ both}
        as_read = pd.read_csv(io.StringIO(data[:1000].to_csv(index=False)))
        inputs = {
            "formula": data,
            "frame from read_csv": pd.concat([as_read] * (len(data) // 1000), ignore_index=True),
            "polars": pl.from_pandas(data),
            "Dask frame": dd.from_pandas(data, npartitions=4),
        }
        for name, given in inputs.items():
            yield Case(f"{name}, {size(shape)}", partial(_fit_formula, given), floor)
        yield Case(f"arrays, {size(shape)}", partial(_fit_arrays, Y, X), floor)
        lazy = (da.from_array(x, (len(x) // 4, -1)) for x in (Y, X))
        yield Case(f"Dask arrays, {size(shape)}", partial(_fit_arrays, *lazy), floor)


def _fit_formula(data):
    return tr.rsc(FORMULA, data).fit()


def _fit_arrays(Y, X, **options):
    return tr.ReducedRankRegression(Y, X).fit(**options).matrix


def fit_awkward():
    """Regression: factors, holes and collinear columns"""
    rng = np.random.default_rng(2)
    Y, X, _ = simulate(50_000, 5, 20)
    levels = {name: rng.integers(n, size=len(Y)).astype(str) for name, n in (("f", 150), ("g", 12))}
    data = frame(Y, X).assign(**{name: np.char.add(name, x) for name, x in levels.items()})
    terms = "f + g*x0 + bs(x1, df=5)"
    arrays = {"Y": Y, "X": X, "codes": np.column_stack(list(levels.values())).astype(float)}
    setup = (
        "d <- data.frame(x0 = X[, 1], x1 = X[, 2], f = factor(codes[, 1]), g = factor(codes[, 2]))"
    )
    peers = {
        "patsy, NumPy": lambda: plain_numpy(Y, np.asarray(patsy.dmatrix(terms, data))[:, 1:]),
        "rda": R("vegan", f"rda(Y ~ {terms}, d)", arrays, f"library(splines); {setup}"),
    }
    yield Case(
        "178 columns from factors, 50,000 rows",
        partial(to_summary, data, f"cols('y*') ~ {terms}"),
        peers,
    )
    Y, X, _ = simulate(*USUAL)
    holed = frame(Y, np.where(rng.random(X.shape) < 0.001, np.nan, X))

    def dropped():
        complete = holed.dropna().to_numpy()
        return plain_numpy(complete[:, :40], complete[:, 40:])

    yield Case(
        f"6% of rows incomplete, {size(USUAL)}", partial(to_summary, holed), {"NumPy": dropped}
    )
    X = np.c_[X, X[:, 0] + X[:, 1]]
    peers = {"NumPy": partial(plain_numpy, Y, X), "rrr.fit": rrpack("rrr.fit(Y, X, 4)", Y, X)}
    yield Case(f"a collinear column, {size(USUAL)}", partial(to_summary, frame(Y, X)), peers)
    Y = np.where(rng.random(Y.shape) < 0.2, np.nan, Y)[:10_000]
    available = partial(tr.ReducedRankRegression, Y, X[:10_000, :60], missing="available")
    yield Case("missing='available', 10,000 x 60 x 40", lambda: available().fit())


def fit_noise():
    """Regression: noise that is not white, and robust fits"""
    rng = np.random.default_rng(3)
    for shape in [(100, 8, 6), USUAL, (1_000_000, 60, 40)]:
        Y, X, B = simulate(*shape)
        noise = (Y - X @ B) * np.geomspace(0.5, 2, shape[2])
        noises = {
            "unequal responses": noise,
            "unequal rows too": noise * np.exp(X[:, :1] - 2),
            "serial rows": lfilter([0.6], [1, -0.8], noise, axis=0),
        }
        for name, E in noises.items():
            Y = X @ B + E
            peers = {"scikit-learn": lambda Y=Y, X=X: LinearRegression().fit(X, Y).coef_.T}
            if shape[0] < 1_000_000:
                peers["rrr.fit"] = rrpack(f"rrr.fit(Y, X, nrank = {RANK})", Y, X)
            ours = partial(to_summary, frame(Y, X))
            yield Case(f"{name}, {size(shape)}", ours, peers, relative_error(B))
    for shape in [(150, 8, 10), (400, 20, 30), USUAL]:
        Y, X, B = simulate(*shape)
        X[::10] += 4 * rng.standard_normal(shape[1])
        peers = {}
        if shape != USUAL:
            arrays = {"Y": Y, "X": X}
            peers["r4"] = R(
                "rrpack", "r4(Y, X, 6, 'rowl0', ic.type = 'PIC')", arrays, value="fit$coef"
            )
        ours = partial(_fit_arrays, Y, X, robust=True)
        yield Case(f"robust, bad leverage, {size(shape)}", ours, peers, relative_error(B))


def rules_and_ridge():
    """Regression: rank rules and ridge, from arrays"""
    Y, X, B = simulate(*USUAL)
    fit, error = partial(_fit_arrays, Y, X), relative_error(B)
    for rule in RULES:
        call = f"rrr(Y, X, ic.type = '{rule.upper()}')"
        peers = {"rrr": rrpack(call, Y, X)} if rule in ("aic", "bic", "gic", "gcv") else {}
        yield Case(f"{rule}, {size(USUAL)}", partial(fit, rank=rule), peers, error)
    yield Case(
        f"cv, {size(USUAL)}",
        partial(fit, rank="cv"),
        {"cv.rrr": rrpack("cv.rrr(Y, X, nfold = 10)", Y, X)},
        error,
    )
    for scaling in ("standardize", "whiten"):
        yield Case(f"{scaling}, {size(USUAL)}", partial(fit, scaling=scaling), {}, error)
    for shape in (USUAL, (200, 5_000, 30)):
        Y, X, B = simulate(*shape)
        fit, error = partial(_fit_arrays, Y, X), relative_error(B)
        peers = {"Ridge": lambda Y=Y, X=X: Ridge(10).fit(X, Y).coef_.T}
        if shape == USUAL:
            peers["rrs.fit"] = rrpack(f"rrs.fit(Y, X, nrank = {RANK}, lambda = 10)", Y, X)
        yield Case(f"ridge=10, {size(shape)}", partial(fit, rank=RANK, ridge=10), peers, error)
        peers = {"RidgeCV": lambda Y=Y, X=X: RidgeCV(np.geomspace(1e-3, 1e6, 28)).fit(X, Y).coef_.T}
        yield Case(f"ridge='auto', {size(shape)}", partial(fit, ridge="auto"), peers, error)


def after_the_fit():
    """Regression: prediction, inference and storage"""
    Y, X, _ = simulate(*USUAL)
    data = frame(Y, X)
    model, linear = tr.rsc(FORMULA, data), LinearRegression().fit(data.iloc[:, 40:], Y)
    results = model.fit()
    for rows in (1, 1_000_000):
        new = data.iloc[np.arange(rows) % len(data), 40:]
        yield Case(
            f"predict, n = {rows:,}",
            partial(results.predict, new),
            {"scikit-learn": partial(linear.predict, new)},
        )
    yield Case("transform 1,000,000 rows", partial(results.transform, new))
    yield Case("get_prediction, 100,000 rows", lambda: results.get_prediction(data).summary_frame())
    yield Case("summary", lambda: str(model.fit().summary()))
    peers = {"MultivariateLS": lambda: multivariate_ls(Y, X).conf_int()}
    yield Case("fit and conf_int", lambda: tr.rsc(FORMULA, data).fit().conf_int(), peers)
    design, clusters = sm.add_constant(X), {"groups": np.arange(len(X)) % 500}
    for options in ({"cov_type": "HC1"}, {"cov_type": "cluster", "cov_kwds": clusters}):
        peers = {"OLS by response": lambda o=options: [sm.OLS(y, design).fit(**o).bse for y in Y.T]}
        yield Case(f"{options['cov_type']} errors", partial(model.fit, **options), peers)
    yield Case("rank_test", results.rank_test)
    yield Case("compare_ranks", results.compare_ranks)
    yield Case("get_influence", results.get_influence)
    with tempfile.TemporaryDirectory() as folder:
        for name, remove in (("with rows", False), ("without rows", True)):
            yield Case(f"save, {name}", partial(results.save, f"{folder}/fit", remove))
            yield Case(f"load, {name}", partial(tr.load, f"{folder}/fit"))


def resampling():
    """Regression: 999 permutations and 200 bootstrap samples"""
    for shape in ((50, 6, 40), (500, 100, 20), (5_000, 10, 20)):
        Y, X, _ = simulate(*shape)
        results = tr.ReducedRankRegression(Y, X).fit()
        setup = "d <- as.data.frame(X); model <- rda(Y ~ ., d)"
        for by in (None, "terms", "margin", "axis") if shape[1] < 10 else (None,):
            call = f"anova(model, by = '{by}')" if by else "anova(model)"
            peers = {"vegan": R("vegan", call, {"Y": Y, "X": X}, setup)}
            yield Case(f"anova({by or ''}), {size(shape)}", partial(results.anova, by), peers)
        yield Case(f"bootstrap, {size(shape)}", results.bootstrap)


GROUPS = [
    fit_shapes,
    fit_interfaces,
    fit_awkward,
    fit_noise,
    rules_and_ridge,
    after_the_fit,
    resampling,
]
