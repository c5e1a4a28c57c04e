import datetime
import json
import pickle
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dateutil.tz import tzoffset
from numpy.testing import assert_allclose

import tracereg as tr
from tests.stored.make_stored import cases
from tracereg import storage

STORED = sorted((Path(__file__).parent / "stored").glob("format*/*.[np]*[ze]"))
DAYS = pd.date_range("2020-03-27", periods=3)


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_files_of_every_released_format_open(path):
    results = tr.load(path) if path.suffix == ".npz" else pickle.loads(path.read_bytes())
    data = next(data for name, *_, data in cases() if name == path.stem)
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    assert_allclose(results.predict(data[:3]), expected["predict"])
    assert_allclose(results.resid[:3], expected["resid"])
    assert_allclose(results.bse, expected["bse"])
    assert "Rank" in str(results.summary())


def test_the_current_format_has_stored_files():
    assert f"format{storage.FORMAT_VERSION}" in {path.parent.name for path in STORED}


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
    storage.write(pd.Series([1.0, np.nan, 3.0], index), tmp_path / "labels")
    back = storage.read(tmp_path / "labels")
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
