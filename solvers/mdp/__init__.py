"""Solvers for models whose state is seen."""
