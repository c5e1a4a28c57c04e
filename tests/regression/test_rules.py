import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    PredefinedSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)

import tracereg as tr
from tests.regression.oracles import noise, reduced_rank, simulate, with_constant
from tracereg import ReducedRankRegression as RRR
from tracereg.solvers.projection.rules import RULES


@pytest.mark.parametrize("kind", ["white", "factor", "unequal"])
@pytest.mark.parametrize("shape", [(80, 12, 10), (24, 14, 44), (14, 10, 20)])
def test_the_default_seldom_finds_rank_in_noise(rng, kind, shape):
    ranks = [RRR(*simulate(rng, *shape, 0, kind)[:2]).fit().rank for _ in range(60)]
    assert np.count_nonzero(ranks) <= 5


def test_the_default_is_right_where_the_textbook_rule_is_fooled(rng):
    models = [RRR(*simulate(rng, 150, 20, 25, 3, "factor", 2.5)[:2]) for _ in range(30)]
    assert np.mean([model.fit().rank == 3 for model in models]) >= 0.9
    assert np.mean([model.fit("bsw").rank == 3 for model in models]) <= 0.2


@pytest.mark.parametrize("rule", [*RULES, "cv"])
def test_every_rule_finds_a_clear_rank(rng, rule):
    model = RRR(*simulate(rng, 200, 30, 40, 3, size=4)[:2])
    results = model.fit(rule)
    cuts = results.compare_ranks()
    assert results.rank == model.fit(threshold=cuts.threshold[rule]).rank == 3
    if rule in ("auto", "klopp", "bsw"):
        assert model.fit(threshold=results.threshold).rank == 3
    else:
        assert np.isnan(results.threshold)
    assert results.selection["chosen"].idxmax() == 3
    assert cuts.loc[rule, "rank"] == 3


@pytest.mark.parametrize("kind", ["white", "factor"])
def test_the_noise_level_is_the_size_of_projected_noise(rng, kind):
    X = rng.standard_normal((200, 15))
    basis = np.linalg.qr(with_constant(X))[0][:, 1:]
    true = np.mean([np.linalg.norm(basis.T @ noise(rng, kind, 200, 20), 2) for _ in range(200)])
    found = np.mean([RRR(noise(rng, kind, 200, 20), X).fit(0).noise_level for _ in range(10)])
    assert_allclose(found, true, rtol=0.1)


def test_textbook_thresholds(rng):
    Y, X, _ = simulate(rng)
    model = RRR(Y, X)
    variance = np.sum((Y - with_constant(X) @ reduced_rank(Y, X, 5)) ** 2) / (53 * 5)
    assert_allclose(model.fit("bsw").threshold ** 2, 2 * variance * 11)
    assert_allclose(model.fit("klopp", sigma=3).threshold, 6 * (5**0.5 + 6**0.5 + 2.44775), 1e-5)
    assert (model.fit(sigma=100).rank, model.fit(sigma=1e-3).rank) == (0, 5)


def test_degrees_of_freedom_are_the_divergence_of_the_fit(rng):
    Y, X, _ = simulate(rng, 12, 4, 3, 1)
    results, divergence = RRR(Y, X).fit(1), 0
    for cell in np.ndindex(Y.shape):
        moved = Y.copy()
        moved[cell] += 1e-6
        change = with_constant(X) @ (reduced_rank(moved, X, 1) - reduced_rank(Y, X, 1))
        divergence += change[cell] / 1e-6
    assert_allclose(results.df_model + 3, divergence, rtol=1e-4)
    rss = np.sum(results.resid.to_numpy() ** 2)
    criteria = {rule: RRR(Y, X).fit(rule).selection["criterion"][1] for rule in ("bic", "gcv")}
    assert_allclose(criteria["bic"], 33 * np.log(rss / 33) + np.log(33) * results.df_model)
    assert_allclose(criteria["gcv"], 33 * rss / (33 - results.df_model) ** 2)


@pytest.mark.parametrize("splitter", [KFold(4), TimeSeriesSplit(3)])
@pytest.mark.parametrize("ridge", [None, 5.0])
@pytest.mark.parametrize("responses", [3, 9])
def test_cross_validation_matches_refitting(rng, splitter, ridge, responses):
    Y, X, _ = simulate(rng, 70, 5, responses)
    Z, w = rng.standard_normal((70, 1)) + X[:, :1], rng.uniform(0.5, 2, 70)
    results = RRR(Y, X, Z, weights=w).fit("cv", cv=splitter, ridge=ridge)
    errors, cells = np.zeros(len(results.selection)), 0
    for a, b in splitter.split(X):
        cells += Y[b].size
        for rank in range(len(errors)):
            params = reduced_rank(Y[a], X[a], rank, Z[a], w[a], ridge or 0)
            errors[rank] += w[b] @ np.sum((Y[b] - with_constant(np.c_[Z, X][b]) @ params) ** 2, 1)
    assert_allclose(results.selection["cv_error"], errors / cells)
    assert results.rank == errors.argmin()


def test_groups_stay_together(data):
    model = tr.rsc("cols('y*') ~ a + b + factor(k)", data)
    expected = model.fit("cv", cv=LeaveOneGroupOut(), groups="k").selection["cv_error"]
    for options in ({"cv": "k"}, {"cv": data.k[::-1]}, {"cv": GroupKFold(4), "groups": data.k}):
        assert_allclose(model.fit("cv", **options).selection["cv_error"], expected)


def test_the_one_standard_error_rule(rng):
    model = RRR(*simulate(rng, 60, 6, 5, 4, size=0.3)[:2])
    table = model.fit("cv").selection
    best = table.loc[table["cv_error"].idxmin()]
    lowest = (table["cv_error"] <= best["cv_error"] + best["cv_se"]).idxmax()
    assert model.fit("cv", one_se=True).rank == lowest < best.name


def test_folds_follow_the_seed(rng):
    model = RRR(*simulate(rng)[:2])
    first, again, other = (model.fit("cv", random_state=seed).selection for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_fixed_splits_count_the_rows_given(data):
    data.loc[:3, "a"] = np.nan
    model, splitter = tr.rsc("cols('y*') ~ a + b", data), PredefinedSplit(data.k)
    expected = model.fit("cv", cv="k").selection["cv_error"]
    for cv in (splitter, splitter.split(), list(map(list, splitter.split()))):
        assert_allclose(model.fit("cv", cv=cv).selection["cv_error"], expected)
    assert "3-fold" in str(model.fit("cv", cv=StratifiedKFold(3), groups="g").summary())
