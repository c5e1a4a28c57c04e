import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose

import tracereg as tr

PLOTS = ["spectrum", "coefficients", "loadings", "triplot", "residuals", "cv"]


@pytest.mark.parametrize(("rank", "responses"), [(0, 4), (1, 4), (3, 2000)])
def test_every_plot_draws_on_the_given_axes(rng, rank, responses):
    model = tr.ReducedRankRegression(rng.random((20, responses)), rng.random((20, 3)))
    results = model.fit(rank, ridge="auto")
    for name in PLOTS:
        ax = plt.subplots()[1]
        assert getattr(results, f"plot_{name}")(ax=ax) is ax
        assert ax.has_data() or "Rank 0" in ax.texts[0].get_text()
        assert len(ax.get_xticklabels()) <= 31


def test_the_spectrum_shows_values_and_threshold(data):
    results = tr.rsc("cols('y*') ~ a + b + z + g", data).fit()
    ax = results.plot_spectrum()
    lines = {line.get_label(): line.get_ydata() for line in ax.lines}
    assert_allclose(lines[f"kept ({results.rank})"], results.singular_values[: results.rank])
    assert_allclose(ax.patches[0].get_data().values, results.selection["threshold"].dropna())


def test_residual_plots(data):
    results = tr.rsc("cols('y*') ~ a + b", data).fit()
    assert_allclose(np.mean(results.plot_residuals("qq").lines[0].get_ydata() ** 2), 1)
    worst = results.get_influence()["cooks_distance"].idxmax()
    assert results.plot_residuals("leverage").texts[0].get_text() == str(worst)


@pytest.mark.parametrize("rank", [0, 1])
def test_mixed_families_share_an_axis_without_units(data, rng, rank):
    data = data.assign(grams=5000 + 900 * data.y1, count=rng.poisson(np.exp(data.a.clip(-2, 2))))
    mixed = tr.rsc("grams + count ~ a + b", data, family={"count": "poisson"}).fit(rank)
    links = mixed.plot_residuals().lines[0].get_xdata().reshape(-1, 2)
    assert_allclose(links.mean(axis=0), 0, atol=1e-9)
    assert_allclose(links.std(axis=0), rank)
    alone = tr.rsc("count ~ a + b", data, family="poisson").fit(rank)
    assert_allclose(
        alone.plot_residuals().lines[0].get_xdata(), alone.predict(which="link")["count"]
    )


def test_triplot_labels_are_literal_and_apart(data):
    data = data.rename(columns={"a": "$\\bad{$"})
    results = tr.rsc("cols('y*') ~ . + Condition(z)", data).fit(2)
    ax = results.plot_triplot()
    ax.figure.canvas.draw()
    labels = [text for text in ax.texts if text.get_text()]
    assert {"y1", "y7", "b", "g[low]", "g[top]"} <= {text.get_text() for text in labels}
    boxes = [Text.get_window_extent(text).shrunk(0.9, 0.8) for text in labels]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert f"{results.rsquared_by_component[1]:.1%}" in ax.get_xlabel()


def test_an_unconstrained_ordination_shows_principal_components(data):
    ax = tr.rsc("cols('y*') ~ 1", data).fit("full").plot_triplot()
    rows = next(line for line in ax.lines if line.get_label() == "rows").get_xydata()
    responses = data.filter(regex="^y")
    components = np.linalg.svd(responses - responses.mean(), full_matrices=False)[0][:, :2]
    cosines = components.T @ rows / np.linalg.norm(rows, axis=0)
    assert_allclose(np.abs(cosines), np.eye(2), atol=1e-8)
    assert ax.get_xlabel().startswith("PC1")
