"""What is asked of a fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from tracereg.core.families.distribution import Distribution
from tracereg.linalg.arrays import Array, Indices

MAXITER = 500
TOL = 0.01


@dataclass(frozen=True, eq=False)
class Options:
    """The arguments of any model's ``fit``: all that is needed to fit other rows in the same way.

    ``mu``, ``row_cov`` and ``column_cov`` are the paper's μ, R and C: the distribution of the
    design, for the closed form. A vector stands for a diagonal matrix, such as the chances of
    sampling each row. With ``needs_evidence``, a cross-validated fit must beat rank 0 clearly.
    ``scaling``, ``cov_type`` and ``serial`` are the model of the noise that is in force, and
    ``learned`` names those of them that the user left to the data, and any "feedback" found.
    Without ``filters_estimate``, the serial filter serves only the rank, the errors and the tests.
    In a model of one response it then tests for signal, and ``inflation`` multiplies the variances.
    ``family`` is None if all responses are Gaussian. In a sparse fit, ``terms`` gives the columns
    of the predictors one number for each group that is chosen together.
    """

    rank: int | str = "auto"
    threshold: float | None = None
    sigma: float | None = None
    method: str = "spectral"
    shrink: bool = True
    maxiter: int = MAXITER
    tol: float = TOL
    progress: bool = False
    robust: bool = False

    family: Distribution | None = None
    mu: float = 1.0
    row_cov: Array | None = None
    column_cov: Array | None = None

    # The regression's.
    scaling: str | None = None
    ridge: float | str | None = None
    folds: int = 10
    one_se: bool = False
    seed: int = 0
    cov_type: str = "nonrobust"
    learned: tuple[str, ...] = ()
    serial: float = 0.0
    filters_estimate: bool = True
    run_length: int = 0
    inflation: float = 1.0
    needs_evidence: bool = False
    terms: Indices | None = None

    # Completion's. The bounds are (2, columns + 1), with NaN where the data are to show them. An
    # order lists the rows or columns from first to last, if their labels are times.
    effects: str = "both"
    bounds: Array | None = None
    ordered: str | None = None
    correlated: bool | Literal["auto"] = False
    row_order: Indices | None = None
    column_order: Indices | None = None

    @property
    def fixed_rank(self) -> int | None:
        return None if isinstance(self.rank, str) else self.rank

    @property
    def rank_is_free(self) -> bool:
        """Whether the default rule is to choose the rank."""
        return self.rank == "auto" and self.threshold is None

    @property
    def scale(self) -> float | None:
        """The variance of the noise, if it is given."""
        return None if self.sigma is None else self.sigma**2

    @property
    def is_spectral(self) -> bool:
        return self.method == "spectral"

    @property
    def shrinks(self) -> bool:
        """A threshold asks for the rank-penalized criterion itself, which does not shrink."""
        return self.shrink and self.threshold is None and not self.is_spectral

    def low_rank_only(self) -> Options:
        """For refits that need neither the fills of a table's holes nor their range."""
        return replace(self, bounds=None, ordered=None, correlated=False)

    def penalty(self, n: float, mu: float) -> float | None:
        """What the threshold charges for each component, in the sum of squares of n rows."""
        return None if self.threshold is None else n * (self.threshold / mu) ** 2

    @property
    def cross_validates(self) -> bool:
        return self.rank == "cv" or self.ridge == "auto" or bool(self.ridge and self.rank_is_free)
