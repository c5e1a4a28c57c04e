"""Studies of a regression's terms: the partition of its variance, and forward selection."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from tracereg.formula.coding import Coding
from tracereg.inference.spans import Submodel, Submodels
from tracereg.linalg.arrays import TIED, Mask
from tracereg.report.plots import terms as plots
from tracereg.results.anova import AnovaFrame

if TYPE_CHECKING:
    from matplotlib.axes import Axes

M = TypeVar("M")

_COLUMNS = ("df", "rsquared", "rsquared_adj", "F", "pvalue")


class Partition(AnovaFrame):
    """A row for each fraction of the variance, and for the residual."""

    @property
    def totals(self) -> pd.DataFrame:
        """What each group, and each union of groups, explains when the others are ignored."""
        return pd.DataFrame.from_dict(self.attrs["totals"], "index", columns=list(_COLUMNS))

    def plot(self, ax: Axes | None = None) -> Axes:  # type: ignore[override]
        """Draw the adjusted fractions in a Venn diagram; return the axes."""
        members = self.attrs["members"]
        shares = self["rsquared_adj"].to_numpy()
        fractions = dict(zip(members, shares[: len(members)], strict=True))
        return plots.venn(self.attrs["groups"], fractions, shares[-1], ax)


def partition(models: Submodels, groups: Mapping[str, Mask], shuffling: str) -> Partition:
    """A fraction belongs to all of some groups and to none of the others. It follows from what
    the unions explain, by inclusion and exclusion."""
    names = list(groups)
    columns = np.array(list(groups.values()))
    everyone = range(len(names))
    subsets = [x for size in range(len(names) + 1) for x in combinations(everyone, size)]
    fits = {subset: models.fit(columns[list(subset)].sum(axis=0) > 0) for subset in subsets}
    whole = fits[subsets[-1]]
    if np.isnan(whole.rsquared_adj):
        raise ValueError(
            "Together the groups leave no residual degrees of freedom. Use fewer terms."
        )

    def without(subset: tuple[int, ...]) -> Submodel:
        return fits[tuple(x for x in everyone if x not in subset)]

    rows = {}
    for subset in subsets[1:]:
        parts = [x for x in subsets if set(x) <= set(subset)]
        signs = [-((-1) ** (len(subset) - len(part))) for part in parts]
        shares = np.array(signs) @ [(without(x).rsquared, without(x).rsquared_adj) for x in parts]
        row = [np.nan, *shares, np.nan, np.nan]
        if len(subset) == 1:
            others = without(subset)
            row[0] = whole.df - others.df
            row[3:] = models.test(models.fit(columns[subset[0]], others), others)
        rows[" & ".join(names[x] for x in subset)] = row
    projection = models.spectrum.projection
    if projection.covariate_rank:
        share = 1 - models.unexplained
        rows["Conditions"] = [projection.covariate_rank, share, share, np.nan, np.nan]
    left = models.unexplained - np.array([whole.rsquared, whole.rsquared_adj])
    rows["Residual"] = [projection.df + projection.rank - whole.df, *left, np.nan, np.nan]

    table = Partition(list(rows.values()), list(rows), _COLUMNS)
    table.attrs = {
        "notes": [f"Each group alone is tested after the others; {shuffling}."],
        "groups": names,
        "members": subsets[1:],
        "totals": {
            " + ".join(names[x] for x in subset): (
                fit.df,
                fit.rsquared,
                fit.rsquared_adj,
                *(models.test(fit, fits[()]) if len(subset) in (1, len(names)) else [np.nan] * 2),
            )
            for subset, fit in list(fits.items())[1:]
        },
    }
    return table


@dataclass(frozen=True, eq=False, repr=False)
class Steps(Generic[M]):
    """The ``terms`` in order of entry, a ``table`` of the steps, and the ``model`` of them."""

    terms: list[str]
    table: pd.DataFrame
    model: M

    def __repr__(self) -> str:
        return repr(self.table)


class Entered(NamedTuple):
    terms: list[int]
    table: pd.DataFrame


def forward(models: Submodels, coding: Coding, alpha: float, shuffling: str) -> Entered:
    """Blanchet, Legendre and Borcard's selection. All terms together must be significant. The one
    that most raises the adjusted R² then enters, if it is significant, until that is higher than
    it is for all terms. An interaction waits for the terms inside it.

    The ceiling guards against a term that is significant only as the best of many. So a term may
    cross it, as the last, on evidence that allows for that choice.
    """
    term_of = coding.term_of
    current = models.fit(term_of < 0)
    whole = models.fit(term_of >= 0)
    if np.isnan(whole.rsquared_adj):
        raise ValueError(
            "step() compares with the fit of all terms, which leaves no residual degrees of "
            "freedom here. Use fit(sparse=True)."
        )
    pvalue = models.test(whole, current)[1]
    notes = [f"All terms: adjusted R2 {whole.rsquared_adj:.3f}, p = {pvalue:.3g}; {shuffling}."]
    reason = "" if pvalue <= alpha else "all terms together are not significant"
    terms = list(map(set, coding.terms))
    waiting = list(range(len(terms)))
    rows = {}

    def adds_signal(others: list[int], given: Submodel) -> bool:
        if not given.df:  # This is the test of all terms, which has been passed.
            return True
        together = models.fit(np.isin(term_of, others), given)
        return models.test(together, given)[1] <= alpha

    while waiting and not reason:
        ready = [x for x in waiting if not any(terms[other] < terms[x] for other in waiting)]
        fits = {term: models.fit(term_of == term, current) for term in ready}
        term = max(ready, key=lambda x: fits[x].rsquared_adj)
        fit = fits[term]
        name = coding.term_names[term]
        crosses = fit.rsquared_adj * TIED > whole.rsquared_adj
        if fit.rsquared_adj <= current.rsquared_adj:
            reason = "no other term raises the adjusted R2"
        elif (test := models.test(fit, current))[1] > alpha:
            reason = f"{name} has p = {test[1]:.3g}"
        elif crosses and test[1] * len(ready) > alpha and not adds_signal(waiting, current):
            reason = f"{name} would exceed that R2, with p = {test[1]:.3g} as best of {len(ready)}"
        else:
            rows[term] = (fit.df - current.df, fit.rsquared, fit.rsquared_adj, *test)
            waiting.remove(term)
            current = fit
            if crosses and waiting:
                reason = "the adjusted R2 has passed that of all terms"
    table = AnovaFrame(list(rows.values()), [coding.term_names[x] for x in rows], _COLUMNS)
    table.attrs["notes"] = [*notes, f"Stopped, as {reason or 'every term has entered'}."]
    return Entered(list(rows), table)
