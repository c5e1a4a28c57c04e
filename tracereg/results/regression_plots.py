"""The coordinates of a regression's plots of rows, which the report layer draws."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from tracereg.arguments import check_integer
from tracereg.core.rows import Block, weighted
from tracereg.data.rows import MemoryRows
from tracereg.formula.coding import Coding
from tracereg.inference.score_tests import link_derivatives
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array, divide_or_zero
from tracereg.linalg.columns import Columns, Product
from tracereg.linalg.grams import weighted_grams
from tracereg.linalg.lowrank import left_singular
from tracereg.report.plots import canvas, ordination, regression

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tracereg.results.regression import RegressionResults


def residual_plot(results: RegressionResults, rows: MemoryRows, kind: str, ax: Axes | None) -> Axes:
    if kind == "leverage":
        return regression.leverage(results.get_influence(), ax)
    if results.options.family is not None:
        return _quantile_residual_plot(results, kind, ax)
    resid = weighted(results.resid.to_numpy(), rows.block.weights)
    sizes = np.sqrt(np.nanmean(resid**2, axis=0))
    resid = resid / np.where(sizes > 0, sizes, np.nan)
    if kind == "qq":
        return regression.normal_quantiles(resid, ax)
    fitted = results.fittedvalues.to_numpy()
    deviations = results.estimate.detail.shares.deviations
    fitted = (fitted - fitted.mean(axis=0)) / np.where(deviations > 0, deviations, np.nan)
    return regression.against_fitted(fitted, resid, ax)


def _quantile_residual_plot(results: RegressionResults, kind: str, ax: Axes | None) -> Axes:
    """A category's residuals stand against its first link."""
    assert results.options.family is not None
    resid = results.quantile_residuals().to_numpy()
    if kind == "qq":
        ax = regression.normal_quantiles(resid, ax)
    else:
        counts = results.options.family.link_counts
        links = results.predict(which="link").to_numpy()[:, np.cumsum(counts) - counts]
        ax = regression.against_fitted(links, resid, ax)
        ax.set_xlabel("Linear predictor")
    ax.set_ylabel("Quantile residual")
    return ax


def triplot(
    results: RegressionResults,
    rows: MemoryRows,
    components: tuple[int, int],
    labels: int,
    ax: Axes | None,
) -> Axes:
    if not results.rank:
        return canvas.say(canvas.axes(ax), "Rank 0: there are no components to plot.")
    plane = _plane(results, rows.block, components)
    unit = plane.scores.std(axis=0) + np.finfo(float).tiny
    points = plane.points / unit
    predictors = _predictors(
        results.design["predictors"], rows.block.predictors, plane.scores, points
    )
    return ordination.triplot(
        rows=pd.DataFrame(points, rows.index),
        responses=pd.DataFrame(plane.loadings * unit, results.design.column_labels),
        predictors=predictors.correlations,
        centroids=predictors.centroids,
        titles=plane.titles,
        labels=labels,
        ax=ax,
    )


class _Plane(NamedTuple):
    """On two axes. ``points`` are the rows placed by their responses."""

    scores: Array
    points: Array
    loadings: Array
    titles: list[str]


def _plane(results: RegressionResults, block: Block, components: tuple[int, int]) -> _Plane:
    if len(components) != 2:
        raise ValueError(f"components must be two numbers, not {components!r}.")
    deviations = results.estimate.detail.shares.deviations
    units = np.where((deviations > 0) & bool(results.options.scaling), deviations, 1.0)
    scores = results.scores.to_numpy()
    if results.options.family is None:
        resid = np.nan_to_num(results.resid.to_numpy()) / units
        loadings = results.loadings.to_numpy() / units[:, None]
        points = scores + resid @ np.linalg.pinv(loadings).T
    else:
        # One scoring step from each row's fitted place, held back by the spread of the scores.
        score, information = link_derivatives(results.estimate, block)
        loadings = results.loadings.to_numpy()
        precisions = weighted_grams(loadings, information.T) + np.diag(1 / scores.var(axis=0))
        points = scores + np.linalg.solve(precisions, (score @ loadings)[..., None])[..., 0]
        loadings = loadings / deviations[:, None]
        resid = divide_or_zero(score, np.sqrt(information * information.mean(axis=0))) / deviations
    titles = [f"Component {n} ({x:.1%})" for n, x in results.rsquared_by_component.items()]
    if results.rank == 1:
        left, values = left_singular(resid)
        scores = np.c_[scores, left[:, 0] * values[0]]
        points = np.c_[points, left[:, 0] * values[0]]
        loadings = np.c_[loadings, resid.T @ left[:, 0] / (values[0] or 1)]
        unexplained = 1 - results.rsquared - results.rsquared_condition
        share = unexplained * values[0] ** 2 / (values @ values or 1)
        titles.append("Residual component 1" + f" ({share:.1%})" * (results.options.family is None))
    axes = [check_integer("A component", x, 1, len(titles)) - 1 for x in components]
    return _Plane(scores[:, axes], points[:, axes], loadings[:, axes], [titles[x] for x in axes])


class _Predictors(NamedTuple):
    """The correlations of numeric columns with the scores, and the centroids of factor levels."""

    correlations: pd.DataFrame
    centroids: pd.DataFrame


def _predictors(coding: Coding, columns: Columns, scores: Array, points: Array) -> _Predictors:
    factors = iter(coding.main_factors)
    is_numeric = np.ones(columns.width, bool)
    centroids = [pd.DataFrame(np.empty((0, 2)))]
    for span, block in columns.compact().spans():
        if isinstance(block, Product) and len(block.factors) == 1:
            name = next(factors)
            is_numeric[span] = False
            means = pd.DataFrame(points).groupby(block.factors[0]).mean()
            levels = [f"{coding.column_behind(name)} {coding.levels[name][x]}" for x in means.index]
            centroids.append(means.set_axis(levels))
    x, y = (values - values.mean(axis=0) for values in (columns.dense(), scores))
    sizes = np.outer(column_norms(x), column_norms(y))
    correlations = pd.DataFrame(divide_or_zero(x.T @ y, sizes), coding.names)
    return _Predictors(correlations[is_numeric], pd.concat(centroids))
