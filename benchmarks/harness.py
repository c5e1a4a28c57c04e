"""Timing a job and its peers in one run, and printing the outcome as a row of a Markdown table."""

import os
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

# A job is repeated until it has used this many seconds, at most `MOST_RUNS` times.
BUDGET, MOST_RUNS = 1.5, 15
HEADER = "| Operation | tracereg | Fastest peer | Speed-up | Other peers |\n|---|---|---|---:|---|"


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float
    value: Any


@dataclass(frozen=True)
class R:
    """A job in R. ``arrays`` become matrices; ``timed`` is assigned to ``fit`` for ``value``."""

    package: str
    timed: str
    arrays: dict[str, np.ndarray]
    setup: str = ""
    value: str = "NA"

    def measure(self) -> Measurement:
        with tempfile.TemporaryDirectory() as folder:
            lines = [f"suppressMessages(library({self.package}))"]
            for name, array in self.arrays.items():
                np.asarray(array, float).T.tofile(Path(folder) / name)
                lines.append(f"{name} <- matrix(readBin('{name}', 0, {array.size}), {len(array)})")
            lines += [self.setup, _R_TIMER.format(self.timed, BUDGET, MOST_RUNS, self.value)]
            (Path(folder) / "job.R").write_text("\n".join(lines))
            command = [rscript_with(self.package), "job.R"]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            seconds, megabytes, rows, *value = np.fromfile(Path(folder) / "out")
        return Measurement(seconds, megabytes, np.reshape(value, (int(rows), -1), order="F"))


_R_TIMER = """
before <- sum(gc(reset = TRUE)[, 2]); times <- c()
repeat {{
  start <- Sys.time(); fit <- {0}
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  if (length(times) == 1) {{ used <- gc(); peak <- sum(used[, ncol(used)]) - before }}
  if (sum(times) > {1} || length(times) == {2}) break
}}
value <- as.matrix({3})
writeBin(c(min(times), peak, nrow(value), as.numeric(value)), "out")
"""


@cache
def rscript_with(package: str) -> str:
    """The first Rscript that has the package. RSCRIPTS may list several, as PATH does."""
    for name in os.environ.get("RSCRIPTS", "Rscript").split(os.pathsep):
        probe = [name, "-e", f"library({package})"]
        if shutil.which(name) and not subprocess.run(probe, capture_output=True).returncode:
            return name
    raise ImportError(package)


def measure(job: Callable | R) -> Measurement:
    """The first run, which traces memory and warms caches, is not timed."""
    if isinstance(job, R):
        return job.measure()
    tracemalloc.start()
    try:
        value = job()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
    # The BLAS threads of the job before spin for a while, and would take a core from this one.
    time.sleep(0.2)
    times = []
    while sum(times) < BUDGET and len(times) < MOST_RUNS:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return Measurement(min(times), peak, value)


def ratio(value: float) -> str:
    return f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


@dataclass(frozen=True)
class Case:
    """``error`` turns what a job returns into a figure of accuracy, lower being better."""

    name: str
    ours: Callable
    peers: dict[str, Callable | R] = field(default_factory=dict)
    error: Callable[[Any], float] | None = None

    def row(self) -> str:
        ours, found, absent = measure(self.ours), {}, []
        for name, job in self.peers.items():
            try:
                found[name] = measure(job)
            except ImportError:
                absent.append(f"{name} absent")
            except subprocess.CalledProcessError:
                absent.append(f"{name} failed")
        names = sorted(found, key=lambda name: found[name].seconds)
        others = [f"{name} {duration(found[name].seconds)}" for name in names[1:]] + absent
        fastest = speed_up = ""
        if names:
            fastest = f"{names[0]}: {self._described(found[names[0]])}"
            speed_up = ratio(found[names[0]].seconds / ours.seconds)
        cells = self.name, self._described(ours), fastest, speed_up, "; ".join(others)
        return f"| {' | '.join(cells)} |"

    def _described(self, measured: Measurement) -> str:
        error = f", error {self.error(measured.value):.3g}" if self.error else ""
        return f"{duration(measured.seconds)}, {measured.megabytes:,.0f} MB{error}"


def relative_error(truth: np.ndarray) -> Callable[[Any], float]:
    return lambda found: np.linalg.norm(np.asarray(found) - truth) / np.linalg.norm(truth)
