"""Matrix completion: alternating regressions on the observed cells."""
