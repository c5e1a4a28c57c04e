"""Ordinations, partitions and forward selection, against vegan's stored answers."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform

import tracereg as tr

REFERENCE = Path(__file__).parents[1] / "reference"
DATA = pd.read_csv(REFERENCE / "ordination.csv")
VEGAN = json.loads((REFERENCE / "ordination.json").read_text())
SPECIES = DATA.filter(like="sp")
RIGHT = " ~ use + N + P + pH"
HELLINGER = "hellinger(cols('sp*'))"
MODELS = {
    "rda": (tr.rsc, HELLINGER + RIGHT),
    "scaled": (tr.rsc, "log1p(cols('sp*'))" + RIGHT),
    "partial": (tr.rsc, "chord(cols('sp*'))" + RIGHT + " + Condition(z)"),
    "clr": (tr.rsc, "clr(cols('sp*'), pseudocount=1)" + RIGHT),
    "cca": (tr.cca, "cols('sp*')" + RIGHT),
    "partial_cca": (tr.cca, "cols('sp*')" + RIGHT + " + Condition(z)"),
    "dbrda": (tr.dbrda, "cols('sp*')" + RIGHT),
    "partial_dbrda": (tr.dbrda, "cols('sp*')" + RIGHT + " + Condition(z)"),
}
GROUPS = {"soil": "N + P", "space": ["x", "y"], "use": "use", "acid": "pH"}


def fit(name, rank="full"):
    make, formula = MODELS[name]
    return make(formula, DATA).fit(rank, scaling="standardize" if name == "scaled" else None)


def close(ours, theirs):
    assert_allclose(ours, np.array(theirs, float), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_eigenvalues_tests_and_inflation_are_vegans(name):
    results, expected = fit(name), VEGAN["fits"][name]
    close(results.eigenvalues, list(expected["eigenvalues"].values()))
    assert results.eigenvalues.index[[0, 5]].tolist() == list(expected["eigenvalues"])[:6:5]
    close(fit(name, 1).eigenvalues, results.eigenvalues)
    close(results.vif, expected["vif"])
    close(results.rsquared, expected["rsquared"])
    if name in ("rda", "scaled", "dbrda"):
        close(results.rsquared_adj, expected["rsquared_adj"])
    for by, F in expected["F"].items():
        close(results.anova(by, permutations=0).F[:-1], F)
    close(results.anova("terms", permutations=0).variance[:-1], expected["variance"])


@pytest.mark.parametrize("scaling", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_scores_are_vegans(name, scaling):
    found = fit(name).ordination(scaling, axes=7)
    expected = VEGAN["fits"][name]["scores"][scaling - 1]
    signs = np.sign(np.sum(found.sites.to_numpy() * expected["sites"], axis=0))
    for kind, values in expected.items():
        # vegan gives the predictors no place on the unconstrained axes.
        axes = 5 if kind in ("biplot", "centroids") else 7
        close((getattr(found, kind) * signs).iloc[:, :axes], np.array(values)[:, :axes])
    assert found.species.index.equals(SPECIES.columns)
    assert found.centroids.index.tolist() == ["use[hay]", "use[pasture]", "use[wild]"]


@pytest.mark.parametrize("name", ["rda", "cca", "dbrda"])
def test_the_default_finds_the_gradients_and_survives_saving(name):
    make, formula = MODELS[name]
    results = make(formula, DATA).fit()
    assert results.rank == 2
    loaded = pickle.loads(pickle.dumps(results))
    close(loaded.ordination().species, results.ordination().species)
    assert str(loaded.summary()) == str(results.summary())
    close(loaded.transform(DATA), results.scores)


def test_euclidean_distances_give_redundancy_analysis():
    by_distance = tr.dbrda(HELLINGER + RIGHT, DATA, "euclidean").fit("full")
    close(by_distance.eigenvalues / (len(DATA) - 1), fit("rda").eigenvalues)


def test_distances_may_be_given_in_any_form():
    data = DATA.assign(N=DATA.N.mask(DATA.index == 3)).rename(index="site {}".format)
    expected = tr.dbrda("cols('sp*')" + RIGHT, data, "bray").fit("full").eigenvalues
    condensed = pdist(SPECIES, "braycurtis")
    D = pd.DataFrame(squareform(condensed), data.index, data.index).iloc[::-1, ::-1]
    for model in (
        tr.dbrda("D" + RIGHT, data),
        tr.dbrda("condensed" + RIGHT, data),
        tr.dbrda(RIGHT, data, D),
        tr.dbrda("cols('sp*')" + RIGHT, data, squareform(condensed)),
    ):
        close(model.fit("full").eigenvalues, expected)
    assert tr.dbrda(RIGHT, data, D).fit("full").ordination().species.empty


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tr.cca("sp1 + sp2 + N ~ P", DATA), "negative, as they are in 'N'"),
        (lambda: tr.dbrda("sp1 + N ~ P", DATA), "negative"),
        (lambda: tr.cca("I(0 * sp1) + I(0 * sp2) ~ P", DATA), "hold no species"),
        (lambda: tr.dbrda("I(0 * sp1) + I(0 * sp2) ~ P", DATA), "undefined"),
        (lambda: tr.dbrda("~ P", DATA, np.ones((36, 36))), "diagonal of 0"),
        (lambda: tr.dbrda("~ P", DATA, np.zeros((3, 3))), "shape"),
        (lambda: tr.cca("sp1 + sp2 + sp3 ~ P - 1", DATA), "intercept"),
        (lambda: tr.cca("cols('sp*') ~ P", DATA).fit(scaling="standardize"), "does not go with"),
        (lambda: tr.rsc("clr(cols('sp*')) ~ P", DATA), "pseudocount"),
        (lambda: tr.rsc("hellinger(sp1) ~ P", DATA), "several columns"),
        (lambda: tr.rsc("hellinger(cbind(N, sp1)) ~ P", DATA), "negative"),
        (lambda: tr.rsc("I(cols('sp*') / cbind(x, y)) ~ P", DATA), "two blocks"),
        (lambda: tr.rsc("log1p(cols('sp*')) ~ sp1", DATA), "is a response"),
        (lambda: tr.rsc("sp1 ~ N", DATA).partition({"a": "N", "b": "P"}), "model's terms"),
        (lambda: tr.rsc("sp1 ~ N", DATA).partition({"a": "N"}), "two to four"),
        (lambda: fit("rda").anova(plots="use"), "plots of one size"),
        (lambda: fit("rda").ordination(4), "scaling must be"),
    ],
)
def test_refusals_name_their_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_block_takes_any_function_and_keeps_its_holes():
    data = DATA.assign(sp2=DATA.sp2.mask(DATA.index == 0))
    Y = data.filter(like="sp")
    expected = tr.ReducedRankRegression(Y.div(1 + data.x, axis=0), data[["N"]]).fit("full")
    for left in ("I(cols('sp*') / (1 + x))", "I(Y / (1 + x))"):
        pd.testing.assert_frame_equal(
            tr.rsc(left + " ~ N", data).fit("full").params, expected.params
        )
    present = tr.rsc("I(cols('sp*') > 0) ~ N", data, missing="available").fit(1)
    assert present.resid.isna().sum().sum() == 1


@pytest.mark.parametrize(("count", "name"), [(2, "two"), (3, "three"), (4, "four")])
def test_fractions_are_vegans(count, name):
    groups = dict(list(GROUPS.items())[:count])
    table = tr.rsc(HELLINGER + " ~ .", DATA).partition(groups, permutations=19)
    # vegan has its own order for the shared fractions.
    close(table.rsquared_adj[:count], VEGAN[name][:count])
    close(np.sort(table.rsquared_adj), np.sort(VEGAN[name]))
    close(table.rsquared.sum(), 1)
    owned = table.rsquared_adj[table.index.str.contains("soil")].sum()
    close(owned, table.totals.rsquared_adj["soil"])
    if count == 2:
        close(table.F["soil"], VEGAN["own_F"])
    assert len(table.plot().texts) == 2**count


def test_distances_are_partitioned_too():
    table = tr.dbrda("cols('sp*') ~ .", DATA).partition({"a": "N + P", "b": "cols('x', 'y')"})
    close(table.rsquared_adj, VEGAN["distances"])


@pytest.mark.parametrize("make", [tr.cca, tr.dbrda])
def test_the_rank_and_its_tests_agree(make):
    rng = np.random.default_rng(0)
    gradients = rng.normal(size=(60, 6))
    means = np.exp(0.5 * gradients[:, :2] @ rng.normal(size=(2, 20)) + rng.normal(size=(60, 20)))
    data = pd.DataFrame(rng.poisson(means)).add_prefix("sp")
    data = data.join(pd.DataFrame(gradients).add_prefix("x"))
    results = make("cols('sp*') ~ .", data).fit()
    pvalues = results.rank_test().pvalue
    assert results.rank == (pvalues <= 0.04).sum() == 2
    assert_allclose(pvalues, results.anova("axis").pvalue[: len(pvalues)], atol=0.08)


def test_forward_selection_is_vegans():
    steps = tr.rsc(HELLINGER + " ~ .", DATA).step()
    assert steps.terms == VEGAN["steps"]["terms"]
    close(steps.table.rsquared_adj, VEGAN["steps"]["rsquared_adj"])
    close(steps.table.F, VEGAN["steps"]["F"])
    results = steps.model.fit("full")
    again = tr.rsc(results.design.formula, DATA).fit("full")
    close(results.predict(DATA[steps.terms]), again.fittedvalues)


def test_an_interaction_enters_after_its_terms(rng):
    data = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "noise"])
    data["y"] = 2 * data.a + data.b + 4 * data.a * data.b + data.noise
    assert tr.rsc("y ~ b * a", data).step().terms == ["a", "b", "b:a"]
    # As a column of its own, the product is the strongest.
    assert tr.rsc("y ~ b + a + I(a * b)", data).step().terms == ["I(a * b)", "a", "b"]


def test_chosen_terms_keep_their_coding(rng):
    data = pd.DataFrame(rng.normal(size=(200, 12)), columns=list("abcdefghijkl"))
    data["g"] = rng.choice(list("uvw"), 200)
    data["y"] = data.a * (1 + 4 * (data.g == "u")) + (data.g == "v") + rng.normal(size=200)
    model = tr.rsc("y ~ a * g + poly(b, 2) + c + Condition(d)", data)
    assert set(model.step().terms) <= {"a", "g", "a:g"}
    chosen = model._design.with_terms([1, 0, 4])
    assert chosen.formula == "y ~ g + a + a:g + Condition(d)"
    rows = chosen.encode_complete(dict.fromkeys(chosen.codings, model._rows.tables[0]))
    expected = model._rows.block.predictors.dense()[:, [1, 2, 0, 6, 7]]
    close(rows.block.predictors.dense(), expected)


def test_a_strong_term_enters_among_useless_ones(rng):
    chosen = []
    for _ in range(20):
        X = rng.normal(size=(100, 10))
        Y = X[:, :1] + rng.normal(size=(100, 5))
        chosen.append(tr.ReducedRankRegression(Y, X).step(permutations=99).terms)
    assert all(terms[:1] == ["x1"] for terms in chosen)
    assert np.mean([len(terms) > 1 for terms in chosen]) <= 0.2


def test_noise_seldom_enters(rng):
    models = (tr.ReducedRankRegression(*rng.normal(size=(2, 30, 10))) for _ in range(60))
    found = [model.step(permutations=99) for model in models]
    assert np.mean([bool(steps.terms) for steps in found]) < 0.12
    assert next(x for x in found if not x.terms).model.fit().rank == 0


def test_whole_plots_are_permuted_as_their_means_would_be(rng):
    plot = np.repeat(np.arange(8), 3)
    means = pd.DataFrame({"y": rng.normal(size=8) + np.arange(8) % 2, "t": np.arange(8) % 2})
    data = means.iloc[plot].assign(plot=plot, time=np.tile([0, 1, 2], 8))
    data = data.assign(y=data.y + data.time).sort_values("time")
    results = tr.rsc("y ~ t + time", data).fit("full", cov_type="nonrobust")
    table = results.anova("terms", 9999, plots="plot")
    splits = np.array([x for x in np.ndindex(*[2] * 8) if sum(x) == 4])
    gaps = np.abs((2 * splits - 1) @ means.y.to_numpy())
    exact = np.mean(gaps >= abs((2 * means.t - 1) @ means.y) - 1e-9)
    assert table.pvalue["t"] == pytest.approx(exact, abs=0.02)
    assert np.isnan(table.pvalue["time"])


@given(st.integers(0, 2**32 - 1))
def test_predictor_loadings_are_correlations_whatever_the_units(seed):
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(2, 20, 4))
    X = X @ rng.normal(size=(4, 4))
    results = tr.ReducedRankRegression(Y, X * 10.0 ** rng.integers(-4, 4, 4)).fit(2)
    expected = np.corrcoef(X.T, results.scores.T)[:4, 4:]
    assert_allclose(results.predictor_loadings, expected, atol=1e-7)


def test_a_triplot_names_the_strongest_and_tells_them_apart(rng):
    names = [f"Abundance of the mite number {x:02} in the upper layer" for x in range(30)]
    X = rng.normal(size=(60, 2))
    Y = np.outer(X[:, 0], np.linspace(3, 4, 30)) + rng.normal(size=(60, 30)) / 100
    results = tr.ReducedRankRegression(pd.DataFrame(Y, columns=names), X).fit(2)
    ax = results.plot_triplot(labels=20, scaling=1, groups=np.arange(60) % 3)
    texts = {text.get_text() for text in ax.texts} - {"", "x1", "x2"}
    assert len(texts) == 20
    assert {"0", "1", "2"} <= {text.get_text() for text in ax.get_legend().get_texts()}
    assert ax.get_xlabel().startswith("RDA1")


def test_unequal_totals_give_correspondence_analysis_no_false_axis(rng):
    found = []
    for _ in range(40):
        means = np.exp(2 + 2 * rng.normal(size=(40, 1)) + rng.normal(size=(40, 8)))
        data = pd.DataFrame(1 + rng.poisson(means)).add_prefix("sp")
        data[["a", "b", "c"]] = rng.normal(size=(40, 3))
        results = tr.cca("cols('sp*') ~ .", data).fit()
        found.append([results.rank > 0, results.anova(permutations=99).pvalue.iloc[0] <= 0.05])
    assert np.all(np.mean(found, axis=0) <= 0.15)


def test_a_transform_of_rows_settles_how_the_species_count():
    close(tr.rsc(HELLINGER + RIGHT, DATA).fit().eigenvalues, fit("rda").eigenvalues)
