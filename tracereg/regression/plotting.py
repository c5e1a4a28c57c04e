"""The plot methods of regression results, which hand labelled tables to the report layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import check_choice, check_integer
from tracereg.formula import Coding
from tracereg.linalg.aliasing import column_norms
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns, Product
from tracereg.linalg.lowrank import left_singular
from tracereg.regression.labelled import LabelledFit
from tracereg.regression.rows import PREDICTORS
from tracereg.report.plots import canvas, matrices, ordination, regression


class Plots(LabelledFit):
    """Each method draws on ``ax``, or on a new figure, and returns the axes."""

    def plot_spectrum(self, ax: Any = None) -> Any:
        """Plot the singular values, each with the threshold that it faced, and the noise level."""
        steps = np.asarray(self._fit.choice.evidence.get("threshold", []))
        steps = steps[np.isfinite(steps)]
        cut = steps if len(set(steps)) > 1 else self.threshold
        return matrices.spectrum(self.singular_values, self.rank, cut, self.noise_level, ax)

    def plot_cv(self, ax: Any = None) -> Any:
        """Plot the cross-validation error of each rank, with one standard error."""
        if not self._fit.folds:
            raise ValueError(
                "This fit was not cross-validated. Use fit(rank='cv') or ridge='auto'."
            )
        return regression.cv_curve(self.selection, ax)

    def plot_coefficients(self, ax: Any = None) -> Any:
        """Plot the low-rank coefficients as a heat map."""
        table = self.matrix.rename_axis(index="Predictor", columns="Response")
        return matrices.heat_map(table, "Coefficient", ax)

    def plot_loadings(self, components: Sequence[int] | None = None, ax: Any = None) -> Any:
        """Plot each response's loading on these components, by default up to the first four."""
        chosen = range(1, min(self.rank, 4) + 1) if components is None else components
        numbers = [check_integer("A component", x, 1, self.rank) for x in chosen]
        return regression.loadings(self.loadings[numbers], ax)

    def plot_residuals(self, kind: str = "fitted", ax: Any = None) -> Any:
        """Plot residuals, each response's at unit variance.

        ``kind`` is "fitted" (against fitted values), "qq" (against normal quantiles) or "leverage"
        (each row's residual distance against its leverage).
        """
        check_choice("kind", kind, ("fitted", "qq", "leverage"))
        rows = self._require_training("plot_residuals()").in_memory("plot_residuals()")
        if kind == "leverage":
            return regression.leverage(self.get_influence(), ax)
        resid = self.resid.mul(1 if rows.weights is None else np.sqrt(rows.weights), axis=0)
        resid = resid / np.sqrt((resid**2).mean()).replace(0, np.nan)
        if kind == "qq":
            return regression.normal_quantiles(resid.to_numpy(), ax)
        fitted = self.fittedvalues
        fitted = fitted - fitted.mean()
        fitted /= np.where((deviations := self._fit.goodness.deviations) > 0, deviations, np.nan)
        return regression.against_fitted(fitted.to_numpy(), resid.to_numpy(), ax)

    def plot_triplot(
        self, components: tuple[int, int] = (1, 2), labels: int = 12, ax: Any = None
    ) -> Any:
        """Plot rows, responses and predictors in the plane of two components.

        Rows are placed by their responses. Response arrows are covariances with the components, and
        predictor arrows correlations; factor levels stand at the centroid of their rows. At rank 1
        the second axis is the first principal component of the residuals. Only the ``labels``
        longest arrows of each kind are drawn.
        """
        rows = self._require_training("plot_triplot()").in_memory("plot_triplot()")
        if not self.rank:
            return canvas.say(canvas.axes(ax), "Rank 0: there are no components to plot.")
        scores, points, loadings, titles = self._plane(components)
        unit = scores.std(axis=0) + np.finfo(float).tiny
        arrows, centroids = _predictors(
            self._design[PREDICTORS], rows[PREDICTORS], scores, points / unit
        )
        responses = pd.DataFrame(loadings * unit, self._responses)
        points = pd.DataFrame(points / unit, rows.kept_index)
        return ordination.triplot(points, responses, arrows, centroids, titles, labels, ax)

    def _plane(self, components: tuple[int, int]) -> tuple[Array, Array, Array, list[str]]:
        """On two axes: the scores, the rows placed by their responses, loadings, and titles."""
        if len(components) != 2:
            raise ValueError(f"components must be two numbers, not {components!r}.")
        deviations = self._fit.goodness.deviations
        units = np.where(deviations > 0, deviations, 1) if self._fit.options.scaling else 1.0
        resid = np.nan_to_num(self.resid.to_numpy()) / units
        scores, loadings = self.scores.to_numpy(), (self.loadings.to_numpy().T / units).T
        points = scores + resid @ np.linalg.pinv(loadings).T
        titles = [f"Component {n} ({x:.1%})" for n, x in self.rsquared_by_component.items()]
        if self.rank == 1:
            left, values = left_singular(resid)
            scores, points = (np.c_[x, left[:, 0] * values[0]] for x in (scores, points))
            loadings = np.c_[loadings, resid.T @ left[:, 0] / (values[0] or 1)]
            share = (
                values[0] ** 2
                / (values @ values or 1)
                * (1 - self.rsquared - self.rsquared_condition)
            )
            titles.append(f"Residual component 1 ({share:.1%})")
        axes = [check_integer("A component", x, 1, len(titles)) - 1 for x in components]
        return scores[:, axes], points[:, axes], loadings[:, axes], [titles[x] for x in axes]


def _predictors(
    coding: Coding, columns: Columns, scores: Array, points: Array
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The correlations of numeric columns with the scores, and the centroids of factor levels."""
    factors = iter(coding.main_factors)
    is_numeric, centroids = np.ones(columns.width, bool), []
    for span, block in columns.spans():
        if isinstance(block, Product) and len(block.factors) == 1:
            name, is_numeric[span] = next(factors), False
            means = pd.DataFrame(points).groupby(block.factors[0]).mean()
            centroids.append(
                means.set_axis(
                    [f"{coding.column_behind(name)} {coding.levels[name][x]}" for x in means.index]
                )
            )
    x, y = (values - values.mean(axis=0) for values in (columns.dense(), scores))
    sizes = np.outer(column_norms(x), column_norms(y))
    arrows = pd.DataFrame(x.T @ y / np.where(sizes > 0, sizes, np.inf), coding.names)[is_numeric]
    return arrows, pd.concat(centroids) if centroids else pd.DataFrame(np.empty((0, 2)))
