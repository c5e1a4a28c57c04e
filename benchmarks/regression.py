"""Reduced-rank regression. Sizes are rows x predictors x responses, and the true rank is 4."""

import io
import pickle
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import polars as pl
import statsmodels.api as sm
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import cross_val_predict

import tracereg as tr
from benchmarks.harness import Case, R, inputs, relative_error, size
from tracereg.sklearn import ReducedRankRegressor
from tracereg.solvers.projection.rules import RULES

RANK, FORMULA = 4, "cols('y*') ~ ."
TINY, USUAL, LONG = (100, 8, 6), (100_000, 60, 40), (1_000_000, 60, 40)


def simulate(rows, p, q):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((rows, p)) + 2
    B = rng.standard_normal((p, RANK)) @ rng.standard_normal((RANK, q)) / np.sqrt(p)
    return X @ B + rng.standard_normal((rows, q)), X, B


def frame(Y, X):
    names = [f"y{n}" for n in range(Y.shape[1])] + [f"x{n}" for n in range(X.shape[1])]
    return pd.DataFrame(np.hstack([Y, X]), columns=names)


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


def least_squares(Y, X):
    return LinearRegression().fit(X, Y).coef_.T


def to_summary(data, formula=FORMULA, model=None, **options):
    results = tr.rsc(formula, data, **(model or {})).fit(**options)
    str(results.summary())
    return results.matrix


def _fit_arrays(Y, X, model=None, **options):
    return tr.ReducedRankRegression(Y, X, **(model or {})).fit(**options).matrix


def interfaces(Y, X, model=None, **options):
    """A fit through each interface that has it. ``model`` holds the arguments of the model."""
    data = frame(Y, X)
    jobs = {
        "formula": partial(to_summary, data, model=model, **options),
        "arrays": partial(_fit_arrays, Y, X, model, **options),
    }
    if not model and set(options) <= {"rank", "ridge", "scaling"}:
        jobs["scikit-learn"] = lambda: ReducedRankRegressor(**options).fit(X, Y).coef_.T
    # Nobody partitions the rows of a table that is wider than long.
    if not {"robust", "sparse"} & set(options) and len(data) > data.shape[1]:
        jobs["Dask"] = partial(to_summary, dd.from_pandas(data, 4), model=model, **options)
    return jobs


def _plain_peers(Y, X):
    return {
        "LinearRegression": partial(least_squares, Y, X),
        "rrr.fit": rrpack(f"rrr.fit(Y, X, nrank = {RANK})", Y, X),
    }


def fit_shapes():
    """Regression: the default fit, to its summary where there is a formula"""
    for shape in inputs(TINY, (10_000, 60, 40), (6_000, 400, 400), LONG):
        Y, X, B = simulate(*shape)
        peers = _plain_peers(Y, X) | {"NumPy": partial(plain_numpy, Y, X)}
        if Y.size < 1_000_000:  # Beyond that, these are slower than the others.
            peers["rrr"] = rrpack("rrr(Y, X)", Y, X)
            peers["rda"] = R("vegan", "rda(Y, X)", {"Y": Y, "X": X}, value="qr.coef(fit$CCA$QR, Y)")
            peers["MultivariateLS"] = lambda Y=Y, X=X: multivariate_ls(Y, X).params[1:]
        headline = {TINY: 1, LONG: 4}.get(shape, 0)
        yield Case("Regression", size(shape), interfaces(Y, X), peers, relative_error(B), headline)


def fit_many_responses():
    """Regression: as many responses as rows, or more, beside plain least squares"""
    for shape in inputs((120, 10, 110), (1_200, 60, 1_300), (150, 15, 30_000)):
        Y, X, B = simulate(*shape)
        peers = {
            "LinearRegression": partial(least_squares, Y, X),
            "lstsq": lambda Y=Y, X=X: np.linalg.lstsq(sm.add_constant(X), Y, rcond=None)[0][1:],
        }
        ours, error = interfaces(Y, X), relative_error(B)
        yield Case("Many responses", size(shape), ours, peers, error, shape[0] > 1_000)


def fit_containers():
    """Regression: other containers, beside the bare cross-products that are their floor"""
    for shape in inputs((1_000, 8, 6), LONG):
        Y, X, _ = simulate(*shape)
        data, both = frame(Y, X), np.hstack([Y, X])
        as_read = pd.read_csv(io.StringIO(data[:1000].to_csv(index=False)))
        as_read = pd.concat([as_read] * (len(data) // 1000), ignore_index=True)
        lazy = (da.from_array(x, (len(x) // 4, -1)) for x in (Y, X))
        ours = {
            "frame from read_csv": partial(to_summary, as_read),
            "polars": partial(to_summary, pl.from_pandas(data)),
            "Dask arrays": partial(_fit_arrays, *lazy),
        }
        yield Case("Regression", size(shape), ours, {"A.T @ A": lambda A=both: A.T @ A})


def _with_factors(rng, rows, levels):
    Y, X, _ = simulate(rows, 5, 20)
    codes = {name: rng.integers(n, size=rows).astype(str) for name, n in (("f", levels), ("g", 12))}
    data = frame(Y, X).assign(**{name: np.char.add(name, x) for name, x in codes.items()})
    terms = "f + g*x0 + bs(x1, df=5)"
    arrays = {"Y": Y, "X": X, "codes": np.column_stack(list(codes.values())).astype(float)}
    setup = (
        "d <- data.frame(x0 = X[, 1], x1 = X[, 2], f = factor(codes[, 1]), g = factor(codes[, 2]))"
    )
    peers = {
        "patsy, NumPy": lambda: plain_numpy(Y, np.asarray(patsy.dmatrix(terms, data))[:, 1:]),
        "lm": R("splines", f"lm(Y ~ {terms}, d)", arrays, setup),
    }
    frames = {"formula": data, "Dask": dd.from_pandas(data, 4)}
    ours = {name: partial(to_summary, x, f"cols('y*') ~ {terms}") for name, x in frames.items()}
    return Case("Factors and a spline", size((rows, levels + 27, 20)), ours, peers)


def _complete_rows(Y, X):
    kept = ~np.isnan(X).any(axis=1)
    return plain_numpy(Y[kept], X[kept])


def _each_response(Y, X):
    design, is_known = sm.add_constant(X), ~np.isnan(Y)
    return [
        np.linalg.lstsq(design[rows], y[rows], rcond=None)[0]
        for y, rows in zip(Y.T, is_known.T, strict=True)
    ]


def fit_awkward():
    """Regression: factors, holes and collinear columns"""
    rng = np.random.default_rng(2)
    for shape, levels in inputs(((300, 8, 6), 5), ((30_000, 60, 40), 150)):
        yield _with_factors(rng, shape[0], levels)
        Y, X, _ = simulate(*shape)
        holed = np.where(rng.random(X.shape) < 0.06 / shape[1], np.nan, X)
        ours, peer = partial(to_summary, frame(Y, holed)), partial(_complete_rows, Y, holed)
        yield Case("6% of rows incomplete", size(shape), ours, {"NumPy": peer})
        collinear = np.c_[X, X[:, 0] + X[:, 1]]
        ours = partial(to_summary, frame(Y, collinear))
        yield Case("A collinear column", size(shape), ours, _plain_peers(Y, collinear))
        Y = np.where(rng.random(Y.shape) < 0.2, np.nan, Y)
        ours, peer = interfaces(Y, X, {"missing": "available"}), partial(_each_response, Y, X)
        yield Case("missing='available'", size(shape), ours, {"lstsq by response": peer})


def fit_noise():
    """Regression: learned noise, beside fits that ignore it"""
    for shape in inputs(TINY, USUAL):
        Y, X, B = simulate(*shape)
        noise = (Y - X @ B) * np.geomspace(0.5, 2, shape[2])
        noises = {
            "Unequal responses": noise,
            "Unequal rows": noise * np.exp(X[:, :1] - 2),
            "Serial rows": lfilter([0.6], [1, -0.8], noise, axis=0),
        }
        for name, E in noises.items():
            Y, headline = X @ B + E, shape == USUAL and name.endswith("rows")
            ours, peers = interfaces(Y, X), _plain_peers(Y, X)
            yield Case(name, size(shape), ours, peers, relative_error(B), headline)


def fit_robust():
    """Regression: robust fits, with bad leverage in a tenth of the rows"""
    rng = np.random.default_rng(3)
    for shape in inputs((150, 8, 10), (20_000, 20, 20)):
        Y, X, B = simulate(*shape)
        X[::10] += 4 * rng.standard_normal(shape[1])
        arrays, slopes = {"Y": Y, "X": X}, "solve(fit$cov[x, x], fit$cov[x, -x])"
        peers = {"covMcd": R("robustbase", "covMcd(cbind(X, Y))", arrays, "x <- 1:ncol(X)", slopes)}
        if shape[0] < 1_000:  # It takes many seconds for 400 rows.
            call = "r4(Y, X, 6, 'rowl0', ic.type = 'PIC')"
            peers["r4"] = R("rrpack", call, arrays, value="fit$coef")
        ours = interfaces(Y, X, robust=True)
        yield Case("Robust regression", size(shape), ours, peers, relative_error(B), len(Y) > 1_000)


def _ridge_cv(Y, X):
    return RidgeCV(np.geomspace(1e-3, 1e6, 28)).fit(X, Y).coef_.T


def rank_rules():
    """Regression: rank rules and scalings"""
    for shape in inputs(TINY, (50_000, 60, 40)):
        Y, X, B = simulate(*shape)
        fit, error = partial(_fit_arrays, Y, X), relative_error(B)
        ours = {f"rank='{x}'": partial(fit, rank=x) for x in RULES if x != "auto"}
        ours |= {f"scaling='{x}'": partial(fit, scaling=x) for x in ("standardize", "whiten")}
        yield Case("Arrays", size(shape), ours, {"rrr": rrpack("rrr(Y, X)", Y, X)}, error)
        peers = {"cv.rrr": rrpack("cv.rrr(Y, X, nfold = 10)", Y, X)}
        ours = interfaces(Y, X, rank="cv")
        yield Case("rank='cv'", size(shape), ours, peers, error, shape != TINY)


def _spectra(rows, p, q):
    """Smooth curves as predictors, which is where more of them than rows can predict."""
    rng = np.random.default_rng(4)
    X = lfilter([0.2], [1, -0.98], rng.standard_normal((rows, p)))
    B = rng.standard_normal((p, RANK)) @ rng.standard_normal((RANK, q)) / np.sqrt(p)
    return X @ B + rng.standard_normal((rows, q)), X, B


def ridge_fits():
    """Regression: ridge, on long data and with more predictors than rows"""
    kinds = {
        "Ridge": (simulate, inputs(TINY, USUAL)),
        "Wide ridge": (_spectra, inputs((60, 400, 8), (300, 4_000, 20))),
    }
    for name, (draw, shapes) in kinds.items():
        for shape in shapes:
            Y, X, B = draw(*shape)
            error = relative_error(B)
            peers = {"Ridge": lambda Y=Y, X=X: Ridge(10).fit(X, Y).coef_.T}
            yield Case(
                f"{name} at a penalty of 10",
                size(shape),
                interfaces(Y, X, rank=RANK, ridge=10),
                peers,
                error,
            )
            ours, peers = interfaces(Y, X, ridge="auto"), {"RidgeCV": partial(_ridge_cv, Y, X)}
            yield Case(f"{name}, tuned", size(shape), ours, peers, error, shape[0] > 100)


def predictions():
    """Regression: prediction"""
    Y, X, _ = simulate(10_000, 60, 40)
    data = frame(Y, X)
    results, from_arrays = tr.rsc(FORMULA, data).fit(), tr.ReducedRankRegression(Y, X).fit()
    adapter, linear = ReducedRankRegressor().fit(X, Y), LinearRegression().fit(X, Y)
    for rows in inputs(1, 1_000_000):
        new = data.iloc[np.arange(rows) % len(data), 40:].reset_index(drop=True)
        array, lazy, shape = new.to_numpy(), dd.from_pandas(new, 4), size((rows, 60, 40))
        ours = {
            "formula": partial(results.predict, new),
            "arrays": partial(from_arrays.predict, array),
            "scikit-learn": partial(adapter.predict, array),
            "Dask": lambda lazy=lazy: results.predict(lazy).compute(),
        }
        peers = {"LinearRegression": partial(linear.predict, array)}
        yield Case("Prediction", shape, ours, peers, headline=rows > 1)
        peers = {"X @ W": partial(np.matmul, array, np.asarray(from_arrays.predictor_weights))}
        yield Case("transform", shape, partial(results.transform, new), peers)


def _inference(shape, folder):
    Y, X, _ = simulate(*shape)
    data, design, name = frame(Y, X), sm.add_constant(X), size(shape)
    model, linear = tr.rsc(FORMULA, data), multivariate_ls(Y, X)
    results = model.fit()
    peers = {"MultivariateLS": lambda: multivariate_ls(Y, X).conf_int()}
    yield Case("Fit and conf_int", name, lambda: tr.rsc(FORMULA, data).fit().conf_int(), peers)
    clusters = {"groups": np.arange(len(X)) % 50}
    for options in ({"cov_type": "HC1"}, {"cov_type": "cluster", "cov_kwds": clusters}):
        peers = {"OLS by response": lambda o=options: [sm.OLS(y, design).fit(**o).bse for y in Y.T]}
        yield Case(f"{options['cov_type']} errors", name, partial(model.fit, **options), peers)
    arrays, fitted = {"Y": Y, "X": X}, "d <- as.data.frame(X); model <- lm(Y ~ ., d)"
    in_r = {
        "manova": (results.manova, "anova(model)"),
        "rank_test": (results.rank_test, "cancor(X, Y)"),
        "get_influence": (results.get_influence, "cooks.distance(model)"),
    }
    for operation, (ours, call) in in_r.items():
        yield Case(operation, name, ours, {call.split("(")[0]: R("stats", call, arrays, fitted)})
    each = [sm.OLS(y, design).fit() for y in Y.T]
    peers = {"OLS by response": lambda: [x.get_prediction(design).summary_frame() for x in each]}
    yield Case("get_prediction", name, lambda: results.get_prediction(data).summary_frame(), peers)
    peers = {"cross_val_predict": partial(cross_val_predict, LinearRegression(), X, Y)}
    yield Case("cross_validate", name, results.cross_validate, peers)
    yield Case("compare_ranks", name, results.compare_ranks)
    ours, theirs = folder / "fit.npz", folder / "fit.pickle"
    peers = {"statsmodels, pickle": lambda: theirs.write_bytes(pickle.dumps(linear))}
    yield Case("save", name, partial(results.save, ours), peers)
    peers = {"statsmodels, pickle": lambda: pickle.loads(theirs.read_bytes())}
    yield Case("load", name, partial(tr.load, ours), peers)


def after_the_fit():
    """Regression: inference and storage"""
    for shape in inputs(TINY, (20_000, 40, 30)):
        with tempfile.TemporaryDirectory() as folder:
            yield from _inference(shape, Path(folder))


def _refits(Y, X):
    samples = np.random.default_rng(0).integers(len(Y), size=(200, len(Y)))
    return [plain_numpy(Y[rows], X[rows]) for rows in samples]


def resampling():
    """Regression: 999 permutations and 200 bootstrap samples"""
    for shape in inputs((50, 6, 40), (5_000, 10, 20)):
        Y, X, _ = simulate(*shape)
        results, is_large = tr.ReducedRankRegression(Y, X).fit(), len(Y) > 50
        setup = "d <- as.data.frame(X); model <- rda(Y ~ ., d)"
        for by in (None,) if is_large else (None, "terms", "margin", "axis"):
            call = f"anova(model, by = '{by}')" if by else "anova(model)"
            peers = {"vegan": R("vegan", call, {"Y": Y, "X": X}, setup)}
            name = f"Permutation test{f' by {by}' if by else ''}"
            yield Case(name, size(shape), partial(results.anova, by), peers, headline=is_large)
        peers = {"NumPy": partial(_refits, Y, X)}
        yield Case("Bootstrap", size(shape), results.bootstrap, peers, headline=is_large)


GROUPS = [
    fit_shapes,
    fit_many_responses,
    fit_containers,
    fit_awkward,
    fit_noise,
    fit_robust,
    rank_rules,
    ridge_fits,
    predictions,
    after_the_fit,
    resampling,
]
