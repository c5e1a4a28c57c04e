"""The model class: it reads the data and checks the options."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from tracereg.arguments import check_choice, check_integer, check_nonnegative
from tracereg.completion.cells import EFFECTS
from tracereg.completion.fitting import fit_cells
from tracereg.completion.goodness import goodness_of
from tracereg.completion.grid import Grid
from tracereg.completion.inputs import Observations, formula_roles, order_of, read_long, read_wide
from tracereg.completion.options import Options
from tracereg.completion.results import MatrixCompletionResults
from tracereg.completion.solver import affordable_rank
from tracereg.formula import Design, caller_namespace, read_formula
from tracereg.linalg.arrays import Array


class MatrixCompletion:
    """A table with holes, as row and column effects plus a low-rank matrix plus noise.

    Parameters
    ----------
    table : DataFrame, array or sparse matrix, (rows, columns)
        NaN or a mask marks the holes. A SciPy sparse matrix stores the observed cells, zeros
        included; a cell that it stores twice is observed twice. Columns may have their own units.
    effects : {"both", "rows", "columns", "none"}
        The additive effects. With "none" there is no intercept either.
    weights : DataFrame, array or sparse matrix, (rows, columns), optional
        Inverse variances of the cells, up to a factor. A weight of 0 makes a hole.
    exog : mapping, optional
        Ordinary covariates: for each name, a table of shape (rows, columns).

    Examples
    --------
    >>> import tracereg as tr
    >>> table = tr.datasets.statecrime().select_dtypes("number").astype(float)
    >>> table.iloc[0, 0] = float("nan")
    >>> results = tr.MatrixCompletion(table).fit()
    >>> int(results.complete().isna().sum().sum())
    0
    """

    def __init__(
        self, table: Any, effects: str = "both", weights: Any = None, exog: Any = None
    ) -> None:
        self._set(read_wide(table, weights, exog), effects, None)

    @classmethod
    def from_formula(
        cls, formula: str, data: Any, effects: str = "both", weights: Any = None
    ) -> Self:
        """The model for long data, in which each row is one observation of a cell.

        Parameters
        ----------
        formula : str
            ``"value ~ covariates + lowrank(row, column)"``.
        data : DataFrame or mapping
            A row whose response is missing is a hole with known covariates.
        effects : {"both", "rows", "columns", "none"}
        weights : str or array, optional
            The name of a column, or one weight for each row of the data.

        Examples
        --------
        >>> import tracereg as tr
        >>> formula = "invest ~ value + capital + lowrank(firm, year)"
        >>> results = tr.MatrixCompletion.from_formula(formula, tr.datasets.grunfeld()).fit()
        >>> list(results.params.index)
        ['Intercept', 'value', 'capital']
        """
        roles = partial(formula_roles, intercept=effects != "none")
        sample = read_formula(formula, data, roles, caller_namespace(), weights=weights)
        model = cls.__new__(cls)
        model._set(read_long(sample.design, sample.rows), effects, sample.design)
        return model

    def _set(self, observations: Observations, effects: str, design: Design | None) -> None:
        check_choice("effects", effects, EFFECTS)
        if not len(observations.response):
            raise ValueError("The table has no observed cell: all are missing or have weight 0.")
        self.effects, self._observations, self._design = effects, observations, design

    def fit(
        self,
        rank: int | str = "auto",
        *,
        method: str = "variational",
        threshold: float | None = None,
        row_probabilities: Any = None,
        column_probabilities: Any = None,
        bounds: tuple[float | None, float | None] | None = None,
        maxiter: int = 500,
        tol: float = 0.01,
        progress: bool = True,
    ) -> MatrixCompletionResults:
        """Estimate the table.

        Parameters
        ----------
        rank : "auto", int or "klopp"
            "klopp" cuts the closed form at the theorem's threshold, which is very cautious.
        method : {"variational", "spectral"}
            The default learns rank, noise and shrinkage on the observed cells. "spectral" is the
            paper's closed form, which is less accurate and has no intervals.
        threshold : float, optional
            Where the closed form cuts the singular values; by default at the noise level.
        row_probabilities, column_probabilities : array or Series, optional
            For the closed form: known chances, up to a factor, of sampling each row and column.
        bounds : (low, high), optional
            Predictions are clipped to this range. Either end may be None.
        maxiter : int
            The most sweeps. Reaching it gives a `ConvergenceWarning`.
        tol : float
            Stop when a sweep moves the fitted values by less than this share of the noise.
        progress : bool
            Show a bar, in terminals and notebooks, once the fit has taken two seconds.

        Returns
        -------
        MatrixCompletionResults
        """
        observations, labels = self._observations, self._observations.labels
        closed_form = {"threshold": threshold, "rank='klopp'": rank == "klopp" or None}
        closed_form |= {"row_probabilities": row_probabilities}
        _check_method(method, closed_form | {"column_probabilities": column_probabilities})
        options = Options(
            self.effects,
            method,
            _checked_rank(rank, threshold, method, observations.cells.grid),
            None if threshold is None else check_nonnegative("threshold", threshold),
            _probabilities("row_probabilities", row_probabilities, labels.rows, rank),
            _probabilities("column_probabilities", column_probabilities, labels.columns, rank),
            _checked_bounds(bounds),
            check_integer("maxiter", maxiter, 1),
            check_nonnegative("tol", tol),
        )
        fit = fit_cells(observations.cells, options, progress)
        goodness = goodness_of(observations.cells, fit.estimate, options, observations.dropped)
        return MatrixCompletionResults(self._design, observations, labels, options, fit, goodness)

    def __repr__(self) -> str:
        rows, columns = self._observations.labels.shape
        count = len(self._observations.response)
        return f"<MatrixCompletion: {rows:,} x {columns:,}, {count:,} observations>"


def _check_method(method: str, closed_form: dict[str, Any]) -> None:
    check_choice("method", method, ("variational", "spectral"))
    for name, value in closed_form.items():
        if value is not None and method != "spectral":
            raise ValueError(f"{name} belongs to the closed form. Pass method='spectral' with it.")


def _checked_rank(rank: Any, threshold: Any, method: str, grid: Grid) -> int | str:
    if threshold is not None and rank != "auto":
        raise ValueError("Give either rank or threshold, not both.")
    if isinstance(rank, str):
        if rank not in ("auto", "klopp"):
            raise ValueError(f"rank must be an integer, 'auto' or 'klopp', not {rank!r}.")
        return rank
    shape, lines = grid.shape, (grid.row_counts, grid.column_counts)
    rank = check_integer("rank", rank, 0, min(int(np.count_nonzero(x)) for x in lines))
    if method != "spectral" and rank > (most := affordable_rank(shape)):
        raise ValueError(
            f"rank={rank} needs too much memory for a table of {shape[0]:,} x {shape[1]:,}; "
            f"the limit is rank={most}."
        )
    return rank


def _probabilities(name: str, given: Any, labels: pd.Index, rank: Any) -> Array | None:
    if given is None:
        return None
    if rank == "klopp":
        raise ValueError(f"rank='klopp' assumes uniform sampling, so it cannot take {name}.")
    given = pd.Series(given) if isinstance(given, dict) else given
    values = np.array(given, float)
    if values.shape != labels.shape or not np.all(np.isfinite(values) & (values > 0)):
        raise ValueError(f"{name} must be {len(labels):,} positive numbers.")
    return values[order_of(given.index, labels, name)] if isinstance(given, pd.Series) else values


def _checked_bounds(bounds: Any) -> tuple[float, float]:
    try:
        low, high = (None, None) if bounds is None else bounds
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise TypeError(f"bounds must be a pair (low, high), not {bounds!r}.") from None
    if not low < high:
        raise ValueError(f"bounds must be (low, high) with low below high, not {bounds!r}.")
    return low, high
