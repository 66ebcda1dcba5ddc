"""Candidate models, one of which is true."""
