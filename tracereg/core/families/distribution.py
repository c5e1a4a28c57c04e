"""The family of each response, with its parameters.

Three kinds of column are told apart. Each *variable* is one response of a regression, one column
of a table, or the only response of another model. It has one *link*, or linear predictor, and one
*mean*, except that a categorical variable of K levels has K − 1 links and K means.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtri

from tracereg.core.families.binomial import Binomial
from tracereg.core.families.counts import Counts
from tracereg.core.families.family import Family, averaged
from tracereg.core.families.gaussian import Gaussian
from tracereg.core.families.levels import Categorical, Ordinal, indicators
from tracereg.core.rows import Block
from tracereg.linalg.arrays import EPS, Array, Indices, Mask

LINKS = {
    "gaussian": "identity",
    "binomial": "logit",
    "poisson": "log",
    "negbin": "log",
    "ordinal": "logit",
    "categorical": "logit",
}
LEVELLED = ("ordinal", "categorical")
COUNTS = ("poisson", "negbin")
# A mean is averaged over no wider an error of its link, as the normal curve's tail would then rule.
MOST_LINK_VARIANCE = 4.0

AnyFamily: TypeAlias = Binomial | Counts | Gaussian | Ordinal | Categorical
Where: TypeAlias = tuple[slice | Indices, slice | Indices]


class Group(NamedTuple):
    """The variables of one family with equally many levels. The positions of their ``links`` and
    ``means`` are (variables, those of one)."""

    name: str
    size: int
    variables: Indices
    links: Indices
    means: Indices

    @property
    def free_cuts(self) -> int:
        """In a regression, the intercept stands for the first."""
        return self.size - 2 if self.name == "ordinal" else 0


@dataclass(frozen=True, eq=False)
class Part:
    """The cells of one group in a block: their family, their responses, and their variables.

    ``cells``, ``links`` and ``means`` pick them from arrays with those kinds of column.
    """

    group: Group
    family: AnyFamily
    y: Array
    variable: Indices
    cells: Where
    links: Where
    means: Where

    def link_variances(self, variances: Array | None) -> Array | None:
        """The links of a category err together, so their variances alone are of no use."""
        if variances is None or self.group.name == "categorical":
            return None
        return np.minimum(variances[self.links], MOST_LINK_VARIANCE)

    def sums(self, values: Array) -> Array:
        """Of (rows, columns, ...) values, for each of the group's variables."""
        if len(self.variable) == 1 and self.variable.size == len(self.group.variables):
            return values.sum(axis=0)
        order = np.searchsorted(self.group.variables, self.variable[:, 0])
        columns = values.reshape(len(order), int(np.prod(values.shape[1:]))).T
        count = len(self.group.variables)
        sums = np.array([np.bincount(order, column, count) for column in columns], float)
        return sums.T.reshape(count, *values.shape[2:])


@dataclass(frozen=True, eq=False)
class Distribution:
    """Each field has an entry for each variable. A table's last stands for an unseen column.

    Attributes
    ----------
    dispersions, is_given
        α of counts, ρ of a binomial, or a Gaussian's variance; and whether the user fixed it.
    scores, cuts
        The values of any levels, and the cuts between ordinal ones, padded with NaN.
    centres, units
        What a Gaussian variable's link is measured from, and in.
    records
        The log of the greatest count for each unit of exposure. It is infinite for other families.
    has_trials
        Whether the weights of the binomial variables are their trials.
    unit_weight
        What counts as one observation, among any other weights.
    """

    names: tuple[str, ...]
    dispersions: Array
    is_given: Mask
    scores: Array
    cuts: Array
    centres: Array
    units: Array
    records: Array
    has_trials: bool = False
    unit_weight: float = 1.0

    @cached_property
    def sizes(self) -> Indices:
        """The number of each variable's levels, or 0."""
        return np.count_nonzero(~np.isnan(self.scores), axis=1)

    def are(self, *names: str) -> Mask:
        return _among(self.names, names)

    @cached_property
    def link_counts(self) -> Indices:
        return np.where(self.are("categorical"), self.sizes - 1, 1)

    @cached_property
    def mean_counts(self) -> Indices:
        return np.where(self.are("categorical"), self.sizes, 1)

    @cached_property
    def groups(self) -> list[Group]:
        return _groups(self.names, tuple(self.sizes.tolist()))

    def parts(self, block: Block) -> Iterator[Part]:
        """A block without responses has zeros for them."""
        shape = len(block), 1 if block.row is not None else len(self.names)
        y = block.response.array() if block.response.width else np.zeros(shape)
        weights: Array = np.ones((len(block), 1))
        if block.weights is not None:
            weights = block.weights[:, None] / self.unit_weight
        if block.cell_weights is not None:
            weights = weights * block.cell_weights
            y = np.where(weights > 0, y, 0.0)
        every = slice(None)
        for group in self.groups:
            is_all = len(self.groups) == 1
            if block.row is not None:
                variable = block.column_codes[:, None] % len(self.names)
                rows = every if is_all else np.flatnonzero(np.isin(variable, group.variables))
                cells: Where = (rows, every)
                links = means = cells
                variable = variable[rows]
            else:
                variable = group.variables[None]
                links = means = cells = (every, every if is_all else group.variables)
                if group.name == "categorical":
                    links, means = (every, group.links), (every, group.means)
                elif not is_all:
                    links, means = (every, group.links[:, 0]), (every, group.means[:, 0])
            own = weights[cells] if weights.shape == shape else weights
            family = self._family(group, variable, own)
            values = y[cells]
            if group.size:  # The families take the positions of the levels.
                scores = self.scores[:, : group.size - 1][variable]
                values = np.sum(values[..., None] > scores, axis=-1, dtype=float)
            yield Part(group, family, values, variable, cells, links, means)

    def _family(self, group: Group, variable: Indices, weights: Array) -> AnyFamily:
        dispersion = self.dispersions[variable]
        if group.name in COUNTS:
            return Counts(weights, dispersion)
        if group.name == "binomial" and self.has_trials:
            return Binomial(1.0 * (weights > 0), np.where(weights > 0, weights, 1.0), dispersion)
        if group.name == "binomial":
            return Binomial(weights, np.ones((1, 1)), dispersion)
        if group.name == "ordinal":
            cuts = self.cuts[:, : group.size - 1]
            return Ordinal(weights, cuts[variable], self.scores[:, : group.size][variable])
        if group.name == "categorical":
            return Categorical(weights)
        return Gaussian(weights, dispersion, self.centres[variable], self.units[variable])

    def by_cell(self, block: Block, compute: Callable[[Part], Array]) -> Array:
        """(rows, responses), and NaN where a response is missing."""
        values = np.empty((len(block), block.response.width))
        for part in self.parts(block):
            values[part.cells] = compute(part)
        if block.cell_weights is not None:
            values[block.cell_weights == 0] = np.nan
        return values

    def mean_width(self, block: Block) -> int:
        return 1 if block.row is not None else int(self.mean_counts.sum())

    def by_mean(self, block: Block, compute: Callable[[Part], Array]) -> Array:
        values = np.empty((len(block), self.mean_width(block)))
        for part in self.parts(block):
            values[part.means] = compute(part)
        return values

    def means(self, block: Block, eta: Array, variances: Array | None = None) -> Array:
        """With ``variances``, they are averaged over the errors of η."""

        def mean(part: Part) -> Array:
            variance = part.link_variances(variances)
            if variance is None:
                return part.family.mean(eta[part.links])
            ceiling = highest[part.links]
            return averaged(
                lambda link: part.family.mean(np.minimum(link, ceiling)), eta[part.links], variance
            )

        highest = eta if variances is None else self.highest_links(block, eta, variances)
        return self.by_mean(block, mean)

    def highest_links(self, block: Block, eta: Array, variances: Array) -> Array:
        """A count's link may pass its record only as far as the fit is sure of, which is one
        standard error below the estimate. Many zeros among a few large counts give a link a long
        lower tail, and the normal curve mirrors that into means far beyond any that were seen."""
        if block.row is None:
            records = np.repeat(self.records, self.link_counts)
        else:
            records = self.records[block.column_codes, None]
        offset = 0.0 if block.offset is None else block.offset[:, None]
        return np.maximum(records + offset, eta - np.sqrt(variances))

    def probabilities(self, block: Block, eta: Array, variances: Array | None = None) -> Array:
        """Of each level of the ordinal and categorical variables, and of a binomial's failure and
        success: (rows, responses, levels), with NaN for what a variable lacks."""
        shape = len(block), 1 if block.row is not None else len(self.names)
        chances = np.full((*shape, max(self.scores.shape[1], 2)), np.nan)
        for part in self.parts(block):
            if isinstance(part.family, Binomial | Ordinal | Categorical):
                variance = part.link_variances(variances)
                found = averaged(part.family.probabilities, eta[part.links], variance)
                chances[..., : found.shape[-1]][part.cells] = found
        return chances

    def quantiles(self, block: Block, level: Array | float, eta: Array, variances: Array) -> Array:
        """Of new observations with these weights. All are shaped as the links, and so as the means
        of a distribution `of_means`."""
        levels = np.broadcast_to(level, eta.shape)

        def quantile(part: Part) -> Array:
            family = with_one_link(part)
            return family.quantile(levels[part.links], eta[part.links], variances[part.links])

        return self.by_mean(block, quantile)

    def drawn(self, block: Block, eta: Array, rng: np.random.Generator) -> Array:
        return self.quantiles(block, rng.random(eta.shape), eta, np.zeros(eta.shape))

    def observed(self, block: Block) -> Array:
        """The responses on the scale of the means."""

        def observed(part: Part) -> Array:
            if isinstance(part.family, Categorical):
                return indicators(part.y, part.group.size)
            return part.family.observed(part.y)

        values = self.by_mean(block, observed)
        if block.cell_weights is not None:
            values[np.repeat(block.cell_weights == 0, self.mean_counts, axis=1)] = np.nan
        return values

    def deviances(self, block: Block, eta: Array) -> Array:
        return self.by_cell(block, lambda part: part.family.deviance(part.y, eta[part.links]))

    def quantile_residuals(self, block: Block, eta: Array, rng: np.random.Generator) -> Array:
        """Dunn and Smyth's: standard normal if the distribution is right."""

        def residuals(part: Part) -> Array:
            below, at = part.family.steps(part.y, eta[part.links])
            return ndtri(np.clip(below + rng.random(at.shape) * (at - below), EPS, 1 - EPS))

        return self.by_cell(block, residuals)

    def of_means(self) -> Distribution:
        """With a variable for each mean. Each level of a category is then a binary one."""
        old = np.repeat(np.arange(len(self.names)), self.mean_counts)
        is_level = self.are("categorical")[old]
        return replace(
            self,
            names=tuple(np.where(is_level, "binomial", np.array(self.names)[old]).tolist()),
            dispersions=self.dispersions[old],
            is_given=self.is_given[old],
            scores=np.where(is_level[:, None], np.nan, self.scores[old]),
            cuts=self.cuts[old],
            centres=self.centres[old],
            units=self.units[old],
            records=self.records[old],
        )


# Each round of a fit makes new distributions of the same families, and asks these again.


@lru_cache(maxsize=32)
def _among(names: tuple[str, ...], wanted: tuple[str, ...]) -> Mask:
    mask = np.isin(names, wanted)
    mask.flags.writeable = False
    return mask


@lru_cache(maxsize=8)
def _groups(names: tuple[str, ...], sizes: tuple[int, ...]) -> list[Group]:
    is_categorical = _among(names, ("categorical",))
    mean_counts = np.where(is_categorical, sizes, 1)

    def positions(counts: Indices, variables: Indices) -> Indices:
        starts = np.cumsum(counts) - counts
        return starts[variables, None] + np.arange(counts[variables[0]])

    groups = []
    for name, size in dict.fromkeys(zip(names, sizes, strict=True)):
        variables = np.flatnonzero(_among(names, (name,)) & np.equal(sizes, size))
        links = positions(mean_counts - is_categorical, variables)
        groups.append(Group(name, size, variables, links, positions(mean_counts, variables)))
    return groups


def with_one_link(part: Part) -> Family:
    """The family of a part that is known not to be categorical."""
    assert not isinstance(part.family, Categorical)
    return part.family
