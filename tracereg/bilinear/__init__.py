"""Solver pieces for models that are linear in each of two factors."""
