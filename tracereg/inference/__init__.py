"""Standard errors, tests and resampling, on arrays."""
