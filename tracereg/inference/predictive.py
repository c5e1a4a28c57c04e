"""Intervals for the means and for new observations of a fit with a family."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from tracereg.core.estimate import D, Estimate
from tracereg.core.families.distribution import Distribution, with_one_link
from tracereg.core.rows import Block
from tracereg.estimates.regression import RegressionDetail
from tracereg.linalg.arrays import EPS, Array
from tracereg.linalg.columns import Columns

_NUDGE = 1e-5


@dataclass(frozen=True, eq=False)
class Predictive:
    """Each mean's link is normal, or t with ``df``. That of a category's level is its log odds."""

    distribution: Distribution
    block: Block
    links: Array
    variances: Array
    df: float

    @classmethod
    def of(cls, estimate: Estimate[D], block: Block, variances: Array, df: float) -> Predictive:
        """``variances`` are those of the estimate's links, and the block has the new weights."""
        assert estimate.family is not None
        distribution = estimate.family.distribution
        block = replace(block, response=Columns.empty(len(block)), cell_weights=None)
        eta = estimate.predict(block)
        links, of_links = np.empty((2, len(block), distribution.mean_width(block)))
        for number, part in enumerate(distribution.parts(block)):
            if part.group.name != "categorical":
                links[part.means] = eta[part.links]
                of_links[part.means] = variances[part.links]
                continue
            assert isinstance(estimate.detail, RegressionDetail)
            posterior = estimate.detail.posterior
            assert posterior is not None
            chances = part.family.mean(eta[part.links])
            links[part.means] = special.logit(np.clip(chances, EPS, 1 - EPS))
            of_links[part.means] = posterior.log_odds_variances(number, block.design, chances)
        return cls(distribution.of_means(), block, links, of_links, df)

    def _means(self, links: Array) -> Array:
        return self.distribution.means(self.block, links)

    @property
    def of_mean(self) -> Array:
        """The variance of each mean, by the delta method."""
        rise = self._means(self.links + _NUDGE) - self._means(self.links - _NUDGE)
        return (rise / (2 * _NUDGE)) ** 2 * self.variances

    @property
    def of_noise(self) -> Array:
        return self.distribution.by_mean(
            self.block, lambda part: with_one_link(part).variance(self.links[part.links])
        )

    def limit(self, level: float, obs: bool) -> Array:
        if obs:
            return self.distribution.quantiles(self.block, level, self.links, self.variances)
        return self._means(self.links + special.stdtrit(self.df, level) * np.sqrt(self.variances))
