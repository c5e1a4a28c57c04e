"""The one call behind every fit: weights, a fixed scale, a working response and a warm start."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tracereg as tr
from tests.models import MODELS, completion, diagonal, multitask, regression, trace
from tracereg.core.solver import Working, as_observed
from tracereg.linalg.columns import Columns
from tracereg.simulate import column_masks, complete_design


@pytest.fixture(params=MODELS)
def example(request, rng):
    return request.param(rng)


def solve(results, working=as_observed, start=None, **options):
    return results._solver(results.rows.block, working, replace(results.options, **options), start)


def least_squares_design(make, data):
    """The columns on which a full-rank fit without shrinkage is ordinary least squares."""
    if make is multitask:
        groups = pd.get_dummies(data.task).to_numpy(float)
        return np.column_stack([data.z, groups, *(data[[x]].to_numpy() * groups for x in "abc")])
    if make is regression:
        return np.column_stack([data.z, np.ones(len(data)), data[list("abc")]])
    predictors = np.stack(data.image if make is trace else data.x).reshape(len(data), -1)
    return np.column_stack([data.z, np.ones(len(data)), predictors])


@pytest.mark.parametrize("make", [regression, trace, diagonal])
def test_a_weighted_fit_of_full_rank_is_weighted_least_squares(make, rng):
    example = make(rng)
    weights = rng.uniform(0.2, 5, len(example.data))
    options = {"shrink": False} if make is trace else {}
    results = example.model(weights=weights).fit(5 if make is diagonal else 3, **options)
    response = example.data["u" if make is regression else "y"]
    theirs = sm.WLS(response, least_squares_design(make, example.data), weights).fit()

    def first(table):
        return table["u"] if make is regression else table

    assert_allclose(first(results.fittedvalues), theirs.fittedvalues, atol=1e-4)
    assert_allclose(first(results.bse)["z"], theirs.bse.iloc[0], rtol=1e-4)
    ours = results.get_prediction()
    assert_allclose(first(ours.se_mean), theirs.get_prediction().se_mean, rtol=1e-4)
    assert_allclose(first(ours.se_obs), theirs.get_prediction().se_obs, rtol=1e-4)
    errors = first(results.matrix_bse).to_numpy()
    assert_allclose(errors.diagonal() if make is diagonal else errors.ravel(), theirs.bse[2:], 1e-4)
    if make is not regression:
        assert_allclose([results.llf, results.aic], [theirs.llf, theirs.aic], rtol=1e-5)


def test_weighted_tasks_of_full_rank_are_weighted_least_squares(rng):
    data = multitask(rng).data
    weights = rng.uniform(0.2, 5, len(data))
    model = tr.MultiTaskRegression.from_formula(
        "y ~ 0 + z + lowrank(a + b + c, by=task)", data, weights=weights
    )
    results = model.fit(3, shrink=False)
    design = np.delete(least_squares_design(multitask, data), np.s_[1:9], axis=1)
    theirs = sm.WLS(data.y, design, weights).fit()
    assert_allclose(results.fittedvalues, theirs.fittedvalues, atol=1e-4)
    assert_allclose(results.matrix_bse.to_numpy().ravel(), theirs.bse[1:], rtol=1e-3)
    assert_allclose(results.get_prediction().se_mean, theirs.get_prediction().se_mean, rtol=1e-3)


@settings(max_examples=5)
@given(st.integers(0, 99), st.sampled_from([1e-4, 30.0]))
def test_only_the_ratios_of_weights_matter(example, seed, factor):
    weights = np.random.default_rng(seed).uniform(0.3, 3, len(example.data))
    plain = example.model(weights=weights).fit()
    scaled = example.model(weights=factor * weights).fit()
    assert scaled.rank == plain.rank
    assert_allclose(scaled.fittedvalues, plain.fittedvalues, atol=1e-5)
    assert_allclose(scaled.bse, plain.bse, rtol=1e-4)
    assert_allclose(scaled.scale, factor * plain.scale, rtol=1e-4)


def test_a_weight_of_zero_leaves_the_row_out(example):
    kept = np.arange(len(example.data)) % 11 != 1
    weighted = example.model(example.data.assign(kept=1.0 * kept), weights="kept").fit()
    dropped = example.model(example.data[kept]).fit()
    assert weighted.nobs == dropped.nobs
    assert_allclose(weighted.predict(example.data), dropped.predict(example.data), atol=1e-6)


@pytest.mark.parametrize("design", ["matrices", "tasks"])
def test_true_weights_lower_the_error(design, rng):
    noise = np.where(np.arange(600) % 2, 4.0, 0.5)
    if design == "matrices":
        sample = complete_design(600, (6, 8), 2, strength=2, sigma=0, random_state=0)
        arguments = [sample.X]
    else:
        sample = column_masks(600, (6, 15), 2, strength=8, sigma=0, random_state=0)
        arguments = [sample.X, sample.task]
    model = tr.TraceRegression if design == "matrices" else tr.MultiTaskRegression
    y = sample.y + noise * rng.standard_normal(600)
    weighted = model(y, *arguments, weights=noise**-2).fit()
    assert sample.loss(weighted.matrix) < sample.loss(model(y, *arguments).fit().matrix) / 4
    assert_allclose(weighted.sigma, 1, rtol=0.1)


def test_a_given_sigma_is_held_and_decides_what_is_noise(example):
    assert example.model().fit(sigma=0.7).sigma == pytest.approx(0.7)
    assert example.model().fit(sigma=1000).rank == 0
    assert example.model().fit(sigma=0.05).rank > 0


def test_a_working_response_and_weights_are_fitted_as_if_they_were_the_data(example, rng):
    changed = example.data.copy()
    changed[example.responses] = np.cbrt(changed[example.responses])
    weights = rng.uniform(0.3, 3, len(changed))
    expected = example.model(changed, weights=weights).fit(1)

    results = example.model().fit(1)
    working = Working(Columns.of(np.cbrt(results.rows.block.response.array())), weights)
    estimate = solve(results, lambda block: working)
    assert_allclose(estimate.matrix.dense(), expected.matrix, atol=1e-8)
    assert_allclose(estimate.noise.sigma, expected.sigma)


def test_cell_weights_that_are_equal_within_rows_are_weights(example, rng):
    results = example.model().fit(1, tol=1e-5, maxiter=5000)
    response = results.rows.block.response
    weights = rng.uniform(0.3, 3, response.length)
    by_cell = np.outer(weights, np.ones(response.width))
    expected = solve(results, lambda block: Working(response, weights))
    found = solve(results, lambda block: Working(response, cell_weights=by_cell))
    assert_allclose(found.matrix.dense(), expected.matrix.dense(), atol=1e-3)


def test_any_cell_weights_give_each_response_its_weighted_least_squares(rng):
    example = regression(rng)
    results = example.model().fit(3, tol=1e-7, maxiter=5000)
    block = results.rows.block
    weights = rng.uniform(0.2, 3, (60, 3)) * (rng.random((60, 3)) > 0.1)
    found = solve(results, lambda _: Working(block.response, cell_weights=weights)).predict(block)
    design = least_squares_design(regression, example.data)
    for column, name in enumerate("uvw"):
        theirs = sm.WLS(example.data[name], design, weights[:, column]).fit()
        assert_allclose(found[:, column], theirs.fittedvalues, atol=1e-4)


def clear_fits():
    sample = complete_design(400, (8, 9), 3, random_state=0)
    yield tr.TraceRegression(sample.y, sample.X).fit()
    sample = column_masks(900, (8, 30), 3, random_state=0)
    yield tr.MultiTaskRegression(sample.y, sample.X, sample.task).fit()
    rows = tr.simulate.completion(1500, (50, 40), 3, sigma=0.5, random_state=0).frame()
    rows["y"] += 2 * np.sin(rows.row**2) + 2 * np.cos(rows.column**2)
    yield tr.MatrixCompletion.from_formula("y ~ lowrank(row, column)", rows).fit()


def test_a_warm_start_reaches_the_same_fit_sooner():
    for results in clear_fits():
        warm = solve(results, start=results.estimate)
        assert warm.selection.rank == results.rank == 3
        assert warm.status.iterations < results.iterations
        distance = np.linalg.norm(warm.matrix.dense() - results.matrix)
        assert distance < 0.02 * np.linalg.norm(results.matrix)


def test_a_warm_start_does_not_keep_components_that_the_data_lack(rng):
    for results in clear_fits():
        noise = Working(Columns.of(rng.standard_normal((results.nobs, 1))))
        assert solve(results, lambda _, x=noise: x, results.estimate).selection.rank == 0


def test_completion_without_an_intercept_has_no_effects(rng):
    data = completion(rng).data
    model = tr.MatrixCompletion.from_formula
    none = model("y ~ lowrank(row, column)", data, effects="none").fit(1)
    assert_allclose(model("y ~ 0 + lowrank(row, column)", data).fit(1).matrix, none.matrix)
