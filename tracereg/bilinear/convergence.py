"""When alternating regressions stop."""

import warnings


class ConvergenceWarning(UserWarning):
    """An iterative fit stopped at its limit of sweeps."""


def warn_unconverged(sweeps: int) -> None:
    warnings.warn(
        f"The fit has not converged after {sweeps} sweeps. Raise maxiter, or fix a lower rank.",
        ConvergenceWarning,
        stacklevel=3,
    )
