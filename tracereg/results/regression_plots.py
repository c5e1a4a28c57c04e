"""The coordinates of a regression's plots of rows, which the report layer draws."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tracereg.arguments import check_integer
from tracereg.core.rows import weighted
from tracereg.data.rows import MemoryRows
from tracereg.data.types import UserData
from tracereg.linalg.arrays import divide_or_zero
from tracereg.report.plots import canvas, ordination, regression
from tracereg.results.ordination import ordination_of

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
    family = results.options.family
    assert family is not None
    resid = results.quantile_residuals().to_numpy()
    if kind == "qq":
        ax = regression.normal_quantiles(resid, ax)
    else:
        firsts = np.cumsum(family.link_counts) - family.link_counts
        links = results.predict(which="link").to_numpy()[:, firsts]
        label = "Linear predictor"
        if len(set(family.names)) > 1:  # Log odds, log counts and measurements share no unit.
            links = links - links[0]  # This makes a constant exactly 0.
            links = divide_or_zero(links - links.mean(axis=0), links.std(axis=0))
            label += " (standardized for each response)"
        ax = regression.against_fitted(links, resid, ax)
        ax.set_xlabel(label)
    ax.set_ylabel("Quantile residual")
    return ax


def triplot(
    results: RegressionResults,
    rows: MemoryRows,
    components: tuple[int, int],
    labels: int,
    scaling: int | str,
    groups: UserData,
    ax: Axes | None,
) -> Axes:
    if not results.rank and len(results.design.row_labels):
        return canvas.say(canvas.axes(ax), "Rank 0: there are no components to plot.")
    if len(components) != 2:
        raise ValueError(f"components must be two numbers, not {components!r}.")
    plane = [check_integer("A component", x, 1) - 1 for x in components]
    found = ordination_of(results, rows, scaling, max(plane) + 1)
    if max(plane) >= len(found.shares):
        raise ValueError(f"There are {len(found.shares)} axes, so no axis {max(plane) + 1}.")
    shares = found.shares.copy()
    if results.options.family is not None:  # The residuals have no share of the deviance.
        shares[:] = np.nan
    if not results.design.geometry.shift:
        shares.iloc[: results.rank] = results.rsquared_by_component.to_numpy()[: len(shares)]
    is_numeric = np.ones(len(found.biplot), bool)
    for factor in rows.block.predictors.single_factors():
        is_numeric[factor.span] = False
    if results.options.terms is not None:
        is_numeric &= results.selected.to_numpy()
    return ordination.triplot(
        ordination.Scores(
            rows=found.sites.iloc[:, plane],
            responses=found.species.iloc[:, plane],
            predictors=found.biplot.iloc[is_numeric, plane],
            centroids=found.centroids.iloc[:, plane],
            masses=results.design.geometry.masses,
        ),
        groups=None if groups is None else rows.group_labels(groups),
        titles=[
            f"{name} ({x:.1%})".removesuffix(" (nan%)") for name, x in shares.iloc[plane].items()
        ],
        labels=check_integer("labels", labels, 0),
        ax=ax,
    )
