"""How much deviance a fit leaves, beside a constant for each variable."""

from __future__ import annotations

from functools import partial
from operator import add

import numpy as np

from tracereg.core.families.binomial import Binomial
from tracereg.core.families.counts import Counts
from tracereg.core.families.distribution import Distribution, with_one_link
from tracereg.core.families.gaussian import Gaussian
from tracereg.core.families.totals import Totals, start_from
from tracereg.core.rows import Block, Rows, in_chunks
from tracereg.linalg.arrays import EPS, Array, divide_or_zero

_MOST_STEPS = 50
_LONGEST_STEP = 3.0
_SETTLED = 1e-9
_ROUNDING = 1e-7
# A mean within exp(−20) of the end of its range.
_END = 20.0


def fit_sums(distribution: Distribution, block: Block, eta: Array) -> Array:
    """For each variable: its deviance, its log-likelihood, the sum of its squared Pearson
    residuals, and how many of its means are at the end of their range."""
    sums = np.zeros((4, len(distribution.names)))
    for part in distribution.parts(block):
        family = part.family
        own = eta[part.links]
        terms = np.zeros((4, *part.y.shape))
        terms[0] = family.deviance(part.y, own)
        terms[1] = family.log_likelihood(part.y, own)
        if isinstance(family, Binomial | Counts):
            score, information = family.derivatives(part.y, own, 0.0, expected=True)
            terms[2] = divide_or_zero(score**2, information)
        if not isinstance(family, Gaussian):
            sizes = -own if isinstance(family, Counts) else np.abs(own)
            terms[3] = sizes.reshape(*part.y.shape, -1).max(axis=-1) * (family.weights > 0) > _END
        sums[:, part.group.variables] = [part.sums(term) for term in terms]
    return sums


def constant_links(links: Array, block: Block) -> Array:
    """(rows, links), with any offset."""
    eta = links[None] if block.row is None else links[block.column_codes, None]
    offset = np.zeros(len(block)) if block.offset is None else block.offset
    return eta + offset[:, None]


def null_deviances(rows: Rows, distribution: Distribution, totals: Totals) -> Array:
    """Of each variable at its best constant, with the offset and the dispersions of the fit.

    That of a variable with only one outcome is 0, though no finite constant reaches it.
    """
    distribution, links = start_from(totals, distribution, smoothing=EPS**0.5)
    # An offset, or weights that depend on the mean, leave the constants to be found by Newton.
    for _ in range(_MOST_STEPS):
        deviances, score, information = rows.reduce(
            in_chunks(partial(_null_sums, distribution, links)), add
        )
        moves = np.clip(divide_or_zero(score, information), -_LONGEST_STEP, _LONGEST_STEP)
        if moves @ score <= _SETTLED * (1 + deviances.sum()):
            break
        links = links + np.repeat(moves, distribution.link_counts)
    return np.where(deviances > _ROUNDING * (1 + totals.cells), deviances, 0.0)


def _null_sums(distribution: Distribution, links: Array, block: Block) -> Array:
    eta = constant_links(links, block)
    sums = np.zeros((3, len(distribution.names)))
    for part in distribution.parts(block):
        sums[0, part.group.variables] = part.sums(part.family.deviance(part.y, eta[part.links]))
        if part.group.name != "categorical":
            found = with_one_link(part).derivatives(part.y, eta[part.links], 0.0)
            sums[1:, part.group.variables] = [part.sums(term) for term in found]
    return sums
