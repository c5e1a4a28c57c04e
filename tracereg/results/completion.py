"""What a user does with a fitted table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tracereg.arguments import Seed, check_choice, check_integer, check_size, seed_of
from tracereg.core.options import Options
from tracereg.core.rows import Block
from tracereg.core.solver import Solver, as_observed
from tracereg.data.labels import axis_name, lacks_label, locate
from tracereg.data.rows import MemoryRows
from tracereg.data.types import UserData
from tracereg.estimates.table import TableDetail
from tracereg.formula.new_cells import read_cells, read_table_rows
from tracereg.inference import resampling
from tracereg.inference.calibration import as_one_column, cell_units
from tracereg.inference.treatment import steps_since_onset
from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.threads import serial_blas
from tracereg.report import Report
from tracereg.report.plots import completion as plots
from tracereg.results import summary
from tracereg.results.base import Results, Scheme
from tracereg.results.completion_summary import describe
from tracereg.results.filled import SPARE_DRAWS, Filled
from tracereg.results.prediction import Prediction
from tracereg.results.treatment import Study
from tracereg.solvers import table as solver
from tracereg.solvers.cells import filling
from tracereg.solvers.cells.cells import EFFECTS, Cells
from tracereg.solvers.dependence.draws import redrawing
from tracereg.solvers.dependence.new_rows import refilled

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MatrixCompletionResults(Results[TableDetail, pd.Series]):
    """A fitted table.

    A cell's mean is ``params["Intercept"] + row_effects[i] + column_effects[j] + matrix[i, j]``
    plus its covariates' part. ``fittedvalues`` and ``resid`` are Series with one entry for each
    observation: indexed as the data if those were long, and otherwise by row and column.

    Examples
    --------
    >>> import tracereg as tr
    >>> data = tr.datasets.grunfeld()
    >>> known = data[(data.firm != "IBM") | (data.year < 1953)]
    >>> results = tr.MatrixCompletion.from_formula("invest ~ lowrank(firm, year)", known).fit()
    >>> results.complete().shape
    (11, 20)
    >>> results.get_prediction([("IBM", 1953), ("IBM", 1954)]).summary_frame().shape
    (2, 7)
    """

    _MODEL = "completion"

    @property
    def _solver(self) -> Solver[TableDetail]:
        return solver.fit

    def _report(self) -> Report:
        return summary.report(self, describe(self))

    @property
    def _variables(self) -> pd.Index:
        return self.design.column_labels

    @property
    def row_effects(self) -> pd.Series:
        """What each row adds to the intercept; zeros if the model has no row effects."""
        effects = self.estimate.detail.row_effects * EFFECTS[self.options.effects].rows
        return pd.Series(effects, self.design.row_labels, name="effect")

    @property
    def column_effects(self) -> pd.Series:
        """What each column adds to the intercept; zeros if the model has no column effects."""
        effects = self.estimate.detail.column_effects * EFFECTS[self.options.effects].columns
        return pd.Series(effects, self.design.column_labels, name="effect")

    @property
    def sigma_by_column(self) -> pd.Series:
        """Each column's noise standard deviation; ``sigma`` is their root mean square."""
        assert self.estimate.noise.by_column is not None
        sigmas = np.sqrt(self.estimate.noise.by_column[:-1])
        return pd.Series(sigmas, self.design.column_labels, name="sigma")

    @property
    def sigma_by_row(self) -> pd.Series:
        """Each row's noise standard deviation: ``sigma``, unless the rows were found to differ."""
        by_row = self.estimate.noise.by_row
        ratios = 1.0 if by_row is None else np.sqrt(by_row[:-1])
        return pd.Series(self.sigma * ratios, self.design.row_labels, name="sigma")

    @property
    def ordered(self) -> str | None:
        """The axes whose order was used: ``"rows"``, ``"columns"``, ``"both"`` or None."""
        found = self.estimate.detail.dependence
        if found is None or not found.rows_ordered:
            return "columns" if found and found.columns_ordered else None
        return "both" if found.columns_ordered else "rows"

    @property
    def correlated(self) -> bool:
        """Whether the holes were filled under correlated noise, and not by the low rank alone."""
        found = self.estimate.detail.dependence
        return found is not None and found.kind != "independent"

    @property
    def bounds(self) -> pd.DataFrame:
        """The ``lower`` and ``upper`` limit of each column's fills and draws."""
        limits = self.estimate.limits
        assert limits is not None
        ends = {"lower": limits.low[:-1], "upper": limits.high[:-1]}
        return pd.DataFrame(ends, self.design.column_labels)

    @property
    def matrix_bse(self) -> pd.DataFrame:
        """Not for a table, in which the effects and the matrix share out each cell's mean."""
        raise ValueError("The entries of a table are its cells. Use get_prediction().")

    def predict(self, new: UserData = None, *, which: str = "mean") -> pd.Series:
        """The estimated mean of any cells, observed or not.

        Parameters
        ----------
        new : DataFrame, mapping, MultiIndex, list of pairs or tuple (rows, columns), optional
            The cells' labels, and their covariates if the model has any. A frame names them as
            the formula or the table's axes do, or else "row" and "column". An unseen label gets
            the mean and the effects that are known. By default, the observed cells.
        which : {"mean", "link"}
            With a family, the scale of the responses or that of the linear predictor.

        Returns
        -------
        Series
            One value for each cell, in order; NaN where a label or covariate is missing. It is lazy
            for a Dask frame.
        """
        return self._predict(None if new is None else read_cells(self.design, new), which)

    def get_prediction(
        self, new: UserData = None, weights: UserData = None
    ) -> Prediction[pd.Series]:
        """Predictions with intervals for the mean and for a new observation.

        Parameters
        ----------
        new : optional
            Cells, as in `predict`.
        weights : float, column name or array
            The weights that the new observations would have. By default 1, or the observed
            cells' own.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has a row for each cell, under the labels of a frame's rows or
            else those of the cells. Its ``unseen`` marks cells in a line without observations.
        """
        rows = None
        if new is not None:
            rows = read_cells(self.design, new, keep_labels=True).in_memory("get_prediction()")
        prediction = self._prediction(rows, new, weights)
        index = prediction.predicted_mean.index
        is_unseen = np.zeros(len(index), bool)
        if rows is not None:
            detail = self.estimate.detail
            # The count that is appended is that of the code -1.
            in_row = np.append(detail.row_counts, 0)[rows.block.row_codes]
            in_column = np.append(detail.column_counts, 0)[rows.block.column_codes]
            is_unseen = rows.spread(np.minimum(in_row, in_column).astype(float)) == 0
        return replace(prediction, unseen=pd.Series(is_unseen, index, name="unseen"))

    @property
    def _prediction_df(self) -> float:
        """The intervals are those of a Gaussian posterior."""
        return np.inf

    def complete(self) -> pd.DataFrame:
        """The table with its holes filled, and its observed cells as they were given.

        A cell that was observed more than once holds the weighted mean of its observations. A row
        with neither a label nor a value, such as a blank line of a file, stays blank unless it lies
        within a series.

        A table with categories keeps its types, and a hole among levels gets the likeliest.
        """
        return self._with_blank_rows(self._own_rows("complete()").completed())

    def predict_proba(self, column: UserData, new_rows: UserData = None) -> pd.DataFrame:
        """The probability of each level in one column, for every row; 1 for one that was observed.

        Parameters
        ----------
        column : label
            Of a category, or of a column with the family "binomial" or "ordinal".
        new_rows : optional
            As for `transform`. By default, the table's own rows.
        """
        filled = self._own_rows("predict_proba()") if new_rows is None else self._new_rows(new_rows)
        (position,) = locate(filled.columns, pd.Index([column], tupleize_cols=False), "column")
        if position < 0:
            raise ValueError(f"The table has no column {column!r}.")
        return filled.probabilities(position)

    def _own_rows(self, what: str) -> Filled:
        cells = self._cells_and_holes(what)
        means = filling.filled_table(cells.block, cells.unobserved, self.estimate.means)
        return Filled(self.design, self.estimate, cells, means, together=True)

    def _new_rows(self, new_rows: UserData, exog: UserData = None) -> Filled:
        self._require_posterior("Filling new rows")
        rows = read_table_rows(self.design, new_rows, exog)
        self._check_outcomes(rows)
        estimate = solver.for_new_rows(self.estimate, rows.block, self.options)
        means = self._revised(rows, estimate.means, self._refilling(rows, rng=None))
        return Filled(self.design, estimate, rows, means, together=False)

    def _refilling(
        self, rows: MemoryRows, rng: np.random.Generator | None
    ) -> Callable[[Array], Array]:
        is_hole = np.isnan(filling.observed_table(rows.block))
        return partial(refilled, self.estimate.detail, self.options, is_hole, rng)

    def transform(self, new_rows: UserData, exog: UserData = None) -> pd.DataFrame:
        """Fill the holes of new rows, without a refit. Each row is filled from its own cells.

        Parameters
        ----------
        new_rows : DataFrame, array or sparse matrix, (new rows, columns)
            Named columns are matched by name. A model with a formula also takes long data.
        exog : mapping, optional
            The new rows' covariates, if the model was given ``exog``.

        Returns
        -------
        DataFrame, (new rows, columns)
        """
        return self._new_rows(new_rows, exog).completed()

    def impute(
        self, m: int = 5, random_state: Seed = 0, *, new_rows: UserData = None
    ) -> list[pd.DataFrame]:
        """Completed tables for multiple imputation, which differ as much as the holes are in doubt.

        Parameters
        ----------
        m : int
            The number of tables. Each draws the parameters and the noise anew. A column of whole
            numbers gets whole numbers.
        random_state : int or Generator
        new_rows : optional
            Rows to impute in place of the table's own, as for `transform`.
        """
        self._require_posterior("impute()")
        filled = self._own_rows("impute()") if new_rows is None else self._new_rows(new_rows)
        rows, columns = filled.means.shape
        count = check_integer("m", m, 1) + SPARE_DRAWS * bool(self.estimate.detail.categories)
        check_size(count * rows, columns, "The tables", filling.USE_PREDICT)
        rng = np.random.default_rng(seed_of(random_state))
        with serial_blas():
            if new_rows is None:
                fitted = self._trusted(filled.rows).block
                cells = Cells.of(fitted, as_observed(fitted))
                redraw = redrawing(self.estimate, cells, self.options, rng)
            else:
                redraw = self._refilling(filled.rows, rng)
            # A family's draws are in its range already, and its shares need not be whole.
            rounds = self.estimate.family is None
            draws = (
                self._revised(filled.rows, filling.sampler(filled.estimate, rng), redraw, rounds)
                for _ in range(count)
            )
            tables = filled.imputed(draws, m, self._serial_order, rng)
        return tables if new_rows is not None else list(map(self._with_blank_rows, tables))

    @property
    def _serial_order(self) -> Indices | None:
        """The table's rows in their order, if that matters."""
        if self.ordered not in ("rows", "both"):
            return None
        order = self.options.row_order
        return np.arange(len(self.design.row_labels)) if order is None else order

    def treatment_effect(
        self,
        by: str | None = None,
        alpha: float = 0.05,
        *,
        random_state: Seed = 0,
        progress: bool = True,
    ) -> pd.DataFrame:
        """The average effect on the cells of ``treated()``: observed less what the others imply.

        The standard errors come from placebo treatments of untreated units, for which the table is
        fitted up to eight more times.

        Parameters
        ----------
        by : {None, "unit", "time", "event"}
            One average, or one for each treated unit, period, or number of periods since the onset.
        alpha : float
        random_state : int or Generator
            For the order of the placebos.
        progress : bool

        Returns
        -------
        DataFrame
            With the columns of `coef_table`, and indexed by those labels.
        """
        rng = np.random.default_rng(seed_of(random_state))
        return self._study("treatment_effect()", progress).table(by, alpha, rng)

    def placebo_test(
        self,
        periods: int = 3,
        by: str | None = None,
        alpha: float = 0.05,
        *,
        random_state: Seed = 0,
        progress: bool = True,
    ) -> pd.DataFrame:
        """`treatment_effect` for the last ``periods`` before each onset, which are hidden for it.

        An effect there shows that the treated units were already leaving the others' paths.
        """
        study = self._study("placebo_test()", progress).backdated(
            check_integer("periods", periods, 1)
        )
        return study.table(by, alpha, np.random.default_rng(seed_of(random_state)))

    def _study(self, what: str, progress: bool) -> Study:
        if "treatment" not in self.design:
            raise ValueError(
                f"{what} needs a formula with a treatment: 'y ~ treated(d) + lowrank(unit, time)'."
            )
        rows = self._trusted(self._cells(what))
        assert rows.treated is not None
        return Study(
            design=self.design,
            refitter=resampling.Refitter(self._solver, progress),
            problem=resampling.Problem(rows.block, self.options),
            estimate=self.estimate,
            treated=rows.treated,
            events=steps_since_onset(rows.treated),
        )

    def cross_validate(
        self,
        folds: int = 5,
        random_state: Seed = 0,
        progress: bool = True,
        *,
        groups: UserData = None,
        holdout: str | tuple[int, int] = "cells",
    ) -> pd.DataFrame:
        """Errors on held-out cells, beside two baselines. Hold out what your holes are like.

        Parameters
        ----------
        folds, random_state, progress, groups
            As in the other models.
        holdout : {"cells", "runs", "blocks", "rows", "columns"} or (height, width)
            What stays in one fold. A run follows the order within one series, and a block spans
            both ways; each side is a twentieth of the table's, but at least 3. A pair
            gives the size.

        Returns
        -------
        DataFrame
            Rows "model", "effects only" and "column means"; columns ``rmse``, ``mae``,
            ``scaled_rmse`` and ``coverage``.
        """
        if holdout == "cells":
            return super().cross_validate(folds, random_state, progress, groups=groups)
        if groups is not None:
            raise ValueError("groups and holdout both say what stays in one fold. Give only one.")
        block = self._grouped("cross_validate()", None)
        size = _tile_size(holdout, block.shape, along_rows=self.ordered == "rows")
        units = resampling.tiles(
            as_one_column(block, self.estimate.detail.categories), size, self.options
        )
        return self._cross_validated(
            block, units, check_integer("folds", folds, 2), random_state, progress
        )

    def _with_blank_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        is_empty = self.estimate.detail.row_counts == 0
        if self.ordered in ("rows", "both"):  # Within a series it is a gap.
            first, last = np.flatnonzero(~is_empty)[[0, -1]]
            is_empty[first:last] = False
        if is_empty.any():
            return table.mask(
                np.outer(is_empty & lacks_label(table), np.ones(table.shape[1], bool))
            )
        return table

    def _cells(self, what: str) -> MemoryRows:
        return self._training(what).in_memory(what)

    def _cells_and_holes(self, what: str) -> MemoryRows:
        cells = self._cells(what)
        return replace(
            cells, unobserved=filling.holes_with_covariates(cells.block, cells.unobserved)
        )

    def _require_posterior(self, what: str) -> None:
        if self.options.is_spectral:
            raise ValueError(
                f"{what} needs a posterior, which method='spectral' does not have. "
                "Fit with the default method."
            )

    def _revised(
        self,
        rows: MemoryRows,
        fill: Callable[[Block], Array],
        revise: Callable[[Array], Array],
        rounds: bool = False,
    ) -> Array:
        return filling.revised_table(
            self.estimate, rows.block, rows.unobserved, fill, revise, rounds
        )

    def _grouped(self, what: str, groups: UserData) -> Block:
        if groups is None or self.design.formula is not None:
            return super()._grouped(what, groups)
        block = self._cells(what).block
        each_row = np.arange(block.shape[0])
        lines = MemoryRows(
            Block.of_cells(block.shape, each_row, each_row), self.design.row_labels, len(each_row)
        )
        clusters = lines.with_groups("clusters", groups).block.clusters
        assert clusters is not None
        return super()._grouped(what, clusters[block.row_codes])

    def _scheme(self, problem: resampling.Problem) -> Scheme:
        """Whole rows allow for dependence within a row. The rank stays at its fitted value,
        because the noise of a row drawn twice would pass for signal."""
        options = replace(problem.options, rank=self.rank, threshold=None).low_rank_only()
        draw = resampling.with_replacement(problem._replace(options=options), lines="row")
        return Scheme(draw, keeps_matrix=False)

    def _fold_units(self, block: Block, folds: int) -> Indices:
        """Repeats of a cell stay in one fold, so that none is predicted from itself."""
        if block.clusters is not None:
            return block.clusters
        return cell_units(block, self.estimate.detail.categories)

    def _without_matrix(self) -> Options:
        return replace(
            super()._without_matrix(), effects="both", method="variational"
        ).low_rank_only()

    def plot_missing(self, ax: Axes | None = None) -> Axes:
        """Plot which cells are observed; return the axes."""
        block = self._cells("plot_missing()").block
        cells = np.unique(block.row_codes * block.shape[1] + block.column_codes)
        row, column = np.divmod(cells, block.shape[1])
        rows = self.design.row_labels
        columns = self.design.column_labels
        rows = rows.to_flat_index().rename(axis_name(rows, "row"))
        columns = columns.to_flat_index().rename(axis_name(columns, "column"))
        return plots.pattern(row, column, rows, columns, ax)

    def plot_event_study(
        self, periods: int = 3, alpha: float = 0.05, ax: Axes | None = None
    ) -> Axes:
        """Plot the effects by time since the onset, after `placebo_test` of so many periods."""
        after = self.treatment_effect("event", alpha)
        before = self.placebo_test(periods, "event", alpha) if periods else after[:0]
        return plots.event_study(before, after, ax)

    def plot_row(self, row: UserData, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
        """Plot a row's observations and its fitted values with their prediction band.

        The outcomes of cells that ``treated()`` hides from the fit are drawn as crosses.

        Parameters
        ----------
        row : label
        alpha : float
            0.05 gives a 95% band. The closed form has none.
        ax : Axes, optional
        """
        rows = self._cells("plot_row()")
        labels = self.design.row_labels
        (position,) = locate(labels, pd.Index([row], tupleize_cols=False), "row")
        if position < 0:
            raise ValueError(f"The table has no {axis_name(labels, 'row')} {row!r}.")
        observed = rows.block.take(np.flatnonzero(rows.block.row == position))
        cells = filling.whole_row(observed, rows.unobserved, position)
        columns = pd.Index(cells.column_codes)
        means = self.estimate.means(cells)
        band = None
        if self.estimate.coefficients.cov is not None:
            prediction = self._prediction(MemoryRows(cells, columns, len(cells)), None, None)
            band = prediction.conf_int(obs=True, alpha=alpha)
        return plots.row_profile(
            observed=_values_in_row(observed, position),
            treated=_values_in_row(rows.treated, position),
            fitted=pd.Series(means[:, 0], columns),
            band=band,
            level=1 - alpha,
            columns=self.design.column_labels,
            title=row,
            ax=ax,
        )


def _values_in_row(cells: Block | None, row: int) -> pd.Series:
    """Under the positions of their columns."""
    if cells is None:
        return pd.Series(dtype=float)
    own = cells.take(np.flatnonzero(cells.row == row))
    return pd.Series(own.response.dense()[:, 0], own.column_codes).dropna()


def _tile_size(
    holdout: str | tuple[int, int], shape: tuple[int, int], along_rows: bool
) -> tuple[int, int]:
    if isinstance(holdout, tuple) and len(holdout) == 2:
        return check_integer("holdout", holdout[0], 1), check_integer("holdout", holdout[1], 1)
    height, width = (max(side // 20, 3) for side in shape)
    sizes = {
        "runs": (height, 1) if along_rows else (1, width),
        "blocks": (height, width),
        "rows": (1, shape[1]),
        "columns": (shape[0], 1),
    }
    check_choice("holdout", holdout, ["cells", *sizes])
    return sizes[str(holdout)]
