"""The base of every results class: summary, storage and the spectrum plot."""

from __future__ import annotations

import dataclasses
import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from tracereg import storage
from tracereg.formula import Design
from tracereg.report import Report
from tracereg.report.plots import matrices

if TYPE_CHECKING:
    from tracereg.report.summary import Summary


def components(count: int) -> pd.Index:
    """The labels of components, which count from 1."""
    return pd.RangeIndex(1, count + 1, name="component")


class Results(ABC):
    """A fitted model, labelled with the user's names and in the user's units.

    Attributes
    ----------
    rank : int
        The rank of the estimate. 0 is an ordinary outcome.
    matrix : DataFrame
        The estimated low-rank matrix.
    params : DataFrame or Series
        The coefficients.
    sigma, scale : float
        The standard deviation of the noise, and its square.
    noise_level : float
        The largest singular value that noise alone is expected to give.
    singular_values : Series
        The spectrum before the cut.
    threshold : float
        Where the spectrum was cut.
    selection : DataFrame
        The candidates, and why this rank won.
    nobs : int
        The number of observations used.
    fittedvalues, resid : DataFrame or Series
        Fitted values and residuals of those observations.
    rsquared : float
        The share of the variation that the fit explains.
    """

    # A subclass is a mutable record with these two fields. All that `_training` holds is about
    # single rows, and nothing else is.
    _design: Design | None
    _training: Any

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @abstractmethod
    def _report(self) -> Report: ...

    @property
    def scale(self) -> float:
        """The variance of the noise."""
        return self.sigma**2

    def summary(self) -> Summary:
        """One screen about the fit.

        Returns
        -------
        statsmodels.iolib.summary.Summary
            Prints as text and shows as HTML in notebooks; also ``as_latex()`` and ``as_csv()``.
        """
        from tracereg.report.summary import Summary

        return Summary(self._report())

    def plot_spectrum(self, ax: Any = None) -> Any:
        """Plot the singular values with the threshold and the noise level; return the axes."""
        return matrices.spectrum(
            self.singular_values, self.rank, self.threshold, self.noise_level, ax
        )

    def save(self, path: str | os.PathLike, remove_data: bool = False) -> None:
        """Write the results to a file that `tracereg.load` opens.

        Parameters
        ----------
        path : str or path
        remove_data : bool
            Leave the training rows out of the file. These results keep them.
        """
        storage.write(self._without_data() if remove_data else self._storable(), path)

    def remove_data(self) -> None:
        """Forget the training rows. The summary and predictions for new rows remain."""
        self.__dict__ = self._without_data().__dict__

    def _without_data(self) -> Self:
        return self._replaced(_training=None)

    def _storable(self) -> Self:
        """These results without whatever cannot leave the process."""
        return self

    def _replaced(self, **fields: Any) -> Self:
        """A copy with other fields, and without cached attributes."""
        return dataclasses.replace(self, **fields)  # type: ignore[type-var]

    def _require_training(self, what: str) -> Any:
        if self._training is None:
            raise ValueError(
                f"{what} needs the training rows, which these results no longer hold. "
                "Ask before remove_data(), or fit again."
            )
        return self._training

    def bind(self, **functions: Any) -> Self:
        """Give loaded results the functions of yours that their formula calls; return them."""
        if self._design is not None and functions:
            self._design = self._design.bound(functions)
        return self

    def __reduce__(self) -> tuple:
        functions = self._design.functions() if self._design is not None else {}
        return storage.from_state, (storage.to_state(self._storable()),), functions or None

    def __setstate__(self, functions: dict[str, Any]) -> None:
        self.bind(**functions)

    def __repr__(self) -> str:
        formula = self._design and self._design.formula
        subject = f" {' '.join(formula.split())[:60]!r}" if formula else ""
        return (
            f"<{type(self).__name__}{subject}: rank {self.rank}, {self.nobs:,} observations, "
            f"R2 {self.rsquared:.3f}>"
        )


def load(path: str | os.PathLike) -> Any:
    """Open results that were written by ``save``.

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
    return storage.read(path)
