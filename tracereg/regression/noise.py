"""How large a singular value the residuals say that noise alone can give.

Once r components are kept, what is left of the projected response is, if it is all noise, k − r
independent rows with the residuals' covariance outside those components. Its largest singular value
is judged twice: against that covariance as a whole, and against the residual variance along the
component itself, which sees a weak signal that lies where there is little noise.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.edges import Edge, coloured_edge, largest_root_tail, white_edge
from tracereg.regression.spectrum import Spectrum

# The chance that each of the two judgements keeps a component of pure noise.
LEVEL = 0.01
# Above this many residual cells, eigenvalues are computed only for components in doubt.
_CHEAP = 20_000


@dataclass(frozen=True)
class Null:
    """The law of the next squared singular value, in units estimated on ``df``."""

    edge: Edge
    df: float

    def threshold(self) -> float:
        return float(np.sqrt(self.edge.quantile(LEVEL, self.df)))


def _rescaled(edge: Edge, variance: float, df: float) -> Null:
    return Null(Edge(edge.mean * variance, edge.variance * variance**2), df)


def threshold(spectrum: Spectrum, kept: int) -> float:
    """The value that the next singular value must reach."""
    rows, columns, df = spectrum.k - kept, spectrum.q - kept, spectrum.df
    if spectrum.values[kept] <= spectrum.floor or spectrum.rss[-1] <= spectrum.floor**2:
        return spectrum.floor
    if spectrum.scaling_name == "whiten":
        return _whitened_threshold(rows, columns, df)
    along = _variance_along(spectrum, kept)
    # Relative to the variance along the component, white noise reaches higher than any other.
    bound = np.sqrt(along * white_edge(rows, columns).quantile(LEVEL, df))
    if bound < spectrum.floor or (
        spectrum.residual.size > _CHEAP and spectrum.values[kept] > bound
    ):
        return max(bound, spectrum.floor)
    return max(min(null.threshold() for null in nulls(spectrum, kept)), spectrum.floor)


def nulls(spectrum: Spectrum, kept: int) -> tuple[Null, Null]:
    """The two judgements: by the whole covariance, and by the variance along the component."""
    rows, df = spectrum.k - kept, spectrum.df
    sample = _eigenvalues(spectrum, kept)
    edge, shares = coloured_edge(rows, _population(sample, df, _spikes(sample, df)))
    overall = Null(edge, df / (shares @ shares))
    smooth = _population(sample, df, 0)
    edge, shares = coloured_edge(rows, smooth)
    # The shares are also how the top direction of noise spreads over the eigenvectors.
    return overall, _rescaled(edge, _variance_along(spectrum, kept) / (shares @ smooth), df)


def noise_level(spectrum: Spectrum) -> float:
    """The expected largest singular value of the projected noise."""
    if not spectrum.k or spectrum.rss[-1] <= spectrum.floor**2:
        return 0.0
    sample, damping = _eigenvalues(spectrum, 0), spectrum.damping
    variances = _population(sample, spectrum.df, _spikes(sample, spectrum.df))
    rows = round(np.sum((damping / damping[0]) ** 2))
    return float(damping[0] * np.sqrt(coloured_edge(rows, variances)[0].mean))


def _variance_along(spectrum: Spectrum, component: int) -> float:
    along = spectrum.residual @ spectrum.right(component + 1, component)[:, 0]
    return max(float(along @ along), spectrum.floor**2 / 1e6) / spectrum.df


def _eigenvalues(spectrum: Spectrum, kept: int) -> Array:
    """The q − kept eigenvalues of the residual covariance outside the kept components."""
    residual, right = spectrum.residual, spectrum.right(kept)
    inside, products = residual @ right, np.zeros((len(residual), len(residual)))
    for columns in chunks(residual.shape[1], len(residual), least=len(residual)):
        block = residual[:, columns] - inside @ right[columns].T if kept else residual[:, columns]
        products += block @ block.T
    values = np.zeros(spectrum.q - kept)
    found = np.linalg.eigvalsh(products)[::-1][: min(len(values), spectrum.df)]
    values[: len(found)] = np.maximum(found, spectrum.floor**2 / 1e6) / spectrum.df
    return values


def _spikes(sample: Array, df: int) -> int:
    """How many leading eigenvalues each stand clear of white noise with the rest's variance."""
    rest = np.cumsum(sample[::-1])[::-1]
    most = min(min(df, len(sample)) - 2, (df + 1) // 2)
    for count in range(most):
        rows, columns = df - count, len(sample) - count
        cells = (rows - 1) * (columns - 1)
        if sample[count] <= rest[count + 1] / cells * white_edge(rows, columns).quantile(
            LEVEL, cells
        ):
            return count
    return max(most, 0)


def _population(sample: Array, df: int, spikes: int) -> Array:
    """Sample eigenvalues are too spread out. All but the spikes are drawn to their mean until
    their sum of squares meets its unbiased estimate."""
    rows = df - spikes
    bulk = sample[spikes:] * (df / rows)
    total, spread = bulk.sum(), bulk - bulk.mean()
    if rows > 1 and spread.any():
        squares = rows**2 / ((rows - 1) * (rows + 2)) * (bulk @ bulk - total**2 / rows)
        share = np.clip((squares - total**2 / len(bulk)) / (spread @ spread), 0, 1)
        bulk = bulk.mean() + np.sqrt(share) * spread
    return np.r_[np.maximum(sample[:spikes] - total / df, bulk[0]), bulk]


def _whitened_threshold(rows: int, columns: int, df: int) -> float:
    """Whitened singular values are canonical correlations, whose law is free of the covariance."""
    low, high = -40.0, 40.0
    for _ in range(40):
        middle = (low + high) / 2
        is_above = largest_root_tail(np.exp(middle), rows, columns, df) < 2 * LEVEL
        low, high = (low, middle) if is_above else (middle, high)
    return float(np.sqrt(df * np.exp(high)))
