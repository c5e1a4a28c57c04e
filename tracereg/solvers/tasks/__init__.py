"""Multi-task regression: alternating regressions on each task's cross-products."""
