"""Regression of a number on a matrix."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import pandas as pd

from tracereg.arguments import check_choice, check_integer, check_nonnegative, check_size
from tracereg.bilinear.ranks import MAXITER
from tracereg.formula import (
    Argument,
    Formula,
    Part,
    Sample,
    caller_namespace,
    read_arrays,
    read_formula,
)
from tracereg.linalg.arrays import Array
from tracereg.linalg.threads import blas_for
from tracereg.trace.base import outcome
from tracereg.trace.closed_form import fit_complete, fit_diagonal
from tracereg.trace.covariates import Covariates, TraceFit
from tracereg.trace.matrices import fit_matrices
from tracereg.trace.options import Options, covariance, ordinary_roles
from tracereg.trace.results import DiagonalResults, TraceResults, diagonals, linear_predictor
from tracereg.trace.rows import check_response, exog, exog_names, response, with_intercept
from tracereg.trace.subsets import MAX_SIZE, fit_subset


class TraceRegression:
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
    structure : {None, "diagonal"}
        ``"diagonal"`` is regression on a vector, where the rank counts non-zero coefficients.
    row_labels, column_labels : sequence, optional
        Names for the axes of the matrices.
    missing : {"drop", "raise"}
        What to do with an observation that has a missing value, inside its matrix or elsewhere.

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
        endog: Any,
        matrices: Any,
        exog: Any = None,
        intercept: bool = True,
        *,
        structure: str | None = None,
        row_labels: Any = None,
        column_labels: Any = None,
        missing: str = "drop",
    ) -> None:
        _check_arguments(structure, missing)
        if endog is None or matrices is None:
            raise TypeError("endog and matrices must both be given.")
        term = Argument("matrices", matrices, "array")
        if structure:
            term = Argument("matrices", diagonals(matrices), "terms", "x")
        arguments = {
            "endog": Argument("endog", endog, "numbers", "y"),
            "lowrank": term,
            "exog": Argument("exog", exog, "terms", "z"),
        }
        sample = read_arrays(arguments, intercept=intercept, missing=missing)
        self._take(sample, structure, row_labels, column_labels)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        structure: str | None = None,
        row_labels: Any = None,
        column_labels: Any = None,
        missing: str = "drop",
    ) -> Self:
        """The model of a formula such as ``"y ~ age + lowrank(image)"``.

        Parameters
        ----------
        formula : str
            ``lowrank()`` names the matrices or, with ``structure="diagonal"``, holds the terms to
            select from.
        data : mapping or DataFrame
            The matrices are an (n, m1, m2) array in a mapping, or a column of (m1, m2) arrays.
        structure, row_labels, column_labels, missing
            As in the constructor.
        """
        _check_arguments(structure, missing)
        roles = partial(_roles, diagonal=bool(structure))
        model = cls.__new__(cls)
        sample = read_formula(formula, data, roles, caller_namespace(), missing=missing)
        model._take(sample, structure, row_labels, column_labels)
        return model

    def _take(self, sample: Sample, structure: str | None, rows: Any, columns: Any) -> None:
        check_response(sample.design)
        self.structure, self._design, self._rows = structure, sample.design, sample.rows
        self._labels: tuple[pd.Index, ...]
        if structure:
            if rows is not None or columns is not None:
                raise ValueError("The diagonal design takes its labels from the predictors' names.")
            self._labels = (sample.design["lowrank"].names,)
            return
        shape = sample.rows["lowrank"].shape
        if len(shape) != 3 or 0 in shape:
            raise ValueError(
                f"{sample.design['lowrank'].variables[0]!r} must have shape (n, m1, m2), one "
                f"matrix for each observation, not {shape}. For a vector of predictors, pass "
                "structure='diagonal'."
            )
        check_size(
            shape[0], shape[1] * shape[2], "A copy of the matrices", "Use fewer or smaller ones."
        )
        self._labels = _axis("row", rows, shape[1]), _axis("column", columns, shape[2])

    def fit(
        self,
        rank: int | str = "auto",
        *,
        method: str = "refined",
        threshold: float | None = None,
        mu: float | None = None,
        row_cov: Any = None,
        column_cov: Any = None,
        shrink: bool = True,
        maxiter: int = MAXITER,
        progress: bool = True,
    ) -> TraceResults:
        """Estimate the matrix and its rank.

        Parameters
        ----------
        rank : int, "auto" or "klopp"
            ``"klopp"`` cuts the closed form at twice the noise level, as Theorem 2 asks.
        method : {"refined", "spectral"}
            ``"refined"`` fits the observed design, whatever it is. ``"spectral"`` is the paper's
            closed form, for predictors with mean zero and a known distribution.
        threshold : float, optional
            Where the closed form is cut. The refined fit minimises
            ``rss / n + (threshold / mu)**2 * rank`` instead, without shrinkage.
        mu : float, optional
            One over the standard deviation of an entry. The default, 1, is that of standard
            Gaussian and Rademacher entries.
        row_cov, column_cov : array, optional
            For the closed form: covariances (or variances) along each axis, so that entries (i, j)
            and (k, l) have covariance ``row_cov[i, k] * column_cov[j, l] / mu**2``.
        shrink : bool
            False gives least squares at the rank. The diagonal design never shrinks.
        maxiter : int
            The most steps at any one rank.
        progress : bool
            Show a bar if the fit takes over two seconds.

        Returns
        -------
        TraceResults
            With ``structure="diagonal"``, its subclass `DiagonalResults`.
        """
        options = Options(method, rank, threshold, shrink, maxiter, progress)
        unused_mu = mu if threshold is None else None
        options.check(
            min(map(len, self._labels)), mu=unused_mu, row_cov=row_cov, column_cov=column_cov
        )
        if mu is not None and not check_nonnegative("mu", mu):
            raise ValueError("mu must be positive.")
        rows, design = self._rows, self._design
        covariates = Covariates.of(exog(rows).dense(), design.intercept)
        if not covariates.dof:
            raise ValueError(
                f"The intercept and covariates use up all {len(rows)} observations. "
                "Use fewer covariates or more observations."
            )
        engine = self._fit_diagonal if self.structure else self._fit_matrices
        with blas_for(min(len(rows), sum(map(len, self._labels)))):
            fit = engine(response(rows), covariates, options, mu or 1.0, (row_cov, column_cov))
        names = with_intercept(exog_names(design), design)
        aliased = list(names[~covariates.axes.any(axis=1)])
        fitted = linear_predictor(rows, fit.coefficients, fit.ordinary.params)
        training, summed = outcome(options, fit, names, aliased, rows, fitted, design.intercept)
        results = DiagonalResults if self.structure else TraceResults
        return results(design, training, summed, fit.coefficients, self._labels)

    def __repr__(self) -> str:
        shape = " x ".join(f"{len(axis):,}" for axis in self._labels)
        return f"<TraceRegression: {len(self._rows):,} rows of {shape} predictors; call fit()>"

    def _fit_matrices(
        self, y: Array, covariates: Covariates, options: Options, mu: float, covs: tuple
    ) -> TraceFit:
        X = self._rows["lowrank"]
        if not options.spectral:
            return fit_matrices(X, y, covariates, options.request(len(y), mu))
        rows, columns = map(covariance, ("row_cov", "column_cov"), covs, self._labels)
        return fit_complete(X, y, covariates, options.rule(), mu, (rows, columns))

    def _fit_diagonal(
        self, y: Array, covariates: Covariates, options: Options, mu: float, covs: tuple
    ) -> TraceFit:
        if any(cov is not None for cov in covs):
            raise ValueError(
                "The diagonal design has no closed form for correlated predictors. "
                "Leave out method, row_cov and column_cov to search for the best subset."
            )
        X, request = self._rows["lowrank"].dense(), options.request(len(y), mu)
        if options.spectral:
            return fit_diagonal(X, y, covariates, options.rule(), mu)
        check_integer("rank", request.rank or 0, 0, min(covariates.dof, MAX_SIZE))
        return fit_subset(X, y, covariates, request)


def _check_arguments(structure: Any, missing: Any) -> None:
    check_choice("structure", structure, (None, "diagonal"))
    check_choice("missing", missing, ("drop", "raise"))


def _roles(formula: Formula, diagonal: bool) -> dict[str, Part]:
    roles = ordinary_roles(formula, "y ~ lowrank(x1 + x2)" if diagonal else "y ~ lowrank(image)")
    if formula.by is not None:
        raise ValueError("lowrank(..., by=) belongs to MultiTaskRegression.")
    (terms,) = formula.lowrank
    if diagonal:
        return roles | {"lowrank": Part.of_terms(terms, formula.intercept)}
    if len(terms) > 1 or len(terms[0]) > 1:
        raise ValueError(
            "lowrank() must name one array of matrices. To select among columns, pass "
            "structure='diagonal'."
        )
    return roles | {"lowrank": Part("array", terms[0])}


def _axis(axis: str, labels: Any, size: int) -> pd.Index:
    index = pd.RangeIndex(size, name=axis) if labels is None else pd.Index(labels)
    if len(index) != size:
        raise ValueError(
            f"{axis}_labels has {len(index)} labels, but the matrices have {size} {axis}s."
        )
    return index
