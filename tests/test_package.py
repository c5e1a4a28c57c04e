"""The package as a whole: what it imports, and how it behaves in other processes."""

import io
import multiprocessing
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import tracereg as tr
from tests.models import MODELS
from tracereg import progress


def test_heavy_libraries_are_imported_on_first_use():
    heavy = {"statsmodels", "matplotlib", "numba", "sklearn", "dask", "scipy.stats"}
    code = f"import sys, tracereg; print(sorted(sys.modules.keys() & {heavy}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_missing_extra_gives_the_install_command(data, monkeypatch):
    results = tr.rsc("y1 ~ a", data).fit()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.pyplot", None)
        with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
            results.plot_spectrum()


def fit_all(answers=None):
    made = (make(np.random.default_rng(0)) for make in MODELS)
    sigmas = [from_formula(formula, data).fit().sigma for from_formula, formula, data in made]
    return answers.put(sigmas) if answers else sigmas


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
def test_a_forked_worker_fits_after_its_parent_has():
    expected, context = fit_all(), multiprocessing.get_context("fork")
    worker = context.Process(target=fit_all, args=[answers := context.Queue()], daemon=True)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        worker.start()
    assert answers.get(timeout=60) == pytest.approx(expected)


@pytest.mark.parametrize(("terminal", "wanted"), [(True, True), (True, False), (False, True)])
def test_progress_shows_only_where_someone_watches(data, monkeypatch, terminal, wanted):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda _: terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    tr.rsc("y1 + y2 ~ a", data).fit().anova(progress=wanted)
    assert ("Permuting" in screen.getvalue()) == (terminal and wanted)


def test_no_class_hides_typos_from_type_checkers():
    sources = Path(tr.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "def __getattr__" in path.read_text()] == []
