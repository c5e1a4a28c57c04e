"""The spectrum, noise level and intervals of trace and multi-task fits, with known truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tracereg as tr
from tracereg.simulate import column_masks, complete_design, diagonal


def sample_of(design, seed, rank=2):
    if design == "matrices":
        return complete_design(260, (6, 8), rank, random_state=seed)
    if design == "tasks":
        return column_masks(460, (8, 12), rank, random_state=seed)
    return diagonal(160, 12, rank, random_state=seed)


def arguments_of(sample, rows):
    return (
        [sample.X[rows], sample.task[rows]] if sample.design == "column_masks" else [sample.X[rows]]
    )


def model_of(sample, rows=slice(None)):
    arguments = sample.y[rows], *arguments_of(sample, rows)
    if sample.design == "column_masks":
        return tr.MultiTaskRegression(*arguments)
    return tr.TraceRegression(
        *arguments, structure="diagonal" if sample.design == "diagonal" else None
    )


def inside(limits, truth):
    return np.mean((limits.lower <= truth) & (truth <= limits.upper))


@pytest.mark.parametrize("design", ["matrices", "tasks", "diagonal"])
def test_the_noise_level_is_the_largest_singular_value_of_pure_noise(design):
    fits = [model_of(sample_of(design, seed, rank=0)).fit() for seed in range(40)]
    largest = np.mean([results.singular_values.iloc[0] for results in fits])
    assert_allclose(np.mean([results.noise_level for results in fits]), largest, rtol=0.06)


@pytest.mark.parametrize("design", ["matrices", "tasks"])
def test_the_spectrum_shows_the_truth_whatever_rank_is_fitted(design):
    sample = sample_of(design, 0)
    true = np.linalg.svd(sample.truth)[1]
    default = model_of(sample).fit()
    assert np.all(np.abs(default.singular_values - true) < 1.2 * default.noise_level)
    for rank in (3, 5):
        values = model_of(sample).fit(rank).singular_values
        assert np.all(np.abs(values - default.singular_values) < 0.3 * default.noise_level)
    assert model_of(sample).fit(1).singular_values[2] > 0.6 * true[1]


@pytest.mark.parametrize("design", ["matrices", "tasks", "diagonal"])
def test_intervals_cover_the_entries_and_new_observations(design):
    shares = []
    # A diagonal matrix has only two entries to count.
    for seed in range(400 if design == "diagonal" else 100):
        sample = sample_of(design, seed)
        results = model_of(sample, slice(60, None)).fit()
        entries = sample.truth.ravel("F")
        prediction = results.get_prediction(*arguments_of(sample, slice(60)))
        of_entries = inside(results.matrix_conf_int()[entries != 0], entries[entries != 0])
        shares.append([of_entries, inside(prediction.conf_int(obs=True), sample.y[:60])])
    assert_allclose(np.mean(shares, axis=0), 0.95, atol=0.03)


@pytest.mark.parametrize("design", ["matrices", "tasks"])
def test_bootstrap_intervals_cover_the_entries(design):
    shares = []
    for sample in (sample_of(design, seed) for seed in range(30 if design == "matrices" else 10)):
        replicates = model_of(sample).fit().bootstrap(39)
        assert replicates.rank_frequencies.idxmax() == 2
        shares.append(inside(replicates.matrix_conf_int(), sample.truth.ravel("F")))
    assert_allclose(np.mean(shares), 0.95, atol=0.03)


def test_errors_of_tasks_allow_for_components_too_weak_to_keep():
    errors = []
    variances = []
    for seed in range(40):
        sample = column_masks(600, (10, 40), 2, strength=1.8, random_state=seed)
        results = model_of(sample).fit()
        if results.rank < 2:
            errors.append(np.mean((results.matrix.to_numpy() - sample.truth) ** 2))
            variances.append(np.mean(results.matrix_bse.to_numpy() ** 2))
    assert len(errors) > 20
    assert_allclose(np.mean(variances), np.mean(errors), rtol=0.3)
