"""Telling the user that a fit stopped before it was done."""

import warnings

from tracereg.core.estimate import Status


class ConvergenceWarning(UserWarning):
    """An iterative fit stopped at its limit of iterations, or at the highest rank it can afford."""


def shortcomings(status: Status) -> list[str]:
    """As sentences, for the warning and for the summary alike."""
    found = []
    if not status.converged:
        found.append("The fit has not converged. Raise maxiter, or fix a lower rank.")
    if status.unbounded:
        found.append(
            "Some fitted means are at the end of their range, as the predictors separate the "
            "outcomes, so maximum likelihood has no finite estimate. The default fit has one."
        )
    if status.capped:
        found.append(
            "The rank is at the limit that memory and time set for data of this size; "
            "the true one may be higher."
        )
    return found


def warn_if_unfinished(status: Status, stacklevel: int) -> None:
    for sentence in shortcomings(status):
        warnings.warn(sentence, ConvergenceWarning, stacklevel=stacklevel + 1)
