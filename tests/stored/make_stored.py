"""Saves one fit of each model, which every later version must open.

Run it once when the format's version changes, and keep the files of earlier versions.

    python -m tests.stored.make_stored
"""

import json
import pickle
from pathlib import Path

import numpy as np

import tracereg as tr
from tests.test_contract import MODELS
from tracereg.storage import FORMAT_VERSION


def cases():
    """(name, model, options of fit, data)."""
    for make in MODELS:
        from_formula, formula, data = make(np.random.default_rng(0))
        yield make.__name__, from_formula(formula, data), {"rank": 1}, data
    data = tr.datasets.grunfeld()[:80]
    formula = "log(invest) + np.log(value) ~ ns(capital, 3) + C(firm, Sum) + Condition(scale(year))"
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": "year"}}
    yield "splines", tr.rsc(formula, data), clustered, data


if __name__ == "__main__":
    folder = Path(__file__).parent / f"format{FORMAT_VERSION}"
    folder.mkdir()
    expected = {}
    for name, model, options, data in cases():
        results = model.fit(**options)
        results.save(folder / f"{name}.npz")
        values = {
            "predict": results.predict(data[:3]),
            "resid": results.resid[:3],
            "bse": results.bse,
        }
        expected[name] = {key: value.to_numpy().tolist() for key, value in values.items()}
    (folder / "splines.pickle").write_bytes(pickle.dumps(results, protocol=4))
    (folder / "expected.json").write_text(json.dumps(expected))
