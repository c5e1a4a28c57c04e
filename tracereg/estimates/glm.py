"""The errors of a regression with a family: a Gaussian posterior for each variable."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array, Indices
from tracereg.linalg.columns import Columns, chunks
from tracereg.linalg.grams import quadratic_forms


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A row's are a 1 if there is an intercept, and then ``(row - centre) @ transform``."""

    intercept: bool
    centre: Array
    transform: Array

    @property
    def width(self) -> int:
        return self.intercept + self.transform.shape[1]

    def of_rows(self, design: Columns, rows: slice = slice(None)) -> Array:
        centred = design.read(rows, self.centre)
        coordinates = np.ones((len(centred), self.width))
        coordinates[:, self.intercept :] = centred @ self.transform
        return coordinates

    def of_params(self) -> Array:
        """Of the rows whose predictions are the intercept and the coefficients of ``[Z X]``."""
        if not self.intercept:
            return self.transform
        slopes = np.pad(self.transform, [(0, 0), (1, 0)])
        return np.vstack([np.r_[1, -self.centre @ self.transform], slopes])


@dataclass(frozen=True, eq=False)
class Posterior:
    """For each group of variables, the positions of their ``links``, (variables, m), and the
    ``covariances`` of their coefficients, (variables, m, m, coordinates, coordinates).

    ``df`` are those of the t distribution, and ``used_df`` the effective number of slopes.
    """

    coordinates: Coordinates
    links: list[Indices]
    covariances: list[Array]
    df: float
    used_df: float

    def variances(self, coordinates: Array) -> Array:
        """Of each link at these coordinates."""
        variances = np.empty((len(coordinates), sum(links.size for links in self.links)))
        for links, cov in zip(self.links, self.covariances, strict=True):
            variances[:, links] = quadratic_forms(coordinates, np.einsum("jkkab->jkab", cov))
        return np.maximum(variances, 0)

    def variances_at(self, design: Columns) -> Array:
        parts = list(chunks(design.length, design.width, least=256)) or [slice(0)]
        return np.vstack([self.variances(self.coordinates.of_rows(design, x)) for x in parts])

    def log_odds_variances(self, group: int, design: Columns, chances: Array) -> Array:
        """For a categorical group, those of the logits of these (rows, variables, K) chances."""
        cov = quadratic_forms(self.coordinates.of_rows(design), self.covariances[group])
        gradients = np.eye(chances.shape[-1])[:, 1:] - chances[..., None, 1:]
        gradients /= np.maximum(1 - chances, np.finfo(float).eps)[..., None]
        return np.maximum(np.sum((gradients @ cov) * gradients, axis=-1), 0)
