"""Cells in a Dask frame, against the same cells in memory."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tracereg as tr
from tracereg.linalg import lazy
from tracereg.linalg.bands import BandedGrid
from tracereg.linalg.grid import COLUMNS, ROWS, Grid, cell_order
from tracereg.solvers.cells import banding, iteration

CELLS = 2400


@pytest.fixture(autouse=True)
def _three_bands(monkeypatch):
    monkeypatch.setattr(banding, "CELLS_PER_BAND", CELLS // 3)
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def cells(rng):
    """Cells in no order. Some repeat, user 3 has only holes, and item 5 is constant in ``flat``."""
    user, item = rng.integers(250, size=CELLS), rng.integers(90, size=CELLS)
    left, right = rng.normal(size=(250, 2)), rng.normal(size=(90, 2))
    data = pd.DataFrame({"user": user, "item": item, "age": rng.normal(size=250)[user]})
    data[["x", "known"]] = rng.normal(size=(CELLS, 2))
    data["w"] = rng.uniform(1, 3, CELLS)
    data["y"] = np.sum(left[user] * right[item], axis=1) + 0.2 * rng.normal(size=CELLS)
    data["z"] = data.y + data.x + data.age + data.known
    data.loc[user == 3, ["y", "z"]] = np.nan
    data.loc[:40, "item"] = 5
    return data.assign(flat=data.y.where(data.item != 5, 2.0), stars=data.y.round().clip(-2, 2))


def parted(data):
    cuts = [0, 700, 700, 1500, len(data)]
    return dd.from_map(lambda a, b: data[a:b], cuts[:-1], cuts[1:], meta=data[:0])


def both(formula, data, weights=None, **options):
    models = (
        tr.MatrixCompletion.from_formula(formula, x, weights=weights) for x in (parted(data), data)
    )
    return [model.fit(**options) for model in models]


def assert_same(lazy_fit, eager, data):
    assert lazy_fit.rank == eager.rank
    pd.testing.assert_frame_equal(lazy_fit.bounds, eager.bounds)
    pd.testing.assert_frame_equal(lazy_fit.coef_table(), eager.coef_table(), atol=1e-8)
    ours, theirs = (x.get_prediction(data).summary_frame() for x in (lazy_fit, eager))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-8)
    assert str(lazy_fit.summary()) == str(eager.summary())


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("flat ~ lowrank(user, item)", {}),
        ("flat ~ lowrank(item, user)", {}),
        ("stars ~ 0 + lowrank(user, item)", {"sigma": 0.4}),
        ("z ~ x + age + offset(known) + lowrank(user, item)", {"weights": "w", "tol": 0.05}),
        ("z ~ x + lowrank(item, user)", {"rank": 1, "tol": 0.1, "bounds": (-50, None)}),
        ("z ~ x + lowrank(user, item)", {"rank": 0, "weights": "w"}),
    ],
)
def test_gives_the_in_memory_fit(cells, formula, options):
    assert_same(*both(formula, cells, **options), cells)


def test_many_bands_are_merged_by_the_workers(cells, monkeypatch):
    monkeypatch.setattr(lazy, "_FEW", 2)
    assert_same(*both("y ~ lowrank(user, item)", cells, rank=1, tol=0.1), cells)


@pytest.mark.parametrize("change", [lambda x: x[:-9], lambda x: x.assign(user=x.user + 1)])
def test_a_frame_that_changes_is_refused(cells, change, tmp_path):
    cells.to_pickle(path := tmp_path / "cells")
    frame = dd.from_map(pd.read_pickle, [path], meta=cells[:0])
    model = tr.MatrixCompletion.from_formula("y ~ lowrank(user, item)", frame)
    change(cells).to_pickle(path)
    with pytest.raises(ValueError, match="other cells when it was read again"):
        model.fit()


def test_a_narrow_table(cells):
    """It is restarted, and dense, so it is the low-rank fit that is compared."""
    data = cells.assign(item=cells.item % 4)
    assert_same(*both("y ~ lowrank(user, item)", data, correlated=False), data)


def test_one_band_gets_all_that_memory_offers(monkeypatch):
    monkeypatch.undo()
    data = tr.datasets.grunfeld().sample(frac=0.9, random_state=0)
    data["firm"] = pd.Categorical(data.firm, data.firm.unique())
    frame = dd.from_pandas(data, 3, sort=False)
    ours, theirs = (
        tr.MatrixCompletion.from_formula("log(invest) ~ lowrank(firm, year)", x).fit()
        for x in (frame, data)
    )
    assert ours.ordered == "columns"
    assert ours.row_effects.index.tolist() == data.firm.cat.categories.tolist()
    assert_same(ours, theirs, tr.datasets.grunfeld())


@pytest.mark.parametrize("sides", ["user, item", "item, user"])
def test_the_caller_holds_neither_cells_nor_the_long_side(cells, monkeypatch, sides):
    sizes = []
    compute = dask.base.compute

    def noted(*arrays, **options):
        found = compute(*arrays, **options)
        sizes.append(sum(x.size for x in found if isinstance(x, np.ndarray)))
        return found

    def sweep(table, response, state):
        state = original(table, response, state)
        long = state.rows if sides.startswith("user") else state.columns
        assert all(map(lazy.is_lazy, [state.resid, *long]))
        return state

    original = iteration.sweep
    monkeypatch.setattr(iteration, "sweep", sweep)
    for module in (dask, dask.base):
        monkeypatch.setattr(module, "compute", noted)
    data = parted(pd.concat([cells] * 6))
    monkeypatch.setattr(banding, "CELLS_PER_BAND", 3 * CELLS)
    assert tr.MatrixCompletion.from_formula(f"y ~ lowrank({sides})", data).fit(2).iterations
    assert 0 < max(sizes) < 3 * CELLS


def test_predictions_stay_lazy(cells):
    cells["user"] = "u" + cells.user.astype(str)
    lazy_fit, eager = both("y ~ lowrank(user, item)", cells, rank=1, tol=0.1)
    new = cells.assign(
        user=cells.user.replace("u7", "unseen"), item=cells.item.where(cells.index != 9)
    )
    pairs = [(eager.predict(parted(new)), eager.predict(new)), (lazy_fit.resid, eager.resid)]
    for ours, theirs in pairs:
        assert isinstance(ours, dd.Series)
        pd.testing.assert_series_equal(ours.compute(), theirs, atol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(lazy_fit)).predict(new), eager.predict(new))


def test_says_what_needs_all_rows(cells):
    def model(formula="y ~ lowrank(user, item)", **arguments):
        return tr.MatrixCompletion.from_formula(formula, parted(cells), **arguments)

    results = model().fit(0)
    for ask in (
        results.complete,
        results.cross_validate,
        lambda: results.get_prediction(parted(cells)),
        lambda: model().fit(robust=True),
        lambda: model().fit(method="spectral"),
        lambda: model("I(y > 0) ~ lowrank(user, item)", family="binomial"),
        lambda: model("y ~ treated(x > 2) + lowrank(user, item)"),
    ):
        with pytest.raises(ValueError, match="all rows in memory"):
            ask()
    with pytest.raises(ValueError, match="be in memory"):
        model(ordered="columns").fit()


def test_refuses_what_it_would_in_memory(cells):
    cells["d"] = (cells.user > 200) & (cells.item > 60)
    cells["name"] = np.where(cells.index < 2000, "Paris", "paris")
    cells["none"] = np.nan
    for formula, options, message in [
        ("y ~ d + lowrank(user, item)", {}, "switches once and for good"),
        ("y ~ lowrank(user, item)", {"bounds": (0, None)}, "break the bounds"),
        ("y ~ lowrank(user, name)", {}, "Spell them alike"),
        ("none ~ lowrank(user, item)", {}, "no observed cell"),
    ]:
        with pytest.raises(ValueError, match=message):
            tr.MatrixCompletion.from_formula(formula, parted(cells)).fit(**options)


def test_losing_a_worker_changes_nothing(cells, monkeypatch):
    formula = "y ~ lowrank(user, item)"
    expected = tr.MatrixCompletion.from_formula(formula, cells).fit(2, tol=0.05)
    original = iteration.sweep
    lost = []

    def sweep(table, response, state):
        if state.rank and not lost:
            holdings = client.has_what()
            lost.append(max(holdings, key=lambda worker: len(holdings[worker])))
            client.sync(client.scheduler.remove_worker, address=lost[0], stimulus_id="lost")
        return original(table, response, state)

    monkeypatch.setattr(iteration, "sweep", sweep)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, dask.config.set(scheduler=client):
        results = tr.MatrixCompletion.from_formula(formula, parted(cells)).fit(2, tol=0.05)
    assert lost
    assert_allclose(results.predict(cells), expected.predict(cells), atol=1e-9)


@given(st.integers(0, 10_000), st.sampled_from([ROWS, COLUMNS]))
def test_bands_find_the_connected_blocks(seed, long):
    rng = np.random.default_rng(seed)
    codes = rng.integers(12, size=(2, 14))

    def grid(codes, shape):
        return Grid(*codes[:, cell_order(*codes, shape)], shape)

    def band(number):
        own = codes[:, codes[long] // 4 == number]
        own[long] %= 4
        return grid(own, (4, 12) if long == ROWS else (12, 4))

    with dask.config.set(scheduler="sync"):
        found = BandedGrid.of(list(map(dask.delayed(band), range(3))), long).blocks()
    assert_array_equal(found, grid(codes, (12, 12)).blocks())
