"""The choice of the terms that matter, for ``fit(sparse=True)``."""
