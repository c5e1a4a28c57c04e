"""The choices that define a fit, kept so that folds and resamples are fitted in the same way."""

from __future__ import annotations

from tracereg.completion.cells import EFFECTS, Effects
from tracereg.linalg.arrays import Array
from tracereg.records import record


@record("completion_options")
class Options:
    """The arguments of ``MatrixCompletion.fit``, checked, with the name of the model's effects."""

    effects_name: str
    method: str
    rank: int | str
    threshold: float | None
    row_probabilities: Array | None
    column_probabilities: Array | None
    bounds: tuple[float, float]
    maxiter: int
    tol: float

    @property
    def effects(self) -> Effects:
        return EFFECTS[self.effects_name]

    @property
    def fixed_rank(self) -> int | None:
        return None if isinstance(self.rank, str) else self.rank
