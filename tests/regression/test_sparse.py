"""``fit(sparse=True)``, against known truths and a search of every subset."""

import pickle
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tracereg as tr
from tests.families.samples import ARGUMENTS, drawn
from tracereg.solvers.selection import search
from tracereg.solvers.selection.subset import Subset, candidates


def sample(rng, rows=80, predictors=200, responses=8, signal=0.6):
    """The first five predictors matter, at rank 2."""
    X = rng.normal(size=(rows, predictors))
    angles = np.arange(5) * np.pi / 5
    weights = np.column_stack([np.cos(angles), np.sin(angles)])
    loadings = np.linalg.qr(rng.normal(size=(responses, 2)))[0] * np.sqrt(responses)
    return X, signal * X[:, :5] @ weights @ loadings.T


def chosen(Y, X, **arguments):
    results = tr.ReducedRankRegression(Y, X, **arguments).fit(sparse=True)
    return np.flatnonzero(results.selected).tolist()


@pytest.mark.parametrize(
    "shape", [(80, 200, 8), (3000, 12, 4), (60, 3000, 10), (60, 40, 500), (80, 5, 8)], ids=str
)
def test_the_predictors_and_the_rank_are_found(rng, shape):
    X, mean = sample(rng, *shape, signal=0.8)
    results = tr.ReducedRankRegression(mean + rng.normal(size=mean.shape), X).fit(sparse=True)
    assert np.flatnonzero(results.selected).tolist() == [0, 1, 2, 3, 4]
    assert results.rank == 2
    assert not results.matrix[~results.selected].any(axis=None)
    assert results.inclusion[:5].min() > 0.9
    assert np.mean((results.predict(X).to_numpy() - mean) ** 2) < 0.1
    assert_allclose(results.params.iloc[0] + X @ results.matrix, results.fittedvalues)


def test_an_exact_fit_takes_no_more(rng):
    X, mean = sample(rng)
    assert chosen(mean, X) == [0, 1, 2, 3, 4]


def null_white(rng):
    return *rng.normal(size=(2, 40, 30)), None


def null_heavy_tails(rng):
    return rng.standard_t(2, (60, 6)), np.exp(1.5 * rng.normal(size=(60, 100))), None


def null_loud_rows(rng):
    sizes = np.exp(rng.normal(size=(100, 1)))
    return sizes * rng.normal(size=(100, 6)), sizes * rng.normal(size=(100, 60)), None


def null_walks(rng):
    return rng.normal(size=(100, 4)).cumsum(axis=0), rng.normal(size=(100, 30)).cumsum(axis=0), None


def null_clusters(rng):
    groups = np.arange(120) % 20
    Y, X = (rng.normal(size=(20, x))[groups] + rng.normal(size=(120, x)) / 2 for x in (5, 60))
    return Y, X, groups


@pytest.mark.filterwarnings("ignore::tracereg.DominantRowWarning")
@pytest.mark.parametrize(
    "null", [null_white, null_heavy_tails, null_loud_rows, null_walks, null_clusters]
)
def test_noise_is_seldom_selected(rng, null):
    found = [
        tr.ReducedRankRegression(Y, X).fit(sparse=True, groups=groups).rank > 0
        for Y, X, groups in (null(rng) for _ in range(15))
    ]
    assert sum(found) <= 3


@pytest.mark.parametrize("kind", ["binomial", "negbin", "ordinal"])
def test_with_a_family(rng, kind):
    X, mean = sample(rng, rows=200, predictors=300, responses=12)
    results = tr.ReducedRankRegression(drawn(rng, kind, mean), X, **ARGUMENTS[kind]).fit(
        sparse=True
    )
    assert results.selected[:5].all()
    assert results.selected.sum() <= 6
    assert np.corrcoef(results.predict(which="link").to_numpy().ravel(), mean.ravel())[0, 1] > 0.8
    assert "x5 (1.00)" in str(results.summary())


def test_a_factor_goes_whole_and_a_block_by_column(rng):
    data = pd.DataFrame(np.exp(rng.normal(size=(150, 20)))).add_prefix("x")
    data[["g", "h"]] = rng.choice(list("abcd"), (150, 2))
    data["z"] = rng.normal(size=150)
    signal = 2 * (data.g == "c") + np.log(data.x3) + data.z
    data[["u", "v"]] = np.outer(signal, [1, -1]) + rng.normal(size=(150, 2))
    results = tr.rsc("u + v ~ g + h + log(cols('x*')) + Condition(z)", data).fit(sparse=True)
    names = results.selected.index[results.selected].tolist()
    assert names == ["g[T.b]", "g[T.c]", "g[T.d]", "log(cols('x*'))[x3]"]
    assert_allclose(results.params.loc["z"], [1, -1], atol=0.25)
    labels = [text.get_text() for text in results.plot_inclusion().get_yticklabels()]
    assert len(labels) == 22
    assert "g" in labels[:2]
    loaded = pickle.loads(pickle.dumps(results))
    assert str(loaded.summary()) == str(results.summary())
    assert loaded.inclusion.equals(results.inclusion)


def test_twins_share_their_probability(rng):
    X, mean = sample(rng)
    X[:, 7] = X[:, 0]
    results = tr.ReducedRankRegression(mean + rng.normal(size=mean.shape), X).fit(sparse=True)
    assert results.selected.iloc[[0, 7]].sum() == 1
    assert_allclose(results.inclusion.iloc[[0, 7]], 0.5, atol=0.02)


def test_folds_and_samples_choose_anew(rng):
    X, mean = sample(rng)
    results = tr.ReducedRankRegression(mean + rng.normal(size=mean.shape), X).fit(sparse=True)
    errors = results.cross_validate().rmse
    assert 1 < errors["model"] < 0.8 * errors["effects only"]
    assert results.bootstrap(5).bse.iloc[1:6].min(axis=None) > 0
    with pytest.raises(ValueError, match="after the predictors were chosen"):
        results.conf_int()


@given(st.integers(0, 2**32 - 1))
def test_units_and_order_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    X, mean = sample(rng, 40, 12, 4)
    Y = mean + rng.normal(size=mean.shape)
    order = rng.permutation(12)
    moved = X[:, order] * 10.0 ** rng.integers(-4, 4, 12) + 3
    assert sorted(order[chosen(Y * [1, 100, 1e-3, -1], moved)]) == chosen(Y, X)


def test_the_search_reaches_the_best_of_all_subsets(rng):
    reached = []
    for _ in range(6):
        X, mean = sample(rng, 40, 8, 4, signal=0.4)
        X = X + X[:, ::-1] / 2
        axes = np.linalg.svd(mean + rng.normal(size=mean.shape), full_matrices=False)[0]
        data = candidates(X / np.linalg.norm(X, axis=0), np.arange(9), axes, 40)
        found = search.best_subset(data, np.ones(8, bool))
        empty = Subset.empty(data, found.axes)
        subsets = (terms for size in range(1, 9) for terms in combinations(range(8), size))
        best = max(reduce(Subset.plus, terms, empty).score for terms in subsets)
        reached.append(found.score > best - 1e-6)
    assert sum(reached) >= 5


@pytest.mark.parametrize("option", [{"rank": "bic"}, {"robust": True}, {"threshold": 1.0}])
def test_what_it_cannot_honour_is_refused(rng, option):
    with pytest.raises(ValueError, match="does not go with sparse"):
        tr.ReducedRankRegression(*rng.normal(size=(2, 20, 3))).fit(sparse=True, **option)


def test_components_with_terms_of_their_own_are_all_found(rng):
    X = rng.normal(size=(200, 100))
    weights = np.kron(np.eye(2), np.ones((20, 1)))
    Y = X[:, :40] @ weights @ rng.normal(size=(2, 5)) + rng.normal(size=(200, 5))
    results = tr.ReducedRankRegression(Y, X).fit(sparse=True)
    assert results.selected[:40].all()
    assert results.inclusion[:40].min() > 0.5
    assert results.rank == 2


def test_rare_alleles_do_not_explain_rare_traits(rng):
    found = [
        chosen(rng.random((300, 3)) < 0.05, rng.binomial(2, 0.01, (300, 1000)), family="binomial")
        for _ in range(8)
    ]
    assert sum(map(bool, found)) <= 1


def test_constant_predictors_leave_nothing_to_choose(rng):
    assert chosen(rng.normal(size=(30, 3)), np.ones((30, 2))) == []


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_many_small_effects_are_kept_unless_a_ridge_is_given(rng, family):
    scores = rng.normal(size=(140, 2))
    X = scores @ rng.normal(size=(2, 300)) + 4 * rng.normal(size=(140, 300))
    mean = scores @ rng.normal(size=(2, 10))
    Y = mean + rng.normal(size=mean.shape) if family == "gaussian" else drawn(rng, family, mean)
    model = tr.ReducedRankRegression(Y[:70], X[:70], family=family)
    shared, only = model.fit(sparse=True), model.fit(sparse=True, ridge=1)
    errors = [np.mean((x.predict(X[70:], which="link") - mean[70:]) ** 2) for x in (shared, only)]
    assert errors[0] < 0.8 * errors[1]
    assert "all predictors are kept" in str(shared.summary())
    legends = [x.plot_inclusion(300).get_legend_handles_labels()[1] for x in (shared, only)]
    assert [labels[-1] for labels in legends] == ["not selected, but kept", "left out"]
    assert not only.matrix[~only.selected].any(axis=None)
    assert np.isfinite(shared.bootstrap(2).bse).all(axis=None)
