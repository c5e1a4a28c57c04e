"""Regression of a number on a matrix."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Self

import pandas as pd

from tracereg.arguments import check_choice, check_nonnegative, check_size
from tracereg.core.options import MAXITER, TOL
from tracereg.data.containers import Argument, diagonals
from tracereg.data.families import Families
from tracereg.data.table import Role
from tracereg.data.types import UserData
from tracereg.formula.coding import Part
from tracereg.formula.namespace import caller_namespace
from tracereg.formula.parser import Formula
from tracereg.formula.reading import Parts, Sample, read_arrays, read_formula
from tracereg.models.base import Model, check_one_response, lowrank_terms, ordinary_parts, with_axes
from tracereg.models.families import with_family
from tracereg.models.options import common_options, covariance, serial_request
from tracereg.results.trace import TraceResults, trace_solver
from tracereg.solvers.series.learning import with_serial

_STRUCTURES = (None, "diagonal")


class TraceRegression(Model):
    """A response that is linear in a matrix of predictors, with low-rank coefficients.

    The model is ``y_i = intercept + exog_i @ params + sum(matrices_i * A) + noise``.

    Parameters
    ----------
    endog : array or Series, (n,)
        The response.
    matrices : array, (n, m1, m2)
        A matrix for each observation. With ``structure="diagonal"``, an (n, p) array or DataFrame.
    exog : array or DataFrame, (n, k), optional
        Ordinary covariates, which are not penalised.
    intercept : bool
    weights : array of shape (n,), optional
        Inversely proportional to the noise variances. An observation of weight 0 is dropped.
    structure : {None, "diagonal"}
        ``"diagonal"`` is regression on a vector, where the rank counts non-zero coefficients.
    row_labels, column_labels : sequence, optional
        Names for the axes of the matrices.
    missing : {"drop", "raise"}
        What to do with an observation that has a missing value, inside its matrix or elsewhere.
    family : str or statsmodels family
        "gaussian", "binomial", "poisson" or "negbin".
    trials : int or array of shape (n,), optional
        For a binomial response that counts successes.

    Examples
    --------
    >>> import tracereg as tr
    >>> sample = tr.simulate.complete_design(400, (10, 12), rank=2, sigma=0.5, random_state=0)
    >>> results = tr.TraceRegression(sample.y, sample.X).fit()
    >>> results.rank, results.matrix.shape, round(results.sigma, 1)
    (2, (10, 12), 0.5)
    """

    def __init__(
        self,
        endog: UserData,
        matrices: UserData,
        exog: UserData = None,
        intercept: bool = True,
        *,
        weights: UserData = None,
        structure: str | None = None,
        row_labels: UserData = None,
        column_labels: UserData = None,
        missing: str = "drop",
        family: UserData = "gaussian",
        trials: UserData = None,
    ) -> None:
        check_choice("structure", structure, _STRUCTURES)
        if endog is None or matrices is None:
            raise TypeError("endog and matrices must both be given.")
        term = Argument("matrices", matrices, "array")
        if structure:
            term = Argument("matrices", diagonals(matrices), "terms", "x")
        arguments: dict[Role, Argument] = {
            "response": Argument("endog", endog, "numbers", "y"),
            "predictors": term,
            "covariates": Argument("exog", exog, "terms", "z"),
        }
        families = Families(family, trials)
        sample = read_arrays(arguments, intercept, weights, missing, families)
        self._take(_labelled(sample, row_labels, column_labels), families)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: UserData,
        *,
        weights: UserData = None,
        structure: str | None = None,
        row_labels: UserData = None,
        column_labels: UserData = None,
        missing: str = "drop",
        family: UserData = "gaussian",
        trials: UserData = None,
    ) -> Self:
        """The model of a formula such as ``"y ~ age + lowrank(image)"``.

        Parameters
        ----------
        formula : str
            ``lowrank()`` names the matrices or, with ``structure="diagonal"``, holds the terms to
            select from.
        data : mapping or DataFrame
            The matrices are an (n, m1, m2) array in a mapping, or a column of (m1, m2) arrays.
        weights : column name or array, optional
        structure, row_labels, column_labels, missing, family, trials
            As in the constructor.
        """
        check_choice("structure", structure, _STRUCTURES)
        roles = partial(_roles, diagonal=bool(structure))
        families = Families(family, trials)
        sample = read_formula(formula, data, roles, caller_namespace(), weights, missing, families)
        return cls._of(_labelled(sample, row_labels, column_labels), families)

    @property
    def structure(self) -> str | None:
        """``"diagonal"`` or None."""
        return None if self._design["predictors"].kind == "array" else "diagonal"

    def fit(
        self,
        rank: int | str = "auto",
        *,
        method: str = "auto",
        threshold: float | None = None,
        sigma: float | None = None,
        mu: float | None = None,
        row_cov: UserData = None,
        column_cov: UserData = None,
        shrink: bool = True,
        serial: bool | float | str = "auto",
        robust: bool = False,
        maxiter: int = MAXITER,
        tol: float = TOL,
        progress: bool = True,
    ) -> TraceResults:
        """Estimate the matrix and its rank.

        Parameters
        ----------
        rank : int, "auto" or "klopp"
            ``"klopp"`` cuts the closed form at twice the noise level, as Theorem 2 asks.
        method : {"auto", "refined", "spectral"}
            ``"refined"`` fits the observed design, whatever it is. ``"spectral"`` is the paper's
            closed form, for predictors with mean zero and a known distribution. ``"auto"`` is
            ``"refined"`` unless an argument belongs to the closed form alone.
        threshold : float, optional
            Where the closed form is cut. The refined fit minimises
            ``rss / n + (threshold / mu)**2 * rank`` instead, without shrinkage.
        sigma : float, optional
            The standard deviation of the noise, if it is known. It is then not estimated.
        mu : float, optional
            One over the standard deviation of an entry. The default, 1, is that of standard
            Gaussian and Rademacher entries.
        row_cov, column_cov : array, optional
            For the closed form: covariances (or variances) along each axis, so that entries (i, j)
            and (k, l) have covariance ``row_cov[i, k] * column_cov[j, l] / mu**2``.
        shrink : bool
            False gives least squares at the rank. The diagonal design never shrinks.
        serial : "auto", bool or float
            The correlation of neighbouring rows' noise, which is filtered out.
            ``"auto"`` learns it if a test shows one, and True always does.
        robust : bool
            Set outlying observations aside. ``row_weights`` then has 0 for them.
        maxiter : int
            The most steps at any one rank.
        tol : float
            How close to convergence the fit must come. Halving it about halves what is left.
        progress : bool
            Show a bar if the fit takes over two seconds.

        Returns
        -------
        TraceResults
        """
        design = self._design
        known = {"row_cov": row_cov, "column_cov": column_cov}
        options = common_options(
            rank=rank,
            highest_rank=min(design.shape),
            method=method,
            default_method="refined",
            for_closed_form={"mu": mu if threshold is None else None, **known},
            threshold=threshold,
            sigma=sigma,
            maxiter=maxiter,
            tol=tol,
            robust=robust,
            progress=progress,
        )
        if mu is not None and not check_nonnegative("mu", mu):
            raise ValueError("mu must be positive.")
        if self.structure and any(cov is not None for cov in known.values()):
            raise ValueError(
                "The diagonal design has no closed form for correlated predictors. "
                "Leave out method, row_cov and column_cov to search for the best subset."
            )
        options = replace(
            options,
            shrink=bool(shrink),
            mu=float(mu or 1),
            row_cov=covariance("row_cov", row_cov, design.row_labels),
            column_cov=covariance("column_cov", column_cov, design.column_labels),
        )
        options = with_family(options, self._family)
        request = serial_request(serial, options)
        fit = trace_solver(is_diagonal=bool(self.structure))
        independent = self._solve(fit, options)
        block = self._rows.in_memory("TraceRegression").block
        options, estimate = with_serial(fit, block, options, independent, request)
        return TraceResults(design, options, estimate, self._rows)


def _labelled(sample: Sample, row_labels: UserData, column_labels: UserData) -> Sample:
    check_one_response(sample)
    rows = sample.rows.in_memory("TraceRegression")
    if sample.design["predictors"].kind == "array":
        m1, m2 = rows.block.shape
        check_size(len(rows), m1 * m2, "A copy of the matrices", "Use fewer or smaller ones.")
        return with_axes(sample, _axis("row", row_labels, m1), _axis("column", column_labels, m2))
    if row_labels is not None or column_labels is not None:
        raise ValueError("The diagonal design takes its labels from the predictors' names.")
    names = sample.design.names("predictors")
    square = replace(rows, block=replace(rows.block, shape=(len(names), len(names))))
    return with_axes(sample._replace(rows=square), names, names)


def _roles(formula: Formula, diagonal: bool) -> Parts:
    term = lowrank_terms(formula, "y ~ lowrank(x1 + x2)" if diagonal else "y ~ lowrank(image)")
    if formula.by is not None:
        raise ValueError("lowrank(..., by=) belongs to MultiTaskRegression.")
    if not diagonal:
        if len(term.variables) > 1:
            raise ValueError(
                "lowrank() must name one array of matrices. To select among columns, pass "
                "structure='diagonal'."
            )
        term = Part("array", term.variables)
    return {**ordinary_parts(formula), "predictors": term}


def _axis(axis: str, labels: UserData, size: int) -> pd.Index:
    index = pd.RangeIndex(size, name=axis) if labels is None else pd.Index(labels)
    if len(index) != size:
        raise ValueError(
            f"{axis}_labels has {len(index)} labels, but the matrices have {size} {axis}s."
        )
    return index
