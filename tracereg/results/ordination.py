"""The scores of a regression's rows, responses and predictors, labelled and scaled as in vegan."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tracereg.arguments import check_integer
from tracereg.data.rows import MemoryRows
from tracereg.formula.coding import Coding
from tracereg.inference import ordination
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import divide_or_zero

if TYPE_CHECKING:
    from tracereg.results.regression import RegressionResults

_SCALINGS: dict[object, int] = {1: 1, 2: 2, 3: 3, "sites": 1, "species": 2, "symmetric": 3}


@dataclass(frozen=True, eq=False, repr=False)
class Ordination:
    """Each table has a column for each axis.

    Attributes
    ----------
    sites, fitted_sites
        The rows, placed by their responses (vegan's "wa") and by their predictors ("lc").
    species
        The responses. In a distance-based analysis they are projected on the axes afterwards.
    biplot
        Each column of the predictors. In scaling 2 these are its correlations with the axes.
    centroids
        The mean of the `fitted_sites` in each level of each factor.
    eigenvalues, shares
        Each axis's variance, and that as a share of the total.
    """

    sites: pd.DataFrame
    fitted_sites: pd.DataFrame
    species: pd.DataFrame
    biplot: pd.DataFrame
    centroids: pd.DataFrame
    eigenvalues: pd.Series
    shares: pd.Series
    scaling: int

    def __repr__(self) -> str:
        return (
            f"<Ordination in scaling {self.scaling}: {len(self.eigenvalues)} axes; see .sites, "
            ".fitted_sites, .species, .biplot and .centroids>"
        )


def numbered(name: str, count: int) -> list[str]:
    return [f"{name}{number}" for number in range(1, count + 1)]


def ordination_of(
    results: RegressionResults, rows: MemoryRows, scaling: int | str, count: int | None
) -> Ordination:
    if scaling not in _SCALINGS:
        raise ValueError(f"scaling must be one of {list(_SCALINGS)}, not {scaling!r}.")
    count = max(results.rank, 2) if count is None else check_integer("axes", count, 1)
    block = rows.block
    geometry = results.design.geometry
    standardizes = bool(results.options.scaling)
    axes = ordination.axes_of(results.estimate, block, standardizes, geometry.shift, count)
    times = ordination.multipliers(axes, geometry, _SCALINGS[scaling])
    names = _axis_names(results, axes)
    fitted = pd.DataFrame(axes.fitted_sites * times.sites, rows.index, names)

    species = axes.species
    labels = results.design.column_labels
    if geometry.metric:
        labels = rows.column_labels if rows.column_labels is not None else labels[:0]
        original = np.zeros((len(rows), 0)) if rows.values is None else rows.values
        species = original.T @ axes.fitted_sites
        species = divide_or_zero(species, column_norms(species))
    biplot = ordination.correlations(block.predictors.dense(), axes.fitted_sites, block.weights)
    return Ordination(
        sites=pd.DataFrame(axes.sites * times.sites, rows.index, names),
        fitted_sites=fitted,
        species=pd.DataFrame(species * times.species, labels, names),
        biplot=pd.DataFrame(biplot * times.biplot, results.design.row_labels, names),
        centroids=_centroids(results.design["predictors"], rows, fitted),
        eigenvalues=pd.Series(axes.eigenvalues, names, name="eigenvalue"),
        shares=pd.Series(axes.eigenvalues / axes.total, names, name="share"),
        scaling=_SCALINGS[scaling],
    )


def _axis_names(results: RegressionResults, axes: ordination.Axes) -> list[str]:
    """vegan's names are kept for the axes that are vegan's."""
    options = results.options
    geometry = results.design.geometry
    detail = results.estimate.detail
    is_plain = options.scaling in (None, "standardize") and options.terms is None
    is_plain &= not (options.family or detail.ridge or detail.holes or results.serial)
    is_full = is_plain and results.rank >= np.count_nonzero(results.singular_values)
    return [
        *numbered(geometry.name if is_plain else "Component ", axes.constrained),
        *numbered(
            geometry.residual_name if is_full else "Residual ",
            len(axes.eigenvalues) - axes.constrained,
        ),
    ]


def _centroids(coding: Coding, rows: MemoryRows, sites: pd.DataFrame) -> pd.DataFrame:
    weights = np.ones(len(rows)) if rows.block.weights is None else rows.block.weights
    tables = [sites.iloc[:0]]
    for name, factor in zip(
        coding.main_factors, rows.block.predictors.single_factors(), strict=True
    ):
        totals = pd.Series(weights).groupby(factor.codes).sum()
        means = sites.mul(weights, axis=0).groupby(factor.codes).sum().div(totals, axis=0)
        levels = [f"{coding.column_behind(name)}[{coding.levels[name][x]}]" for x in means.index]
        tables.append(means.set_axis(levels))
    return pd.concat(tables)
