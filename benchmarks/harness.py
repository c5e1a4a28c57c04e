"""Timing a job and its peers in one run, and printing the outcome as rows of Markdown tables."""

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

SMALL = bool(os.environ.get("SMALL"))
# A job is repeated until it has used this many seconds, at most `MOST_RUNS` times.
BUDGET, MOST_RUNS = 0.5, 1 if SMALL else 9
# A peer's first run may load its code, and so is not its only one unless it takes this long.
SLOW = 2.0
HEADER = (
    "| Operation | Input | tracereg | Fastest peer | Ratio | Other peers |\n"
    "|---|---|---|---|---:|---|"
)
SUMMARY_HEADER = (
    "| Operation | Input | Our seconds | Fastest peer | Its seconds | Ratio |\n"
    "|---|---|---:|---|---:|---:|"
)


def inputs(*from_small_to_large):
    return from_small_to_large[:1] if SMALL else from_small_to_large


def size(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{n:,}" for n in shape)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float | None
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
            timer = _R_TIMER.format(self.timed, BUDGET, MOST_RUNS, self.value, SLOW)
            lines += [self.setup, timer]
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
  if (times[1] > {4} || sum(times[-1]) > {1} || length(times) == {2}) break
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


def measure(job: Callable) -> Measurement:
    """The first run, which traces memory and warms caches, is not timed."""
    tracemalloc.start()
    try:
        job()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
    return _timed(job, peak, slow=BUDGET)


def measure_peer(job: Callable | R) -> Measurement:
    """A slow peer runs only once, so the memory of those in Python is not traced."""
    return job.measure() if isinstance(job, R) else _timed(job, None, SLOW)


def _timed(job: Callable, megabytes: float | None, slow: float) -> Measurement:
    # The BLAS threads of the job before spin for a while, and would take a core from this one.
    time.sleep(0.2)
    times = []
    while True:
        start = time.perf_counter()
        value = job()
        times.append(time.perf_counter() - start)
        if times[0] > slow or sum(times[1:]) > BUDGET or len(times) == MOST_RUNS:
            break
    return Measurement(min(times), megabytes, value)


def figure(value: float) -> str:
    """Two significant digits, without an exponent."""
    return np.format_float_positional(value, precision=2, fractional=False, trim="-")


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


@dataclass(frozen=True)
class Case:
    """``ours`` is a job, or one for each interface, and these then share the peers' runs.

    ``error`` turns what a job returns into a figure of accuracy, lower being better. The first
    ``headline`` of our jobs go into the summary.
    """

    operation: str
    input: str
    ours: Callable | dict[str, Callable]
    peers: dict[str, Callable | R] = field(default_factory=dict)
    error: Callable[[Any], float] | None = None
    headline: int = 0

    def run(self) -> tuple[list[str], list[str]]:
        """The rows of the group's table, and those of the summary."""
        jobs = self.ours if isinstance(self.ours, dict) else {"": self.ours}
        ours = {interface: measure(job) for interface, job in jobs.items()}
        found, lacking = self._measure_peers()
        names = sorted(found, key=lambda name: found[name].seconds)
        others = "; ".join([f"{x} {duration(found[x].seconds)}" for x in names[1:]] + lacking)
        # The summary names a peer that did not run, as it might have been the fastest.
        named = "; ".join(names[:1] + lacking) or "None"
        rows, summary = [], []
        for interface, measured in ours.items():
            full = f"{self.operation}, {interface}" if interface else self.operation
            peer = seconds = ratio = ""
            if names:
                fastest = found[names[0]]
                peer, seconds = f"{names[0]}: {self._described(fastest)}", figure(fastest.seconds)
                ratio = figure(fastest.seconds / measured.seconds)
            rows.append(_row(full, self.input, self._described(measured), peer, ratio, others))
            name = full if self.headline > 1 else self.operation
            summary.append(_row(name, self.input, figure(measured.seconds), named, seconds, ratio))
        return rows, summary[: self.headline]

    def _measure_peers(self) -> tuple[dict[str, Measurement], list[str]]:
        found, lacking = {}, []
        for name, job in self.peers.items():
            try:
                found[name] = measure_peer(job)
            except ImportError:
                lacking.append(f"{name} absent")
            except subprocess.CalledProcessError:
                lacking.append(f"{name} failed")
        return found, lacking

    def _described(self, measured: Measurement) -> str:
        memory = "" if measured.megabytes is None else f", {measured.megabytes:,.0f} MB"
        error = f", error {self.error(measured.value):.3g}" if self.error else ""
        return f"{duration(measured.seconds)}{memory}{error}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def relative_error(truth: np.ndarray) -> Callable[[Any], float]:
    return lambda found: np.linalg.norm(np.asarray(found) - truth) / np.linalg.norm(truth)
