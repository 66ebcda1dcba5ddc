"""Compiled models: sparse tables and their labels, the only form that solvers and learners see."""
