"""Slow, plain answers for small models, which share no code with the solvers and learners."""
