"""The labels of a fit with a family, and its lines in the summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracereg.core.estimate import FamilyFit, OutOfRange
from tracereg.core.families.distribution import COUNTS, LINKS, Distribution
from tracereg.core.families.shapes import are_learned
from tracereg.core.options import Options
from tracereg.formula.coding import Coding
from tracereg.linalg.arrays import Array
from tracereg.report import Line, number
from tracereg.results.labelling import labels_of

# A Pearson statistic of more than this for each degree of freedom is worth a note.
_OVERDISPERSED = 1.5


def levels_of(response: Coding, position: int) -> list[Hashable]:
    """Of one response; 0 and 1 for a binomial one that came as numbers."""
    if not response.levels:
        return [0, 1]
    return response.levels.get(response.variables[position], [0, 1])


class Labels(NamedTuple):
    """Of a regression's links and means. Those of a category name its levels."""

    links: pd.Index
    means: pd.Index

    @classmethod
    def of(cls, response: Coding, family: Distribution | None) -> Labels:
        if family is None or not family.are("categorical").any():
            return cls(response.names, response.names)
        links: list[Hashable] = []
        means: list[Hashable] = []
        for position, label in enumerate(response.names):
            if family.names[position] == "categorical":
                own = [f"{label}[{level}]" for level in levels_of(response, position)]
                links += own[1:]
                means += own
            else:
                links.append(label)
                means.append(label)
        return cls(labels_of(links), labels_of(means))


def family_lines(
    fit: FamilyFit, options: Options, used: slice, df_resid: float, response: Coding
) -> Iterator[Line]:
    """``used`` picks the variables that are real. ``df_resid`` is that of all together."""
    distribution = fit.distribution
    counts = Counter(distribution.names[used])
    described = [
        f"{name} ({LINKS[name]})" + f" for {count:,}" * (len(counts) > 1)
        for name, count in counts.items()
    ]
    if len(distribution.names) == 1 and "binomial" in counts and response.levels:
        described.append(f"success is {levels_of(response, 0)[1]!r}")
    yield Line("Family", ", ".join(described))
    yield Line(
        "Deviance",
        f"{number(fit.deviances.sum())} of {number(fit.null_deviances.sum())} about a constant",
    )
    yield Line("Dispersion", "; ".join(_dispersions(fit, options, used, df_resid)) or "none")


def _dispersions(fit: FamilyFit, options: Options, used: slice, df_resid: float) -> Iterator[str]:
    distribution = fit.distribution
    is_set = (are_learned(distribution, options) | distribution.is_given)[used]
    dispersions = distribution.dispersions[used]
    are_counts = distribution.are(*COUNTS)[used] & is_set
    are_shares = distribution.are("binomial")[used] & is_set
    if are_counts.any():
        yield f"variance = mean + alpha mean^2, alpha {_typical(dispersions[are_counts])}"
    if are_shares.any():
        yield f"correlation of trials {_typical(dispersions[are_shares])}"
    if distribution.are("gaussian")[used].any():
        yield "see .dispersion for the Gaussian variances"
    if np.isfinite(ratio := pearson_ratio(fit, options, used, df_resid)):
        yield f"held at 1, where Pearson's estimate is {number(ratio, 3)}"


def _typical(values: Array) -> str:
    if np.ptp(values) < 0.005:
        return f"{np.median(values):.2f}"
    return f"{np.median(values):.2f} (from {values.min():.2f} to {values.max():.2f})"


def pearson_ratio(fit: FamilyFit, options: Options, used: slice, df_resid: float) -> float:
    """Of the variables whose variance was held at the Poisson's or the binomial's; else NaN."""
    distribution = fit.distribution
    with_trials = distribution.are("binomial") & distribution.has_trials
    could_vary = distribution.are("poisson") | with_trials
    is_held = (could_vary & ~are_learned(distribution, options))[used]
    if not (is_held.any() and df_resid > 0):
        return np.nan
    return float(fit.pearson[used][is_held].sum() / (df_resid * is_held.mean()))


def overdispersion_notes(ratio: float) -> Iterator[str]:
    if ratio > _OVERDISPERSED:
        yield (
            f"The residuals vary {number(ratio, 2)} times as much as the family allows, so its "
            "errors are too small. The default fit learns the dispersion."
        )


def range_notes(found: OutOfRange | None) -> Iterator[str]:
    if found is None:
        return
    share = f"{found.share:.0%}" if found.share >= 0.005 else "Some"
    if found.kind == "counts":
        yield f"{share} of the fitted counts are negative. Use family='negbin' or 'poisson'."
    else:
        yield (
            f"{share} of the fitted shares lie outside 0 to 1. Use family='binomial', with "
            "trials= unless they are all 0 or 1."
        )
