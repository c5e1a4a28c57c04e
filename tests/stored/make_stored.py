"""Saves one fit of every kind, with its numbers, for every later version to open.

Run it when a format is released, and keep the archives of earlier formats.

    python -m tests.stored.make_stored
"""

import json
import pickle
import tempfile
import zipfile
from pathlib import Path

from tests.stored.cases import cases, public_numbers
from tracereg.storage import FORMAT_VERSION


def store(archive, name, results, numbers):
    with tempfile.TemporaryDirectory() as folder:
        results.save(f"{folder}/fit.npz")
        archive.write(f"{folder}/fit.npz", f"{name}.npz")
    archive.writestr(f"{name}.pickle", pickle.dumps(results, protocol=4))
    archive.writestr(f"{name}.json", json.dumps(numbers))


if __name__ == "__main__":
    path = Path(__file__).parent / f"format{FORMAT_VERSION}.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, case in cases().items():
            results = case.model.fit(**case.options)
            store(archive, name, results, public_numbers(results, name, case.new))
            results.remove_data()
            store(archive, f"{name}.bare", results, public_numbers(results, name, case.new))
