"""Tables with a known truth."""

from types import SimpleNamespace

import numpy as np
import pandas as pd


def simulate(seed=0, shape=(40, 25), rank=2, seen=0.7, sigma=0.3, effects=True):
    rng = np.random.default_rng(seed)
    truth = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    if effects:
        truth += 5 + rng.standard_normal((shape[0], 1)) + rng.standard_normal(shape[1])
    full, mask = truth + sigma * rng.standard_normal(shape), rng.random(shape) < seen
    table = np.where(mask, full, np.nan)
    return SimpleNamespace(
        truth=truth, full=full, mask=mask, table=table, holes=np.nonzero(~mask), rng=rng
    )


def long(table, holes=False, **others):
    """Columns row, column and value, and one more for each further table."""
    row, column = np.nonzero(np.isfinite(table) | holes)
    tables = {"value": table, **others}
    return pd.DataFrame(
        {"row": row, "column": column} | {k: x[row, column] for k, x in tables.items()}
    )


def rms(values):
    return np.sqrt(np.mean(np.square(np.asarray(values))))
