"""The ``family=`` and ``trials=`` arguments of the models."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tracereg.arguments import listing, suggestion
from tracereg.core.families.distribution import LINKS
from tracereg.data.containers import library_of
from tracereg.data.table import key_of
from tracereg.data.types import UserData

_OF_STATSMODELS = {
    "Gaussian": "gaussian",
    "Binomial": "binomial",
    "Poisson": "poisson",
    "NegativeBinomial": "negbin",
}


class Named(NamedTuple):
    """A family, with the α that a negative binomial of statsmodels fixes."""

    name: str
    dispersion: float | None = None


@dataclass(frozen=True)
class Families:
    """``given`` is one family for all responses, a mapping from some of them, or a list for all."""

    given: UserData = "gaussian"
    trials: UserData = None

    @property
    def differ(self) -> bool:
        return isinstance(self.given, Mapping | list | tuple)

    @property
    def are_gaussian(self) -> bool:
        return not self.differ and _named(self.given).name == "gaussian"

    @property
    def per_trial(self) -> bool:
        return self.trials is not None

    def weights(self, weights: UserData) -> UserData:
        """The trials, if there are any."""
        if self.trials is None:
            return weights
        if self.differ or _named(self.given).name != "binomial":
            raise ValueError("trials= belongs to family='binomial'.")
        if weights is not None:
            raise ValueError("The weights of a binomial are its trials. Give only one of the two.")
        return self.trials

    def of(self, labels: Sequence[Hashable]) -> list[Named]:
        """For these responses. Those that a mapping leaves out are Gaussian."""
        if not self.differ:
            return [_named(self.given)] * len(labels)
        if not isinstance(self.given, Mapping):
            if len(self.given) != len(labels):
                raise ValueError(
                    f"family lists {len(self.given)} families for {len(labels)} responses."
                )
            return list(map(_named, self.given))
        keys = list(map(key_of, labels))
        named = {key_of(label): _named(family) for label, family in self.given.items()}
        if unknown := named.keys() - set(keys):
            key = min(unknown)
            raise ValueError(
                f"family names {key!r}, but the responses are {listing(map(repr, keys))}."
                f"{suggestion(key, keys[:5000])}"
            )
        return [named.get(key, Named("gaussian")) for key in keys]


GAUSSIAN = Families()


def _named(family: UserData) -> Named:
    if isinstance(family, str) and family.lower() in LINKS:
        return Named(family.lower())
    if library_of(family) != "statsmodels" or not hasattr(family, "link"):
        hint = suggestion(family, LINKS) if isinstance(family, str) else ""
        raise ValueError(
            f"A family must be one of {', '.join(map(repr, LINKS))}, or an instance from "
            f"statsmodels such as sm.families.Poisson(), not {family!r}.{hint}"
        )
    kind = type(family).__name__
    link = type(family.link).__name__.lower()
    name = _OF_STATSMODELS.get(kind, "")
    if link != LINKS.get(name):
        raise ValueError(
            f"Of statsmodels' families, {listing(_OF_STATSMODELS)} can be fitted with their "
            f"default links, but not {kind} with the {link} link."
        )
    return Named(name, float(family.alpha) if name == "negbin" else None)
