import json
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

matplotlib.use("agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

REFERENCE = Path(__file__).parent / "reference"


@pytest.fixture
def data():
    """48 rows: responses y1 to y7, numbers a, b and z, text g, and integers k."""
    return pd.read_csv(REFERENCE / "data.csv")


@pytest.fixture(scope="session")
def from_r():
    return json.loads((REFERENCE / "reference.json").read_text())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def threaded(monkeypatch):
    """Two threads, which even small jobs use."""
    monkeypatch.setattr("tracereg.linalg.threads._WORK_PER_PIECE", 10_000)
    with threadpool_limits(2):
        yield
