"""Opening saved results."""

from __future__ import annotations

import os
from typing import TypeAlias, cast

from tracereg import storage
from tracereg.results.completion import MatrixCompletionResults
from tracereg.results.multitask import MultiTaskResults
from tracereg.results.regression import RegressionResults
from tracereg.results.trace import TraceResults

AnyResults: TypeAlias = (
    RegressionResults | MatrixCompletionResults | TraceResults | MultiTaskResults
)


def load(path: str | os.PathLike[str]) -> AnyResults:
    """Open results that were written by ``save``, in this version or any earlier one.

    A file holds its formula, which is code that runs in ``predict``: open only files you trust.

    Examples
    --------
    >>> import tempfile, tracereg as tr
    >>> results = tr.rsc("murder + violent ~ poverty + single", tr.datasets.statecrime()).fit()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     results.save(f"{folder}/crime.npz")
    ...     tr.load(f"{folder}/crime.npz").params.equals(results.params)
    True
    """
    return cast("AnyResults", storage.from_state(storage.read(path)))
