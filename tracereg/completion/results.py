"""What a user does with a fitted table."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import check_integer, check_size, seed_of
from tracereg.completion import filling
from tracereg.completion.attributes import Attributes
from tracereg.completion.estimate import Estimate, Fit, Query
from tracereg.completion.fitting import held_out, resampled_coefficients
from tracereg.completion.goodness import Goodness
from tracereg.completion.inputs import Observations, holds_long_rows, read_long, read_new_rows
from tracereg.completion.labels import Labels
from tracereg.completion.options import Options
from tracereg.completion.queries import Request, read_request
from tracereg.completion.summary import report, score_table
from tracereg.formula import Design
from tracereg.formula.containers import weights_for
from tracereg.linalg.arrays import Array
from tracereg.records import record
from tracereg.report import Report
from tracereg.report.plots import completion as plots
from tracereg.results import Prediction, Results
from tracereg.results.bootstrap import Bootstrap


@record("completion_results", frozen=False)
class MatrixCompletionResults(Attributes, Results):
    """A fitted table, with the attributes of all `Results`.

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
    (2, 6)
    """

    _design: Design | None
    _training: Observations | None
    _labels: Labels
    _options: Options
    _fit: Fit
    _goodness: Goodness

    @property
    def fittedvalues(self) -> pd.Series:
        observations = self._require_training("fittedvalues")
        return observations.labelled(self._predict(observations.query), self._name)

    @property
    def resid(self) -> pd.Series:
        observations = self._require_training("resid")
        resid = observations.response - self._predict(observations.query)
        return observations.labelled(resid, self._name)

    def predict(self, new: Any = None) -> pd.Series:
        """The estimated mean of any cells, observed or not.

        Parameters
        ----------
        new : DataFrame, mapping, MultiIndex, list of pairs or tuple (rows, columns), optional
            The cells' labels, and their covariates if the model has any. A frame names them as
            the formula or the table's axes do, or else "row" and "column". An unseen label gets
            the mean and the effects that are known. By default, the observed cells.

        Returns
        -------
        Series
            One value for each cell, in order; NaN where a label or covariate is missing.
        """
        if new is None:
            return self.fittedvalues
        request = self._request(new)
        return request.labelled(self._predict(request.query), self._name)

    def get_prediction(self, new: Any = None, weights: Any = 1.0) -> Prediction:
        """Predictions with intervals for the mean and for a new observation.

        Parameters
        ----------
        new : optional
            Cells, as in `predict`.
        weights : float, column name or array
            The weights that the new observations would have.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has a row for each cell.
        """
        estimate = self._posterior("get_prediction")
        asked = self._require_training("get_prediction()") if new is None else self._request(new)
        query = asked.query
        mean = asked.labelled(estimate.predict(query), self._name)
        variance = asked.labelled(estimate.variances(query), "se")
        noise = asked.labelled(estimate.noise_variances[query.column], "se").to_numpy()
        weights = weights_for(weights, new, mean.index)
        errors = np.sqrt(variance), np.sqrt(variance + noise / weights)
        return Prediction(mean, *errors, bounds=self._options.bounds)

    def complete(self) -> pd.DataFrame:
        """The table with its holes filled, and its observed cells as they were given.

        A cell that was observed more than once holds the weighted mean of its observations.
        """
        return self._completed(self._require_training("complete()"), self._fit.estimate)

    def transform(self, new_rows: Any, exog: Any = None) -> pd.DataFrame:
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
        estimate, design = self._posterior("transform"), self._design
        if design is not None and holds_long_rows(new_rows, design):
            rows = design.new_rows(new_rows, ["response", "cell", "exog", "offset"])
            found = read_long(design, rows, self._labels)
        else:
            found = read_new_rows(new_rows, self._labels, exog)
        return self._completed(found, estimate.for_rows(found.cells))

    def impute(self, m: int = 5, random_state: Any = 0) -> list[pd.DataFrame]:
        """Completed tables for multiple imputation, which differ as much as the holes are in doubt.

        Parameters
        ----------
        m : int
            The number of tables. Each draws factors, effects, coefficients and noise anew.
        random_state : int or Generator
        """
        estimate, observations = self._posterior("impute"), self._require_training("impute()")
        rows, columns = self._labels.shape
        check_size(check_integer("m", m, 1) * rows, columns, "The tables", filling.USE_PREDICT)
        rng, bounds = np.random.default_rng(seed_of(random_state)), self._options.bounds
        tables = (filling.drawn_table(observations, estimate, bounds, rng) for _ in range(m))
        return [self._labels.frame(table) for table in tables]

    def cross_validate(
        self, folds: int = 5, random_state: Any = 0, progress: bool = True
    ) -> pd.DataFrame:
        """Errors on cells held out at random, beside two baselines. Each fold is fitted anew.

        Returns
        -------
        DataFrame
            Rows "model", "effects only" and "column means". Columns ``rmse``, ``mae``,
            ``scaled_rmse`` (in each column's standard deviations, for tables of mixed units) and
            ``coverage`` (of the 95% prediction intervals).
        """
        observations = self._require_training("cross_validate()")
        check_integer("folds", folds, 2)
        if folds > self._goodness.distinct:
            raise ValueError(f"folds must not exceed the {self._goodness.distinct} observed cells.")
        rng = np.random.default_rng(seed_of(random_state))
        predicted = held_out(observations.cells, self._options, folds, rng, progress)
        return score_table(observations, predicted, self._options.bounds)

    def bootstrap(
        self, replications: int = 200, random_state: Any = 0, progress: bool = True
    ) -> Bootstrap:
        """Refit on rows drawn with replacement, which allows for dependence within a row.

        The rank stays at its fitted value: the noise of a row drawn twice would pass for signal.

        Returns
        -------
        Bootstrap
            With ``bse`` and ``conf_int()`` for ``params``.
        """
        cells, rng = (
            self._require_training("bootstrap()").cells,
            np.random.default_rng(seed_of(random_state)),
        )
        count = check_integer("replications", replications, 2)
        options = replace(self._options, rank=self.rank, threshold=None)
        draws = resampled_coefficients(cells, options, count, rng, progress)
        return Bootstrap(self.params, draws, np.full(count, self.rank))

    def plot_missing(self, ax: Any = None) -> Any:
        """Plot which cells are observed; return the axes."""
        grid, labels = self._require_training("plot_missing()").cells.grid, self._labels
        cells = grid.row[~grid.repeats], grid.column[~grid.repeats]
        return plots.pattern(*cells, labels.rows, labels.columns, labels.names, ax)

    def plot_row(self, row: Any, alpha: float = 0.05, ax: Any = None) -> Any:
        """Plot a row's observations and its fitted values with their prediction band.

        Parameters
        ----------
        row : label
        alpha : float
            0.05 gives a 95% band. The closed form has none.
        ax : Axes, optional
        """
        observations, estimate = self._require_training("plot_row()"), self._fit.estimate
        position = self._labels.known_row(row)
        query, own = (
            filling.row_query(observations, position),
            observations.cells.grid.row == position,
        )
        fitted, band = pd.Series(self._predict(query), query.column), None
        if self.method != "spectral":
            errors = np.sqrt(estimate.variances(query) + estimate.noise_variances[query.column])
            mean = pd.Series(estimate.predict(query), query.column)
            band = Prediction(mean, errors, errors, bounds=self._options.bounds).conf_int(
                True, alpha
            )
        observed = pd.Series(observations.response[own], observations.cells.grid.column[own])
        return plots.row_profile(observed, fitted, band, 1 - alpha, self._labels.columns, row, ax)

    @property
    def _name(self) -> Any:
        return self._design["response"].names[0] if self._design else "value"

    def _request(self, cells: Any) -> Request:
        return read_request(cells, self._labels, self._design)

    def _predict(self, query: Query) -> Array:
        return np.clip(self._fit.estimate.predict(query), *self._options.bounds)

    def _completed(self, observations: Observations, estimate: Estimate) -> pd.DataFrame:
        bounds = self._options.bounds
        table = filling.filled_table(observations, lambda x: np.clip(estimate.predict(x), *bounds))
        return observations.labels.frame(table)

    def _report(self) -> Report:
        return report(self, self._design.formula if self._design else None)
