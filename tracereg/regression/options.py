"""The arguments of ``fit``, checked against one another."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tracereg.arguments import check_choice, check_integer, check_nonnegative, check_rank
from tracereg.records import record
from tracereg.regression.rules import RULES
from tracereg.regression.scaling import SCALINGS

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster")


@record("regression_options")
class Options:
    """All that is needed to fit other rows in the same way.

    With ``needs_evidence``, a cross-validated fit has to beat rank 0 clearly.
    """

    rank: int | str = "auto"
    threshold: float | None = None
    sigma: float | None = None
    scaling: str | None = None
    ridge: float | str | None = None
    folds: int = 10
    one_se: bool = False
    seed: int = 0
    cov_type: str = "nonrobust"
    needs_evidence: bool = False

    @property
    def cross_validates(self) -> bool:
        chooses = self.rank == "auto" and self.threshold is None
        return self.rank == "cv" or self.ridge == "auto" or bool(self.ridge and chooses)

    def checked(self, most: int) -> Options:
        """With numbers as Python's own. ``most`` is the highest rank that the shape allows."""
        check_choice("scaling", self.scaling, SCALINGS)
        check_choice("cov_type", self.cov_type, COV_TYPES)
        changes: dict[str, Any] = {"folds": check_integer("cv", self.folds, 2)}
        changes["rank"] = check_rank(self.rank, [*RULES, "cv"], most)
        if isinstance(self.ridge, str):
            check_choice("ridge, if not a number,", self.ridge, ["auto"])
        for name in ("threshold", "sigma", "ridge"):
            if (value := getattr(self, name)) is not None and (name, value) != ("ridge", "auto"):
                changes[name] = check_nonnegative(name, value)
        options = replace(self, **changes)
        options._reject_conflicts()
        return options

    def _reject_conflicts(self) -> None:
        rule = RULES.get(str(self.rank))
        if self.threshold is not None and (self.rank != "auto" or self.ridge == "auto"):
            raise ValueError("threshold= sets the rank, so it goes with no rank= or ridge='auto'.")
        if self.ridge and rule and self.rank != "auto":
            raise ValueError(
                f"rank={self.rank!r} is a rule for least squares. With ridge=, pass an integer, or "
                "leave the rank to cross-validation."
            )
        if self.sigma is not None and self.scaling:
            raise ValueError(
                "sigma= is one noise level for all responses, so it takes no scaling=."
            )
        if self.sigma is not None and (self.cross_validates or (rule and not rule.takes_sigma)):
            raise ValueError("sigma= has no effect on this way of choosing the rank. Leave it out.")
