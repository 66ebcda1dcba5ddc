"""Solvers for models whose state is hidden."""
