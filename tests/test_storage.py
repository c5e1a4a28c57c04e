import datetime
import inspect
import json
import pickle
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dateutil.tz import tzoffset
from numpy.testing import assert_allclose

import tracereg as tr
from tests import models
from tests.stored.cases import cases, newer, public_numbers
from tracereg import storage
from tracereg.storage.schema import SCHEMA

FOLDER = Path(__file__).parent / "stored"
STORED = sorted((FOLDER / "format1").glob("*.[np]*[ze]"))
ARCHIVES = sorted(FOLDER.glob("format*.zip"))
CASES = cases()
NEWER = dict(newer(np.random.default_rng(0)))
STORED_CASES = [
    (path, name)
    for path in ARCHIVES
    for name in CASES
    if path.stem != "format1" or name not in NEWER
]
DAYS = pd.date_range("2020-03-27", periods=3)


def is_computed_differently(name, member):
    """These are worked out when asked for, by methods whose change CHANGELOG.md lists."""
    has_robust_tests = name == "rsc_whitened" and member in ("anova", "compare_ranks")
    return member in ("get_influence", "cross_validate") or has_robust_tests


def as_in_format_1(name, member, found, expected):
    """Undo the changes of meaning that CHANGELOG.md lists, and nothing else."""
    values = np.array(found["values"])
    old = np.array(expected["values"])
    is_iterated = name.startswith(("trace", "diagonal", "tasks")) and "spectral" not in name
    if member.startswith("selection.") and is_iterated:
        # Its rows were only those of the ranks that had been tried.
        ranks = [int(rank) for rank in expected["labels"][0]]
        # Components that were made up are still counted in the rank, which is the one chosen.
        is_padded = (name, member) == ("tasks_fixed", "selection.chosen")
        return expected if is_padded else {"values": values[ranks], "labels": expected["labels"]}
    if member in ("params", "cov_params"):
        values[np.isnan(values) & (old == 0)] = 0
    elif member in ("threshold", "selection.threshold"):
        values[np.isnan(values)] = old[np.isnan(values)]
    elif member == "get_prediction" and name in ("table_default", "table_sparse"):
        found["labels"][0] = expected["labels"][0]  # Pairs of labels were numbered.
    return found | {"values": values}


@pytest.mark.parametrize("suffix", [".npz", ".pickle", ".bare.npz", ".bare.pickle"])
@pytest.mark.parametrize(("path", "name"), STORED_CASES, ids=lambda x: getattr(x, "stem", x))
def test_every_kind_of_fit_opens_with_all_its_numbers(path, name, suffix, tmp_path):
    with zipfile.ZipFile(path) as archive:
        file = Path(archive.extract(name + suffix, tmp_path))
        expected = json.loads(archive.read(file.with_suffix(".json").name))
    results = tr.load(file) if file.suffix == ".npz" else pickle.loads(file.read_bytes())
    # What was upgraded must also survive being saved again.
    results = pickle.loads(pickle.dumps(results))
    found = public_numbers(results, name, CASES[name].new)
    assert set(expected) <= set(found)
    for member, answer in expected.items():
        ours = found[member]
        if isinstance(answer["values"], str):
            assert ours == answer
            continue
        if path.stem == "format1" and is_computed_differently(name, member):
            assert ours["labels"] == answer["labels"]
            continue
        if path.stem == "format1" and member == "rsquared_adj":
            unpenalised = results.estimate.detail.unpenalised
            share = (results.nobs - unpenalised) / (results.nobs - results.design.intercept)
            ours["values"] = np.divide(ours["values"], share)
        if path.stem == "format1":
            ours = as_in_format_1(name, member, ours, answer)
        assert ours["labels"] == answer["labels"], member
        assert_allclose(ours["values"], answer["values"], 1e-6, 1e-9, err_msg=member)
    assert "Rank" in str(results.summary())


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_files_made_from_formulas_in_format_1_open(path, rng):
    results = tr.load(path) if path.suffix == ".npz" else pickle.loads(path.read_bytes())
    is_splines = path.stem == "splines"
    data = tr.datasets.grunfeld() if is_splines else getattr(models, path.stem)(rng).data
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    assert_allclose(results.predict(data[:3]), expected["predict"])
    assert_allclose(results.resid[:3], expected["resid"])
    assert_allclose(results.bse, expected["bse"])


def test_singular_values_that_format_1_scaled_down_are_restored(tmp_path):
    with zipfile.ZipFile(FOLDER / "format1.zip") as archive:
        state = storage.read(archive.extract("tasks_default.npz", tmp_path))
    cut = state["content"]["fields"]["outcome"]["fields"]["cut"]["fields"]
    unscaled = cut["singular_values"].copy()
    cut["singular_values"][cut["rank"] :] /= 60
    assert_allclose(storage.from_state(state).singular_values, unscaled)


def test_every_format_has_stored_files():
    versions = range(1, storage.FORMAT_VERSION + 1)
    assert [path.stem for path in ARCHIVES] == [f"format{version}" for version in versions]


@pytest.mark.parametrize("kind", SCHEMA)
def test_the_schema_leaves_no_field_unsaved(kind):
    transient = {"options": {"progress"}, "block": {"start"}, "rows": {"tables"}}
    transient["reference"] = {"target"}
    record = SCHEMA[kind]
    fields = set(inspect.signature(record.cls).parameters)
    assert set(record.fields.split()) == fields - transient.get(kind, set())


def test_a_field_that_a_file_lacks_takes_its_default(data):
    results = tr.rsc("y1 + y2 ~ a", data).fit()
    state = results._state()
    del state["content"]["fields"]["options"]["fields"]["bounds"]
    assert_allclose(storage.from_state(state).predict(data), results.fittedvalues)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(5, 11, 2, name="n"),
        pd.Index([3, 1, 2**60]),
        pd.Index(["a", None, "µ"]),
        pd.Index([1, "1", (1, 2)], tupleize_cols=False),
        pd.Index([1, None, 3], dtype="Int64"),
        pd.Index([Decimal("1.10"), datetime.date(2020, 1, 1), 2.5]),
        DAYS,
        DAYS.tz_localize("Europe/Oslo"),
        DAYS.tz_localize("+05:30"),
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        pd.interval_range(0, 3),
        pd.CategoricalIndex(["b", "a", "b"], ["b", "a"], ordered=True),
        pd.MultiIndex.from_arrays([list("aab"), DAYS], names=["x", None]),
    ],
)
def test_labels_come_back(index, tmp_path):
    storage.write(storage.to_state(pd.Series([1.0, np.nan, 3.0], index)), tmp_path / "labels")
    back = storage.from_state(storage.read(tmp_path / "labels"))
    assert list(map(str, back.index)) == list(map(str, index))
    assert (type(back.index), back.index.names) == (type(index), index.names)
    assert back.index.equals(index)


def test_a_zone_without_a_name_keeps_its_instants():
    index = DAYS.tz_localize(tzoffset("mine", 3600))
    assert (storage.from_state(storage.to_state(index)) == index).all()


def test_a_file_holds_only_the_columns_in_use(data, tmp_path):
    tr.rsc("y1 + y2 ~ a", data.assign(note="private")).fit().save(tmp_path / "fit")
    content = (tmp_path / "fit").read_bytes()
    assert data.a[3].tobytes() in content
    assert data.z[3].tobytes() not in content
    assert b"private" not in content


def test_wide_data_cannot_be_read_back_after_remove_data(rng, tmp_path):
    results = tr.ReducedRankRegression(rng.random((30, 3000)), rng.random((30, 2))).fit(1)
    results.save(tmp_path / "fit", remove_data=True)
    assert (tmp_path / "fit").stat().st_size < 0.7 * results.resid.to_numpy().nbytes
    assert_allclose(tr.load(tmp_path / "fit").bse, results.bse)


def halved(x):
    return x / 2


def test_the_users_functions(data, tmp_path):
    local = lambda x: x**3  # noqa: E731
    results = tr.rsc("y1 + y2 ~ halved(a) + local(b)", data).fit(2)
    results.save(tmp_path / "fit")
    loaded = tr.load(tmp_path / "fit")
    assert_allclose(loaded.resid, results.resid)
    with pytest.raises(ValueError, match=r"bind\(local=local\)"):
        loaded.predict(data)
    assert_allclose(loaded.bind(local=local).predict(data), results.fittedvalues)


def test_foreign_cut_and_future_files_are_refused(data, tmp_path, monkeypatch):
    results, path = tr.rsc("y1 ~ a", data).fit(), tmp_path / "fit"
    results.save(path)
    for content in (path.read_bytes()[:-99], pickle.dumps(results)):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="written by save"):
            tr.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        results.save(path)
    with pytest.raises(ValueError, match="Upgrade tracereg"):
        tr.load(path)


def test_files_open_in_a_new_process():
    paths = [str(path) for path in STORED if path.suffix == ".npz"]
    code = f"import tracereg; print([tracereg.load(path).rank for path in {paths}])"
    found = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert json.loads(found) == [tr.load(path).rank for path in paths]
