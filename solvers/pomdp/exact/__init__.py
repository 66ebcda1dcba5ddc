"""Exact POMDP solvers: alpha vectors for every belief, and search from the start belief."""
