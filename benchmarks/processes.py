"""What only a new process shows: imports, first calls, and memory as Linux counts it."""

import subprocess
import sys

from benchmarks.harness import SMALL, duration

HEADER = "| Operation | Time | Input | Peak beyond the input |\n|---|---|---|---|"

_PROGRAM = """
import time
def resident(field):
    return next(int(x.split()[1]) / 1e3 for x in open("/proc/self/status") if x.startswith(field))
{setup}
open("/proc/self/clear_refs", "w").write("5")
before, start = resident("VmRSS"), time.perf_counter()
{timed}
print(time.perf_counter() - start, resident("VmHWM") - before, {size} / 1e6)
"""
_IMPORTS = "import numpy as np, pandas as pd, tracereg as tr; rng = np.random.default_rng(0)\n"
_FRAME_SIZE = "data.memory_usage().sum()"


def fresh(name, timed, setup="", size="0", runs=1):
    command = [sys.executable, "-c", _PROGRAM.format(setup=setup, timed=timed, size=size)]
    outputs = (subprocess.check_output(command, text=True).split() for _ in range(runs))
    seconds, peak, given = min(tuple(map(float, output)) for output in outputs)
    return (
        f"| {name} | {duration(seconds)} | {f'{given:,.0f} MB' if given else ''} | {peak:,.0f} MB |"
    )


def process_start():
    """A new process, best of three"""
    yield fresh("`import pandas, scipy.linalg`", "import pandas, scipy.linalg", runs=3)
    yield fresh("`import tracereg`", "import tracereg", runs=3)
    calls = {
        "rsc": "tr.rsc('invest + capital ~ value + firm', firms)",
        "completion": "tr.MatrixCompletion.from_formula('invest ~ lowrank(firm, year)', firms)",
        "tasks": "tr.MultiTaskRegression.from_formula('invest ~ lowrank(value, by=firm)', firms)",
        "matrix": "tr.TraceRegression(rng.random(200), rng.random((200, 8, 8)))",
    }
    for name, call in calls.items():
        setup = _IMPORTS + "firms = tr.datasets.grunfeld()"
        yield fresh(f"first {name} summary", f"str({call}.fit().summary())", setup, runs=3)


def process_memory():
    """Large fits, each the first call of its process"""
    for rows, p, q in ((1_000_000, 50, 30), (100, 20, 200_000)):
        setup = _IMPORTS + (
            f"names = [f'y{{n}}' for n in range({q})] + [f'x{{n}}' for n in range({p})]\n"
            f"data = pd.DataFrame(rng.standard_normal(({rows}, {p + q})), columns=names)\n"
            f"data.iloc[:, :{q}] += data[['x0']].to_numpy()"
        )
        timed = "fit = tr.rsc(\"cols('y*') ~ .\", data).fit(); fit.params, str(fit.summary())"
        yield fresh(f"rsc, {rows:,} x {p} x {q:,}", timed, setup, _FRAME_SIZE)
    setup = (
        _IMPORTS
        + "from benchmarks import completion as b; data = b.simulated(70_000, 10_000, 10**7)[0]"
    )
    timed = "tr.MatrixCompletion.from_formula(b.FORMULA, data).fit()"
    yield fresh("completion, 10 million cells", timed, setup, _FRAME_SIZE)
    setup = _IMPORTS + (
        "task, X = np.repeat(np.arange(10_000), 50), rng.standard_normal((500_000, 50))\n"
        "y = np.sum(X[:, :3] * rng.normal(size=(10_000, 3))[task], 1) + rng.random(500_000)\n"
        "data = pd.DataFrame(X).add_prefix('x').assign(y=y, task=task)"
    )
    timed = "tr.MultiTaskRegression.from_formula(\"y ~ lowrank(cols('x*'), by=task)\", data).fit()"
    yield fresh("10,000 tasks, 500,000 x 50", timed, setup, _FRAME_SIZE)
    setup = _IMPORTS + (
        "import dask.dataframe as dd, threadpoolctl, dask; dask.config.set(scheduler='sync')\n"
        "threadpoolctl.threadpool_limits(1)\n"
        "data = pd.DataFrame(rng.standard_normal((1_000_000, 50))).add_prefix('x')\n"
        "data['site'] = rng.choice(list('abcde'), len(data))\n"
        "lazy = dd.from_map(lambda _: data, range(1), meta=data[:0])\n"
        "fit = lambda: tr.rsc(\"cols('x[12]?') ~ . - x0 + center(x0)\", lazy); fit()"
    )
    yield fresh("a Dask partition of 1,000,000 x 51, one thread", "fit()", setup, _FRAME_SIZE)


GROUPS = [process_start] if SMALL else [process_start, process_memory]
