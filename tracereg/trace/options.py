"""The options of ``fit`` that the three designs share, checked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tracereg.arguments import check_choice, check_integer, check_nonnegative, check_rank
from tracereg.bilinear.ranks import Request
from tracereg.formula import Formula, Part
from tracereg.formula.containers import numeric_array
from tracereg.linalg.arrays import Array
from tracereg.trace.closed_form import Rule


@dataclass(frozen=True)
class Options:
    method: str
    rank: Any
    threshold: float | None
    shrink: bool
    maxiter: int
    progress: bool

    def check(self, most: int, **closed_form_only: Any) -> None:
        check_choice("method", self.method, ("refined", "spectral"))
        check_rank(self.rank, ("auto", "klopp"), most)
        check_integer("maxiter", self.maxiter, 1)
        if self.threshold is not None:
            check_nonnegative("threshold", self.threshold)
            if self.rank != "auto":
                raise ValueError("Give either rank or threshold, not both.")
        given = [name for name, value in closed_form_only.items() if value is not None]
        given += ["rank='klopp'"] if self.rank == "klopp" else []
        if given and not self.spectral:
            raise ValueError(f"{given[0]} belongs to the closed form. Add method='spectral'.")

    @property
    def spectral(self) -> bool:
        return self.method == "spectral"

    @property
    def rule_name(self) -> str:
        if self.threshold is not None:
            return "threshold"
        return self.rank if isinstance(self.rank, str) else "fixed"

    @property
    def _fixed_rank(self) -> int | None:
        return None if isinstance(self.rank, str) else int(self.rank)

    def rule(self) -> Rule:
        return Rule(self._fixed_rank, self.threshold, 2.0 if self.rank == "klopp" else 1.0)

    def request(self, n: int, mu: float) -> Request:
        """A threshold stands for the penalty that it implies in the closed form."""
        penalty = None if self.threshold is None else n * (self.threshold / mu) ** 2
        return Request(self._fixed_rank, penalty, bool(self.shrink), self.maxiter, self.progress)


def in_order(name: str, value: Any, labels: pd.Index) -> Array:
    """Numbers for each label along each axis: matched by label where they have the same ones."""
    if isinstance(value, pd.Series | pd.DataFrame):
        if all(set(axis) == set(labels) for axis in value.axes):
            value = value.loc[labels] if value.ndim == 1 else value.loc[labels, labels]
        elif not isinstance(value.index, pd.RangeIndex):
            raise ValueError(
                f"The labels of {name} are not the model's. Pass an array to match by position."
            )
    return numeric_array(value, name).astype(float)


def covariance(name: str, value: Any, labels: pd.Index) -> Array:
    """A positive definite matrix, or a vector for a diagonal one; None is the identity."""
    size = len(labels)
    cov = np.ones(size) if value is None else in_order(name, value, labels)
    if cov.shape not in ((size,), (size, size)):
        raise ValueError(f"{name} must have shape ({size}, {size}) or ({size},), not {cov.shape}.")
    valid = np.isfinite(cov).all() and np.abs(cov - cov.T).max() <= 1e-8 * np.abs(cov).max()
    if not valid or (cov if cov.ndim == 1 else np.linalg.eigvalsh(cov)).min() <= 1e-14 * cov.max():
        raise ValueError(f"{name} must be symmetric and positive definite.")
    return cov


def ordinary_roles(formula: Formula, example: str) -> dict[str, Part]:
    """The parts outside ``lowrank()``, which must be there with one argument."""
    if len(formula.lowrank) != 1 or not formula.lowrank[0]:
        raise ValueError(f"The formula needs one lowrank() term, as in {example!r}.")
    if formula.condition:
        raise ValueError(
            "Condition() belongs to rsc. Here every term outside lowrank() is unpenalised already."
        )
    roles = {
        "endog": Part("numbers", formula.responses),
        "exog": Part.of_terms(formula.terms, formula.intercept),
    }
    return roles | ({"offset": Part("numbers", formula.offsets)} if formula.offsets else {})
