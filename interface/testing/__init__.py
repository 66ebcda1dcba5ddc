"""Property tests for solvers, belief updates, strategies and models."""
