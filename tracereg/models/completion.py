"""The model class: it reads the data and checks the options."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from tracereg.arguments import check_choice
from tracereg.core.options import MAXITER, TOL
from tracereg.data.families import Families
from tracereg.data.labels import axis_name
from tracereg.data.rows import MemoryRows
from tracereg.data.table import Role
from tracereg.data.table_rows import DaskTableRows
from tracereg.data.types import UserData
from tracereg.formula.coding import Coding, Part
from tracereg.formula.design import Design
from tracereg.formula.mixed import read_table
from tracereg.formula.namespace import caller_namespace
from tracereg.formula.parser import Formula, Term
from tracereg.formula.reading import MISSING, Parts, Sample, read_formula
from tracereg.inference.calibration import calibrated
from tracereg.inference.resampling import Problem, Refitter
from tracereg.inference.treatment import overview
from tracereg.models.base import Model, check_one_response, ordinary_parts, with_axes
from tracereg.models.completion_arguments import (
    ORDERS,
    checked_bounds,
    checked_correlated,
    time_order,
)
from tracereg.models.families import of_columns, with_family
from tracereg.models.options import chances, common_options
from tracereg.models.panels import check_treated, reject_plain_treatments
from tracereg.results import MatrixCompletionResults
from tracereg.solvers import table as solver
from tracereg.solvers.cells.cells import EFFECTS


class MatrixCompletion(Model):
    """A table with holes, as row and column effects plus a low-rank matrix plus noise.

    Parameters
    ----------
    table : DataFrame, array or sparse matrix, (rows, columns)
        NaN or a mask marks the holes. A SciPy sparse matrix stores the observed cells, zeros
        included; a cell that it stores twice is observed twice. Columns may have their own units.
        Text, boolean and categorical columns are categories.
    effects : {"both", "rows", "columns", "none"}
        The additive effects. With "none" there is no intercept either.
    weights : DataFrame, array or sparse matrix, (rows, columns), optional
        Inverse variances of the cells, up to a factor. A weight of 0 makes a hole.
    exog : mapping, optional
        Ordinary covariates: for each name, a table of shape (rows, columns).
    ordered : {"auto", "rows", "columns", "both", None}
        The axes along which neighbours are alike, as in a time series. "auto" tests each.
    missing : {"drop", "raise"}
        What to do with an observed cell that lacks a covariate or, in long data, a label.
    family : str, statsmodels family, mapping or list
        "gaussian", "binomial", "poisson", "negbin", "ordinal" or "categorical". A mapping gives
        some columns their own, and leaves the others Gaussian.
    trials : int or table of shape (rows, columns), optional
        For a binomial table that counts successes.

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
        self,
        table: UserData,
        effects: str = "both",
        weights: UserData = None,
        exog: UserData = None,
        *,
        ordered: str | None = "auto",
        missing: str = "drop",
        family: UserData = "gaussian",
        trials: UserData = None,
    ) -> None:
        check_choice("effects", effects, EFFECTS)
        check_choice("ordered", ordered, ORDERS)
        check_choice("missing", missing, MISSING)
        families = Families(family, trials)
        weights = families.weights(weights)
        rows, mixture = read_table(table, weights, exog, missing, families)
        codings: dict[Role, Coding] = {
            "response": Coding.of_columns("numbers", ["value"]),
            "covariates": Coding.of_columns("numbers", list(exog or {})),
            "row": Coding.of_columns("labels", [axis_name(rows.labels("row"), "row")]),
            "column": Coding.of_columns("labels", [axis_name(rows.labels("column"), "column")]),
        }
        if weights is not None:
            codings["weights"] = Coding.of_columns("numbers", ["weights"])
        design = Design(
            None, EFFECTS[effects].intercept, codings, per_trial=families.per_trial, mixture=mixture
        )
        self._take(Sample(design, rows), families)
        self.effects = effects
        self.ordered = ordered
        self._controls: list[Term] = []

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: UserData,
        effects: str | None = None,
        weights: UserData = None,
        *,
        ordered: str | None = "auto",
        missing: str = "drop",
        family: UserData = "gaussian",
        trials: UserData = None,
    ) -> Self:
        """The model for long data, in which each row is one observation of a cell.

        Parameters
        ----------
        formula : str
            ``"value ~ covariates + lowrank(row, column)"``. In a panel, ``treated(d)`` hides the
            cells in which d is 1, and the rows are then the units and the columns the times.
        data : DataFrame, mapping or Dask frame
            A row whose response is missing is a hole with known covariates.
        effects : {"both", "rows", "columns", "none"}, optional
            By default "both", or "none" if the formula has ``0 +``.
        weights : str or array, optional
            The name of a column, or one weight for each row of the data.
        ordered : {"auto", "rows", "columns", "both", None}
            As for a wide table. The labels are sorted.
        missing : {"drop", "raise"}
        family, trials
            As for a wide table, but not "categorical". The trials may be the name of a column.

        Examples
        --------
        >>> import tracereg as tr
        >>> formula = "invest ~ value + capital + lowrank(firm, year)"
        >>> results = tr.MatrixCompletion.from_formula(formula, tr.datasets.grunfeld()).fit()
        >>> list(results.params.index)
        ['Intercept', 'value', 'capital']
        """
        check_choice("effects", effects, [None, *EFFECTS])
        check_choice("ordered", ordered, ORDERS)
        controls: list[Term] = []

        def roles(parsed: Formula) -> Parts:
            controls.extend(parsed.condition)
            return _roles(parsed, effects)

        families = Families(family, trials)
        sample = read_formula(formula, data, roles, caller_namespace(), weights, missing, families)
        if not isinstance(sample.rows, DaskTableRows):
            sample = sample._replace(rows=sample.rows.in_memory("treated()").copied())
        model = cls._of(sample, families)
        model.effects = effects or ("both" if sample.design.intercept else "none")
        model.ordered = ordered
        model._controls = controls
        return model

    def _take(self, sample: Sample, families: Families) -> None:
        check_one_response(sample)
        rows = sample.rows
        assert isinstance(rows, MemoryRows | DaskTableRows)
        if not len(rows):
            raise ValueError("The table has no observed cell: all are missing or have weight 0.")
        sample = with_axes(sample, rows.labels("row"), rows.labels("column"))
        family = None
        if not families.are_gaussian:
            family = of_columns(families, sample.design, rows.in_memory("family=").block)
        self._adopt(sample, family)
        self._cells = rows.numbers
        self._treated = None
        if "treatment" in sample.design:
            panel = rows.in_memory("treated()")
            check_treated(self._design, panel)
            self._treated = panel.treated

    def fit(
        self,
        rank: int | str = "auto",
        *,
        method: str = "auto",
        threshold: float | None = None,
        sigma: float | None = None,
        row_probabilities: UserData = None,
        column_probabilities: UserData = None,
        correlated: bool | str = "auto",
        bounds: UserData = None,
        robust: bool = False,
        maxiter: int = MAXITER,
        tol: float = TOL,
        progress: bool = True,
    ) -> MatrixCompletionResults:
        """Estimate the table.

        Parameters
        ----------
        rank : "auto", int or "klopp"
            "klopp" cuts the closed form at the theorem's threshold, which is very cautious.
        method : {"auto", "variational", "spectral"}
            "variational" learns rank, noise and shrinkage on the observed cells. "spectral" is the
            paper's closed form, which is less accurate and has no intervals. "auto" is
            "variational" unless an argument belongs to the closed form alone.
        threshold : float, optional
            Where the closed form cuts the singular values; by default at the noise level.
        sigma : float, optional
            The standard deviation of the noise, if it is known. It is then not estimated.
        row_probabilities, column_probabilities : array or Series, optional
            For the closed form: known chances, up to a factor, of sampling each row and column.
        correlated : "auto" or bool
            Whether holes are filled under noise that is correlated across the table and along any
            order. "auto" lets the evidence decide, unless the rank or sigma is given.
        bounds : (low, high), or a mapping from columns to such pairs, optional
            Fills and draws are kept within them, and None leaves an end open. A column without
            bounds keeps the limits that its cells show, such as 0 or the ends of a scale.
        robust : bool
            Set outlying cells aside. ``row_weights`` then has 0 for them.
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
        design = self._design
        cells = self._cells
        treated = self._treated
        known = {
            "row_probabilities": row_probabilities,
            "column_probabilities": column_probabilities,
        }
        options = common_options(
            rank=rank,
            highest_rank=int(min(map(np.count_nonzero, cells.line_counts))),
            method=method,
            default_method="variational",
            for_closed_form={"threshold": threshold, **known},
            threshold=threshold,
            sigma=sigma,
            maxiter=maxiter,
            tol=tol,
            robust=robust,
            progress=progress,
        )
        for name, value in known.items():
            if rank == "klopp" and value is not None:
                raise ValueError(
                    f"rank='klopp' assumes uniform sampling, so it cannot take {name}."
                )
        if options.is_spectral:
            cells.in_memory("The closed form")
        elif treated is None and options.fixed_rank != 0:
            reject_plain_treatments(design, cells, self._controls)
        options = with_family(options, self._family)
        if design.mixture is not None and (options.robust or options.is_spectral):
            raise ValueError("A table with categories takes neither robust= nor the closed form.")
        # The columns of a panel are times, however few there are to show it.
        ordered = "columns" if treated and self.ordered == "auto" else self.ordered
        if design.mixture is not None and ordered == "auto":  # Its columns are variables.
            ordered = "auto rows"
        options = replace(
            options,
            effects=self.effects,
            bounds=checked_bounds(bounds, cells, design),
            ordered=None if options.is_spectral or options.family else ordered,
            correlated=checked_correlated(correlated, self.ordered, options),
            row_order=time_order(design.row_labels),
            column_order=time_order(design.column_labels),
            row_cov=chances("row_probabilities", row_probabilities, design.row_labels),
            column_cov=chances("column_probabilities", column_probabilities, design.column_labels),
        )
        estimate = self._solve(solver.fit, options)
        if design.mixture is not None and design.mixture.coded:
            refitter = Refitter(solver.fit, options.progress, start=estimate)
            problem = Problem(cells.in_memory("A table with categories"), options)
            categories = calibrated(refitter, problem, design.mixture.coded)
            estimate = replace(estimate, detail=replace(estimate.detail, categories=categories))
        if treated is not None:
            detail = replace(estimate.detail, treatment=overview(estimate, treated))
            estimate = replace(estimate, detail=detail)
        return MatrixCompletionResults(design, options, estimate, self._rows)


def _roles(formula: Formula, effects: str | None) -> Parts:
    """The parts of ``value ~ covariates + lowrank(row, column)``."""
    sides = [terms[0][0] for terms in formula.lowrank if len(terms) == len(terms[0]) == 1]
    if len(formula.lowrank) != 2 or len(set(sides)) != 2 or formula.by:
        raise ValueError(
            "Matrix completion needs one lowrank(row, column) that names two columns of labels, "
            "without by=, as in 'sales ~ price + lowrank(state, year)'."
        )
    if effects == "none":
        formula.intercept = False
    elif effects is not None and not formula.intercept:
        raise ValueError(
            f"effects={effects!r} brings an intercept, so leave out the formula's 0 +."
        )
    parts = ordinary_parts(formula)
    parts["response"] = replace(parts["response"], optional=True)
    if len(formula.treatments) > 1:
        raise ValueError("treated() takes one treatment, and a formula can have it only once.")
    if formula.treatments:
        parts["treatment"] = Part("numbers", formula.treatments)
    return {**parts, "row": Part("labels", sides[:1]), "column": Part("labels", sides[1:])}
