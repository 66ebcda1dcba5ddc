"""Saving solutions and learners, and loading them for the same model."""
